#include "server/daemon/children/executor_pool.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/mailbox/shared_memory.h"
#include "base/status_macros.h"
#include "server/common/child_main.h"
#include "server/common/stopwatch.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

constexpr absl::Duration kStartTimeout = absl::Seconds(20);

absl::StatusOr<v1::HostReport> Greet(Child& executor, const v1::ExecutorSetup& setup,
                                     std::span<const int> mailbox = {}) {
  const Stopwatch stopwatch;
  const auto watchdog = [&] {
    return stopwatch.Elapsed() < kStartTimeout ? absl::OkStatus() : absl::DeadlineExceededError("");
  };
  const auto pass = [&](int file) {
    return mailbox::SendDescriptor(executor.channel().socket(), file);
  };
  v1::HostReport report;
  if (executor.channel().Send(setup, watchdog).ok() && std::ranges::all_of(mailbox, pass) &&
      executor.channel().Receive(report, watchdog).ok()) {
    return report;
  }
  return absl::UnavailableError(
      absl::StrCat("kiln-executor did not start, and ended with ", executor.Kill()));
}

}  // namespace

v1::ExecutorSetup ExecutorPool::SetupFor(Place place, uint64_t memory_limit) const {
  v1::ExecutorSetup setup;
  setup.set_memory_limit(memory_limit);
  setup.set_simulator(place.kind == Place::Kind::kSimulator);
  setup.set_gpu(place.gpu);
  setup.set_no_cuda_graphs(no_cuda_graphs_);
  return setup;
}

absl::Status ExecutorPool::Start() {
  KILN_ASSIGN_OR_RETURN(host_, StartSpare());
  return absl::OkStatus();
}

v1::CudaStatus ExecutorPool::FindGpus() {
  absl::StatusOr<v1::CudaStatus> found = gpus_.Get([&]() -> absl::StatusOr<v1::CudaStatus> {
    KILN_ASSIGN_OR_RETURN(const auto surveyor, spawner_.Spawn(executable_, kCudaArgument));
    KILN_ASSIGN_OR_RETURN(const v1::HostReport report, Greet(*surveyor, v1::ExecutorSetup()));
    if (report.cuda().gpus().empty()) return absl::UnavailableError(report.cuda().gpu_problem());
    return report.cuda();
  });
  if (found.ok()) return *std::move(found);
  v1::CudaStatus none;
  none.set_gpu_problem(found.status().message());
  return none;
}

absl::StatusOr<v1::HostReport> ExecutorPool::StartSpare() {
  KILN_ASSIGN_OR_RETURN(std::unique_ptr<Child> spare, spawner_.Spawn(executable_));
  KILN_ASSIGN_OR_RETURN(v1::HostReport report, Greet(*spare, v1::ExecutorSetup()));
  const absl::MutexLock lock(mutex_);
  std::swap(spare, spare_);
  return report;
}

void ExecutorPool::CheckSpare() {
  {
    const absl::MutexLock lock(mutex_);
    if (health_.ok() && spare_ != nullptr && spare_->IsAlive()) return;
  }
  const absl::Status status = StartSpare().status();
  const absl::MutexLock lock(mutex_);
  if (!status.ok() && status != health_) spdlog::error("not ready: {}", status.message());
  health_ = status;
}

absl::Status ExecutorPool::health() const {
  const absl::MutexLock lock(mutex_);
  return health_;
}

absl::StatusOr<std::unique_ptr<Child>> ExecutorPool::Take(Place place, uint64_t memory_limit,
                                                          std::span<const int> mailbox) {
  v1::ExecutorSetup setup = SetupFor(place, memory_limit);
  setup.set_mailbox(!mailbox.empty());
  return place.kind == Place::Kind::kCuda ? StartAs(kCudaArgument, setup, mailbox)
                                          : TakeSpare(setup, mailbox);
}

absl::StatusOr<std::unique_ptr<Child>> ExecutorPool::TakeMember(Place place, uint64_t memory_limit,
                                                                const v1::Membership& terms) {
  v1::ExecutorSetup setup = SetupFor(place, memory_limit);
  *setup.mutable_membership() = terms;
  return StartAs(terms.on_gpu() ? kCudaMemberArgument : kMemberArgument, setup, {});
}

absl::StatusOr<v1::HostReport> ExecutorPool::SurveyMeshes() {
  return member_.Get([&]() -> absl::StatusOr<v1::HostReport> {
    KILN_ASSIGN_OR_RETURN(const auto surveyor, spawner_.Spawn(executable_, kMemberArgument));
    KILN_ASSIGN_OR_RETURN(v1::HostReport report, Greet(*surveyor, v1::ExecutorSetup()));
    if (!report.mesh_problem().empty()) return absl::UnavailableError(report.mesh_problem());
    return report;
  });
}

absl::StatusOr<std::unique_ptr<Child>> ExecutorPool::StartAs(std::string_view argument,
                                                             const v1::ExecutorSetup& setup,
                                                             std::span<const int> mailbox) {
  KILN_ASSIGN_OR_RETURN(std::unique_ptr<Child> executor, spawner_.Spawn(executable_, argument));
  KILN_ASSIGN_OR_RETURN(const v1::HostReport report, Greet(*executor, setup, mailbox));
  if (const std::string& problem = report.cuda().gpu_problem(); !problem.empty()) {
    return absl::FailedPreconditionError(absl::StrCat("cannot open GPU ", setup.gpu(), ": ",
                                                      problem, "; the target sim needs no GPU"));
  }
  if (!report.mesh_problem().empty()) return absl::FailedPreconditionError(report.mesh_problem());
  // The daemon chose where to listen on the strength of the spare's confinement.
  if (host_.confined() && !report.confined()) return absl::UnavailableError(report.confinement());
  return executor;
}

absl::StatusOr<std::unique_ptr<Child>> ExecutorPool::TakeSpare(const v1::ExecutorSetup& setup,
                                                               std::span<const int> mailbox) {
  std::unique_ptr<Child> executor = spawner_.Spawn(executable_).value_or(nullptr);
  {
    const absl::MutexLock lock(mutex_);
    std::swap(executor, spare_);
  }
  if (executor != nullptr && Greet(*executor, setup, mailbox).ok()) return executor;
  // The spare died while it waited.
  KILN_ASSIGN_OR_RETURN(executor, spawner_.Spawn(executable_));
  KILN_RETURN_IF_ERROR(Greet(*executor, setup, mailbox).status());
  return executor;
}

}  // namespace kiln::server
