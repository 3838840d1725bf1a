#pragma once

#include <optional>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "server/cache/leases.h"
#include "server/common/scoped.h"

namespace kiln::server {

// The keys that are being compiled, in this daemon or in its cluster. Thread-safe.
class Claims {
 public:
  // `leases` is null where there is no cluster.
  explicit Claims(Leases* leases) : leases_(leases) {}

  bool IsTaken(const std::string& key) {
    {
      const absl::MutexLock lock(mutex_);
      if (here_.contains(key)) return true;
    }
    return leases_ != nullptr && leases_->IsTaken(key);
  }

  // Empty if another has it.
  std::optional<Scoped> TryTake(const std::string& key) {
    {
      const absl::MutexLock lock(mutex_);
      if (!here_.insert(key).second) return std::nullopt;
    }
    Scoped local([this, key] {
      const absl::MutexLock lock(mutex_);
      here_.erase(key);
    });
    std::optional<Scoped> lease = leases_ == nullptr ? Scoped() : leases_->TryTake(key);
    if (!lease) return std::nullopt;
    // The lease goes first, or this could release one that a later claim here has taken.
    return Scoped(
        [local = std::move(local), lease = std::move(lease)]() mutable { lease.reset(); });
  }

 private:
  Leases* const leases_;
  absl::Mutex mutex_;
  absl::flat_hash_set<std::string> here_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
