#include "server/daemon/children/worker_pool.h"

#include <algorithm>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "base/bytes_text.h"
#include "base/status_macros.h"
#include "server/common/child_main.h"
#include "server/common/resources.h"
#include "server/daemon/requests/target.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

// A worker is replaced once it holds this much between jobs.
constexpr uint64_t kMostIdleBytes = uint64_t{256} << 20;
// Measuring it is a good part of a small job, and it cannot grow by much in this time.
constexpr absl::Duration kMostUnmeasuredWork = absl::Milliseconds(10);
constexpr absl::Duration kMostIdleTime = absl::Seconds(60);

constexpr char kOverLimitPayload[] = "kiln/over-limit";

absl::Status OverLimit(const auto&... parts) {
  absl::Status status = absl::ResourceExhaustedError(absl::StrCat(parts...));
  status.SetPayload(kOverLimitPayload, absl::Cord());
  return status;
}

absl::Status Stopping() { return absl::UnavailableError("the daemon is stopping"); }

bool NeedsNvrtc(const v1::WorkerJob& job) {
  return IsGpuTarget(job.has_show() ? job.show().compile().target() : job.compile().target());
}

absl::StatusOr<std::string> OutputOf(v1::WorkerResult result) {
  if (result.code() == 0) return std::move(*result.mutable_output());
  return absl::Status(static_cast<absl::StatusCode>(result.code()), result.output());
}

}  // namespace

bool WorkerPool::IsOverLimit(const absl::Status& status) {
  return status.GetPayload(kOverLimitPayload).has_value();
}

absl::StatusOr<Scoped> WorkerPool::Enter(v1::WorkerJob::JobCase kind, const Caller& caller) {
  const bool compiles = kind == v1::WorkerJob::kCompile || kind == v1::WorkerJob::kShow;
  const Stopwatch waited;
  absl::StatusOr<Scoped> turn = (compiles ? compile_lane_ : digest_lane_).Enter(caller);
  if (turn.ok()) metrics_.TimeQueue(waited.Elapsed());
  return turn;
}

absl::StatusOr<std::string> WorkerPool::Run(const v1::WorkerJob& job, const Caller& caller) {
  while (true) {
    if (stopping_) return Stopping();
    if (caller.gone()) return CallerGone();
    std::optional<Worker> worker = TakeIdle(NeedsNvrtc(job));
    const bool was_idle = worker.has_value();
    if (!was_idle) {
      KILN_ASSIGN_OR_RETURN(worker, Start(NeedsNvrtc(job)));
    }
    if (NeedsNvrtc(job)) nvrtc_in_use_ = true;
    worker->process->WorkFor(caller.tenant);
    const Stopwatch took;
    absl::StatusOr<v1::WorkerResult> result = Supervise(*worker->process, job, caller, was_idle);
    // One that died while idle must not take a job with it.
    if (absl::IsAborted(result.status())) continue;
    KILN_RETURN_IF_ERROR(result.status());
    if (++worker->jobs < limits_.jobs && !HasGrown(*worker, took.Elapsed()))
      Rest(*std::move(worker));
    return OutputOf(*std::move(result));
  }
}

absl::StatusOr<Nvrtc> WorkerPool::FindNvrtc() {
  return nvrtc_.Get([&]() -> absl::StatusOr<Nvrtc> {
    KILN_ASSIGN_OR_RETURN(auto started, StartWithNvrtc(/*warm_up=*/false));
    Rest(std::move(started.first));  // A job most likely follows.
    return started.second;
  });
}

std::optional<WorkerPool::Worker> WorkerPool::TakeIdle(bool needs_nvrtc) {
  const absl::MutexLock lock(mutex_);
  auto found = std::ranges::find(idle_.rbegin(), idle_.rend(), needs_nvrtc, &Worker::has_nvrtc);
  if (found == idle_.rend() && !needs_nvrtc) found = idle_.rbegin();
  if (found == idle_.rend()) return std::nullopt;
  Worker worker = std::move(*found);
  idle_.erase(std::next(found).base());
  return worker;
}

absl::StatusOr<WorkerPool::Worker> WorkerPool::Start(bool needs_nvrtc) {
  if (needs_nvrtc) return StartWithKnownNvrtc(/*warm_up=*/false);
  KILN_ASSIGN_OR_RETURN(std::unique_ptr<Child> process, spawner_.Spawn(executable_));
  return Worker{std::move(process)};
}

