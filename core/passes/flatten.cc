#include "core/analysis/simplifier.h"
#include "core/ir/builder.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

class Flattener {
 public:
  explicit Flattener(Function function)
      : store_(function.store()),
        simplifier_(function),
        parameters_(function.parameters().begin(), function.parameters().end()) {}

  Node Flatten(Node node) {
    if (!node.Is<AnyStmt>() && !node.Is<Function>()) {
      return Rewrite(
          node, [&](Node part) { return Replace(part); }, [](Node part) { return part; });
    }
    if (const For loop = node.As<For>()) simplifier_.SetRange(loop.var(), loop.extent());
    if (const Assign assign = node.As<Assign>()) {
      return assign.With({.buffer = Flatten(assign.buffer()),
                          .indices = {Place(assign.buffer(), assign.indices())},
                          .value = Flatten(assign.value())});
    }
    return MapChildren(node, [&](Node child) { return Flatten(child); });
  }

 private:
  Node Replace(Node node) {
    if (const Load load = node.As<Load>()) {
      return MakeLoad(FlatBuffer(load.buffer()), {Place(load.buffer(), load.indices())});
    }
    if (node.Is<Buffer>()) return FlatBuffer(node);
    return node.has_load() ? Node() : node;
  }

  Expr Place(Buffer buffer, std::span<const Node> indices) {
    return Flatten(simplifier_.Offset(buffer, indices).ToExpr(store_));
  }

  Buffer FlatBuffer(Buffer buffer) {
    Node& flat = flat_buffers_[buffer];
    if (flat) return flat;
    Nodes extents, last;
    for (const Expr extent : buffer.shape()) {
      extents.push_back(simplifier_.SimplifyIndex(Max(Convert(kIndexType, extent), 0)));
      last.push_back(extents.back() - 1);
    }
    const bool is_dense = buffer.strides().empty() && !buffer.offset();
    Expr size = simplifier_.SimplifyIndex(
        is_dense ? Product(store_, extents)
                 : Max(simplifier_.Offset(buffer, last).ToExpr(store_) + 1, 0));
    if (!parameters_.contains(buffer)) size = Saturated(size, extents);
    return flat = buffer.With({.name = buffer.name(),
                               .shape = {size},
                               .scope = buffer.scope(),
                               .type = buffer.type()});
  }

  // An absurd shape must fail to be allocated, and not wrap to a small size.
  Expr Saturated(Expr size, const Nodes& extents) {
    Interval bounds = Interval::Of(1);
    Nodes factors;
    for (const Expr extent : extents) {
      bounds = bounds * simplifier_.Bounds(extent);
      factors.push_back(Convert(Type::kFloat64, extent));
    }
    if (bounds.IsFinite()) return size;
    const Expr fits = Lt(Product(store_, factors), Interval::kInfinity);
    return simplifier_.Simplify(Select(fits, size, MakeInt(store_, Interval::kInfinity)));
  }

  Store& store_;
  Simplifier simplifier_;
  const NodeSet parameters_;
  NodeMap<Node> flat_buffers_;
};

}  // namespace

Function FlattenBuffers(Function function, const PassOptions& /*options*/) {
  return Flattener(function).Flatten(function);
}

}  // namespace kiln
