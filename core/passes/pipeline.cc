#include "core/passes/pipeline.h"

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/ir/verifier.h"

namespace kiln {
namespace {

constexpr Pass kCpuPasses[] = {
    {"promote-locals", PromoteLocals},
    {"lower-blocks", LowerBlocks},
    // Before the schedule, so that a fault cites the access as it was written.
    {"check-bounds", CheckBounds},
    {"simplify", SimplifyFunction},
    {"schedule", ScheduleLoops},
    {"vectorize", VectorizeLoops},
    {"plan-threads", PlanThreads},
    // Before unrolling, so that each access is flattened once.
    {"flatten", FlattenBuffers},
    {"unroll", UnrollLoops},
    {"simplify-again", SimplifyFunction},
};

}  // namespace

std::span<const Pass> CpuPasses() { return kCpuPasses; }

absl::StatusOr<Function> LowerForCpu(Function function, const PassOptions& options) {
  for (const Pass& pass : kCpuPasses) {
    const Function result = pass.run(function, options);
    if (result == function) continue;
    if (const std::optional<Violation> violation = Verify(result, Provenance::kPass)) {
      return absl::InternalError(
          absl::StrCat("a bug in Kiln: after the pass ", pass.name, ", ", violation->message));
    }
    function = result;
  }
  return function;
}

}  // namespace kiln
