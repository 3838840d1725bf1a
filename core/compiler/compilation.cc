#include "core/compiler/compilation.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "core/codegen/cpu/backend.h"
#include "core/codegen/cuda/backend.h"
#include "core/codegen/cuda/nvrtc.h"
#include "core/codegen/cuda/targets.h"

namespace kiln {

absl::Status Compilation::Configure(std::string_view target, const v1::Options& options) {
  if (options.opt() > 2) {
    return absl::InvalidArgumentError(absl::StrCat("opt must be 1 or 2, not ", options.opt()));
  }
  is_simulated_ = target == kSimulator;
  if (is_simulated_) target = kSimulatedTarget;
  if (absl::ConsumePrefix(&target, "cuda:")) {
    KILN_ASSIGN_OR_RETURN(passes_.gpu, DescribeGpu(target));
  } else if (absl::ConsumePrefix(&target, "cpu:")) {
    KILN_ASSIGN_OR_RETURN(passes_.target, DescribeCpu(target));
  } else {
    return absl::InvalidArgumentError(
        absl::StrCat("the target '", target, "' has no passes and no machine code"));
  }
  passes_.schedule = options.opt() != 1;
  if (options.check() == v1::BOUNDS_CHECK_ALL) passes_.checked = CheckedIndices::kAll;
  if (options.check() == v1::BOUNDS_CHECK_NONE) passes_.checked = CheckedIndices::kNone;
  passes_.refusals = &refusals_;
  decisions_ = Choices({options.choices().begin(), options.choices().end()});
  passes_.decisions = &decisions_;
  fast_math_ = options.fast_math();
  return absl::OkStatus();
}

Refusals Compilation::RefusalsOf(Function function) const {
  return is_gpu() ? RefusalsOnGpu(function, passes_.gpu) : RefusalsOnCpu(function);
}

bool Compilation::IsRefused(Refusals& refusals) {
  for (Refusal& refusal : std::exchange(refusals_, {})) {
    v1::Refusal& added = *refusals.Add();
    added.set_node(refusal.node);
    added.set_message(std::move(refusal.message));
  }
  return !refusals.empty();
}

absl::Status Compilation::Finish(Function lowered, v1::KernelImage& image) {
  image.mutable_decisions()->Add(decisions_.counts().begin(), decisions_.counts().end());
  if (!is_gpu()) {
    const std::vector<std::string> features = RequiredFeatures(lowered, passes_.target);
    image.mutable_required_features()->Add(features.begin(), features.end());
    KILN_ASSIGN_OR_RETURN(*image.mutable_cpu_object(), Generate(lowered, Artifact::kBinary));
    return absl::OkStatus();
  }
  KILN_ASSIGN_OR_RETURN(std::string code, Generate(lowered, Artifact::kBinary));
  KILN_ASSIGN_OR_RETURN(const uint32_t version, NvrtcVersion());
  program_.set_architecture(passes_.gpu.architecture);
  program_.set_cuda_version(version);
  if (!code.empty()) {
    *(is_simulated_ ? program_.mutable_ptx() : program_.mutable_cubin()) = std::move(code);
  }
  *image.mutable_gpu_program() = std::move(program_);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Compilation::Generate(Function lowered, Artifact artifact) {
  if (!is_gpu()) {
    const CodeForm form = artifact == Artifact::kSource     ? CodeForm::kLlvm
                          : artifact == Artifact::kAssembly ? CodeForm::kAssembly
                                                            : CodeForm::kObject;
    return GenerateCode(lowered, passes_.target,
                        {.form = form, .optimize = passes_.schedule, .fast_math = fast_math_});
  }
  const bool has_lines = is_simulated_ && artifact == Artifact::kBinary;
  CudaProgram cuda = GenerateCuda(lowered, {passes_.gpu, has_lines});
  program_ = std::move(cuda.program);
  refusals_ = std::move(cuda.refusals);
  if (artifact == Artifact::kSource || cuda.source.empty() || !refusals_.empty())
    return cuda.source;
  const bool is_ptx = is_simulated_ || artifact == Artifact::kAssembly;
  absl::StatusOr<std::string> code =
      CompileCuda(cuda.source, {.architecture = passes_.gpu.architecture,
                                .form = is_ptx ? GpuCodeForm::kPtx : GpuCodeForm::kCubin,
                                .line_information = has_lines,
                                .fast_math = fast_math_});
  if (!absl::IsAborted(code.status())) return code;
  // Such as a PTX instruction whose modifiers do not go together.
  constexpr size_t kMostLogBytes = 2000;
  refusals_.push_back(
      {lowered.origin(),
       absl::StrCat("NVRTC refuses the kernel: ",
                    absl::StripAsciiWhitespace(code.status().message().substr(0, kMostLogBytes)))});
  return "";
}

}  // namespace kiln
