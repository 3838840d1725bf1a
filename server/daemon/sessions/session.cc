#include "server/daemon/sessions/session.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/bytes_text.h"
#include "base/status_macros.h"
#include "core/runtime/signature.h"
#include "server/common/stopwatch.h"
#include "server/daemon/modules/loading.h"
#include "server/daemon/modules/stored.h"
#include "server/daemon/requests/target.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

constexpr absl::Duration kKeepPeriod = absl::Seconds(1);
// The daemon keeps them, to load them again into a new executor.
constexpr uint64_t kMostKernelBytes = uint64_t{512} << 20;

v1::ErrorKind LoadErrorKind(const absl::Status& status) {
  if (absl::IsNotFound(status)) return v1::ERROR_KIND_NOT_FOUND;
  if (absl::IsCancelled(status)) return v1::ERROR_KIND_CANCELLED;
  return absl::IsInvalidArgument(status) ? v1::ERROR_KIND_BAD_ARGUMENT : v1::ERROR_KIND_LOAD_FAILED;
}

// Joins the batch's last command, if that is a Free too.
v1::Free& AddFree(v1::ExecutorRequest& batch) {
  if (batch.commands().empty() || !batch.commands().rbegin()->has_free()) batch.add_commands();
  return *batch.mutable_commands()->rbegin()->mutable_free();
}

}  // namespace

absl::Status StatusOf(const v1::Done& done) {
  if (!done.has_error()) return absl::OkStatus();
  const v1::SessionError& error = done.error();
  switch (error.kind()) {
    case v1::ERROR_KIND_BAD_ARGUMENT:
      return absl::InvalidArgumentError(error.message());
    case v1::ERROR_KIND_DEADLINE:
      return absl::DeadlineExceededError(error.message());
    case v1::ERROR_KIND_OUT_OF_MEMORY:
      return absl::ResourceExhaustedError(error.message());
    case v1::ERROR_KIND_NOT_FOUND:
      return absl::NotFoundError(error.message());
    default:
      return absl::AbortedError(error.message());
  }
}

void Session::Execute(v1::SessionRequest request) {
  const Scoped busy = control_.MarkBusy();
  ++requests_;
  for (v1::Command& command : *request.mutable_commands()) {
    if (client_gone_) return;
    Dispatch(std::move(command));
  }
  Flush();
  SendReplies();
}

void Session::Dispatch(v1::Command command) {
  if (command.has_wait()) return Wait();
  if (command.has_free()) return Free(command.free());
  if (error_) return;
  if (cancelled()) return Fail(v1::ERROR_KIND_CANCELLED, "cancelled");
  if (MeshForbids(command)) return;
  if (command.has_join()) return Join(command.join());
  has_begun_ = true;
  if (command.has_launch()) return Launch(std::move(command));
  if (command.has_allocate()) return Allocate(std::move(command));
  if (command.has_write() || command.has_read()) {
    const uint64_t tensor =
        command.has_write() ? command.write().tensor() : command.read().tensor();
    return Transfer(tensor, std::move(command));
  }
  const absl::Status status =
      command.has_load()
          ? Load(std::move(*command.mutable_load()))
          : absl::InvalidArgumentError("a command is empty, or of a kind that this daemon lacks");
  if (!status.ok()) Fail(LoadErrorKind(status), status.message());
}

absl::Status Session::Load(v1::Load load) {
  if (load.has_sharding()) {
    if (!membership_) {
      return absl::InvalidArgumentError("only a member of a mesh can load a part of a function");
    }
    KILN_ASSIGN_OR_RETURN(*load.mutable_sharding(), membership_->Normalize(load.sharding()));
  }
  if (manifest_handle_.empty() || manifest_handle_ != load.handle()) {
    KILN_ASSIGN_OR_RETURN(manifest_, services_.modules.FindManifest(load.handle()));
    manifest_handle_ = load.handle();
  }
  const Place place = Place::Of(manifest_.target(), load.gpu());
  KILN_RETURN_IF_ERROR(CheckMemberIsAt(place));
  const Caller caller =
      client_.caller.Until([this] { return cancelled() || client_.caller.gone(); });
  KILN_ASSIGN_OR_RETURN(Launchable found,
                        FindLaunchable(services_.modules, manifest_, load, caller));
  found.entries.push_back({EntryKind::kModule, load.handle()});
  if (!load.names().function().empty()) found.Rename(load.names());
  Kernel kernel{std::move(found), place};
  if (kernel_bytes_ + kernel.bytes > kMostKernelBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a session can hold ", BytesText(kMostKernelBytes), " of kernels; free some"));
  }
  Unload(load.kernel());
  kernel_bytes_ += kernel.bytes;
  Kernel& added = kernels_.emplace(load.kernel(), std::move(kernel)).first->second;
  // At a member's first launch, the others would wait for it, and could not hear of a failure.
  if (membership_) {
    SendCode(load.kernel(), added, Watched(added.Title(), services_.limits.launch_timeout));
    if (error_) Unload(load.kernel());
  }
  return absl::OkStatus();
}

