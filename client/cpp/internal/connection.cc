#include "client/cpp/internal/connection.h"

#include <unistd.h>

#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "client/cpp/errors.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/user_daemon.h"
#include "client/cpp/internal/variables.h"

namespace kiln::client {
namespace {

// For connecting while other replicas have yet to be tried.
constexpr absl::Duration kHastyReply = absl::Seconds(1);

}  // namespace

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(const ConnectOptions& options) {
  KILN_RETURN_IF_ERROR(CheckNotForked());
  ChannelOptions shared = {
      .client_name = absl::StrCat("cpp-", getpid(), "-", absl::Hex(std::random_device()())),
      .progress = options.progress};
  std::vector<std::string> addresses;
  if (const std::string given = GivenOrVariable(options.address, "KILN_ADDRESS"); !given.empty()) {
    KILN_ASSIGN_OR_RETURN(addresses, SplitAddresses(given));
    KILN_ASSIGN_OR_RETURN(shared.credentials, Credentials::Load(options));
  } else if (!options.start_daemon) {
    KILN_ASSIGN_OR_RETURN(addresses.emplace_back(), UserDaemonAddress(/*start=*/false));
  }
  auto connection = std::make_shared<Connection>(std::move(addresses), options, std::move(shared));
  const absl::MutexLock lock(connection->channel_mutex_);
  Search search;
  KILN_RETURN_IF_ERROR(connection->FindReplicas(search));
  KILN_RETURN_IF_ERROR(connection->Dial(search));
  return connection;
}

Connection::Connection(std::vector<std::string> addresses, ConnectOptions given,
                       ChannelOptions options)
    : addresses_(std::move(addresses)), given_(std::move(given)), options_(std::move(options)) {}

absl::StatusOr<std::shared_ptr<Connection>> Connection::OpenAnother(
    const std::string& address) const {
  ConnectOptions options = given_;
  options.address = address;
  options.fail_over = false;
  return Open(options);
}

std::shared_ptr<Channel> Connection::channel() const {
  const absl::MutexLock lock(channel_mutex_);
  return channel_;
}

absl::StatusOr<v1::CompileResponse> Connection::Submit(const Submission& submission) {
  const CallOptions options = {.cancelled = CancelledFromNow()};
  absl::StatusOr<v1::CompileResponse> response;
  KILN_RETURN_IF_ERROR(OnAnyReplica([&](const std::shared_ptr<Channel>& one) {
    return (response = submission.Send(*one, options)).status();
  }));
  return response;
}

absl::StatusOr<std::shared_ptr<Session>> Connection::CurrentSession() {
  KILN_RETURN_IF_ERROR(CheckNotForked());
  const absl::MutexLock lock(session_mutex_);
  if (session_ && !session_->Spent()) return session_;
  absl::StatusOr<std::shared_ptr<Session>> opened;
  KILN_RETURN_IF_ERROR(OnAnyReplica([&](const std::shared_ptr<Channel>& one) {
    return (opened = Session::Open(one, one->progress())).status();
  }));
  return session_ = *std::move(opened);
}

std::shared_ptr<Session> Connection::last_session() const {
  const absl::MutexLock lock(session_mutex_);
  return session_;
}

absl::Status Connection::OnAnyReplica(
    absl::FunctionRef<absl::Status(const std::shared_ptr<Channel>&)> use) {
  KILN_RETURN_IF_ERROR(CheckNotForked());
  Search search;
  for (std::shared_ptr<Channel> one = channel();;) {
    absl::Status status = use(one);
    const bool gone = absl::IsUnavailable(status);
    if (!gone && !RetryAfterOf(status)) return status;
    search.Note(one->replica(), status, /*final=*/!gone);

    const absl::MutexLock lock(channel_mutex_);
    // Another thread may have moved on already.
    if (!search.Untried(channel_->replica())) {
      if (gone && (given_.fail_over || addresses_.empty())) {
        KILN_RETURN_IF_ERROR(FindReplicas(search));
      }
      KILN_RETURN_IF_ERROR(Dial(search));
    }
    one = channel_;
  }
}

absl::Status Connection::FindReplicas(Search& search) {
  std::vector<std::string> addresses = addresses_;
  if (addresses.empty()) {
    KILN_ASSIGN_OR_RETURN(addresses.emplace_back(), UserDaemonAddress(/*start=*/true));
  }
  std::set<Replica> found;
  for (const std::string& address : addresses) {
    if (absl::StatusOr<std::set<Replica>> replicas = Resolve(address); replicas.ok()) {
      found.merge(*replicas);
    } else {
      search.NoteUnresolved(address, replicas.status());
    }
  }
  if (!found.empty()) replicas_ = std::move(found);
  return absl::OkStatus();
}

absl::Status Connection::Dial(Search& search) {
  for (std::vector<Replica> left; !(left = search.Remaining(replicas_)).empty();) {
    const Replica& replica = left.front();
    const bool hasty = left.size() > 1 && search.Untried(left[1]);
    std::shared_ptr<Channel> dialled = Channel::Create(replica, options_);
    absl::Status status =
        dialled->Call(v1::StatusRequest(), {.timeout = hasty ? kHastyReply : kPromptReply})
            .status();
    // A limit too is an answer.
    if (status.ok() || absl::IsResourceExhausted(status)) {
      channel_ = std::move(dialled);
      if (!given_.fail_over) replicas_ = {replica};
      return absl::OkStatus();
    }
    if (!absl::IsUnavailable(status)) return status;
    search.Note(replica, status, /*final=*/!hasty);
  }
  return search.Failure();
}

}  // namespace kiln::client