absl::StatusOr<std::pair<WorkerPool::Worker, Nvrtc>> WorkerPool::StartWithNvrtc(bool warm_up) {
  KILN_ASSIGN_OR_RETURN(std::unique_ptr<Child> process,
                        spawner_.Spawn(executable_, kNvrtcArgument));
  v1::WorkerJob job;
  job.mutable_nvrtc()->set_warm_up(warm_up);
  KILN_ASSIGN_OR_RETURN(v1::WorkerResult result, Supervise(*process, job, Caller()));
  const absl::StatusOr<std::string> output = OutputOf(std::move(result));
  if (!output.ok()) {
    return absl::UnimplementedError(absl::StrCat(
        output.status().message(), "; install kiln-jit[cuda] or CUDA 13 where the daemon runs"));
  }
  v1::NvrtcReport report;
  if (!report.ParseFromString(*output)) return absl::InternalError("NVRTC's report is malformed");
  const absl::StatusOr<Executable> library = Executable::Open(report.path());
  if (!library.ok()) return absl::UnimplementedError(library.status().message());
  return std::pair(Worker{std::move(process), true}, Nvrtc{report, library->hash});
}

absl::StatusOr<WorkerPool::Worker> WorkerPool::StartWithKnownNvrtc(bool warm_up) {
  KILN_ASSIGN_OR_RETURN(const Nvrtc known, FindNvrtc());
  KILN_ASSIGN_OR_RETURN(auto started, StartWithNvrtc(warm_up));
  if (started.second.hash == known.hash) return std::move(started.first);
  return absl::UnavailableError("NVRTC has changed since the daemon first used it; restart kilnd");
}

bool WorkerPool::HasGrown(Worker& worker, absl::Duration job) const {
  if ((worker.unmeasured += job) < kMostUnmeasuredWork) return false;
  worker.unmeasured = absl::ZeroDuration();
  return ResidentBytes(worker.process->pid()) >= std::min(kMostIdleBytes, limits_.memory / 2);
}

void WorkerPool::Rest(Worker worker) {
  worker.idle = Stopwatch();
  const absl::MutexLock lock(mutex_);
  idle_.push_back(std::move(worker));
}

absl::StatusOr<v1::WorkerResult> WorkerPool::Supervise(Child& process, const v1::WorkerJob& job,
                                                       const Caller& caller, bool was_idle) const {
  const Stopwatch stopwatch;
  const auto watchdog = [&] {
    if (stopping_) return Stopping();
    if (caller.gone()) return CallerGone();
    if (stopwatch.Elapsed() > limits_.timeout) {
      return OverLimit("the compiler ran for over ", absl::FormatDuration(limits_.timeout),
                       " (--compile-timeout)");
    }
    if (ResidentBytes(process.pid()) > limits_.memory) {
      return OverLimit("the compiler needed over ", BytesText(limits_.memory),
                       " (--compile-memory)");
    }
    return absl::OkStatus();
  };
  v1::WorkerResult result;
  // An empty job goes first, and its answer shows that the worker lives. The real one does not
  // wait for that.
  absl::Status status =
      was_idle ? process.channel().Send(v1::WorkerJob(), watchdog) : absl::OkStatus();
  if (status.ok()) status = process.channel().Send(job, watchdog);
  if (status.ok() && was_idle) status = process.channel().Receive(result, watchdog);
  if (was_idle && absl::IsAborted(status)) return status;
  if (status.ok()) status = process.channel().Receive(result, watchdog);
  if (status.ok()) return result;
  const pid_t pid = process.pid();
  if (absl::IsAborted(status)) {
    status = absl::InternalError(absl::StrCat("the compiler crashed with ", process.Kill()));
  }
  if (!stopping_ && !absl::IsCancelled(status))
    spdlog::warn("worker {}: {}", pid, status.message());
  return status;
}

void WorkerPool::Tend() {
  std::vector<Worker> retired;  // Killed once the lock is released.
  bool lacks_nvrtc = nvrtc_in_use_;
  {
    const absl::MutexLock lock(mutex_);
    for (Worker& worker : std::exchange(idle_, {})) {
      const bool wanted =
          worker.idle.Elapsed() < kMostIdleTime || (worker.has_nvrtc && lacks_nvrtc);
      const bool stays = wanted && worker.process->IsAlive();
      if (stays && worker.has_nvrtc) lacks_nvrtc = false;
      (stays ? idle_ : retired).push_back(std::move(worker));
    }
  }
  if (!lacks_nvrtc || running() > 0) return;
  absl::StatusOr<Worker> warm = StartWithKnownNvrtc(/*warm_up=*/true);
  nvrtc_in_use_ = warm.ok();
  if (warm.ok()) Rest(*std::move(warm));
}

}  // namespace kiln::server
