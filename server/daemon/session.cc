#include "server/daemon/session.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/common/resources.h"
#include "server/common/stopwatch.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

// A kernel that ends this soon after a Cancel costs the session nothing.
constexpr absl::Duration kCancelGrace = absl::Milliseconds(100);
// For an executor that is not running a kernel, and so should never be slow.
constexpr absl::Duration kSilenceTimeout = absl::Seconds(60);
// A client that pauses for less is most likely in the middle of something.
constexpr absl::Duration kIdleInDrain = absl::Seconds(1);
constexpr absl::Duration kKeepPeriod = absl::Seconds(1);
// The daemon keeps them, to load them again into a new executor.
constexpr uint64_t kMostKernelBytes = uint64_t{512} << 20;

v1::ErrorKind LoadErrorKind(const absl::Status& status) {
  if (absl::IsNotFound(status)) return v1::ERROR_KIND_NOT_FOUND;
  if (absl::IsCancelled(status)) return v1::ERROR_KIND_CANCELLED;
  return absl::IsInvalidArgument(status) ? v1::ERROR_KIND_BAD_ARGUMENT : v1::ERROR_KIND_LOAD_FAILED;
}

}  // namespace

void Session::Greet(const std::string& name) {
  const Scoped busy = MarkBusy();
  v1::SessionResponse greeting;
  greeting.set_session(name);
  Send(greeting);
}

void Session::Execute(v1::SessionRequest request) {
  const Scoped busy = MarkBusy();
  ++requests_;
  for (v1::Command& command : *request.mutable_commands()) {
    if (client_gone_) return;
    if (command.has_wait()) {
      Wait();
    } else if (command.has_free()) {
      Free(std::move(command));
    } else if (error_) {
      continue;
    } else if (cancelled()) {
      Fail(v1::ERROR_KIND_CANCELLED, "cancelled");
    } else if (command.has_load()) {
      const absl::Status status = Load(command.load());
      if (!status.ok()) Fail(LoadErrorKind(status), status.message());
    } else if (command.has_launch()) {
      Launch(std::move(command));
    } else {
      *batch_.add_commands() = std::move(command);
    }
  }
  Flush();
  SendReplies();
}

void Session::Cancel(uint64_t requests) {
  uint64_t known = cancelled_requests_;
  while (known < requests && !cancelled_requests_.compare_exchange_weak(known, requests)) {
  }
}

Scoped Session::MarkBusy() {
  const absl::MutexLock lock(mutex_);
  idle_.reset();
  return Scoped([this] {
    const absl::MutexLock finished(mutex_);
    idle_ = Stopwatch();
  });
}

void Session::Drain() {
  const absl::MutexLock lock(mutex_);
  if (!idle_) return;
  if (!warning_.valid()) {
    idle_ = Stopwatch();
    warning_ = std::async(std::launch::async, [this] {
      v1::SessionResponse warning;
      warning.set_draining(true);
      Send(warning);
    });
  }
  if (idle_->Elapsed() > kIdleInDrain) client_.hang_up();
}

absl::Status Session::Load(const v1::Load& load) {
  if (manifest_handle_.empty() || manifest_handle_ != load.handle()) {
    KILN_ASSIGN_OR_RETURN(manifest_, services_.modules.FindManifest(load.handle()));
    manifest_handle_ = load.handle();
  }
  const Caller caller =
      client_.caller.Until([this] { return cancelled() || client_.caller.gone(); });
  KILN_ASSIGN_OR_RETURN(Modules::Launchable found,
                        services_.modules.FindKernel(manifest_, load.name(), caller));
  found.entries.push_back({EntryKind::kModule, load.handle()});
  Kernel kernel{std::move(found.stored), load.has_names() ? load.names() : *found.names,
                std::move(found.entries)};
  if (kernel_bytes_ + kernel.bytes > kMostKernelBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a session can hold ", BytesText(kMostKernelBytes), " of kernels; free some"));
  }
  Unload(load.kernel());
  kernel_bytes_ += kernel.bytes;
  kernels_.emplace(load.kernel(), std::move(kernel));
  return absl::OkStatus();
}

void Session::Unload(uint64_t kernel) {
  if (const auto node = kernels_.extract(kernel)) kernel_bytes_ -= node.mapped().bytes;
}

void Session::Launch(v1::Command command) {
  const v1::Launch& launch = command.launch();
  const auto found = kernels_.find(launch.kernel());
  if (found == kernels_.end()) {
    return Fail(v1::ERROR_KIND_BAD_ARGUMENT, absl::StrCat("there is no kernel ", launch.kernel()));
  }
  if (!(launch.timeout_seconds() >= 0)) {
    return Fail(v1::ERROR_KIND_BAD_ARGUMENT,
                absl::StrCat("the timeout must be positive, not ", launch.timeout_seconds()));
  }
  absl::Duration timeout = services_.limits.launch_timeout;
  if (launch.timeout_seconds() > 0) {
    timeout = std::min(timeout, absl::Seconds(launch.timeout_seconds()));
  }

  Kernel& kernel = found->second;
  if (!kernel.in_executor) {
    // In a batch of its own, so that linking does not count against the timeout.
    const absl::StatusOr<v1::KernelImage> image = ImageOf(kernel.stored);
    if (!image.ok()) return Fail(v1::ERROR_KIND_LOAD_FAILED, image.status().message());
    v1::ExecutorRequest::Code& code = *batch_.mutable_code();
    code.set_kernel(launch.kernel());
    code.set_image(image->SerializeAsString());
    *code.mutable_names() = kernel.names;
    Flush();
    if (error_) return;
    kernel.in_executor = true;
  }
  if (!kernel.since_kept || kernel.since_kept->Elapsed() > kKeepPeriod) {
    services_.modules.Keep(kernel.entries);
    kernel.since_kept = Stopwatch();
  }
  ++services_.launches;
  *batch_.add_commands() = std::move(command);
  const Stopwatch stopwatch;
  Flush(&kernel.names.function(), timeout);
  services_.metrics.TimeLaunch(stopwatch.Elapsed());
}

