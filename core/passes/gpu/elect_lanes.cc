#include "core/gpu_target.h"
#include "core/ir/builder.h"
#include "core/ir/statements.h"
#include "core/ir/tile.h"
#include "core/passes/passes.h"

namespace kiln {

Function ElectLanes(Function function, const PassOptions& /*options*/) {
  const auto has_roles = [](Node node) {
    return node.Is<AnyPipeline>() && PipelineFields(node).separate_pc;
  };
  if (!function.Contains(Kind::kTileCall) || !Any(function, has_roles)) return function;
  Store& store = function.store();
  const Expr elected = Apply(store, Op::kElect);
  const Expr lane = FloorMod(Apply(store, Op::kThreadNumber), kWarpThreads);
  return Substitute(function, {{elected, Convert(elected.type(), Eq(lane, 0))}});
}

}  // namespace kiln
