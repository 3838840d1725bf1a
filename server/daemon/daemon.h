#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kiln/v1/service.pb.h"
#include "server/cache/cache.h"
#include "server/common/stopwatch.h"
#include "server/daemon/children/child.h"
#include "server/daemon/children/executor_pool.h"
#include "server/daemon/children/installation.h"
#include "server/daemon/children/worker_pool.h"
#include "server/daemon/config/config.h"
#include "server/daemon/metrics/metrics.h"
#include "server/daemon/modules/caching_compiler.h"
#include "server/daemon/modules/modules.h"
#include "server/daemon/modules/rebuilder.h"
#include "server/daemon/sessions/sessions.h"

namespace kiln::server {

// All of the service but its transport. Thread-safe. Its children end with it.
class Daemon {
 public:
  // `installation` must outlive the daemon.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(const Config& config,
                                                       const Installation& installation);

  const Config& config() const { return config_; }
  Cache& cache() { return cache_; }
  CachingCompiler& compiler() { return compiler_; }
  Modules& modules() { return modules_; }
  Sessions& sessions() { return sessions_; }
  Tunings& tunings() { return tunings_; }
  // One call tunes at a time, since two would spoil each other's times.
  FairQueue& tuning_turns() { return tuning_turns_; }
  Metrics& metrics() { return metrics_; }
  ExecutorPool& executors() { return executors_; }
  const v1::HostReport& host() const { return executors_.host(); }

  // All but the address and `cuda`.
  v1::StatusResponse Status();
  v1::CudaStatus CudaStatus();
  std::string RenderMetrics();
  // Why new work should go elsewhere, if it should. The cluster's store has no say in it.
  absl::Status Readiness() const;

  // Housekeeping. Call it about once a second.
  void Tick();
  // Fails the compiles that are running or waiting, and all later ones.
  void Stop() { workers_.Stop(); }

 private:
  Daemon(const Config& config, const Installation& installation,
         std::unique_ptr<ClusterTier> cluster);

  const Config config_;
  const Installation& installation_;
  const Stopwatch uptime_;
  Metrics metrics_;
  Census census_{config_.total_memory};
  Spawner spawner_{census_};
  Cache cache_;
  WorkerPool workers_;
  ExecutorPool executors_;
  Tunings tunings_{cache_, executors_};
  FairQueue tuning_turns_{1, config_.compile.max_queue};
  CachingCompiler compiler_;
  Rebuilder rebuilder_;
  Modules modules_{cache_, compiler_, metrics_, executors_, config_.max_source};
  SessionServices services_{modules_, executors_, metrics_, config_.session,
                            MeshPolicy{.toolchain = compiler_.toolchain(),
                                       .network = config_.mesh_network,
                                       .has_tenants = config_.access.has_tokens()}};
  Sessions sessions_{services_};
};

}  // namespace kiln::server
