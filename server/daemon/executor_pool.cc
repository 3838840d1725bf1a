#include "server/daemon/executor_pool.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/daemon/stopwatch.h"

namespace kiln::server {
namespace {

constexpr absl::Duration kStartTimeout = absl::Seconds(20);

absl::StatusOr<v1::HostReport> Greet(Child& executor, const v1::ExecutorSetup& setup) {
  const Stopwatch stopwatch;
  const auto watchdog = [&] {
    return stopwatch.Elapsed() < kStartTimeout ? absl::OkStatus() : absl::DeadlineExceededError("");
  };
  v1::HostReport report;
  if (executor.channel().Send(setup, watchdog).ok() &&
      executor.channel().Receive(report, watchdog).ok()) {
    return report;
  }
  return absl::UnavailableError(
      absl::StrCat("kiln-executor did not start, and ended with ", executor.Kill()));
}

}  // namespace

absl::StatusOr<v1::HostReport> ExecutorPool::Start() {
  const absl::MutexLock lock(mutex_);
  KILN_ASSIGN_OR_RETURN(spare_, spawner_.Spawn(program_));
  return Greet(*spare_, v1::ExecutorSetup());
}

absl::StatusOr<std::unique_ptr<Child>> ExecutorPool::Take(const v1::ExecutorSetup& setup) {
  std::unique_ptr<Child> executor = spawner_.Spawn(program_).value_or(nullptr);
  {
    const absl::MutexLock lock(mutex_);
    std::swap(executor, spare_);
  }
  if (executor != nullptr && Greet(*executor, setup).ok()) return executor;
  // The spare died while it waited.
  KILN_ASSIGN_OR_RETURN(executor, spawner_.Spawn(program_));
  KILN_RETURN_IF_ERROR(Greet(*executor, setup).status());
  return executor;
}

}  // namespace kiln::server
