#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kiln/v1/internal.pb.h"
#include "server/common/stopwatch.h"
#include "server/daemon/children/child.h"
#include "server/daemon/children/discovery.h"
#include "server/daemon/config/config.h"
#include "server/daemon/metrics/metrics.h"
#include "server/daemon/requests/fair_queue.h"

namespace kiln::server {

// The NVRTC that workers load.
struct Nvrtc {
  v1::NvrtcReport report;
  std::string hash;  // Of its content, which tells the releases of one version apart.
};

// Runs the compiler in other processes, which are started on demand and recycled. Jobs that only
// read have a lane of their own, so they never wait behind a compile. Only the workers that are
// started for a GPU's job load NVRTC; from the first such job on, one is kept warm. Thread-safe.
class WorkerPool {
 public:
  WorkerPool(Spawner& spawner, const Executable& executable, const WorkerLimits& limits,
             Metrics& metrics)
      : spawner_(spawner), executable_(executable), limits_(limits), metrics_(metrics) {}

  // Waits for a turn in the lane for that kind of job.
  absl::StatusOr<Scoped> Enter(v1::WorkerJob::JobCase kind, const Caller& caller);
  // Returns the job's output. Call it in a turn. A limit is RESOURCE_EXHAUSTED and a crash
  // INTERNAL. The worker is killed if the caller goes.
  absl::StatusOr<std::string> Run(const v1::WorkerJob& job, const Caller& caller);

  // Whether `status` says that the job itself is too big, so that it would fail again.
  static bool IsOverLimit(const absl::Status& status);

  // UNIMPLEMENTED if there is none. Takes no turn.
  absl::StatusOr<Nvrtc> FindNvrtc();

  // Ends workers that have died or long been idle, and warms one up if need be. Call it now and
  // then.
  void Tend();
  // Fails every job, now and in future.
  void Stop() { stopping_ = true; }

  const WorkerLimits& limits() const { return limits_; }
  bool HasIdleCompiler() const { return compile_lane_.running() < limits_.workers; }
  int running() const { return digest_lane_.running() + compile_lane_.running(); }
  int waiting() const { return digest_lane_.waiting() + compile_lane_.waiting(); }

 private:
  struct Worker {
    std::unique_ptr<Child> process;
    bool has_nvrtc = false;
    int jobs = 0;
    Stopwatch idle;
    // Its work since its memory was last measured.
    absl::Duration unmeasured;
  };

  std::optional<Worker> TakeIdle(bool needs_nvrtc);
  absl::StatusOr<Worker> Start(bool needs_nvrtc);
  absl::StatusOr<std::pair<Worker, Nvrtc>> StartWithNvrtc(bool warm_up);
  // Likewise, but refuses an NVRTC that is not the one in the keys.
  absl::StatusOr<Worker> StartWithKnownNvrtc(bool warm_up);
  // Whether it holds too much to be kept, after a job that took so long.
  bool HasGrown(Worker& worker, absl::Duration job) const;
  void Rest(Worker worker);
  // ABORTED if it `was_idle`, and had died before the job reached it.
  absl::StatusOr<v1::WorkerResult> Supervise(Child& process, const v1::WorkerJob& job,
                                             const Caller& caller, bool was_idle = false) const;

  Spawner& spawner_;
  const Executable& executable_;
  const WorkerLimits limits_;
  Metrics& metrics_;
  std::atomic<bool> stopping_ = false;
  Discovery<Nvrtc> nvrtc_;
  std::atomic<bool> nvrtc_in_use_ = false;
  FairQueue digest_lane_{limits_.workers, limits_.max_queue};
  FairQueue compile_lane_{limits_.workers, limits_.max_queue};

  absl::Mutex mutex_;
  std::vector<Worker> idle_ ABSL_GUARDED_BY(mutex_);  // Longest idle first.
};

}  // namespace kiln::server
