#include "server/daemon/requests/fair_queue.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/common/stopwatch.h"

namespace kiln::server {
namespace {

constexpr absl::Duration kWatchPeriod = absl::Milliseconds(100);
constexpr absl::Duration kLeastRetryDelay = absl::Milliseconds(100);
constexpr absl::Duration kMostRetryDelay = absl::Seconds(10);

template <typename Party>
Party& FindOrAppend(std::list<Party>& parties, const std::string& name) {
  const auto found = std::ranges::find(parties, name, &Party::name);
  return found != parties.end() ? *found : parties.emplace_back(Party{name});
}

// The party with the most waiting. Among equals it is the newcomer, who has waited least.
template <typename Party>
Party& Greediest(std::list<Party>& parties, const std::string& newcomer) {
  return *std::ranges::max_element(parties, {}, [&](const Party& party) {
    return std::pair(party.size(), party.name == newcomer);
  });
}

template <typename Party>
void SendToBack(std::list<Party>& parties) {
  parties.splice(parties.end(), parties, parties.begin());
}

}  // namespace

size_t FairQueue::Tenant::size() const {
  size_t waiters = 0;
  for (const Client& client : clients) waiters += client.size();
  return waiters;
}

absl::StatusOr<Scoped> FairQueue::Enter(const Caller& caller) {
  Waiter waiter;
  {
    const absl::MutexLock lock(mutex_);
    if (running_ < width_) {
      ++running_;
      waiter.decided.Notify();
    } else {
      Add(caller, waiter);
      if (waiting_ > capacity_) RefuseOne(caller);
    }
  }
  while (!waiter.decided.WaitForNotificationWithTimeout(kWatchPeriod)) {
    if (!caller.gone()) continue;
    const absl::MutexLock lock(mutex_);
    if (!waiter.decided.HasBeenNotified()) Decide(waiter, CallerGone());
  }
  if (!waiter.verdict.ok()) return waiter.verdict;
  return Scoped([this, held = Stopwatch()] { Leave(held.Elapsed()); });
}

void FairQueue::Add(const Caller& caller, Waiter& waiter) {
  FindOrAppend(FindOrAppend(tenants_, caller.tenant).clients, caller.client)
      .waiters.push_back(&waiter);
  ++waiting_;
}

void FairQueue::Decide(Waiter& waiter, absl::Status verdict) {
  for (Tenant& tenant : tenants_) {
    for (Client& client : tenant.clients) std::erase(client.waiters, &waiter);
    tenant.clients.remove_if([](const Client& client) { return client.waiters.empty(); });
  }
  tenants_.remove_if([](const Tenant& tenant) { return tenant.clients.empty(); });
  --waiting_;
  waiter.verdict = std::move(verdict);
  waiter.decided.Notify();
}

void FairQueue::RefuseOne(const Caller& newcomer) {
  Client& client = Greediest(Greediest(tenants_, newcomer.tenant).clients, newcomer.client);
  const absl::Duration to_clear = usual_turn_ * waiting_ / width_;
  Decide(*client.waiters.back(),
         TryAgainIn(std::clamp(to_clear, kLeastRetryDelay, kMostRetryDelay),
                    absl::StrCat(capacity_, " jobs are waiting for a worker (--max-queue)")));
}

void FairQueue::Leave(absl::Duration held) {
  const absl::MutexLock lock(mutex_);
  usual_turn_ += (held - usual_turn_) / 8;
  if (tenants_.empty()) {
    --running_;
    return;
  }
  Waiter& next = *tenants_.front().clients.front().waiters.front();
  SendToBack(tenants_.front().clients);
  SendToBack(tenants_);
  Decide(next, absl::OkStatus());
}

int FairQueue::running() const {
  const absl::MutexLock lock(mutex_);
  return running_;
}

int FairQueue::waiting() const {
  const absl::MutexLock lock(mutex_);
  return waiting_;
}

}  // namespace kiln::server
