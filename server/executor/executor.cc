#include "server/executor/executor.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/bytes_text.h"
#include "base/status_context.h"
#include "base/status_macros.h"
#include "core/runtime/signature.h"
#include "server/executor/ceilings.h"
#include "server/executor/shard_call.h"

namespace kiln::server {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 20;
constexpr uint32_t kMostTimedRuns = 1'000'000;

v1::SessionError ToSessionError(const absl::Status& status) {
  v1::SessionError error;
  error.set_message(status.message());
  error.set_kind(absl::IsAborted(status)              ? v1::ERROR_KIND_FAULT
                 : absl::IsResourceExhausted(status)  ? v1::ERROR_KIND_OUT_OF_MEMORY
                 : absl::IsUnavailable(status)        ? v1::ERROR_KIND_ABANDONED
                 : absl::IsFailedPrecondition(status) ? v1::ERROR_KIND_LOAD_FAILED
                                                      : v1::ERROR_KIND_BAD_ARGUMENT);
  return error;
}

// Says which argument `status` is about.
absl::Status AboutArgument(const Kernels::Ready& kernel, int index, const absl::Status& status) {
  if (absl::IsDataLoss(status)) return status;
  return WithContext(status, runtime::ArgumentText(kernel.signature, kernel.names, index));
}

v1::Scalar ToScalar(Type type, uint64_t slot) {
  v1::Scalar scalar;
  if (IsFloat(type)) {
    scalar.set_real(std::bit_cast<double>(slot));
  } else if (IsSigned(type)) {
    scalar.set_integer(static_cast<int64_t>(slot));
  } else if (IsUnsigned(type)) {
    scalar.set_unsigned_integer(slot);
  } else {
    scalar.set_truth(slot != 0);
  }
  return scalar;
}

}  // namespace

Executor::Executor(SessionMemory& memory, Backend& backend, Channel& daemon, SharedState shared,
                   gpu::CudaDevice* card, Member* member)
    : memory_(memory),
      backend_(backend),
      daemon_(daemon),
      shared_(std::move(shared)),
      member_(member) {
  if (card == nullptr) return;
  // A launch that has failed never finishes either. A command in progress would have met its error,
  // and may hold the driver's locks.
  watch_.emplace(*card, [this, card](uint32_t launch) {
    GiveUp(launch, executing_ ? absl::OkStatus() : card->Health());
  });
}

void Executor::Serve() {
  for (v1::ExecutorRequest request; daemon_.Receive(request).ok();) {
    executing_ = true;
    const absl::Status status = Execute(request);
    executing_ = false;
    const std::optional<uint32_t> unfinished = watch_ ? watch_->Unfinished() : std::nullopt;
    if (absl::IsDataLoss(status)) GiveUp(unfinished, status);
    if (member_ != nullptr && member_->is_lost()) LeaveMesh(request.launch());
    v1::Done& done = *response_.mutable_done();
    if (!status.ok()) *done.mutable_error() = ToSessionError(status);
    if (unfinished) response_.set_unfinished(*unfinished);
    if (unfinished && request.has_loan()) watch_->ListIn(response_);
    response_.set_tensor_bytes(tensor_bytes_ + kernels_.weight_bytes());
    response_.mutable_made()->Assign(made_.begin(), made_.end());
    made_.clear();
    kernels_.tallies().MoveTo(response_);
    if (!Flush().ok()) return;
  }
}

absl::Status Executor::Execute(const v1::ExecutorRequest& request) {
  if (request.has_measure()) {
    KILN_ASSIGN_OR_RETURN(*response_.mutable_measured(),
                          watch_ ? MeasureGpu(backend_) : MeasureCpu(backend_, request.measure()));
    return absl::OkStatus();
  }
  memory_.SetElsewhere(request.bytes_elsewhere());
  absl::Status status;
  for (const v1::Command& command : request.commands()) {
    if (!status.ok() && !command.has_free()) continue;
    status.Update(command.has_launch()
                      ? ExecuteLaunch(command, request.launch(), request.timeout_seconds())
                      : Execute(command));
  }
  if (request.has_loan()) status = Loan(*this, request.loan(), request.launch()).Serve();
  if (status.ok() && request.has_code()) status = Load(request);
  if (status.ok() && !request.wait()) return status;
  // What was queued came first, and so does its failure.
  absl::Status earlier = backend_.Wait();
  earlier.Update(status);
  return earlier;
}

