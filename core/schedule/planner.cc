#include "core/schedule/planner.h"

#include <algorithm>
#include <ranges>

namespace kiln {
namespace {

// What a symbolic extent is taken for.
constexpr int64_t kTypicalExtent = 256;

bool IsUsedAsValue(Node root, Var var) {
  bool used = false;
  Walk(root, [&](Node node) {
    used |= node == var;
    return !node.Is<Load>();
  });
  return used;
}

}  // namespace

Axes Without(Axes axes, Var var) {
  std::erase_if(axes, [&](const Axis& axis) { return axis.var == var; });
  return axes;
}

bool SetsAnExtent(const Stage& stage, Var var) {
  return std::ranges::any_of(stage.reduce, [&](const Axis& a) { return Mentions(a.extent, var); });
}

Point PointAt(const Axes& axes, Expr position) {
  Point point;
  for (size_t i = axes.size(); i-- > 1;) {
    point[axes[i].var] = FloorMod(position, axes[i].extent);
    position = FloorDiv(position, axes[i].extent);
  }
  if (!axes.empty()) point[axes[0].var] = position;
  return point;
}

Axis Planner::NewAxis(std::string_view name, Expr extent) {
  extent = SimplifyIndex(extent);
  return {NewCounter(name, extent), extent};
}

int64_t Planner::Estimate(Expr extent) {
  const Interval bounds = Bounds(extent);
  if (!bounds.symbolic || bounds.high <= 16 * kTypicalExtent) {
    return std::clamp<int64_t>(bounds.high, 1, INT32_MAX);
  }
  NodeMap<Node> guesses;
  for (const Var var : Collect<Var>(extent)) {
    const bool is_counter = var.type() == kIndexType && !Bounds(var).symbolic;
    guesses[var] = Like(var, is_counter ? 0 : kTypicalExtent);
  }
  const int64_t guess = Index(Substitute(extent, guesses)).AsConstant().value_or(kTypicalExtent);
  return guess > 0 ? std::min<int64_t>(guess, INT32_MAX) : kTypicalExtent;
}

double Planner::Points(const Axes& axes) {
  double points = 1;
  for (const Axis& axis : axes) points *= static_cast<double>(Estimate(axis.extent));
  return points;
}

bool Planner::SplitDividedAxis(Stage& stage, Axes& axes) {
  for (const Call call : Collect<Call>(stage.Expressions())) {
    const bool divides = call.op() == Op::kFloorDiv || call.op() == Op::kFloorMod;
    if (!divides || call.type() != kIndexType) continue;
    const Expr divisor = call.args()[1];
    const Polynomial form = Index(divisor);
    if (form.terms().size() != 1 || form.terms()[0].coefficient < 1 || call.has_load() ||
        MentionsAny(divisor, stage.spatial) || MentionsAny(divisor, stage.reduce) ||
        !ProveAtMost(Int(0), divisor)) {
      continue;
    }
    // The dividend is an axis, give or take multiples of the divisor, and the axis is a multiple.
    const Expr left_over = Index(call.args()[0]).Divide(form.terms()[0]).rest.ToExpr(store());
    const auto axis = std::ranges::find(axes, left_over, &Axis::var);
    if (axis == axes.end()) continue;
    const auto [quotient, rest] = Index(axis->extent).Divide(form.terms()[0]);
    if (rest != 0) continue;
    const std::optional<int64_t> constant = form.AsConstant();
    if (constant && KeepsDivision(stage, *constant, axis + 1 == axes.end())) continue;
    const Var var = axis->var;
    const Axis outer = NewAxis(var.name(), Max(quotient.ToExpr(store()), 0));
    const Axis inner = NewAxis(var.name(), divisor);
    *axis = inner;
    axes.insert(axis, outer);
    stage.Transform([&](Expr expr) {
      return Simplify(Substitute(expr, var, outer.var * divisor + inner.var));
    });
    return true;
  }
  return false;
}

bool Planner::JoinNeighbours(Stage& stage, Axes& axes) {
  const Node expressions = stage.Expressions();
  const std::vector<Load> accesses = Collect<Load>(expressions);
  for (size_t i = axes.size(); i-- > 1;) {
    const Axis outer = axes[i - 1], inner = axes[i];
    const auto is_pinned = [&](const Axis& axis) {
      return IsUsedAsValue(expressions, axis.var) || SetsAnExtent(stage, axis.var);
    };
    const auto crosses_evenly = [&](Load access) {
      const Polynomial offset = Offset(access.buffer(), access.indices());
      const std::optional<Polynomial> step = offset.Slope(inner.var);
      return step && !access.may_fault() && offset.Slope(outer.var) == *step * Index(inner.extent);
    };
    if (is_pinned(outer) || is_pinned(inner) || !std::ranges::all_of(accesses, crosses_evenly)) {
      continue;
    }
    const Axis joined = NewAxis(inner.var.name(), outer.extent * inner.extent);
    axes[i - 1] = joined;
    axes.erase(axes.begin() + static_cast<ptrdiff_t>(i));
    // Flattening puts these two back together.
    stage.Substitute({{outer.var, FloorDiv(joined.var, inner.extent)},
                      {inner.var, FloorMod(joined.var, inner.extent)}});
    return true;
  }
  return false;
}

void Planner::SplitDividedAxes(Stage& stage, Axes& axes) {
  constexpr int kMaxSplits = 6;
  for (int i = 0; i < kMaxSplits && SplitDividedAxis(stage, axes);) ++i;
}

void Planner::NormalizeAxes(Stage& stage) {
  for (Axes* axes : {&stage.spatial, &stage.reduce}) {
    SplitDividedAxes(stage, *axes);
    for (const Axis& axis : Axes(*axes)) {
      const bool is_last_reduce = axes == &stage.reduce && axes->size() == 1;
      if (ConstantInt(axis.extent) != 1 || is_last_reduce) continue;
      stage.Substitute({{axis.var, Int(0)}});
      *axes = Without(*axes, axis.var);
    }
    while (JoinNeighbours(stage, *axes)) {
    }
  }
}

Stmt Planner::Nest(const Axes& axes, Stmt body) {
  for (const Axis& axis : std::views::reverse(axes)) {
    const Var var = MakeVar(store(), axis.var.name());
    body = MakeFor(var, axis.extent, Substitute(body, axis.var, var));
  }
  return body;
}

Expr Planner::Count(const Axes& axes) {
  Expr count = Int(1);
  for (const Axis& axis : axes) count = count * axis.extent;
  return SimplifyIndex(count);
}

Stmt Planner::Loop(std::string_view name, Expr extent, absl::FunctionRef<Stmt(Expr)> body,
                   LoopKind kind) {
  const Axis axis = NewAxis(name, extent);
  if (ConstantInt(axis.extent) == 0) return MakeSeq(store(), {});
  if (ConstantInt(axis.extent) == 1) return body(Int(0));
  return MakeFor(axis.var, axis.extent, body(axis.var), kind);
}

Stmt Planner::Unrolled(int64_t extent, absl::FunctionRef<Stmt(Expr)> body) {
  return Loop("u", Int(extent), body, LoopKind::kUnrolled);
}

Stmt Planner::StoreAll(const std::vector<Output>& outputs, const Point& replacements) {
  Nodes statements, stores;
  for (const Output& output : outputs) {
    Nodes indices = output.indices;
    for (Expr& index : indices) index = Substitute(index, replacements);
    Expr value = Substitute(output.value, replacements);
    if (outputs.size() > 1) {
      const Var held = MakeVar(store(), "value", value.type());
      statements.push_back(MakeLet(held, std::exchange(value, held)));
    }
    stores.push_back(MakeAssign(output.buffer, indices, value));
  }
  statements.insert(statements.end(), stores.begin(), stores.end());
  return MakeSeq(store(), statements);
}

}  // namespace kiln
