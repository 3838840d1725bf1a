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

  // Starts the first spare, and returns what it says of the host.
  absl::StatusOr<v1::HostReport> Start();

  absl::StatusOr<std::unique_ptr<Child>> Take(const v1::ExecutorSetup& setup);

 private:
  Spawner& spawner_;
  const Program& program_;
  absl::Mutex mutex_;
  std::unique_ptr<Child> spare_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