absl::Status Executor::ExecuteLaunch(const v1::Command& command, uint32_t number,
                                     double timeout_seconds) {
  if (watch_) watch_->Begin(number, command.launch().kernel(), absl::Seconds(timeout_seconds));
  absl::Status status = member_ != nullptr
                            ? LaunchOnMesh(command.launch(), absl::Seconds(timeout_seconds))
                            : Launch(command.launch());
  if (watch_) status.Update(watch_->End(number));
  return status;
}

absl::Status Executor::Execute(const v1::Command& command) {
  switch (command.command_case()) {
    case v1::Command::kAllocate:
      return Allocate(command.allocate());
    case v1::Command::kWrite:
      return Write(command.write(), command.write().data());
    case v1::Command::kRead:
      return Read(command.read());
    case v1::Command::kFree:
      Free(command.free());
      return absl::OkStatus();
    case v1::Command::kLaunch:
    case v1::Command::kLoad:
    case v1::Command::kWait:
    case v1::Command::kJoin:
    case v1::Command::COMMAND_NOT_SET:
      break;
  }
  return absl::InvalidArgumentError("the command is not for an executor");
}

absl::Status Executor::Allocate(const v1::Allocate& allocate) {
  const std::optional<Type> type = ParseScalarType(allocate.dtype());
  if (!type) {
    return absl::InvalidArgumentError(absl::StrCat("unknown dtype '", allocate.dtype(), "'"));
  }
  KILN_ASSIGN_OR_RETURN(const runtime::Layout layout, runtime::MakeLayout(allocate.shape()));
  KILN_ASSIGN_OR_RETURN(Tensor tensor, MakeTensor(*type, layout));
  Keep(allocate.tensor(), std::move(tensor));
  return absl::OkStatus();
}

absl::Status Executor::Write(const v1::Write& write, std::string_view data) {
  KILN_ASSIGN_OR_RETURN(Tensor* const tensor, FindTensor(write.tensor()));
  if (write.offset() > tensor->bytes() || data.size() > tensor->bytes() - write.offset()) {
    return absl::InvalidArgumentError(absl::StrCat("cannot write ", data.size(),
                                                   " bytes at offset ", write.offset(),
                                                   " of a tensor of ", tensor->bytes(), " bytes"));
  }
  return backend_.Write(tensor->storage.get() + write.offset(), data);
}

absl::Status Executor::Read(const v1::Read& read) {
  KILN_ASSIGN_OR_RETURN(const Tensor* const tensor, FindTensor(read.tensor()));
  uint64_t offset = 0;
  do {
    const size_t size = std::min(kChunkBytes, tensor->bytes() - offset);
    if (response_bytes_ + size > kChunkBytes) KILN_RETURN_IF_ERROR(Flush());
    KILN_ASSIGN_OR_RETURN(std::string data, backend_.Read(tensor->storage.get() + offset, size));
    v1::Chunk& chunk = *response_.add_replies()->mutable_chunk();
    chunk.set_tensor(read.tensor());
    chunk.set_offset(offset);
    chunk.set_data(std::move(data));
    chunk.set_dtype(Name(tensor->type));
    chunk.mutable_shape()->Assign(tensor->layout.shape.begin(), tensor->layout.shape.end());
    response_bytes_ += size;
    offset += size;
  } while (offset < tensor->bytes());
  return absl::OkStatus();
}

