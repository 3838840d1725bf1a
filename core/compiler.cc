// The entry points that compile a canonical function.
#include "core/compiler.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "core/codegen/cpu/backend.h"
#include "core/formats/canonical.h"
#include "core/formats/dump.h"
#include "core/formats/printer.h"
#include "core/ir/entry.h"
#include "core/ir/traversal.h"
#include "core/passes/pipeline.h"
#include "core/signature.h"

namespace kiln {
namespace {

using Refusals = google::protobuf::RepeatedPtrField<v1::Refusal>;

constexpr std::string_view kInterpreter = "interpreter";

struct Stage {
  std::string_view name;
  // Whether it comes after the passes even if the request names none.
  bool lowered = false;
  // A stage has one of these two.
  std::string (*print)(Node node) = nullptr;
  std::optional<CodeForm> code;

  // Code is for people, but for an object, which is made only to be timed.
  bool has_text() const { return code != CodeForm::kObject; }
};

constexpr Stage kStages[] = {
    {.name = "script", .print = PrintScript},
    {.name = "ir", .print = DumpFields},
    {.name = "lowered", .lowered = true, .print = PrintScript},
    {.name = "llvm", .lowered = true, .code = CodeForm::kLlvm},
    {.name = "asm", .lowered = true, .code = CodeForm::kAssembly},
    {.name = "passes", .lowered = true, .code = CodeForm::kObject},
};

// The stage or the pass with that name.
template <typename Named>
absl::StatusOr<Named> FindNamed(std::span<const Named> all, std::string_view name,
                                std::string_view noun) {
  const auto found = std::ranges::find(all, name, &Named::name);
  if (found != all.end()) return *found;
  const auto append = [](std::string* out, const Named& one) { out->append(one.name); };
  return absl::InvalidArgumentError(absl::StrCat("this target has no ", noun, " '", name,
                                                 "'; it has ", absl::StrJoin(all, ", ", append)));
}

absl::StatusOr<PassOptions> ResolveOptions(std::string_view target, const v1::Options& options) {
  if (options.opt() > 2) {
    return absl::InvalidArgumentError(absl::StrCat("opt must be 1 or 2, not ", options.opt()));
  }
  if (!absl::ConsumePrefix(&target, "cpu:")) {
    return absl::InvalidArgumentError(
        absl::StrCat("the target '", target, "' has no passes and no machine code"));
  }
  KILN_ASSIGN_OR_RETURN(CpuTarget cpu, DescribeCpu(target));
  PassOptions resolved = {.target = std::move(cpu), .schedule = options.opt() != 1};
  if (options.check() == v1::BOUNDS_CHECK_ALL) resolved.checked = CheckedIndices::kAll;
  if (options.check() == v1::BOUNDS_CHECK_NONE) resolved.checked = CheckedIndices::kNone;
  return resolved;
}

// One for each nest of thread-bound loops, in callees too.
Refusals RefusalsOnCpu(Function function) {
  Refusals refusals;
  Walk(function, [&](Node node) {
    const For loop = node.As<For>();
    if (!loop || loop.loop_kind() != LoopKind::kThreadBound) return node.Contains(Kind::kFor);
    v1::Refusal& refusal = *refusals.Add();
    refusal.set_node(loop.origin());
    refusal.set_message(absl::StrCat("a loop is bound to the GPU thread ", loop.thread(),
                                     ", which a CPU lacks; use T.parallel or range"));
    return false;
  });
  return refusals;
}

absl::StatusOr<std::string> MachineCode(Function lowered, const PassOptions& passes,
                                        const v1::Options& options, CodeForm form) {
  return GenerateCode(
      lowered, passes.target,
      {.form = form, .optimize = passes.schedule, .fast_math = options.fast_math()});
}

uint64_t CountNodes(Node root) {
  uint64_t count = 0;
  WalkBottomUp(root, [&](Node) { ++count; });
  return count;
}

// A pass may rebuild a function and leave it as it was.
bool Differ(Function a, Function b) {
  return a != b && (a.tree_size() != b.tree_size() || DumpFields(a) != DumpFields(b));
}

v1::PassReport& AddReport(std::string_view name, absl::Duration took, bool changed,
                          v1::Listing& listing) {
  v1::PassReport& report = *listing.add_passes();
  report.set_name(name);
  report.set_seconds(absl::ToDoubleSeconds(took));
  report.set_changed(changed);
  return report;
}

// Runs the passes up to the one named `last`, or else all of them, and reports each.
absl::StatusOr<Function> LowerAndReport(Function entry, const PassOptions& passes,
                                        std::string_view last, v1::Listing& listing) {
  Function previous = entry;
  return LowerForCpu(entry, passes, [&](const Pass& pass, Function result, absl::Duration took) {
    AddReport(pass.name, took, Differ(previous, result), listing).set_nodes(CountNodes(result));
    previous = result;
    return pass.name != last;
  });
}

}  // namespace

absl::StatusOr<v1::KernelImage> Compile(std::string_view canonical_ir, std::string_view target,
                                        const v1::Options& options) {
  std::optional<PassOptions> passes;
  if (target != kInterpreter) {
    KILN_ASSIGN_OR_RETURN(passes, ResolveOptions(target, options));
  }
  Store store;
  KILN_ASSIGN_OR_RETURN(const Function function, LoadCanonical(store, canonical_ir));
  v1::KernelImage image;
  *image.mutable_refusals() = RefusalsOnCpu(function);
  if (!image.refusals().empty()) return image;

  const Function entry = AsEntry(function);
  *image.mutable_signature() = SignatureOf(entry);
  if (!passes) {
    image.set_interpreted_ir(canonical_ir);
    return image;
  }
  KILN_ASSIGN_OR_RETURN(const Function lowered, LowerForCpu(entry, *passes));
  KILN_ASSIGN_OR_RETURN(*image.mutable_cpu_object(),
                        MachineCode(lowered, *passes, options, CodeForm::kObject));
  image.mutable_required_features()->Add(passes->target.features.begin(),
                                         passes->target.features.end());
  return image;
}

absl::StatusOr<v1::Listing> Show(const v1::CanonicalFunction& function, std::string_view target,
                                 const v1::Options& options, const ShowOptions& what) {
  KILN_ASSIGN_OR_RETURN(const Stage stage, FindNamed<Stage>(kStages, what.stage, "stage"));
  const bool stops_early = !what.after.empty();
  if (stops_early) KILN_RETURN_IF_ERROR(FindNamed(CpuPasses(), what.after, "pass").status());
  if (stops_early && stage.lowered && stage.has_text()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the stage '", stage.name, "' follows every pass; after one, show script, ir or passes"));
  }
  Store store;
  KILN_ASSIGN_OR_RETURN(Function shown, LoadCanonical(store, function.ir(), &function.names()));
  v1::Listing listing;
  if (!stage.lowered && !stops_early) {
    listing.set_text(stage.print(shown));
    return listing;
  }

  KILN_ASSIGN_OR_RETURN(const PassOptions passes, ResolveOptions(target, options));
  *listing.mutable_refusals() = RefusalsOnCpu(shown);
  if (!listing.refusals().empty()) return listing;
  KILN_ASSIGN_OR_RETURN(shown, LowerAndReport(AsEntry(shown), passes, what.after, listing));
  if (!stage.code) {
    listing.set_text(stage.print(shown));
  } else if (!stops_early) {
    const auto start = std::chrono::steady_clock::now();
    KILN_ASSIGN_OR_RETURN(std::string code, MachineCode(shown, passes, options, *stage.code));
    AddReport("llvm", absl::FromChrono(std::chrono::steady_clock::now() - start), true, listing);
    if (stage.has_text()) listing.set_text(std::move(code));
  }
  return listing;
}

}  // namespace kiln
