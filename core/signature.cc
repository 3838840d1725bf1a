#include "core/signature.h"

#include <algorithm>
#include <iterator>

#include "core/ir/builder.h"
#include "core/ir/launch.h"
#include "core/ir/ptx.h"
#include "core/ir/tile.h"
#include "core/ir/traversal.h"
#include "core/size_writer.h"

namespace kiln {
namespace {

// Every buffer and pointer that something writes through: from each store, back to its storage.
NodeSet FindWritten(Function function) {
  Nodes pending = ptx::PointersOfWrittenMaps(function);
  // What each name is another name for. A callee's parameter has an entry for each call.
  NodeMap<Nodes> sources;
  Walk(function, [&](Node node) {
    if (node.Is<Assign>()) {
      pending.push_back(Assign(node).buffer());
    } else if (node.Is<Let>() || node.Is<View>() || node.Is<Match>() || node.Is<Reshaped>() ||
               node.Is<Placed>()) {
      sources[node.children().back()].push_back(node.children()[0]);
    } else if (const Invoke invoke = node.As<Invoke>()) {
      for (size_t i = 0; i < invoke.args().size(); ++i) {
        sources[invoke.callee().parameters()[i]].push_back(invoke.args()[i]);
      }
    } else if (const KernelCall step = node.As<KernelCall>()) {
      for (size_t i = 0; i < step.args().size(); ++i) {
        sources[step.callee().parameters()[i]].push_back(step.args()[i]);
      }
    } else if (const TileCall tile = node.As<TileCall>()) {
      std::ranges::copy(WrittenRegions(tile), std::back_inserter(pending));
    } else if (const Call call = node.As<Call>()) {
      std::ranges::copy(WrittenPointers(call), std::back_inserter(pending));
    }
    return !node.Is<AnyExpr>() || node.has_effect();
  });
  // An address that becomes a number may be written through anywhere.
  for (const Call call : Collect<Call>(function)) {
    if (CastsAddress(call)) pending.push_back(call.args()[0]);
  }
  NodeSet written;
  while (!pending.empty()) {
    const Node node = pending.back();
    pending.pop_back();
    const bool is_place =
        node && (node.type().is_pointer() || node.Is<Buffer>() || node.Is<Region>());
    if (!is_place || !written.insert(node).second) continue;
    std::ranges::copy(node.children(), std::back_inserter(pending));
    std::ranges::copy(sources[node], std::back_inserter(pending));
  }
  return written;
}

}  // namespace

NodeMap<uint32_t> SlotsOf(Function function) {
  NodeMap<uint32_t> slots;
  for (const std::span<const Node> names : {function.parameters(), function.symbols()}) {
    for (const Node name : names) slots.emplace(name, slots.size());
  }
  return slots;
}

v1::Signature SignatureOf(Function function) {
  const NodeMap<uint32_t> slots = SlotsOf(function);
  const NodeSet written = FindWritten(function);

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
