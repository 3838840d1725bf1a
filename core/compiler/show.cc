// The listings of a canonical function: each stage on its way to machine code, for people.
#include <algorithm>
#include <array>
#include <chrono>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "core/compiler.h"
#include "core/compiler/compilation.h"
#include "core/compiler/outline.h"
#include "core/formats/canonical.h"
#include "core/formats/dump.h"
#include "core/formats/printer.h"
#include "core/ir/entry.h"
#include "core/ir/program.h"
#include "core/ir/traversal.h"
#include "core/mesh/sharding.h"
#include "core/passes/pipeline.h"
#include "core/program/plan_printer.h"
#include "core/runtime/signature.h"
#include "core/schedule/choices.h"

namespace kiln {
namespace {

constexpr std::string_view kPlanStage = "plan";
constexpr std::string_view kShardedStage = "sharded";
// A pass, and the stage that outlines its result.
constexpr std::string_view kSchedule = "schedule";

struct Stage {
  std::string_view name;
  // Whether it comes after the passes even if the request names none.
  bool lowered = false;
  // Each stage but "plan", "sharded", "tiles" and "schedule" has one of these two.
  std::string (*print)(Node node) = nullptr;
  Artifact artifact = Artifact::kNone;
  // What starts a comment, if the tile calls' variants head the text.
  std::string_view comment;
};

constexpr std::array<Stage, 10> StagesWith(std::string_view source, std::string_view assembly) {
  return {{{.name = "script", .print = PrintScript},
           {.name = "ir", .print = DumpFields},
           {.name = kPlanStage},
           {.name = kShardedStage},
           {.name = "tiles", .lowered = true},
           {.name = kSchedule, .lowered = true, .comment = "# "},
           {.name = "lowered", .lowered = true, .print = PrintScript, .comment = "# "},
           {.name = source, .lowered = true, .artifact = Artifact::kSource, .comment = "// "},
           {.name = assembly, .lowered = true, .artifact = Artifact::kAssembly},
           {.name = "passes", .lowered = true, .artifact = Artifact::kBinary}}};
}
constexpr auto kCpuStages = StagesWith("llvm", "asm");
constexpr auto kGpuStages = StagesWith("cuda", "ptx");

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

absl::StatusOr<Stage> FindStage(std::string_view target, std::string_view name) {
  const auto find = [&](bool on_gpu) {
    return FindNamed<Stage>(on_gpu ? kGpuStages : kCpuStages, name, "stage");
  };
  const bool is_gpu = IsGpuTarget(target);
  if (find(is_gpu).ok() || !find(!is_gpu).ok()) return find(is_gpu);
  return absl::InvalidArgumentError(absl::StrCat("the target '", target, "' has no stage '", name,
                                                 "'; choose a target such as '",
                                                 is_gpu ? "cpu" : kSimulatedTarget, "'"));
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

// A line for each call, and one under it for each faster variant. Equal copies are listed once.
std::string ListChoices(const std::vector<TileChoice>& choices, const v1::NameTable& names,
                        std::string_view prefix) {
  std::string text;
  absl::flat_hash_set<std::string> listed;
  for (const auto& [node, call, variant, rejected] : choices) {
    const uint32_t line = node == 0 ? 0 : runtime::LineOf(names, node);
    std::string entry = absl::StrCat(prefix, line == 0 ? "" : absl::StrCat("line ", line, ": "),
                                     call, ": ", variant, "\n");
    for (const auto& [faster, reason] : rejected) {
      absl::StrAppend(&entry, prefix, "  not ", faster, ": ", reason, "\n");
    }
    if (listed.insert(entry).second) text += entry;
  }
  return text;
}

std::string DescribeTiles(Function function, const std::vector<TileChoice>& choices,
                          const v1::NameTable& names) {
  if (!choices.empty()) {
    return absl::StrCat(names.function(), ":\n", ListChoices(choices, names, "  "));
  }
  return absl::StrCat(names.function(), ": ",
                      function.Contains(Kind::kTileCall)
                          ? "tile calls become loops, which are scheduled like any others\n"
                          : "no tile calls\n");
}

// Which candidate the schedule took at each of its decisions, as a comment.
std::string ListDecisions(const Choices& decisions, const v1::Options& options) {
  if (decisions.counts().empty()) return "";
  Choices again({options.choices().begin(), options.choices().end()});
  const auto append = [&](std::string* out, uint32_t count) {
    absl::StrAppend(out, again.Next(count) + 1, " of ", count);
  };
  return absl::StrCat("# Candidates taken, of those that tuning may time: ",
                      absl::StrJoin(decisions.counts(), ", ", append), ".\n");
}

// Runs the passes up to the one named `last`, or else all of them, and reports each.
absl::StatusOr<Function> LowerAndReport(Function entry, const PassOptions& passes,
                                        std::string_view last, v1::Listing& listing) {
  Function previous = entry;
  return Lower(entry, passes, [&](const Pass& pass, Function result, absl::Duration took) {
    AddReport(pass.name, took, Differ(previous, result), listing).set_nodes(CountNodes(result));
    previous = result;
    return pass.name != last;
  });
}

absl::StatusOr<v1::Listing> ShowPlan(const v1::CanonicalFunction& function, std::string_view target,
                                     v1::Options options) {
  if (options.has_sharding()) {
    Store store;
    KILN_ASSIGN_OR_RETURN(const Function named,
                          LoadCanonical(store, function.ir(), &function.names()));
    KILN_ASSIGN_OR_RETURN(*options.mutable_sharding(),
                          mesh::WithoutNames(named, options.sharding()));
  }
  KILN_ASSIGN_OR_RETURN(const v1::KernelImage image,
                        CompileIfProgram(function.ir(), target, options));
  v1::Listing listing;
  *listing.mutable_refusals() = image.refusals();
  if (image.has_plan()) listing.set_text(PrintPlan(image, function.names()));
  return listing;
}

// A stage that follows all passes, or the one named `after`.
absl::StatusOr<v1::Listing> ShowLowered(Function kernel, const v1::NameTable& names,
                                        const v1::Options& options, const Stage& stage,
                                        std::string_view after, Compilation& compilation) {
  v1::Listing listing;
  *listing.mutable_refusals() = compilation.RefusalsOf(kernel);
  if (!listing.refusals().empty()) return listing;
  std::vector<TileChoice> choices;
  compilation.RecordChoices(choices);
  const Function entry = AsEntry(kernel);
  const std::string_view last = stage.name == kSchedule ? kSchedule : after;
  KILN_ASSIGN_OR_RETURN(const Function shown,
                        LowerAndReport(entry, compilation.passes(), last, listing));
  if (compilation.IsRefused(*listing.mutable_refusals())) return listing;
  const std::string heading =
      stage.comment.empty() ? "" : ListChoices(choices, names, stage.comment);
  if (stage.name == kSchedule) {
    listing.set_text(absl::StrCat(heading, ListDecisions(compilation.decisions(), options),
                                  names.function(), ":\n",
                                  PrintOutline(SimplifyFunction(shown, compilation.passes()))));
  } else if (stage.artifact == Artifact::kNone) {
    listing.set_text(stage.print != nullptr ? heading + stage.print(shown)
                                            : DescribeTiles(entry, choices, names));
  } else if (after.empty()) {
    const auto start = std::chrono::steady_clock::now();
    KILN_ASSIGN_OR_RETURN(const std::string code, compilation.Generate(shown, stage.artifact));
    AddReport(compilation.is_gpu() ? "nvrtc" : "llvm",
              absl::FromChrono(std::chrono::steady_clock::now() - start), true, listing);
    if (compilation.IsRefused(*listing.mutable_refusals())) return listing;
    if (stage.artifact != Artifact::kBinary) listing.set_text(heading + code);
  }
  return listing;
}

}  // namespace

absl::StatusOr<v1::Listing> Show(const v1::CanonicalFunction& function, std::string_view target,
                                 const v1::Options& options, const ShowOptions& what) {
  KILN_ASSIGN_OR_RETURN(const Stage stage, FindStage(target, what.stage));
  const bool stops_early = !what.after.empty();
  Compilation compilation;
  if (stage.lowered || stops_early) KILN_RETURN_IF_ERROR(compilation.Configure(target, options));
  if (stops_early) {
    KILN_RETURN_IF_ERROR(FindNamed(PassesFor(compilation.passes()), what.after, "pass").status());
  }
  if (stops_early && (stage.name == kPlanStage || stage.name == kShardedStage)) {
    return absl::InvalidArgumentError("a plan comes before every pass, and so after none");
  }
  if (stage.name == kPlanStage) return ShowPlan(function, target, options);
  if (stops_early && stage.lowered && stage.artifact != Artifact::kBinary) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the stage '", stage.name, "' follows every pass; after one, show script, ir or passes"));
  }
  Store store;
  KILN_ASSIGN_OR_RETURN(const Function shown,
                        LoadCanonical(store, function.ir(), &function.names()));
  v1::Listing listing;
  if (stage.name == kShardedStage) {
    KILN_ASSIGN_OR_RETURN(*listing.mutable_text(),
                          mesh::ShowSharding(shown, options.sharding(), function.names()));
    return listing;
  }
  if (!stage.lowered && !stops_early) {
    listing.set_text(stage.print(shown));
    return listing;
  }
  if (IsProgram(shown)) return listing;
  return ShowLowered(shown, function.names(), options, stage, what.after, compilation);
}

}  // namespace kiln