void Session::Free(v1::Command command) {
  for (const uint64_t id : command.free().kernels()) Unload(id);
  if (executor_ != nullptr || !batch_.commands().empty()) {
    *batch_.add_commands() = std::move(command);
  }
}

void Session::Wait() {
  Flush();
  v1::Done& done = *response_.add_replies()->mutable_done();
  if (!error_) return;
  services_.metrics.CountFault(error_->kind());
  *done.mutable_error() = *std::exchange(error_, std::nullopt);
}

void Session::Flush(const std::string* kernel, absl::Duration timeout) {
  if (batch_.commands().empty() && !batch_.has_code()) return;
  const v1::ExecutorRequest request = std::exchange(batch_, {});
  SendReplies();
  if (executor_ == nullptr) {
    v1::ExecutorSetup setup;
    setup.set_memory_limit(services_.limits.memory);
    setup.set_earlier_loss(last_loss_);
    absl::StatusOr<std::unique_ptr<Child>> executor = services_.executors.Take(setup);
    if (!executor.ok()) return Fail(v1::ERROR_KIND_CRASH, executor.status().message());
    executor_ = *std::move(executor);
    executor_->WorkFor(client_.caller.tenant);
  }

  const bool launches = kernel != nullptr;
  if (!launches) timeout = kSilenceTimeout;
  const absl::Status status = Exchange(request, launches, timeout);
  if (status.ok()) return;
  const std::string culprit = launches ? absl::StrCat("kernel '", *kernel, "'") : "the executor";
  if (absl::IsCancelled(status)) {
    LoseExecutor(v1::ERROR_KIND_CANCELLED, absl::StrCat(culprit, " was cancelled"));
  } else if (absl::IsDeadlineExceeded(status)) {
    const bool at_limit = launches && timeout == services_.limits.launch_timeout;
    LoseExecutor(v1::ERROR_KIND_DEADLINE,
                 absl::StrCat(culprit, " passed its deadline of ", absl::FormatDuration(timeout),
                              at_limit ? " (--launch-timeout)" : ""));
  } else {
    LoseExecutor(v1::ERROR_KIND_CRASH, absl::StrCat(culprit, " crashed with ", executor_->Kill()));
  }
}

absl::Status Session::Exchange(const v1::ExecutorRequest& request, bool launches,
                               absl::Duration timeout) {
  Stopwatch silence;
  std::optional<Stopwatch> since_cancel;
  const auto watchdog = [&] {
    client_gone_ = client_gone_ || client_.caller.gone();
    if (launches && cancelled() && !since_cancel) since_cancel = Stopwatch();
    if (client_gone_ || (since_cancel && since_cancel->Elapsed() > kCancelGrace)) {
      return absl::CancelledError();
    }
    return silence.Elapsed() > timeout ? absl::DeadlineExceededError("") : absl::OkStatus();
  };

  KILN_RETURN_IF_ERROR(executor_->channel().Send(request, watchdog));
  for (v1::ExecutorResponse answer;; silence = Stopwatch()) {
    KILN_RETURN_IF_ERROR(executor_->channel().Receive(answer, watchdog));
    for (v1::Reply& reply : *answer.mutable_replies()) {
      if (!error_) *response_.add_replies() = std::move(reply);
    }
    if (answer.has_done()) {
      if (answer.done().has_error() && !error_) error_ = answer.done().error();
      return absl::OkStatus();
    }
    // This is the middle of a long Read. If it is not wanted, drain it and keep the tensors.
    SendReplies();
    if (client_gone_) return absl::CancelledError();
    if (cancelled()) Fail(v1::ERROR_KIND_CANCELLED, "cancelled");
  }
}

void Session::LoseExecutor(v1::ErrorKind kind, const std::string& cause) {
  executor_.reset();
  if (client_gone_) return;
  spdlog::warn("replacing an executor: {}", cause);
  ++services_.executors_lost;
  last_loss_ = cause;
  for (auto& [id, kernel] : kernels_) kernel.in_executor = false;
  Fail(kind, absl::StrCat(cause, "; the session's tensors are lost"));
  error_->set_tensors_lost(true);
}

bool Session::Send(const v1::SessionResponse& response) {
  const absl::MutexLock lock(sending_);
  return client_.send(response);
}

void Session::SendReplies() {
  if (response_.replies().empty()) return;
  response_.set_draining(services_.draining);
  client_gone_ = client_gone_ || !Send(response_);
  response_.Clear();
}

void Session::Fail(v1::ErrorKind kind, std::string_view message) {
  Flush();
  if (error_) return;
  error_ = v1::SessionError();
  error_->set_kind(kind);
  error_->set_message(message);
}

}  // namespace kiln::server
