#include "server/daemon/tuning/rig.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/bytes_text.h"
#include "base/status_macros.h"
#include "core/runtime/signature.h"
#include "server/daemon/modules/stored.h"

namespace kiln::server {
namespace {

constexpr size_t kChunkBytes = 1 << 20;
// The daemon keeps the reference's.
constexpr uint64_t kMostOutputBytes = uint64_t{1} << 30;
// One measurement lasts about this long, if the kernel is quicker.
constexpr double kMeasurementSeconds = 0.003;
constexpr double kMostRuns = 1000;
// A kernel hangs if it takes this many times as long as the reference, and some more.
constexpr double kSlowest = 20;
constexpr absl::Duration kLeastPatience = absl::Seconds(1);

absl::Status OutOfTime() { return absl::DeadlineExceededError("the budget ran out"); }

bool Agree(const v1::Scalar& got, const v1::Scalar& expected, double tolerance) {
  return got.SerializeAsString() == expected.SerializeAsString() ||
         (expected.has_real() &&
          std::abs(got.real() - expected.real()) <= std::abs(expected.real()) * tolerance);
}

}  // namespace

Rig::Rig(SessionServices& services, const Caller& caller, std::string target)
    : target_(std::move(target)),
      session_(services, {caller, [this](const v1::SessionResponse& response) {
                            for (const v1::Reply& reply : response.replies()) (*listener_)(reply);
                            return true;
                          }}) {}

absl::Status Rig::Execute(v1::SessionRequest commands, Listener listen) {
  absl::Status status = CallerGone();
  const auto hear = [&](const v1::Reply& reply) {
    if (!reply.has_done()) return listen(reply);
    status = StatusOf(reply.done());
    // The kernel does not suit this machine, so no other inputs would help.
    if (reply.done().error().kind() == v1::ERROR_KIND_LOAD_FAILED) {
      status = absl::InvalidArgumentError(status.message());
    }
  };
  listener_.emplace(hear);
  commands.add_commands()->mutable_wait();
  session_.Execute(std::move(commands));
  listener_.reset();
  is_sound_ = is_sound_ && status.ok();
  return status;
}

absl::Status Rig::Execute(v1::SessionRequest commands) {
  return Execute(std::move(commands), [](const v1::Reply&) {});
}

absl::Status Rig::Prepare(Launchable reference, const Workload& workload, bool checks_indices,
                          absl::Duration budget) {
  since_prepared_ = Stopwatch();
  budget_ = budget;
  v1::SessionRequest clearing;
  v1::Free& free = *clearing.add_commands()->mutable_free();
  free.mutable_kernels()->Assign(kernels_.begin(), kernels_.end());
  for (size_t tensor = 0; tensor < outputs_.size(); ++tensor) free.add_tensors(tensor);
  KILN_RETURN_IF_ERROR(Execute(std::move(clearing)));
  kernels_.clear();
  names_.clear();

  workload_ = &workload;
  checks_indices_ = checks_indices;
  KILN_ASSIGN_OR_RETURN(const v1::KernelImage image, ImageOf(reference.stored));
  tolerance_ = ToleranceOf(ParseScalarType(image.signature().result()).value_or(Type::kVoid));
  uint64_t output_bytes = 0;
  for (const Operand& operand : workload.operands) {
    names_.push_back(runtime::SlotName(image.signature(), reference.names, std::ssize(names_)));
    if (!operand.layout) continue;
    tolerance_ = std::max(tolerance_, ToleranceOf(operand.type));
    output_bytes += operand.written ? operand.layout->end * Bytes(operand.type) : 0;
  }
  // Every candidate would pass the check, and noise would pick the winner.
  if (output_bytes == 0 && image.signature().result().empty()) {
    return absl::OutOfRangeError("it writes nothing at these sizes");
  }
  if (output_bytes > kMostOutputBytes) {
    return absl::OutOfRangeError(absl::StrCat("it writes ", BytesText(output_bytes),
                                              ", and tuning can check ",
                                              BytesText(kMostOutputBytes), "; give smaller sizes"));
  }
  Add(std::move(reference));

  absl::Status status;
  for (const Daring daring : {Daring::kVaried, Daring::kPositive, Daring::kZeroIntegers}) {
    daring_ = daring;
    is_sound_ = false;
    status = RecordReference();
    bool has_nan = false;
    for (size_t tensor = 0; daring == Daring::kVaried && tensor < outputs_.size(); ++tensor) {
      has_nan = has_nan || HasNan(workload.operands[tensor].type, outputs_[tensor].bytes);
    }
    if (!absl::IsAborted(status) && !has_nan) break;
  }
  return status;
}

absl::Status Rig::RecordReference() {
  outputs_.assign(workload_->operands.size(), {});
  KILN_RETURN_IF_ERROR(Reset());
  KILN_ASSIGN_OR_RETURN(const std::vector<double> first, Launch(kReference, 1, TimeLeft()));
  reference_returned_ = returned_;
  KILN_RETURN_IF_ERROR(ReadOutputs(
      [&](size_t tensor, const v1::Chunk& chunk) { outputs_[tensor].bytes += chunk.data(); }));
  // The first run also met cold caches and started threads.
  KILN_ASSIGN_OR_RETURN(const std::vector<double> second, Launch(kReference, 1, TimeLeft()));
  reference_seconds_ = std::min(first[0], second[0]);
  return absl::OkStatus();
}

uint64_t Rig::Add(Launchable kernel) {
  const uint64_t id = kernels_.empty() ? kReference : kernels_.back() + 1;
  kernels_.push_back(id);
  session_.Adopt(id, std::move(kernel), Place::Of(target_, 0));
  return id;
}

void Rig::Drop(uint64_t id) {
  v1::SessionRequest commands;
  commands.add_commands()->mutable_free()->add_kernels(id);
  Execute(std::move(commands)).IgnoreError();
}

absl::Status Rig::Fill(size_t tensor) {
  const Operand& operand = workload_->operands[tensor];
  const size_t width = Bytes(operand.type), bytes = operand.layout->end * width;
  // With no checks, nothing would say that a made-up index is out of bounds.
  const Daring daring = checks_indices_ || IsFloat(operand.type) ? daring_ : Daring::kZeroIntegers;
  for (size_t offset = 0; offset < bytes; offset += kChunkBytes) {
    if (TimeLeft() <= absl::ZeroDuration()) return OutOfTime();
    const size_t size = std::min(kChunkBytes, bytes - offset);
    v1::SessionRequest commands;
    v1::Write& write = *commands.add_commands()->mutable_write();
    write.set_tensor(tensor);
    write.set_offset(offset);
    write.set_data(operand.data.empty()
                       ? MakeUpElements(operand.type, size / width, daring, offset + tensor)
                       : std::string(operand.data.substr(offset, size)));
    KILN_RETURN_IF_ERROR(Execute(std::move(commands)));
  }
  return absl::OkStatus();
}

absl::Status Rig::Reset() {
  const bool was_sound = std::exchange(is_sound_, false);
  for (size_t tensor = 0; tensor < workload_->operands.size(); ++tensor) {
    const Operand& operand = workload_->operands[tensor];
    if (!operand.layout || (was_sound && !operand.written)) continue;
    if (!was_sound) {
      v1::SessionRequest commands;
      commands.add_commands()->mutable_free()->add_tensors(tensor);
      v1::Allocate& allocate = *commands.add_commands()->mutable_allocate();
      allocate.set_tensor(tensor);
      allocate.set_dtype(Name(operand.type));
      allocate.add_shape(operand.layout->end);
      allocate.set_target(target_);
      KILN_RETURN_IF_ERROR(Execute(std::move(commands)));
    }
    KILN_RETURN_IF_ERROR(Fill(tensor));
  }
  is_sound_ = true;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> Rig::Launch(uint64_t id, uint32_t runs,
                                                absl::Duration timeout) {
  if (timeout <= absl::ZeroDuration()) return OutOfTime();
  v1::SessionRequest commands;
  v1::Launch& launch = *commands.add_commands()->mutable_launch();
  launch.set_kernel(id);
  launch.set_timed_runs(runs);
  launch.set_read_result(true);
  launch.set_timeout_seconds(absl::ToDoubleSeconds(timeout));
  *launch.mutable_symbols() = workload_->symbols;
  for (const Operand& operand : workload_->operands) {
    v1::Argument& argument = *launch.add_arguments() = operand.scalar;
    if (!operand.layout) continue;
    const auto& [shape, strides, offset, end] = *operand.layout;
    argument.set_tensor(launch.arguments_size() - 1);
    argument.mutable_view()->mutable_shape()->Assign(shape.begin(), shape.end());
    argument.mutable_view()->mutable_strides()->Assign(strides.begin(), strides.end());
    argument.mutable_view()->set_element_offset(offset);
  }
  std::vector<double> seconds;
  returned_.Clear();
  KILN_RETURN_IF_ERROR(Execute(std::move(commands), [&](const v1::Reply& reply) {
    if (reply.has_result()) returned_ = reply.result();
    for (const uint64_t nanoseconds : reply.timings().nanoseconds()) {
      seconds.push_back(static_cast<double>(std::max<uint64_t>(nanoseconds, 1)) * 1e-9);
    }
  }));
  if (seconds.size() != runs) return absl::InternalError("the executor sent no timings");
  return seconds;
}

absl::Status Rig::ReadOutputs(absl::FunctionRef<void(size_t, const v1::Chunk&)> take) {
  for (size_t tensor = 0; tensor < workload_->operands.size(); ++tensor) {
    const Operand& operand = workload_->operands[tensor];
    if (!operand.written) continue;
    v1::SessionRequest commands;
    commands.add_commands()->mutable_read()->set_tensor(tensor);
    // An executor runs the caller's code, so nothing that it says is taken on trust.
    const size_t width = Bytes(operand.type);
    size_t offset = 0, left = operand.layout->end * width;
    KILN_RETURN_IF_ERROR(Execute(std::move(commands), [&](const v1::Reply& reply) {
      const size_t size = reply.chunk().data().size();
      if (reply.chunk().offset() != offset || size > left || size % width != 0) return;
      take(tensor, reply.chunk());
      offset += size;
      left -= size;
    }));
    if (left != 0) return absl::InternalError("the executor sent a malformed tensor");
  }
  return absl::OkStatus();
}

absl::Duration Rig::Patience(uint32_t runs) const {
  return std::min(kLeastPatience + absl::Seconds(reference_seconds_ * runs * kSlowest), TimeLeft());
}

absl::Status Rig::Compare(size_t tensor, const v1::Chunk& chunk) {
  const Type type = workload_->operands[tensor].type;
  Output& output = outputs_[tensor];
  const std::string_view expected =
      std::string_view(output.bytes).substr(chunk.offset(), chunk.data().size());
  if (chunk.data() == expected) return absl::OkStatus();
  if (!output.allowance) output.allowance = AllowanceFor(type, output.bytes, tolerance_);
  const std::optional<size_t> index =
      FirstDifference(type, chunk.data(), expected, *output.allowance);
  if (!index) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("element ", chunk.offset() / Bytes(type) + *index, " of '", names_[tensor],
                   "' is ", ElementAt(type, chunk.data(), *index),
                   ", and the untuned kernel gives ", ElementAt(type, expected, *index)));
}

absl::Status Rig::Check(uint64_t id) {
  KILN_RETURN_IF_ERROR(Reset());
  KILN_RETURN_IF_ERROR(Launch(id, 1, Patience(1)).status());
  absl::Status verdict;
  if (!Agree(returned_, reference_returned_, tolerance_)) {
    verdict = absl::DataLossError("it returns another value than the untuned kernel");
  }
  KILN_RETURN_IF_ERROR(ReadOutputs([&](size_t tensor, const v1::Chunk& chunk) {
    if (verdict.ok()) verdict = Compare(tensor, chunk);
  }));
  // One that is wrong may also have written where it should not.
  is_sound_ = verdict.ok();
  return verdict;
}

absl::StatusOr<double> Rig::Time(uint64_t id) {
  if (!is_sound_) KILN_RETURN_IF_ERROR(Reset());
  const auto runs =
      static_cast<uint32_t>(std::clamp(kMeasurementSeconds / reference_seconds_, 1.0, kMostRuns));
  KILN_ASSIGN_OR_RETURN(std::vector<double> seconds, Launch(id, runs, Patience(runs)));
  // Of two, the lesser: the first run finds the threads asleep.
  const auto middle = seconds.begin() + (runs - 1) / 2;
  std::ranges::nth_element(seconds, middle);
  return *middle;
}

}  // namespace kiln::server
