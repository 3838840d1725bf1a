#pragma once

#include <algorithm>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/daemon/requests/caller.h"

namespace kiln::server {

// Gives each tenant so many calls a second, of which it may make one second's worth, or eight, at
// once. Times count from any fixed moment. Thread-safe.
class RateLimit {
 public:
  explicit RateLimit(double per_second) : per_second_(per_second) {}

  // A refusal has a RetryDelay, and costs the tenant nothing.
  absl::Status Admit(const std::string& tenant, absl::Duration now) {
    if (per_second_ == 0) return absl::OkStatus();
    const absl::Duration cost = absl::Seconds(1 / per_second_);
    const absl::MutexLock lock(mutex_);
    absl::Duration& paid_off = paid_off_[tenant];
    const absl::Duration debt = std::max(paid_off - now, absl::ZeroDuration()) + cost;
    const absl::Duration excess = debt - std::max(kLeastBurst * cost, absl::Seconds(1));
    if (excess > absl::ZeroDuration()) {
      return TryAgainIn(excess, absl::StrCat(tenant, " may make ", per_second_,
                                             " calls a second (--tenant-rate)"));
    }
    paid_off = now + debt;
    return absl::OkStatus();
  }

  // Drops the tenants that owe nothing. Call it now and then.
  void Forget(absl::Duration now) {
    const absl::MutexLock lock(mutex_);
    absl::erase_if(paid_off_, [&](const auto& tenant) { return tenant.second < now; });
  }

 private:
  // One command, such as `kiln run`, makes a few calls.
  static constexpr int kLeastBurst = 8;

  const double per_second_;
  absl::Mutex mutex_;
  // When each tenant's calls so far will have been earned.
  absl::flat_hash_map<std::string, absl::Duration> paid_off_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
