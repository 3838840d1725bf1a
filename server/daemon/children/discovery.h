#pragma once

#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/common/stopwatch.h"

namespace kiln::server {

// A fact about the host that takes a process to learn, so that only those who need it wait for it.
// It is kept for good. A failure is kept briefly, since what is missing may yet be installed.
// Thread-safe.
template <typename T>
class Discovery {
 public:
  absl::StatusOr<T> Get(absl::FunctionRef<absl::StatusOr<T>()> learn) {
    const absl::MutexLock lock(mutex_);
    if (!known_.ok() && (!since_ || since_->Elapsed() > absl::Seconds(2))) {
      known_ = learn();
      since_ = Stopwatch();
    }
    return known_;
  }

 private:
  absl::Mutex mutex_;
  absl::StatusOr<T> known_ ABSL_GUARDED_BY(mutex_);
  std::optional<Stopwatch> since_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
