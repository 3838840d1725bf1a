#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "kiln/v1/service.pb.h"
#include "server/cache/cache.h"
#include "server/daemon/children/executor_pool.h"

namespace kiln::server {

struct StoredTuning {
  EntryId id;
  v1::Tuning tuning;
};

// The tunings in the cache. Unlike other entries they change, and most kernels have none. So this
// knows which exist, and a thread of its own hears of the cluster's: asking about a kernel that has
// none touches no tier. `key` is always an untuned kernel's, and `target` is resolved. Thread-safe.
class Tunings {
 public:
  Tunings(Cache& cache, ExecutorPool& executors);
  ~Tunings();

  // What runs the target's kernels here. An error says why nothing can be timed.
  absl::StatusOr<std::string> HardwareFor(std::string_view target);

  // The one for this daemon's hardware, unless it has been forgotten.
  std::optional<StoredTuning> Find(const std::string& key, std::string_view target);
  // Dates it, and makes it replace any other of its key and hardware throughout the cluster.
  v1::Tuning Publish(v1::Tuning tuning);
  // Keeps one that was made elsewhere, unless this daemon has a later one. Returns the later.
  v1::Tuning Adopt(const EntryId& id, const std::string& content);

  // Hears now of what other daemons have published, in one call to the store if that is nothing.
  void CatchUp();

 private:
  v1::Tuning Read(const EntryId& id, int64_t announced);
  // Gives the store those that it lacks, or has older ones of.
  void Announce();
  void Watch();

  Cache& cache_;
  ExecutorPool& executors_;

  absl::Mutex writing_ ABSL_ACQUIRED_BEFORE(mutex_);
  absl::Mutex catching_up_ ABSL_ACQUIRED_BEFORE(mutex_);
  absl::Mutex mutex_;
  // By id: the time of the cluster's, or 0.
  std::map<std::string, int64_t, std::less<>> announced_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> unannounced_ ABSL_GUARDED_BY(mutex_);
  std::string edition_ ABSL_GUARDED_BY(mutex_);

  absl::Notification stopping_;
  std::thread watcher_;
};

}  // namespace kiln::server
