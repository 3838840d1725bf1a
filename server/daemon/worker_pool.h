#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kiln/v1/internal.pb.h"
#include "server/daemon/child.h"
#include "server/daemon/config.h"
#include "server/daemon/stopwatch.h"

namespace kiln::server {

// Runs the compiler in other processes, which are started on demand and recycled. Jobs that only
// read have a lane of their own, so they never wait behind a compile. Thread-safe.
class WorkerPool {
 public:
  WorkerPool(Spawner& spawner, const Program& program, const WorkerLimits& limits)
      : spawner_(spawner), program_(program), limits_(limits) {}

  // Waits its turn, and returns the job's output. A limit is RESOURCE_EXHAUSTED, a crash INTERNAL.
  absl::StatusOr<std::string> Run(const v1::WorkerJob& job);

  // Whether `status` says that the job itself is too big, so that it would fail again.
  static bool IsOverLimit(const absl::Status& status);

  // Ends workers that have long been idle. Call it now and then.
  void Retire();
  // Fails every job, now and in future.
  void Stop() { stopping_ = true; }

  int workers() const { return limits_.workers; }

 private:
  struct Worker {
    std::unique_ptr<Child> process;
    int jobs = 0;
    Stopwatch idle;
  };

  // First come, first served: ticket n may start once n - finished is less than the lane's width.
  struct Lane {
    int64_t tickets = 0;
    int64_t finished = 0;
  };

  absl::Status Enter(Lane& lane) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<Worker> Hire();
  absl::StatusOr<v1::WorkerResult> Supervise(Child& process, const v1::WorkerJob& job) const;

  Spawner& spawner_;
  const Program& program_;
  const WorkerLimits limits_;
  std::atomic<bool> stopping_ = false;

  absl::Mutex mutex_;
  Lane digest_lane_;  // Both guarded by mutex_.
  Lane compile_lane_;
  std::vector<Worker> idle_ ABSL_GUARDED_BY(mutex_);  // Longest idle first.
};

}  // namespace kiln::server
