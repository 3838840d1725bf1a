#include "core/analysis/lanes.h"

#include <algorithm>
#include <cstdlib>

#include "core/ir/builder.h"

namespace kiln {

LaneLayout AnalyzeLanes(Simplifier& simplifier, const Polynomial& offset, Var lane, int64_t lanes) {
  const std::optional<Polynomial> slope = offset.Slope(lane);
  if (slope == Polynomial(0)) return {LaneLayout::kUniform, offset};
  if (slope == Polynomial(1)) return {LaneLayout::kContiguous, offset - Polynomial(lane)};

  const Expr expr = offset.ToExpr(simplifier.store());
  const auto at = [&](int64_t i) {
    return simplifier.Index(Substitute(expr, lane, MakeInt(simplifier.store(), i)));
  };
  LaneLayout layout = {LaneLayout::kShuffled, at(0), {0}};
  for (int64_t i = 1; i < lanes; ++i) {
    const std::optional<int64_t> distance = (at(i) - layout.base).AsConstant();
    if (!distance || *distance < INT32_MIN || *distance > INT32_MAX) return {};
    layout.distances.push_back(*distance);
  }
  const auto vectors = std::ssize(CoveringWindows(layout.distances, lanes));
  return vectors <= std::min(LaneLayout::kMaxShuffledVectors, lanes / 2) ? layout : LaneLayout();
}

std::vector<int64_t> CoveringWindows(std::vector<int64_t> distances, int64_t width) {
  std::ranges::sort(distances);
  std::vector<int64_t> starts;
  for (const int64_t distance : distances) {
    if (!starts.empty() && distance < starts.back() + width) continue;
    starts.push_back(std::min(distance, distances.back() + 1 - width));
  }
  return starts;
}

}  // namespace kiln
