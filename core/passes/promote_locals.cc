#include <algorithm>

#include "core/ir/builder.h"
#include "core/ir/traversal.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

bool IsOneElement(Assign assign) {
  return std::ranges::all_of(assign.buffer().shape(), [](Expr e) { return ConstantInt(e) == 1; }) &&
         std::ranges::all_of(assign.indices(), [](Expr i) { return ConstantInt(i) == 0; });
}

Expr ElementOf(Assign assign) { return MakeLoad(assign.buffer(), assign.fields().indices); }

// The first store to each local that has no other, and whose every load is of that element.
std::vector<Assign> FindDefinitions(Function function) {
  // A local has two: its store and the one interned load.
  NodeMap<int> accesses;
  NodeSet loads;
  std::vector<Assign> definitions;
  Walk(function, [&](Node node) {
    if (node.Is<Load>()) loads.insert(node);
    if (node.Is<Load>() || node.Is<Assign>() || node.Is<Address>() || node.Is<Storage>()) {
      ++accesses[node.children()[0]];
    }
    if (node.Is<Match>()) ++accesses[Match(node).source().buffer()];
    if (node.Is<TileCall>()) {
      for (const Node operand : TileCall(node).operands()) {
        if (operand.Is<Region>()) ++accesses[Region(operand).buffer()];
      }
    }
    for (size_t i = 1; node.Is<Seq>() && i < node.children().size(); ++i) {
      const Allocate allocate = node.children()[i - 1].As<Allocate>();
      const Assign assign = node.children()[i].As<Assign>();
      if (allocate && assign && assign.buffer() == allocate.buffer()) definitions.push_back(assign);
    }
    return true;
  });
  std::erase_if(definitions, [&](Assign assign) {
    return !IsOneElement(assign) || assign.mask() || accesses[assign.buffer()] != 2 ||
           !loads.contains(ElementOf(assign)) || Mentions(assign.value(), assign.buffer());
  });
  return definitions;
}

}  // namespace

Function PromoteLocals(Function function, const PassOptions& /*options*/) {
  Store& store = function.store();
  NodeMap<Var> variables;
  for (const Assign assign : FindDefinitions(function)) {
    const Buffer buffer = assign.buffer();
    variables[buffer] = MakeVar(store, buffer.name(), buffer.type(), buffer.origin());
  }
  if (variables.empty()) return function;
  return Rewrite(function, [&](Node node) -> Node {
    if (node.Is<Seq>()) return MakeSeq(store, node.children());
    if (const Block block = node.As<Block>()) {
      // No pass needs them, and they may name a local.
      Block::Fields fields = block.fields();
      fields.reads = fields.writes = {};
      return block.With(fields);
    }
    const auto found =
        node.children().empty() ? variables.end() : variables.find(node.children()[0]);
    if (found == variables.end() || node.Is<Region>()) return node;
    if (node.Is<Load>()) return found->second;
    if (node.Is<Allocate>()) return MakeSeq(store, {});
    return MakeLet(found->second, Assign(node).value(), node.origin());
  });
}

}  // namespace kiln