void Session::Adopt(uint64_t id, Launchable launchable, Place place) {
  Unload(id);
  kernel_bytes_ += kernels_.emplace(id, Kernel{std::move(launchable), place}).first->second.bytes;
}

absl::StatusOr<absl::Duration> Session::TimeoutFor(double seconds) const {
  if (!(seconds >= 0)) {
    return absl::InvalidArgumentError(absl::StrCat("the timeout must be positive, not ", seconds));
  }
  const absl::Duration most = services_.limits.launch_timeout;
  return seconds > 0 ? std::min(most, absl::Seconds(seconds)) : most;
}

ExecutorLink::Launch Session::Watched(std::string title, absl::Duration timeout) const {
  return {std::move(title), timeout, timeout == services_.limits.launch_timeout, requests_};
}

void Session::SendCode(uint64_t id, Kernel& kernel, const ExecutorLink::Launch& launch) {
  const auto send = [&](v1::ExecutorRequest::Code code) -> absl::StatusOr<v1::WantedWeight> {
    if (cancelled()) return absl::CancelledError("cancelled");
    // A program's setup runs kernels, so each part of it is watched as the launch is.
    const bool may_run = code.has_weight_part();
    *executors_[kernel.place].batch.mutable_code() = std::move(code);
    Flush(may_run ? std::optional(launch) : std::nullopt);
    if (error_ || client_gone_) return absl::CancelledError();
    return wanted_;
  };
  const absl::Status status = LoadIntoExecutor(kernel, id, services_.modules.weights(), send);
  kernel.in_executor = status.ok();
  if (status.ok()) return;
  if (Executor& executor = executors_[kernel.place]; executor.link) {
    AddFree(executor.batch).add_kernels(id);
  }
  Fail(LoadErrorKind(status), status.message());
}

void Session::Unload(uint64_t kernel) {
  const auto node = kernels_.extract(kernel);
  if (!node) return;
  kernel_bytes_ -= node.mapped().bytes;
  if (node.mapped().in_executor) AddFree(executors_[node.mapped().place].batch).add_kernels(kernel);
}

void Session::Allocate(v1::Command command) {
  const absl::StatusOr<std::string> target = NormalizeTarget(command.allocate().target());
  if (!target.ok()) return Fail(v1::ERROR_KIND_BAD_ARGUMENT, target.status().message());
  const Place place = Place::Of(*target, command.allocate().gpu());
  if (const absl::Status status = CheckMemberIsAt(place); !status.ok()) {
    return Fail(v1::ERROR_KIND_BAD_ARGUMENT, status.message());
  }
  if (v1::ExecutorRequest* batch = BatchFor(place)) {
    executors_[current_].promised.insert(command.allocate().tensor());
    executors_[current_].NoteSpelling(command.allocate());
    *batch->add_commands() = std::move(command);
  }
}

void Session::Transfer(uint64_t tensor, v1::Command command) {
  const std::optional<Place> place = PlaceOf(tensor);
  if (!place) return FailMissing(tensor, "");
  if (v1::ExecutorRequest* batch = BatchFor(*place)) *batch->add_commands() = std::move(command);
}

void Session::Launch(v1::Command command) {
  const v1::Launch& launch = command.launch();
  const auto found = kernels_.find(launch.kernel());
  if (found == kernels_.end()) {
    return Fail(v1::ERROR_KIND_BAD_ARGUMENT, absl::StrCat("there is no kernel ", launch.kernel()));
  }
  const absl::StatusOr<absl::Duration> timeout = TimeoutFor(launch.timeout_seconds());
  if (!timeout.ok()) return Fail(v1::ERROR_KIND_BAD_ARGUMENT, timeout.status().message());

  Kernel& kernel = found->second;
  // A member's executor must find a missing tensor, since only it can tell the other members.
  if (!membership_) CheckPlaces(launch, kernel);
  v1::ExecutorRequest* const batch = BatchFor(kernel.place);
  if (batch == nullptr) return;
  ExecutorLink::Launch watched = Watched(kernel.Title(), *timeout);
  if (!kernel.in_executor) SendCode(launch.kernel(), kernel, watched);
  if (error_) return;
  Keep(kernel);
  control_.CountLaunch();
  *batch->add_commands() = std::move(command);
  const Stopwatch stopwatch;
  Flush(std::move(watched));
  services_.metrics.TimeLaunch(stopwatch.Elapsed());
}

