#pragma once

#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kiln/v1/internal.pb.h"
#include "server/daemon/child.h"

namespace kiln::server {

// Hands out executors, and keeps one spare warm. Thread-safe. Errors are UNAVAILABLE.
class ExecutorPool {
 public:
  ExecutorPool(Spawner& spawner, const Program& program) : spawner_(spawner), program_(program) {}

  // Starts a spare, and returns what it says of the host.
  absl::StatusOr<v1::HostReport> Start();

  absl::StatusOr<std::unique_ptr<Child>> Take(const v1::ExecutorSetup& setup);

  // Replaces the spare if it has died. Call it now and then.
  void CheckSpare();
  // Why the last spare did not start, if it did not.
  absl::Status health() const;

 private:
  Spawner& spawner_;
  const Program& program_;
  mutable absl::Mutex mutex_;
  std::unique_ptr<Child> spare_ ABSL_GUARDED_BY(mutex_);
  absl::Status health_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