void Executor::Free(const v1::Free& free) {
  for (const uint64_t id : free.tensors()) Drop(id);
  for (const uint64_t id : free.kernels()) kernels_.Free(id);
}

absl::Status Executor::Load(const v1::ExecutorRequest& request) {
  const v1::ExecutorRequest::Code& code = request.code();
  const bool watched = watch_ && code.has_weight_part();
  if (watched) {
    watch_->Begin(request.launch(), code.kernel(), absl::Seconds(request.timeout_seconds()));
  }
  const absl::StatusOr<v1::WantedWeight> wanted = kernels_.Load(code);
  if (wanted.ok()) *response_.mutable_wanted() = *wanted;
  absl::Status status = WithMemoryUse(wanted.status());
  if (watched) status.Update(watch_->End(request.launch()));
  return status;
}

absl::Status Executor::LaunchOnMesh(const v1::Launch& launch, absl::Duration timeout) {
  KILN_ASSIGN_OR_RETURN(const Kernels::Ready kernel, kernels_.Find(launch.kernel()));
  const uint64_t exchanges = kernel.program != nullptr ? kernel.program->exchanges() : 0;
  member_->Begin(exchanges * std::max(launch.timed_runs(), 1U), timeout);
  return member_->End(Launch(launch));
}

absl::Status Executor::Launch(const v1::Launch& launch) {
  if (launch.timed_runs() > kMostTimedRuns) {
    return absl::InvalidArgumentError(absl::StrCat("a launch can time at most ", kMostTimedRuns,
                                                   " runs, not ", launch.timed_runs()));
  }
  KILN_ASSIGN_OR_RETURN(const Kernels::Ready kernel, kernels_.Find(launch.kernel()));
  if (kernel.program != nullptr) KILN_RETURN_IF_ERROR(kernel.program->Prepare(launch));
  std::vector<runtime::Argument> arguments;
  std::vector<int> to_make;
  arguments.reserve(launch.arguments_size());
  for (int index = 0; index < launch.arguments_size(); ++index) {
    absl::StatusOr<runtime::Argument> argument = Resolve(launch.arguments(index));
    if (!argument.ok()) return AboutArgument(kernel, index, argument.status());
    arguments.push_back(*std::move(argument));
    if (launch.arguments(index).has_new_tensor()) to_make.push_back(index);
  }

  const bool is_part = kernel.program != nullptr && kernel.program->plan().has_whole();
  const v1::Signature& whole =
      is_part ? kernel.program->plan().whole().signature() : kernel.signature;
  if (is_part) {
    KILN_ASSIGN_OR_RETURN(const std::vector<runtime::Argument> symbols,
                          BindWhole({whole, kernel.names, arguments, launch.symbols()}, launch));
    arguments.insert(arguments.end(), symbols.begin(), symbols.end());
  }
  const v1::Launch& with_symbols = is_part ? v1::Launch::default_instance() : launch;
  const runtime::Call call{kernel.signature, kernel.names, arguments, with_symbols.symbols()};
  std::vector<Tensor> made;
  if (!to_make.empty()) {
    KILN_ASSIGN_OR_RETURN(auto inferred, runtime::InferTensors(call));
    for (size_t i = 0; i < to_make.size(); ++i) {
      absl::StatusOr<Tensor> tensor = MakeTensor(inferred[i].type, inferred[i].layout);
      if (!tensor.ok()) return AboutArgument(kernel, to_make[i], tensor.status());
      inferred[i].storage = tensor->storage.get();
      arguments[to_make[i]] = inferred[i];
      made.push_back(*std::move(tensor));
    }
  }
  KILN_ASSIGN_OR_RETURN(runtime::Binding binding, runtime::BindArguments(call));
  const absl::StatusOr<uint64_t> returned =
      Run(kernel, call, std::move(binding), launch.timed_runs());
  // Only now, since a new tensor may take the id of one that the kernel was reading.
  for (size_t i = 0; i < made.size(); ++i) {
    Keep(launch.arguments(to_make[i]).new_tensor(), std::move(made[i]));
  }
  if (returned.ok() && kernel.program != nullptr) KeepResults(*kernel.program, launch);
  if (returned.ok() && launch.read_result()) {
    if (const std::optional<Type> type = ParseScalarType(whole.result())) {
      *response_.add_replies()->mutable_result() = ToScalar(*type, *returned);
    }
  }
  return returned.status();
}

