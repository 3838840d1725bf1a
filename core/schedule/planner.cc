#include "core/schedule/planner.h"

#include <algorithm>
#include <cmath>

#include "core/analysis/cost.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

// What a symbolic extent is taken for.
constexpr int64_t kTypicalExtent = 256;
// Loops are joined into a parallel one until it has this many steps, enough for any machine.
constexpr int64_t kEnoughTasks = 256;

bool IsUsedAsValue(Node root, Var var) {
  bool used = false;
  Walk(root, [&](Node node) {
    used |= node == var;
    return !node.Is<Load>();
  });
  return used;
}

bool SetsAnExtent(const Stage& stage, Var var) {
  return std::ranges::any_of(stage.reduce, [&](const Axis& a) { return Mentions(a.extent, var); });
}

}  // namespace

Axes Without(Axes axes, Var var) {
  std::erase_if(axes, [&](const Axis& axis) { return axis.var == var; });
  return axes;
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

int64_t Planner::Lanes(const Stage& stage) const {
  return NaturalLanes(stage.Expressions(), target_.vector_bytes);
}

LaneLayout::Form Planner::FormAlong(Load access, const Axis& axis, int64_t lanes) {
  if (!Mentions(access, axis.var)) return LaneLayout::kUniform;
  const Polynomial offset = Offset(access.buffer(), access.indices());
  if (offset.Slope(axis.var) == Polynomial(1)) return LaneLayout::kContiguous;
  const Var vector = NewCounter("vector", CeilDiv(axis.extent, lanes));
  const Var lane = NewCounter("lane", Int(lanes));
  const Expr split = Substitute(offset.ToExpr(store()), axis.var, vector * lanes + lane);
  return AnalyzeLanes(*this, Index(split), lane, lanes).form;
}

double Planner::AccessCost(Load access, const Axis& axis, int64_t lanes) {
  switch (FormAlong(access, axis, lanes)) {
    case LaneLayout::kUniform:
    case LaneLayout::kContiguous:
      return 1;
    case LaneLayout::kShuffled:
      return 4;
    case LaneLayout::kScattered:
      return 2.0 * static_cast<double>(lanes);
  }
}

Axis Planner::ChooseVectorAxis(const Stage& stage, bool may_reorder) {
  const int64_t lanes = Lanes(stage);
  const double steps = Points(stage.reduce);
  const Node expressions = stage.Expressions();
  double arithmetic = 0;
  for (const Expr value : expressions.children()) {
    arithmetic += static_cast<double>(ArithmeticCost(value));
  }
  const std::vector<Load> accesses = Collect<Load>(expressions);
  // What is done once for each spatial point is spread over its reduce steps.
  const auto share = [&](Load access) { return MentionsAny(access, stage.reduce) ? 1 : 1 / steps; };

  Axis best;
  double best_cost = arithmetic;
  for (const Load access : accesses) best_cost += share(access);
  const auto consider = [&](const Axis& axis, double overhead) {
    if (SetsAnExtent(stage, axis.var)) return;
    double cost = arithmetic;
    for (const Load access : accesses) cost += AccessCost(access, axis, lanes) * share(access);
    const int64_t extent = Estimate(axis.extent);
    cost = cost * static_cast<double>(CeilDiv(extent, lanes)) / static_cast<double>(extent);
    if (cost + overhead <= best_cost) std::tie(best, best_cost) = std::pair(axis, cost + overhead);
  };
  for (const Axis& axis : stage.spatial) consider(axis, 0);
  // Combining the lanes at the end takes a shuffle and an operation for each halving.
  for (const Axis& axis : may_reorder ? stage.reduce : Axes()) {
    consider(axis, (2 + 2 * std::log2(lanes)) / steps);
  }
  return best;
}

bool Planner::SplitDividedAxis(Stage& stage, Axes& axes) {
  const int64_t lanes = Lanes(stage);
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
    if (const std::optional<int64_t> constant = form.AsConstant()) {
      // Vectors take such a divisor in their stride, and would be cut short by a split. An outer
      // axis of a reduction is split anyway: its digits may play different roles in a contraction.
      const bool suits_vectors = *constant % lanes == 0 || lanes % *constant == 0;
      if (suits_vectors && (stage.IsPointwise() || axis + 1 == axes.end())) continue;
    }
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

void Planner::NormalizeAxes(Stage& stage) {
  constexpr int kMaxSplits = 6;
  for (Axes* axes : {&stage.spatial, &stage.reduce}) {
    for (int i = 0; i < kMaxSplits && SplitDividedAxis(stage, *axes);) ++i;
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

Buffer Planner::Scratch(std::string_view name, Type type, int64_t rows, int64_t columns) {
  const int64_t line = kCacheLine / Bytes(type);
  return MakeBuffer(store(), name, type, {Int(rows), Int((CeilDiv(columns, line) | 1) * line)},
                    "local");
}

Stmt Planner::Nest(const Axes& axes, Stmt body, Threads threads) {
  size_t joined = 0;
  for (double tasks = 1;
       threads == Threads::kMany && joined < axes.size() && tasks < kEnoughTasks;) {
    tasks *= static_cast<double>(std::max<int64_t>(Bounds(axes[joined++].extent).low, 1));
  }
  for (size_t i = axes.size(); i-- > joined;) {
    const Var var = MakeVar(store(), axes[i].var.name());
    body = MakeFor(var, axes[i].extent, Substitute(body, axes[i].var, var));
  }
  if (joined == 0) return body;

  const Var task = MakeVar(store(), "task");
  NodeMap<Node> digits;
  Expr rest = task, count = axes[0].extent;
  for (size_t i = joined; i-- > 1;) {
    digits[axes[i].var] = FloorMod(rest, axes[i].extent);
    rest = FloorDiv(rest, axes[i].extent);
    count = count * axes[i].extent;
  }
  digits[axes[0].var] = rest;
  return MakeFor(task, SimplifyIndex(count), Substitute(body, digits), LoopKind::kParallel);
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

Stmt Planner::Vectorized(Expr extent, int64_t lanes, absl::FunctionRef<Stmt(Expr)> body) {
  const Axis axis = NewAxis("v", extent);
  return Annotate(MakeFor(axis.var, axis.extent, body(axis.var), LoopKind::kVectorized), kLanesKey,
                  Int(lanes));
}

Stmt Planner::StoreAll(const std::vector<Output>& outputs, const NodeMap<Node>& replacements) {
  Nodes statements, stores;
  for (const Output& output : outputs) {
    Nodes indices = output.indices;
    for (Expr& index : indices) index = Substitute(index, replacements);
    Expr value = Substitute(output.value, replacements);
    if (outputs.size() > 1) {
      const Var held = MakeVar(store(), "value", value.type());
      statements.push_back(Let::Make(store(), {.value = std::exchange(value, held), .var = held}));
    }
    stores.push_back(MakeAssign(output.buffer, indices, value));
  }
  statements.insert(statements.end(), stores.begin(), stores.end());
  return MakeSeq(store(), statements);
}

}  // namespace kiln
