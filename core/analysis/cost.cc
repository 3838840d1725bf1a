#include "core/analysis/cost.h"

#include <algorithm>

#include "core/ir/builder.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

int64_t CostOf(Call call) {
  const OperatorInfo& info = Info(call.op());
  if (call.op() == Op::kCast || call.op() == Op::kReinterpret) return 0;
  if (call.op() == Op::kPow && info.expand(call.args())) return 2;
  if (call.op() == Op::kDiv || call.op() == Op::kSqrt || call.op() == Op::kRsqrt) return 6;
  if (call.op() == Op::kSigmoid) return kPolynomialCost;
  if (info.libm.empty() || !info.llvm_intrinsic.empty()) return 1;
  const bool is_inline =
      info.expand != nullptr && call.op() != Op::kPow && call.type() != Type::kFloat64;
  return is_inline ? kPolynomialCost : kLibraryCost;
}

}  // namespace

int64_t ArithmeticCost(Expr expr) {
  int64_t cost = 0;
  Walk(expr, [&](Node node) {
    if (node.Is<Call>()) cost += CostOf(node);
    return node.Is<Call>();
  });
  return cost;
}

int64_t NaturalLanes(Node root, int64_t vector_bytes) {
  int widest = 1;
  Walk(root, [&](Node node) {
    const Type type = node.Is<Assign>() ? Assign(node).buffer().type() : node.type();
    // Arithmetic on counters is mostly folded away, or done once for all lanes.
    const bool is_counter = IsSigned(type) && node.Is<AnyExpr>() && !node.has_load();
    if (!is_counter) widest = std::max(widest, IsNarrowFloat(type) ? 4 : Bytes(type));
    return !node.Is<Buffer>() && !node.Is<Load>();
  });
  return vector_bytes / widest;
}

}  // namespace kiln
