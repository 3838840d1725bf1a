#include "core/schedule/cpu/planner.h"

#include <algorithm>
#include <cmath>

#include "core/analysis/cost.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

// Loops are joined into a parallel one until it has this many steps, enough for any machine.
constexpr int64_t kEnoughTasks = 256;

}  // namespace

int64_t CpuPlanner::Lanes(const Stage& stage) const {
  return NaturalLanes(stage.Expressions(), target_.vector_bytes);
}

LaneLayout::Form CpuPlanner::FormAlong(Load access, const Axis& axis, int64_t lanes) {
  if (!Mentions(access, axis.var)) return LaneLayout::kUniform;
  const Polynomial offset = Offset(access.buffer(), access.indices());
  if (offset.Slope(axis.var) == Polynomial(1)) return LaneLayout::kContiguous;
  const Var vector = NewCounter("vector", CeilDiv(axis.extent, lanes));
  const Var lane = NewCounter("lane", Int(lanes));
  const Expr split = Substitute(offset.ToExpr(store()), axis.var, vector * lanes + lane);
  return AnalyzeLanes(*this, Index(split), lane, lanes).form;
}

double CpuPlanner::AccessCost(Load access, const Axis& axis, int64_t lanes) {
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

Axis CpuPlanner::ChooseVectorAxis(const Stage& stage, bool may_reorder) {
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

// Vectors take such a divisor in their stride, and would be cut short by a split. An outer axis of
// a reduction is split anyway: its digits may play different roles in a contraction.
bool CpuPlanner::KeepsDivision(const Stage& stage, int64_t divisor, bool is_innermost) const {
  const int64_t lanes = Lanes(stage);
  return (divisor % lanes == 0 || lanes % divisor == 0) && (stage.IsPointwise() || is_innermost);
}

bool CpuPlanner::CanAffordCopy(Expr part, const Axes& axes, Node root) {
  constexpr int64_t kMostWindow = 16;
  const Axes own = AxesOf(part, axes);
  // In x[i - j], two axes meet one element many times, so the tensor may be small.
  const auto repeats = [&](Expr index) {
    const Polynomial form = Index(index);
    return std::ranges::count_if(own, [&](const Axis& axis) {
             return std::abs(form.Slope(axis.var).value_or(0).AsConstant().value_or(0)) == 1 &&
                    Bounds(axis.extent).high > kMostWindow;
           }) > 1;
  };
  const auto spans = [&](Load access) {
    return AxesOf(access, own).size() == own.size() &&
           std::ranges::none_of(access.indices(), repeats);
  };
  return std::ranges::any_of(Collect<Load>(root), spans) ||
         Bounds(Count(own)).high <= kMostBytesOfCopy / Bytes(part.type());
}

Buffer CpuPlanner::Scratch(std::string_view name, Type type, int64_t rows, int64_t columns) {
  const int64_t line = kCacheLine / Bytes(type);
  return MakeBuffer(store(), name, type, {Int(rows), Int((CeilDiv(columns, line) | 1) * line)},
                    "local");
}

Buffer CpuPlanner::Registers(std::string_view name, Type type,
                             std::initializer_list<int64_t> shape) {
  Nodes extents;
  for (const int64_t extent : shape) extents.push_back(Int(extent));
  return MakeBuffer(store(), name, type, extents, kRegisterScope);
}

Stmt CpuPlanner::Nest(const Axes& axes, Stmt body, Threads threads) {
  auto serial = axes.begin();
  for (double tasks = 1;
       threads == Threads::kMany && serial != axes.end() && tasks < kEnoughTasks;) {
    tasks *= static_cast<double>(std::max<int64_t>(Bounds(serial++->extent).low, 1));
  }
  body = Planner::Nest({serial, axes.end()}, body);
  const Axes joined(axes.begin(), serial);
  if (joined.empty()) return body;
  const Var task = MakeVar(store(), "task");
  return MakeFor(task, Count(joined), Substitute(body, PointAt(joined, task)), LoopKind::kParallel);
}

Stmt CpuPlanner::Vectorized(Expr extent, int64_t lanes, absl::FunctionRef<Stmt(Expr)> body) {
  const Axis axis = NewAxis("v", extent);
  return Annotate(MakeFor(axis.var, axis.extent, body(axis.var), LoopKind::kVectorized), kLanesKey,
                  Int(lanes));
}

}  // namespace kiln
