#include "core/compiler.h"

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/codegen/cpu/backend.h"
#include "core/formats/canonical.h"
#include "core/formats/printer.h"
#include "core/formats/source.h"
#include "core/ir/traversal.h"
#include "core/passes/pipeline.h"
#include "core/signature.h"

namespace kiln {
namespace {

constexpr std::string_view kInterpreter = "interpreter";

absl::StatusOr<PassOptions> ResolveOptions(std::string_view target, const v1::Options& options) {
  if (options.opt() > 2) {
    return absl::InvalidArgumentError(absl::StrCat("opt must be 1 or 2, not ", options.opt()));
  }
  if (!absl::ConsumePrefix(&target, "cpu:")) {
    return absl::InvalidArgumentError(
        absl::StrCat("the target '", target, "' has no machine code"));
  }
  absl::StatusOr<CpuTarget> cpu = DescribeCpu(target);
  if (!cpu.ok()) return cpu.status();
  PassOptions resolved = {.target = *std::move(cpu), .schedule = options.opt() != 1};
  if (options.check() == v1::BOUNDS_CHECK_ALL) resolved.checked = CheckedIndices::kAll;
  if (options.check() == v1::BOUNDS_CHECK_NONE) resolved.checked = CheckedIndices::kNone;
  return resolved;
}

absl::Status CheckRunsOnCpu(Function function) {
  for (const For loop : Collect<For>(function)) {
    if (loop.loop_kind() != LoopKind::kThreadBound) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("a loop is bound to the GPU thread ", loop.thread(), ", which a CPU lacks"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> MachineCode(Function function, const PassOptions& passes,
                                        const v1::Options& options, CodeForm form) {
  if (absl::Status runs = CheckRunsOnCpu(function); !runs.ok()) return runs;
  const absl::StatusOr<Function> lowered = LowerForCpu(function, passes);
  if (!lowered.ok()) return lowered.status();
  return GenerateCode(
      *lowered, passes.target,
      {.form = form, .optimize = passes.schedule, .fast_math = options.fast_math()});
}

}  // namespace

v1::CanonicalModule DigestSource(std::string_view source) {
  Store store;
  const ReadResult read = ReadSource(store, source);
  if (read.module) return Canonicalize(read.module);
  v1::CanonicalModule refusal;
  for (const Diagnostic& found : read.diagnostics) {
    v1::Diagnostic& diagnostic = *refusal.add_diagnostics();
    diagnostic.set_line(found.line);
    diagnostic.set_column(found.column);
    diagnostic.set_message(found.message);
    diagnostic.set_source_line(found.source_line);
  }
  return refusal;
}

absl::StatusOr<v1::KernelImage> Compile(std::string_view canonical_ir, std::string_view target,
                                        const v1::Options& options) {
  Store store;
  const absl::StatusOr<Function> function = LoadCanonical(store, canonical_ir);
  if (!function.ok()) return function.status();
  v1::KernelImage image;
  *image.mutable_signature() = SignatureOf(*function);
  if (target == kInterpreter) {
    if (absl::Status runs = CheckRunsOnCpu(*function); !runs.ok()) return runs;
    image.set_interpreted_ir(canonical_ir);
    return image;
  }
  const absl::StatusOr<PassOptions> passes = ResolveOptions(target, options);
  if (!passes.ok()) return passes.status();
  absl::StatusOr<std::string> object = MachineCode(*function, *passes, options, CodeForm::kObject);
  if (!object.ok()) return object.status();
  image.set_cpu_object(*std::move(object));
  image.mutable_required_features()->Add(passes->target.features.begin(),
                                         passes->target.features.end());
  return image;
}

absl::StatusOr<std::string> Show(const v1::CanonicalFunction& function, std::string_view target,
                                 const v1::Options& options, std::string_view stage) {
  if (stage != "script" && stage != "lowered" && stage != "llvm" && stage != "asm") {
    return absl::InvalidArgumentError(absl::StrCat(
        "this target has no stage '", stage, "'; its stages are script, lowered, llvm and asm"));
  }
  Store store;
  const absl::StatusOr<Function> loaded = LoadCanonical(store, function.ir(), &function.names());
  if (!loaded.ok()) return loaded.status();
  if (stage == "script") return PrintScript(*loaded);
  const absl::StatusOr<PassOptions> passes = ResolveOptions(target, options);
  if (!passes.ok()) return passes.status();
  if (stage != "lowered") {
    return MachineCode(*loaded, *passes, options,
                       stage == "llvm" ? CodeForm::kLlvm : CodeForm::kAssembly);
  }
  const absl::StatusOr<Function> lowered = LowerForCpu(*loaded, *passes);
  if (!lowered.ok()) return lowered.status();
  return PrintScript(*lowered);
}

}  // namespace kiln
