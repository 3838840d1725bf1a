#include "core/signature.h"

#include <vector>

#include "core/ir/builder.h"
#include "core/ir/traversal.h"
#include "core/passes/pipeline.h"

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

NodeSet WrittenParameters(Function function) {
  const Function direct = WithoutAliases(function);
  NodeSet targets, written;
  Walk(direct.body(), [&](Node node) {
    if (node.Is<Assign>()) targets.insert(Assign(node).buffer());
    if (AsCall(node, Op::kAtomicAddElement)) targets.insert(Load(node.children()[0]).buffer());
    return node.Is<AnyStmt>() || node.has_effect();
  });
  for (size_t i = 0; i < function.parameters().size(); ++i) {
    if (targets.contains(direct.parameters()[i])) written.insert(function.parameters()[i]);
  }
  return written;
}

}  // namespace

v1::Signature SignatureOf(Function function) {
  NodeMap<uint32_t> slots;
  for (const std::span<const Node> names : {function.parameters(), function.symbols()}) {
    for (const Node name : names) slots.emplace(name, slots.size());
  }
  const NodeSet written = WrittenParameters(function);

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
  if (function.type() != Type::kVoid) signature.set_result(Name(function.type()));
  return signature;
}

}  // namespace kiln
