#include "core/signature.h"

#include <vector>

#include "core/ir/builder.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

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
      size.add_steps()->set_operator_(Info(Call(node).op()).name);
    } else if (AsCall(node, Op::kCast)) {
      pending.emplace_back(node.children()[0], false);
    } else {
      pending.insert(pending.end(),
                     {{node, true}, {node.children()[1], false}, {node.children()[0], false}});
    }
  }
}

}  // namespace

v1::Signature SignatureOf(Function function) {
  NodeMap<uint32_t> slots;
  for (const std::span<const Node> names : {function.parameters(), function.symbols()}) {
    for (const Node name : names) slots.emplace(name, slots.size());
  }
  NodeSet written;
  for (const Assign assign : Collect<Assign>(function)) written.insert(assign.buffer());

  const auto describe = [&](Node name, v1::Slot& slot) {
    slot.set_node(name.origin());
    slot.set_dtype(Name(name.type()));
    const Buffer buffer = name.As<Buffer>();
    if (!buffer) return;
    v1::TensorType& tensor = *slot.mutable_tensor();
    for (const Expr extent : buffer.shape()) WriteSize(extent, slots, *tensor.add_shape());
    for (const Expr stride : buffer.strides()) WriteSize(stride, slots, *tensor.add_strides());
    if (buffer.offset()) WriteSize(buffer.offset(), slots, *tensor.mutable_element_offset());
    tensor.set_written(written.contains(buffer));
  };
  v1::Signature signature;
  for (const Node parameter : function.parameters()) {
    describe(parameter, *signature.add_parameters());
  }
  for (const Node symbol : function.symbols()) describe(symbol, *signature.add_symbols());
  signature.set_noalias(IsNoalias(function));
  return signature;
}

}  // namespace kiln
