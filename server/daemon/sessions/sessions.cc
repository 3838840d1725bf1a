#include "server/daemon/sessions/sessions.h"

#include <algorithm>
#include <functional>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/common/hash.h"
#include "server/daemon/sessions/run.h"

namespace kiln::server {
namespace {

constexpr absl::Duration kRetryDelay = absl::Seconds(1);

}  // namespace

absl::Status Sessions::Serve(const SessionClient& client, Session::Parser parse,
                             absl::FunctionRef<void()> listen) {
  Session session(services_, client);
  const std::string name = RandomName();
  KILN_ASSIGN_OR_RETURN(const Scoped place, Admit(name, client.caller.tenant, &session.control()));
  session.control().Greet(name);
  std::thread thread([&] {
    const Scoped logging = LogAs(client.caller);
    session.Serve(parse);
    client.mailbox->Close();
  });
  listen();
  client.mailbox->EndRequests();
  thread.join();
  return absl::OkStatus();
}

void Sessions::Attach(const std::string& name, int socket) {
  const absl::MutexLock lock(mutex_);
  const auto found = by_name_.find(name);
  if (found != by_name_.end() && found->second != nullptr) found->second->mailbox().Attach(socket);
}

absl::Status Sessions::Cancel(const v1::CancelRequest& request) {
  const absl::MutexLock lock(mutex_);
  const auto found = by_name_.find(request.session());
  if (found == by_name_.end() || found->second == nullptr) {
    return absl::NotFoundError("there is no such session");
  }
  found->second->Cancel(request.requests());
  return absl::OkStatus();
}

absl::StatusOr<v1::RunResponse> Sessions::Run(const v1::RunRequest& request, const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(const Scoped place, Reserve(caller.tenant));
  return RunOnce(request, services_, caller);
}

absl::StatusOr<Scoped> Sessions::Reserve(const std::string& tenant) {
  return Admit(RandomName(), tenant, nullptr);
}

absl::StatusOr<Scoped> Sessions::Admit(const std::string& name, const std::string& tenant,
                                       SessionControl* session) {
  const absl::MutexLock lock(mutex_);
  if (std::ssize(by_name_) >= services_.limits.max_sessions) {
    return TryAgainIn(kRetryDelay,
                      absl::StrCat(by_name_.size(), " sessions are open (--max-sessions)"));
  }
  int& of_tenant = by_tenant_[tenant];
  if (of_tenant >= services_.limits.tenant_sessions) {
    return TryAgainIn(kRetryDelay, absl::StrCat(tenant, " has ", of_tenant,
                                                " sessions open (--tenant-sessions)"));
  }
  ++of_tenant;
  by_name_[name] = session;
  return Scoped([this, name, tenant] {
    const absl::MutexLock leaving(mutex_);
    by_name_.erase(name);
    if (--by_tenant_[tenant] == 0) by_tenant_.erase(tenant);
  });
}

void Sessions::Drain() {
  services_.draining = true;
  const absl::MutexLock lock(mutex_);
  for (const auto& [name, session] : by_name_) {
    if (session != nullptr) session->Drain();
  }
}

void Sessions::EndOrphans() {
  const absl::MutexLock lock(mutex_);
  for (const auto& [name, session] : by_name_) {
    if (session != nullptr) session->EndIfOrphaned();
  }
}

void Sessions::CountLentLaunches() {
  const absl::MutexLock lock(mutex_);
  for (const auto& [name, session] : by_name_) {
    if (session != nullptr) session->CountLentLaunches();
  }
}

std::vector<v1::SessionSummary> Sessions::Summaries() const {
  std::vector<v1::SessionSummary> summaries;
  const absl::MutexLock lock(mutex_);
  for (const auto& [name, session] : by_name_) {
    if (session != nullptr) summaries.push_back(session->Summary());
  }
  std::ranges::sort(summaries, std::greater(), &v1::SessionSummary::age_seconds);
  return summaries;
}

int Sessions::size() const {
  const absl::MutexLock lock(mutex_);
  return static_cast<int>(by_name_.size());
}

}  // namespace kiln::server
