#include "core/program/rewrites.h"

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/ir/verifier.h"

namespace kiln {
namespace {

struct ProgramRewrite {
  std::string_view name;
  Function (*run)(Function program, const PassOptions& options);
};

constexpr ProgramRewrite kRewrites[] = {
    {"drop-placements", DropPlacements},
    {"alias-copies", AliasCopies},
    {"keep-weights-narrow", KeepWeightsNarrow},
    {"fuse-calls", FuseCalls},
    {"pack-weights", PackWeights},
    {"drop-unused", DropUnused},
};

}  // namespace

absl::StatusOr<Function> RewriteProgram(Function program, const PassOptions& options) {
  for (const auto& [name, run] : kRewrites) {
    const Function rewritten = run(program, options);
    if (rewritten == program) continue;
    if (const std::optional<Violation> violation = Verify(rewritten, Provenance::kPass)) {
      return absl::InternalError(
          absl::StrCat("the rewrite ", name, " made bad IR: ", violation->message));
    }
    program = rewritten;
  }
  return program;
}

}  // namespace kiln
