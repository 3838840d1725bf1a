#include "server/daemon/metrics/ledger.h"

#include <algorithm>
#include <cmath>

#include "server/common/hash.h"

namespace kiln::server {
namespace {

constexpr size_t kMostAccounts = 4096;
constexpr size_t kMostRuns = 16;
constexpr size_t kMostSlots = 32;

void Count(v1::Origin origin, v1::Origins& origins) {
  if (origin == v1::ORIGIN_COMPILED) origins.set_compiled(origins.compiled() + 1);
  if (origin == v1::ORIGIN_JOINED) origins.set_joined(origins.joined() + 1);
  if (origin == v1::ORIGIN_MEMORY) origins.set_memory(origins.memory() + 1);
  if (origin == v1::ORIGIN_DISK) origins.set_disk(origins.disk() + 1);
  if (origin == v1::ORIGIN_CLUSTER) origins.set_cluster(origins.cluster() + 1);
}

void Add(const v1::RunTimes& more, v1::RunTimes& times) {
  if (more.timed_runs() > 0 &&
      (times.timed_runs() == 0 || more.best_seconds() < times.best_seconds())) {
    times.set_best_seconds(more.best_seconds());
  }
  times.set_runs(times.runs() + more.runs());
  times.set_timed_runs(times.timed_runs() + more.timed_runs());
  times.set_seconds(times.seconds() + more.seconds());
}

bool HaveSameSizes(const v1::Tally& a, const v1::Tally& b) {
  return a.slots_size() == b.slots_size() && std::ranges::all_of(a.slots(), [&](const auto& slot) {
           const auto other = b.slots().find(slot.first);
           return other != b.slots().end() && other->second == slot.second;
         });
}

}  // namespace

Ledger::Account& Ledger::Open(const std::string& key) {
  if (Account* account = accounts_.Find(key)) return *account;
  if (accounts_.size() == kMostAccounts) accounts_.PopOldest();
  return accounts_.Insert(key, {});
}

void Ledger::CountGiven(const std::string& key, v1::Origin origin, double compile_seconds) {
  const absl::MutexLock lock(mutex_);
  Count(origin, *Open(key).use.mutable_origins());
  Count(origin, totals_.origins);
  if (origin != v1::ORIGIN_COMPILED && origin != v1::ORIGIN_JOINED) {
    totals_.saved_seconds += compile_seconds;
  }
}

void Ledger::CountRuns(Place place, const v1::Tally& tally) {
  const v1::RunTimes& times = tally.times();
  if (!IsHash(tally.key()) || !std::isfinite(times.seconds() + times.best_seconds())) return;
  const absl::MutexLock lock(mutex_);
  Account& account = Open(tally.key());
  Add(times, *account.use.mutable_times());
  if (tally.has_other_sizes() || tally.slots().size() > kMostSlots) return;

  std::vector<Runs>& all = account.runs;
  const auto same = std::ranges::find_if(all, [&](const Runs& runs) {
    return runs.place == place && HaveSameSizes(runs.tally, tally);
  });
  if (same != all.end()) {
    std::rotate(same, same + 1, all.end());
  } else {
    if (all.size() == kMostRuns) all.erase(all.begin());
    *all.emplace_back(Runs{place}).tally.mutable_slots() = tally.slots();
  }
  Add(times, *all.back().tally.mutable_times());
}

std::optional<Ledger::Account> Ledger::Find(const std::string& key) const {
  const absl::MutexLock lock(mutex_);
  const Account* const account = accounts_.Peek(key);
  return account != nullptr ? std::optional(*account) : std::nullopt;
}

Ledger::Totals Ledger::totals() const {
  const absl::MutexLock lock(mutex_);
  return totals_;
}

}  // namespace kiln::server