void Session::Keep(Kernel& kernel) {
  if (!kernel.since_kept || kernel.since_kept->Elapsed() > kKeepPeriod) {
    services_.modules.Keep(kernel.entries);
    kernel.since_kept = Stopwatch();
  }
}

void Session::CheckPlaces(const v1::Launch& launch, const Kernel& kernel) {
  for (int index = 0; index < launch.arguments_size(); ++index) {
    const v1::Argument& argument = launch.arguments(index);
    if (!argument.has_tensor()) continue;
    const std::optional<Place> place = PlaceOf(argument.tensor());
    if (place == kernel.place) continue;
    const std::string subject = runtime::ArgumentText(
        ImageOf(kernel.stored).value_or(v1::KernelImage()).signature(), kernel.names, index);
    if (!place) return FailMissing(argument.tensor(), subject + ": ");
    return Fail(
        v1::ERROR_KIND_BAD_ARGUMENT,
        absl::StrCat(subject, " is a tensor on ", place->ToString(), ", but the kernel runs on ",
                     kernel.place.ToString(), "; make the tensor for the kernel's target"));
  }
}

void Session::Free(const v1::Free& free) {
  for (const uint64_t id : free.kernels()) Unload(id);
  for (const uint64_t id : free.tensors()) {
    for (auto& [place, executor] : executors_) Drop(executor, id);
  }
}

void Session::Wait() {
  Finish();
  v1::Done& done = *response_.add_replies()->mutable_done();
  if (!error_) return;
  services_.metrics.CountFault(error_->kind());
  *done.mutable_error() = *std::exchange(error_, std::nullopt);
}

std::optional<Place> Session::PlaceOf(uint64_t tensor) const {
  std::optional<Place> found;
  for (const auto& [place, executor] : executors_) {
    if (executor.promised.contains(tensor)) return place;
    if (executor.tensors.contains(tensor)) found = place;
  }
  return found;
}

void Session::FailMissing(uint64_t tensor, std::string_view context) {
  Finish();
  if (error_) return;
  if (last_loss_.empty()) {
    return Fail(v1::ERROR_KIND_BAD_ARGUMENT, absl::StrCat(context, "there is no tensor ", tensor));
  }
  Fail(v1::ERROR_KIND_TENSOR_LOST,
       absl::StrCat(context, "the tensor was lost earlier, when ", last_loss_));
  error_->set_tensors_lost(true);
}

void Session::Drop(Executor& executor, uint64_t tensor) {
  if (executor.tensors.erase(tensor) + executor.promised.erase(tensor) > 0) {
    AddFree(executor.batch).add_tensors(tensor);
  }
}

v1::ExecutorRequest* Session::BatchFor(Place place) {
  if (place != current_) {
    Finish();
    if (const auto left = executors_.find(current_);
        left != executors_.end() && !left->second.link) {
      executors_.erase(left);
    }
    current_ = place;
  }
  return error_ ? nullptr : &executors_[place].batch;
}

void Session::Flush(std::optional<ExecutorLink::Launch> launch) {
  // First, since they make room.
  for (const auto& [place, executor] : executors_) {
    if (place != current_) Exchange(place, std::nullopt);
  }
  Exchange(current_, std::move(launch));
}

void Session::Finish() {
  Executor& executor = executors_[current_];
  executor.batch.set_wait(executor.link && executor.link->busy());
  Flush();
}

