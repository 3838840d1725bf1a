#include <algorithm>
#include <bit>

#include "core/analysis/cost.h"
#include "core/schedule/cpu/group.h"
#include "core/schedule/cpu/templates.h"

namespace kiln {
namespace {

// An innermost axis that is this long is the one to vectorise, whatever the loads cost.
constexpr int64_t kMinInnerExtent = 4;
// A long axis is shared among threads in pieces of this many elements.
constexpr int64_t kPiece = 4096;
constexpr int64_t kEnoughRows = 32;

// A polynomial is a long chain of dependent instructions, so several vectors run side by side.
constexpr int64_t kSideBySide = 4;
// Each has code of its own.
constexpr size_t kMostSegments = 4;

// `count` points along `var`, from `first`.
Stmt Row(CpuPlanner& planner, const Stage& stage, Var var, Expr first, Expr count) {
  const auto run = [&](Expr from, Expr length, int64_t lanes) {
    return planner.Vectorized(length, lanes, [&](Expr step) {
      Nodes statements;
      for (const Expr element : stage.prefetches) {
        statements.push_back(Prefetch(Substitute(element, var, from + step)));
      }
      statements.push_back(planner.StoreAll(stage.outputs, {{var, from + step}}));
      return MakeSeq(planner.store(), statements);
    });
  };
  const int64_t lanes = planner.Lanes(stage), wide = kSideBySide * lanes;
  const int64_t cost = ArithmeticCost(stage.outputs[0].value);
  const bool is_polynomial = cost >= kPolynomialCost && cost < kLibraryCost;
  const Expr bulk = is_polynomial ? FloorDiv(count, wide) * wide : planner.Int(0);
  const Expr rest = is_polynomial ? FloorMod(count, wide) : count;
  Nodes statements = {is_polynomial ? run(first, bulk, wide) : Stmt()};
  // A vector of an odd length moves in pieces. One that overlaps its neighbour is whole.
  const int64_t points = ConstantInt(planner.SimplifyIndex(count)).value_or(0),
                odd = points % lanes;
  if (odd <= 2 || std::has_single_bit<uint64_t>(odd) ||
      cost >= (points > lanes ? kLibraryCost : kPolynomialCost) || !IsRepeatable(stage)) {
    statements.push_back(run(first + bulk, rest, lanes));
  } else {
    const auto last = static_cast<int64_t>(points > lanes ? std::bit_ceil<uint64_t>(odd)
                                                          : std::bit_floor<uint64_t>(odd));
    statements.push_back(run(first + bulk, points > lanes ? rest - odd : planner.Int(last), lanes));
    statements.push_back(run(first + (points - last), planner.Int(last), lanes));
  }
  return MakeSeq(planner.store(), statements);
}

// The ends of the stretches of `axis` in which no comparison with a constant changes, as at the
// edges of a padding or the seams of a concatenation. They need no masks. Empty for just one.
std::vector<int64_t> SegmentEnds(CpuPlanner& planner, const Stage& stage, const Axis& axis) {
  const int64_t extent = ConstantInt(axis.extent).value_or(0);
  std::vector<int64_t> ends = {extent};
  for (const Call call : Collect<Call>(stage.Expressions())) {
    const Op op = call.op();
    if ((op != Op::kLt && op != Op::kLe && op != Op::kGt && op != Op::kGe) || call.has_load() ||
        !IsSigned(call.args()[0].type())) {
      continue;
    }
    const Polynomial gap = planner.Difference(call.args()[0], call.args()[1]).value_or(0);
    for (const int64_t sign : {1, -1}) {
      // The two sides are equal there.
      const int64_t root = (Polynomial(axis.var) - gap * sign).AsConstant().value_or(-1);
      if (root < 0 || root >= extent) continue;
      const bool holds_there = op == Op::kLe || op == Op::kGe;
      const bool holds_below = (op == Op::kLt || op == Op::kLe) == (sign == 1);
      const int64_t end = root + (holds_there == holds_below ? 1 : 0);
      if (end > 0 && std::ranges::count(ends, end) == 0) ends.push_back(end);
    }
  }
  std::ranges::sort(ends);
  return ends.size() > 1 && ends.size() <= kMostSegments ? ends : std::vector<int64_t>();
}

}  // namespace

Stmt EmitPointwise(CpuPlanner& planner, Stage stage, Threads threads) {
  planner.NormalizeAxes(stage);
  if (stage.spatial.empty()) return planner.StoreAll(stage.outputs);
  if (const Axis cross = FindCrossAxis(planner, stage); cross.var) {
    return EmitTransposing(planner, stage, cross, threads);
  }
  Axis axis = stage.spatial.back();
  if (planner.Estimate(axis.extent) < kMinInnerExtent) {
    axis = planner.ChooseVectorAxis(stage, false);
  }
  if (!axis.var) return planner.Nest(stage.spatial, planner.StoreAll(stage.outputs), threads);

  Axes outer = Without(stage.spatial, axis.var);
  Expr first = planner.Int(0), count = axis.extent;
  const bool is_long = planner.Bounds(axis.extent).high > 2 * kPiece;
  const bool is_innermost = axis.var == stage.spatial.back().var;
  if (is_long &&
      (!is_innermost || (threads == Threads::kMany && planner.Points(outer) < kEnoughRows))) {
    // The short axes go inside a piece, so that they meet the same cache lines.
    const Axis piece = planner.NewAxis("piece", CeilDiv(axis.extent, kPiece));
    outer.insert(outer.begin() + (std::ranges::find(stage.spatial, axis.var, &Axis::var) -
                                  stage.spatial.begin()),
                 piece);
    first = piece.var * kPiece;
    count = Min(planner.Int(kPiece), axis.extent - first);
  } else if (const std::vector<int64_t> ends = SegmentEnds(planner, stage, axis); !ends.empty()) {
    Nodes segments;
    for (int64_t begin = 0; const int64_t end : ends) {
      segments.push_back(
          Row(planner, stage, axis.var, planner.Int(begin), planner.Int(end - begin)));
      begin = end;
    }
    return planner.Nest(outer, MakeSeq(planner.store(), segments), threads);
  }
  return planner.Nest(outer, Row(planner, stage, axis.var, first, count), threads);
}

}  // namespace kiln
