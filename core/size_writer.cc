#include "core/size_writer.h"

#include <utility>
#include <vector>

namespace kiln {
namespace {

void AddOperator(Op op, v1::Size& size) { size.add_steps()->set_operator_(Info(op).name); }

// A Size computes in 64 bits. No size overflows 32, but a narrower type may be meant to wrap.
void AddWrapping(Type type, v1::Size& size) {
  if (Bits(type) >= 32) return;
  const int64_t values = int64_t{1} << Bits(type), lowest = IsSigned(type) ? -values / 2 : 0;
  for (const auto& [op, operand] :
       {std::pair(Op::kSub, lowest), {Op::kFloorMod, values}, {Op::kAdd, lowest}}) {
    size.add_steps()->set_constant(operand);
    AddOperator(op, size);
  }
}

}  // namespace

void WriteSize(Expr expr, const NodeMap<uint32_t>& slots, v1::Size& size) {
  // A call is pushed twice: to have its operands written, and then to be written itself.
  std::vector<std::pair<Expr, bool>> pending = {{expr, false}};
  while (!pending.empty()) {
    const auto [node, has_operands] = pending.back();
    pending.pop_back();
    if (node.Is<Constant>()) {
      size.add_steps()->set_constant(static_cast<int64_t>(Constant(node).bits()));
    } else if (node.Is<Var>()) {
      size.add_steps()->set_slot(slots.at(node));
    } else if (has_operands) {
      if (!AsCall(node, Op::kCast)) AddOperator(Call(node).op(), size);
      AddWrapping(node.type(), size);
    } else if (AsCall(node, Op::kCast)) {
      pending.insert(pending.end(), {{node, true}, {node.children()[0], false}});
    } else {
      pending.insert(pending.end(),
                     {{node, true}, {node.children()[1], false}, {node.children()[0], false}});
    }
  }
}

}  // namespace kiln
