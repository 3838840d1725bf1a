#include "server/daemon/worker_pool.h"

#include <algorithm>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/common/resources.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

// A worker is replaced once it holds this much between jobs.
constexpr uint64_t kMostIdleBytes = uint64_t{256} << 20;
constexpr absl::Duration kMostIdleTime = absl::Seconds(60);

constexpr char kOverLimitPayload[] = "kiln/over-limit";

absl::Status OverLimit(const auto&... parts) {
  absl::Status status = absl::ResourceExhaustedError(absl::StrCat(parts...));
  status.SetPayload(kOverLimitPayload, absl::Cord());
  return status;
}

absl::Status Stopping() { return absl::UnavailableError("the daemon is stopping"); }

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
  if (stopping_) return Stopping();
  if (caller.gone()) return CallerGone();
  KILN_ASSIGN_OR_RETURN(Worker worker, Hire(caller));
  worker.process->WorkFor(caller.tenant);
  KILN_ASSIGN_OR_RETURN(v1::WorkerResult result, Supervise(*worker.process, job, caller));
  if (++worker.jobs < limits_.jobs &&
      ResidentBytes(worker.process->pid()) < std::min(kMostIdleBytes, limits_.memory / 2)) {
    worker.idle = Stopwatch();
    const absl::MutexLock lock(mutex_);
    idle_.push_back(std::move(worker));
  }
  if (result.code() == 0) return std::move(*result.mutable_output());
  return absl::Status(static_cast<absl::StatusCode>(result.code()), result.output());
}

absl::StatusOr<WorkerPool::Worker> WorkerPool::Hire(const Caller& caller) {
  while (true) {
    Worker worker;
    {
      const absl::MutexLock lock(mutex_);
      if (idle_.empty()) break;
      worker = std::move(idle_.back());
      idle_.pop_back();
    }
    // One that died while idle must not take a job with it.
    if (Supervise(*worker.process, v1::WorkerJob(), caller).ok()) return worker;
    if (caller.gone()) return CallerGone();
  }
  KILN_ASSIGN_OR_RETURN(std::unique_ptr<Child> process, spawner_.Spawn(program_));
  return Worker{std::move(process)};
}

absl::StatusOr<v1::WorkerResult> WorkerPool::Supervise(Child& process, const v1::WorkerJob& job,
                                                       const Caller& caller) const {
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
  absl::Status status = process.channel().Send(job, watchdog);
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

void WorkerPool::Retire() {
  std::vector<Worker> retired;  // Killed once the lock is released.
  const absl::MutexLock lock(mutex_);
  for (Worker& worker : std::exchange(idle_, {})) {
    const bool stays = worker.idle.Elapsed() < kMostIdleTime && worker.process->IsAlive();
    (stays ? idle_ : retired).push_back(std::move(worker));
  }
}

}  // namespace kiln::server