void Session::Exchange(Place place, std::optional<ExecutorLink::Launch> launch) {
  Executor& executor = executors_[place];
  if (executor.batch.commands().empty() && !executor.batch.has_code() &&
      !executor.batch.has_join() && !executor.batch.wait()) {
    return;
  }
  v1::ExecutorRequest request = std::exchange(executor.batch, {});
  executor.promised.clear();
  SendReplies();
  if (!executor.link) {
    absl::StatusOr<std::unique_ptr<Child>> process = services_.executors.Take(
        place, services_.limits.memory,
        client_.mailbox != nullptr ? client_.mailbox->descriptors() : std::vector<int>());
    if (!process.ok()) {
      const bool no_gpu = absl::IsFailedPrecondition(process.status());
      return Record(no_gpu ? v1::ERROR_KIND_LOAD_FAILED : v1::ERROR_KIND_CRASH,
                    process.status().message());
    }
    (*process)->WorkFor(client_.caller.tenant);
    executor.link.emplace(*std::move(process), place.kind == Place::Kind::kCuda);
  }
  request.set_bytes_elsewhere(BytesElsewhere(place));
  std::optional<v1::SessionError> loss = executor.link->Exchange(
      request, std::move(launch),
      {.hear = [&](v1::ExecutorResponse& answer) { return Hear(place, answer); },
       .client_gone = [&] { return client_gone_ = client_gone_ || client_.caller.gone(); },
       .cancelled_requests = [&] { return control_.cancelled_requests(); }});
  if (loss) LoseExecutor(place, *loss);
}

uint64_t Session::BytesElsewhere(Place place) const {
  uint64_t bytes = 0;
  for (const auto& [other_place, other] : executors_) {
    if (other_place != place && other.link) bytes += other.link->tensor_bytes();
  }
  return bytes;
}

bool Session::Hear(Place place, v1::ExecutorResponse& answer) {
  for (v1::Reply& reply : *answer.mutable_replies()) {
    if (membership_ && !membership_->has_joined()) membership_->Sign(*reply.mutable_rendezvous());
    if (!error_) *response_.add_replies() = std::move(reply);
  }
  if (!answer.has_done()) {
    // This is the middle of a long Read. If it is not wanted, drain it and keep the tensors.
    SendReplies();
    if (cancelled()) Record(v1::ERROR_KIND_CANCELLED, "cancelled");
    return !client_gone_;
  }
  if (answer.done().has_error() && !error_) error_ = answer.done().error();
  wanted_ = answer.wanted();
  TakeStock(place, answer);
  for (const uint64_t tensor : answer.made()) {
    for (auto& [other_place, other] : executors_) {
      if (other_place != place) Drop(other, tensor);
    }
    executors_[place].tensors.insert(tensor);
  }
  return true;
}

void Session::TakeStock(Place place, const v1::ExecutorResponse& answer) {
  for (const v1::Tally& tally : answer.tallies()) {
    services_.metrics.ledger().CountRuns(place, tally);
    if (!tally.is_program()) runs_ += tally.times().runs();
  }
  v1::SessionSummary summary;
  for (const auto& [where, executor] : executors_) {
    if (executor.link) summary.add_devices(where.ToString());
  }
  summary.set_kernels(kernels_.size());
  summary.set_runs(runs_);
  summary.set_tensor_bytes(answer.tensor_bytes() + BytesElsewhere(place));
  summary.set_in_mesh(membership_.has_value());
  control_.PostSummary(std::move(summary));
}

void Session::LoseExecutor(Place place, const v1::SessionError& error) {
  Executor& executor = executors_[place];
  executor.link.reset();
  executor.tensors.clear();
  TakeStock(place, {});
  for (auto& [id, kernel] : kernels_) kernel.in_executor &= kernel.place != place;
  has_left_mesh_ = membership_.has_value();
  if (client_gone_) return;
  spdlog::warn("{}: {}", membership_ ? "leaving a mesh" : "replacing an executor", error.message());
  ++services_.executors_lost;
  last_loss_ = error.message();
  const bool alone = std::ranges::none_of(
      executors_, [](const auto& other) { return other.second.link.has_value(); });
  Record(error.kind(), absl::StrCat(last_loss_, "; the session's tensors",
                                    alone ? "" : " on " + place.ToString(), " are lost"));
  error_->set_tensors_lost(true);
}

void Session::SendReplies() {
  if (response_.replies().empty()) return;
  response_.set_draining(services_.draining);
  client_gone_ = client_gone_ || !client_.send(response_);
  response_.Clear();
}

void Session::Fail(v1::ErrorKind kind, std::string_view message) {
  Finish();
  Record(kind, message);
}

void Session::Record(v1::ErrorKind kind, std::string_view message) {
  if (error_) return;
  error_ = v1::SessionError();
  error_->set_kind(kind);
  error_->set_message(message);
}

}  // namespace kiln::server
