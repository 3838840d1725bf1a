#include "core/passes/gpu/nests.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/ir/statements.h"

namespace kiln {

void SetRanges(Simplifier& simplifier, Stmt statement) {
  Walk(statement, [&](Node node) {
    if (const For loop = node.As<For>()) simplifier.SetRange(loop.var(), loop.extent());
    return node.Is<AnyStmt>();
  });
}

// Guesses that the size is greatest at the last step of each loop, or at the first, and proves it.
Expr UpperBound(Simplifier& simplifier, Expr size, Stmt nest) {
  const NodeSet inner = BoundIn(nest);
  const std::vector<For> loops = Collect<For>(nest);
  size = simplifier.SimplifyIndex(size);
  const Interval bounds = simplifier.Bounds(size);
  for (const For loop : std::views::reverse(loops)) {
    if (!Mentions(size, loop.var())) continue;
    for (const Expr step : {loop.extent() - 1, loop.begin()}) {
      const Expr guess = simplifier.SimplifyIndex(Substitute(size, loop.var(), step));
      if (!simplifier.ProveAtMost(size, guess)) continue;
      size = guess;
      break;
    }
  }
  if (!MentionsOneOf(size, inner)) return size;
  return bounds.IsFinite() && !bounds.symbolic ? MakeInt(size.store(), bounds.high) : Expr();
}

Interval Clipped(Simplifier& simplifier, Interval bounds, const Polynomial& index,
                 const Nodes& conditions) {
  for (const Expr condition : conditions) {
    const Call less = AsCall(condition, Op::kLt);
    const auto gap = less ? simplifier.Difference(less.args()[1], less.args()[0]) : std::nullopt;
    if (const std::optional<int64_t> limit = gap ? (*gap + index).AsConstant() : std::nullopt) {
      bounds.high = std::min(bounds.high, *limit - 1);
    }
  }
  return bounds;
}

int64_t KnownFactor(const Polynomial& value, int64_t most) {
  for (const Polynomial::Term& term : value.terms()) most = std::gcd(most, term.coefficient % most);
  return most;
}

Stmt WithIds(Stmt body, const LaunchAxes& axes, std::span<const Node> cluster) {
  Store& store = body.store();
  const auto id = [&](size_t axis) -> Expr {
    return axes[axis].id ? Expr(axes[axis].id) : MakeInt(store, 0);
  };
  const auto extent = [&](size_t axis) {
    return axes[axis].extent ? Convert(kIndexType, axes[axis].extent) : MakeInt(store, 1);
  };
  const auto value_of = [&](Call call) -> Expr {
    constexpr size_t kX = kFirstThreadAxis;
    const auto axis = [&]() -> size_t { return Word(call.args()[0]).text()[0] - 'x'; };
    switch (call.op()) {
      case Op::kBlockIdx:
        return id(axis());
      case Op::kThreadIdx:
        return id(kX + axis());
      case Op::kGridDim:
        return extent(axis());
      case Op::kBlockDim:
        return extent(kX + axis());
      case Op::kClusterDim:
        return cluster.empty() ? MakeInt(store, 1) : cluster[axis()];
      case Op::kThreadNumber:
        return id(kX) + extent(kX) * (id(kX + 1) + extent(kX + 1) * id(kX + 2));
      default:
        return call;
    }
  };
  return Rewrite(body, [&](Node node) {
    return IsGpuCall(node) ? Convert(node.type(), value_of(node)) : node;
  });
}

}  // namespace kiln