absl::StatusOr<runtime::Argument> Executor::Resolve(const v1::Argument& argument) {
  switch (argument.value_case()) {
    case v1::Argument::kNewTensor:
      return runtime::NewTensor();
    case v1::Argument::kInteger:
      return argument.integer();
    case v1::Argument::kUnsignedInteger:
      return argument.unsigned_integer();
    case v1::Argument::kReal:
      return argument.real();
    case v1::Argument::VALUE_NOT_SET:
      return absl::InvalidArgumentError("it has no value");
    case v1::Argument::kTensor:
      break;
  }
  KILN_ASSIGN_OR_RETURN(const Tensor* const tensor, FindTensor(argument.tensor()));
  runtime::TensorArgument resolved{tensor->storage.get(), tensor->type, tensor->layout};
  if (argument.has_view()) {
    const v1::View& view = argument.view();
    KILN_ASSIGN_OR_RETURN(resolved.layout,
                          runtime::MakeLayout(view.shape(), view.strides(), view.element_offset()));
    if (resolved.layout.end > tensor->layout.end) {
      return absl::InvalidArgumentError(absl::StrCat("the view spans ", resolved.layout.end,
                                                     " elements, but its tensor has ",
                                                     tensor->layout.end));
    }
  }
  return resolved;
}

absl::StatusOr<uint64_t> Executor::Run(const Kernels::Ready& kernel, const runtime::Call& call,
                                       runtime::Binding binding, uint32_t timed_runs) {
  std::vector<std::pair<Tensor, const std::byte*>> snapshots;
  for (const int parameter : binding.snapshots) {
    const auto& original = std::get<runtime::TensorArgument>(call.arguments[parameter]);
    absl::StatusOr<Tensor> copy = MakeTensor(original.type, original.layout);
    if (!copy.ok()) return AboutArgument(kernel, parameter, copy.status());
    binding.slots[parameter] = reinterpret_cast<uintptr_t>(copy->storage.get());
    snapshots.emplace_back(*std::move(copy), original.storage);
  }

  v1::Timings timings;
  uint64_t returned = 0;
  for (uint32_t run = 0; run < std::max(timed_runs, 1U); ++run) {
    for (const auto& [copy, original] : snapshots) {
      KILN_RETURN_IF_ERROR(backend_.Copy(copy.storage.get(), original, copy.bytes()));
    }
    const absl::StatusOr<Code::Outcome> outcome =
        kernel.code.Run(binding.slots, kernel.names, timed_runs > 0);
    if (!outcome.ok()) return WithMemoryUse(outcome.status());
    returned = outcome->returned;
    if (timed_runs > 0) timings.add_nanoseconds(absl::ToInt64Nanoseconds(outcome->took));
  }
  if (kernel.program != nullptr) kernel.program->AddKernelTimings(timings);
  if (timed_runs > 0) *response_.add_replies()->mutable_timings() = std::move(timings);
  return returned;
}

