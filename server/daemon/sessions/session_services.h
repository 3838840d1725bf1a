#pragma once

#include <atomic>
#include <cstdint>

#include "server/daemon/children/executor_pool.h"
#include "server/daemon/config/config.h"
#include "server/daemon/metrics/metrics.h"
#include "server/daemon/modules/modules.h"
#include "server/daemon/sessions/membership.h"

namespace kiln::server {

// What all sessions share. Thread-safe.
struct SessionServices {
  Modules& modules;
  ExecutorPool& executors;
  Metrics& metrics;
  const SessionLimits limits;
  const MeshPolicy meshes;
  std::atomic<bool> draining = false;
  std::atomic<uint64_t> launches = 0;
  std::atomic<uint64_t> executors_lost = 0;
};

}  // namespace kiln::server
