#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kiln/v1/service.pb.h"
#include "server/cache/cache.h"
#include "server/daemon/caching_compiler.h"
#include "server/daemon/child.h"
#include "server/daemon/config.h"
#include "server/daemon/executor_pool.h"
#include "server/daemon/modules.h"
#include "server/daemon/program.h"
#include "server/daemon/session.h"
#include "server/daemon/stopwatch.h"
#include "server/daemon/worker_pool.h"

namespace kiln::server {

// All of the service but its transport. Thread-safe. Its children end with it.
class Daemon {
 public:
  // `installation` must outlive the daemon.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(const Config& config,
                                                       const Installation& installation);

  Modules& modules() { return *modules_; }

  // Runs a session until `receive` returns false.
  absl::Status Serve(const Session::Client& client,
                     absl::FunctionRef<bool(v1::SessionRequest&)> receive);
  absl::Status Cancel(const v1::CancelRequest& request);
  absl::StatusOr<v1::RunResponse> Run(const v1::RunRequest& request, Abandoned abandoned);
  // All but the address.
  v1::StatusResponse Status();

  // Housekeeping. Call it about once a second.
  void Tick();
  // Fails the compiles that are running or waiting, and all later ones.
  void Stop() { workers_.Stop(); }

 private:
  Daemon(const Config& config, const Installation& installation);

  // Counts `session` against the limit until Unregister, and returns its name. Null stands for one
  // that cannot be cancelled.
  absl::StatusOr<std::string> Register(Session* session);
  void Unregister(const std::string& name);

  const Config config_;
  const Installation& installation_;
  const Stopwatch uptime_;
  Spawner spawner_;
  Cache cache_;
  WorkerPool workers_;
  ExecutorPool executors_;
  CachingCompiler compiler_;
  // Set by Start, since they need the first executor's report.
  v1::HostReport host_;
  std::unique_ptr<Modules> modules_;
  std::unique_ptr<SessionServices> services_;

  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Session*> sessions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
