#include "server/daemon/children/census.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/time/time.h"
#include "base/bytes_text.h"
#include "server/common/resources.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

// About as fast as a host fills fresh pages. The next look comes before that could use up the rest.
constexpr double kBytesPerSecond = 16e9;
constexpr absl::Duration kLeastPause = absl::Milliseconds(20);
constexpr absl::Duration kMostPause = absl::Seconds(1);

struct Holding {
  uint64_t bytes = 0;
  std::pair<uint64_t, pid_t> largest;
};

}  // namespace

Census::~Census() {
  stopping_.Notify();
  watcher_.join();
}

void Census::Add(pid_t pid, const Executable& executable) {
  const absl::MutexLock lock(mutex_);
  members_[pid] = {&executable};
}

void Census::Assign(pid_t pid, const std::string& tenant) {
  const absl::MutexLock lock(mutex_);
  members_.at(pid).tenant = tenant;
}

bool Census::Remove(pid_t pid) {
  const absl::MutexLock lock(mutex_);
  return members_.extract(pid).mapped().killed;
}

uint64_t Census::ResidentBytesOf(const Executable& executable) const {
  uint64_t bytes = 0;
  const absl::MutexLock lock(mutex_);
  for (const auto& [pid, member] : members_) {
    if (member.executable == &executable) bytes += ResidentBytes(pid);
  }
  return bytes;
}

void Census::Watch() {
  for (absl::Duration pause = kLeastPause; !stopping_.WaitForNotificationWithTimeout(pause);) {
    const auto free = static_cast<double>(Enforce());
    pause = std::clamp(absl::Seconds(free / kBytesPerSecond), kLeastPause, kMostPause);
  }
}

uint64_t Census::Enforce() {
  uint64_t total = PrivateBytes(getpid());
  absl::flat_hash_map<std::string, Holding> holdings;
  const absl::MutexLock lock(mutex_);
  for (const auto& [pid, member] : members_) {
    if (member.killed) continue;
    const uint64_t bytes = PrivateBytes(pid);
    total += bytes;
    // The spare works for nobody, and would only be started again.
    if (member.tenant.empty()) continue;
    Holding& holding = holdings[member.tenant];
    holding = {holding.bytes + bytes, std::max(holding.largest, {bytes, pid})};
  }
  if (total <= budget_) return budget_ - total;
  if (holdings.empty()) return 0;

  const auto& [tenant, holding] =
      *std::ranges::max_element(holdings, {}, [](const auto& one) { return one.second.bytes; });
  const auto [bytes, pid] = holding.largest;
  spdlog::warn("{} is in use (--total-memory): killing a process of {} with {}", BytesText(total),
               tenant, BytesText(bytes));
  kill(pid, SIGKILL);
  members_.at(pid).killed = true;
  return 0;
}

}  // namespace kiln::server