void Executor::KeepResults(Program& program, const v1::Launch& launch) {
  v1::Results results;
  std::vector<Tensor> tensors;
  const v1::Plan& plan = program.plan();
  for (auto& [shape, size, storage, parameter, whole_shape] : program.TakeResults()) {
    v1::Results::Value& value = *results.add_values();
    value.set_integer(size);
    if (!shape) continue;
    const runtime::Extents& extents = plan.has_whole() ? whole_shape : shape->layout.shape;
    value.mutable_shape()->Assign(extents.begin(), extents.end());
    if (plan.has_whole()) {
      value.set_placement(plan.whole().results(results.values_size() - 1).placement());
    }
    if (storage == nullptr) {
      const v1::Argument& argument = launch.arguments(static_cast<int>(parameter));
      storage =
          tensors_.at(argument.has_tensor() ? argument.tensor() : argument.new_tensor()).storage;
    }
    tensors.push_back({std::move(storage), shape->type, shape->layout});
  }
  // Only now, since a result may take the id of a parameter that a later one shares.
  for (int i = 0; i < launch.results_size(); ++i) Keep(launch.results(i), std::move(tensors[i]));
  // On a mesh, a kernel has a plan too.
  if (!launch.read_result() || (plan.has_whole() && plan.results().empty())) return;
  *response_.add_replies()->mutable_results() = std::move(results);
}

absl::StatusOr<Executor::Tensor*> Executor::FindTensor(uint64_t id) {
  if (const auto found = tensors_.find(id); found != tensors_.end()) return &found->second;
  return absl::InvalidArgumentError(absl::StrCat("there is no tensor ", id));
}

absl::StatusOr<Executor::Tensor> Executor::MakeTensor(Type type, const runtime::Layout& layout) {
  Tensor tensor{nullptr, type, layout};
  absl::StatusOr<Memory> storage = backend_.Allocate(tensor.bytes());
  if (!storage.ok()) return WithMemoryUse(storage.status());
  tensor.storage = *std::move(storage);
  if (tensor.storage != nullptr) return tensor;
  return WithMemoryUse(absl::ResourceExhaustedError(
      absl::StrCat("out of memory for a tensor of ", BytesText(tensor.bytes()))));
}

void Executor::Keep(uint64_t id, Tensor tensor) {
  Drop(id);
  tensor_bytes_ += tensor.bytes();
  tensors_[id] = std::move(tensor);
  made_.insert(id);
}

void Executor::Drop(uint64_t id) {
  if (dropped_ && tensors_.contains(id)) dropped_->push_back(id);
  if (const auto node = tensors_.extract(id)) tensor_bytes_ -= node.mapped().bytes();
  made_.erase(id);
}

absl::Status Executor::WithMemoryUse(const absl::Status& status) const {
  if (!absl::IsResourceExhausted(status)) return status;
  return absl::ResourceExhaustedError(
      absl::StrCat(status.message(), "; the session's tensors hold ", BytesText(memory_.used()),
                   " of ", BytesText(memory_.limit()), " (--session-memory)"));
}

absl::Status Executor::Flush() {
  const absl::MutexLock lock(sending_);
  const absl::Status status = daemon_.Send(response_);
  response_.Clear();
  response_bytes_ = 0;
  return status;
}

void Executor::GiveUp(std::optional<uint32_t> launch, const absl::Status& cause) {
  v1::ExecutorResponse last;
  if (launch) last.set_unfinished(*launch);
  if (launch) watch_->ListIn(last);
  v1::SessionError& error = *last.mutable_done()->mutable_error();
  error.set_kind(cause.ok() ? v1::ERROR_KIND_DEADLINE : v1::ERROR_KIND_CRASH);
  if (!cause.ok()) error.set_message(absl::StrCat("crashed on the GPU: ", cause.message()));
  // Nothing else ends a kernel, or brings the driver back.
  Exit(std::move(last));
}

void Executor::LeaveMesh(uint32_t launch) {
  v1::ExecutorResponse last;
  last.set_unfinished(launch);
  v1::SessionError& error = *last.mutable_done()->mutable_error();
  error.set_kind(v1::ERROR_KIND_ABANDONED);
  error.set_message(absl::StrCat("lost its mesh: ", member_->loss()));
  Exit(std::move(last));
}

void Executor::Exit(v1::ExecutorResponse last) {
  last.set_lost(true);
  const absl::MutexLock lock(sending_);
  daemon_.Send(last).IgnoreError();
  std::_Exit(1);
}

}  // namespace kiln::server
