#include "core/ir/builder.h"
#include "core/ir/traversal.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

// Distinct nodes in an unrolled loop. Past this, the code outgrows the CPU's caches of it.
constexpr int64_t kMaxUnrolledNodes = 40'000;
// Each check is a way out of the loops around it, and LLVM's time grows with their square.
constexpr int64_t kNodesPerCheck = 100;

Stmt Unroll(For loop) {
  const std::optional<int64_t> count = ConstantInt(loop.extent());
  int64_t nodes = 0;
  Walk(loop.body(), [&](Node node) {
    nodes += AsCall(node, Op::kCheckedIndex) ? kNodesPerCheck : 1;
    return nodes <= kMaxUnrolledNodes;
  });
  if (!count || *count > kMaxUnrolledNodes / nodes) {
    return MakeFor(loop.var(), loop.extent(), loop.body());
  }
  Nodes copies;
  for (int64_t i = 0; i < *count; ++i) {
    copies.push_back(Instantiate(loop.body(), loop.var(), MakeInt(loop.store(), i)));
  }
  return MakeSeq(loop.store(), copies);
}

}  // namespace

Function UnrollLoops(Function function, const PassOptions& /*options*/) {
  return Rewrite(
      function, [](Node node) { return node.Is<AnyExpr>() ? node : Node(); },
      [](Node node) {
        const For loop = node.As<For>();
        return loop && loop.loop_kind() == LoopKind::kUnrolled ? Unroll(loop) : node;
      });
}

}  // namespace kiln
