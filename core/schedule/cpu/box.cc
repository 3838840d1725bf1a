#include "core/schedule/cpu/box.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/schedule/cpu/templates.h"

namespace kiln {
namespace {

int64_t Padded(int64_t extent, int64_t chunk, int64_t inner, int64_t unit) {
  return extent / chunk * RoundUp(chunk * inner, unit) + RoundUp(extent % chunk * inner, unit);
}

// The least padding, then the fewest boxes, then the most even ones. Chunks of whole inner axes are
// coarse and may leave the last box nearly empty, so there a little padding is worth even boxes.
int64_t BestChunk(int64_t extent, int64_t most, int64_t inner, int64_t unit, int64_t alignment) {
  constexpr int64_t kMissingPerPadded = 16;
  const auto cost = [&](int64_t chunk) {
    const int64_t missing = inner > 1 ? (RoundUp(extent, chunk) - extent) * inner : 0;
    return Padded(extent, chunk, inner, unit) + CeilDiv(extent, chunk) * (unit + 4) +
           missing / kMissingPerPadded;
  };
  int64_t best = std::max(most / alignment, int64_t{1}) * alignment;
  for (int64_t chunk = best; chunk > most / 2; chunk -= alignment) {
    if (cost(chunk) <= cost(best)) best = chunk;
  }
  return best;
}

}  // namespace

Cut::Cut(CpuPlanner& planner, const Axes& axes, int64_t limit, int64_t unit, int64_t alignment)
    : chunks(axes.size(), 1) {
  bool is_whole = true;
  for (size_t i = axes.size(); i-- > 0; alignment = 1) {
    const int64_t extent = planner.Estimate(axes[i].extent);
    const int64_t most = std::max<int64_t>(limit / capacity, 1);
    if (!is_whole) {
      boxes *= static_cast<double>(extent);
      padded *= static_cast<double>(extent);
      continue;
    }
    const bool is_known = axes[i].extent.Is<Constant>();
    is_whole = is_known && extent <= most;
    chunks[i] = is_whole
                    ? extent
                    : BestChunk(is_known ? extent : 64 * most, most, capacity, unit, alignment);
    boxes = static_cast<double>(CeilDiv(extent, chunks[i]));
    padded = static_cast<double>(Padded(extent, chunks[i], capacity, unit));
    capacity *= chunks[i];
  }
}

Box::Box(CpuPlanner& planner, const Axes& axes, const Cut& cut, bool at_least_one)
    : position(planner.Int(0)), size(planner.Int(1)), chunks(cut.chunks), capacity(cut.capacity) {
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t chunk = chunks[i];
    const Expr count = CeilDiv(axes[i].extent, chunk);
    outer.push_back(planner.NewAxis("box", at_least_one ? Max(count, 1) : count));
    const Expr first = outer.back().var * chunk;
    inner.push_back(
        planner.NewAxis(axes[i].var.name(), Min(planner.Int(chunk), axes[i].extent - first)));
    point[axes[i].var] = first + inner.back().var;
    position = position * chunk + inner.back().var;
    size = size * inner.back().extent;
  }
}

Expr Box::At(Expr value, Expr place) const {
  Point digits;
  int64_t below = 1;
  for (size_t i = inner.size(); i-- > 0; below *= chunks[i]) {
    const Expr digit = FloorDiv(place, below);
    const bool is_highest = chunks[i] > 1 && below * chunks[i] == capacity;
    digits[inner[i].var] = is_highest ? digit : FloorMod(digit, chunks[i]);
  }
  return Substitute(Substitute(value, point), digits);
}

Expr Box::IsFirst() const {
  Expr boxes_before = Like(size, 0);
  for (const Axis& box : outer) boxes_before = boxes_before + box.var;
  return Eq(boxes_before, 0);
}

Stmt EmitOverBoxes(CpuPlanner& planner, const Box& outer, const Box& inner,
                   std::vector<Output> outputs) {
  Stage copy = {.spatial = Joined(outer.inner, inner.inner), .outputs = std::move(outputs)};
  copy.Substitute(outer.point);
  copy.Substitute(inner.point);
  return EmitPointwise(planner, std::move(copy), Threads::kOne);
}

bool RowsAreInner(const Stage& stage, const Contraction& c) {
  return HasAxis(c.rows, stage.spatial.back().var);
}

Stmt EmitEpilogue(CpuPlanner& planner, const Stage& stage, const Contraction& c, const Box& rows,
                  const Box& columns, Expr sum) {
  const Accumulator& total = stage.accumulators[0];
  std::vector<Output> outputs = stage.outputs;
  for (Output& output : outputs) {
    output.value = Substitute(output.value, total.var, total.init + sum);
  }
  return RowsAreInner(stage, c) ? EmitOverBoxes(planner, columns, rows, std::move(outputs))
                                : EmitOverBoxes(planner, rows, columns, std::move(outputs));
}

Axes TasksOver(CpuPlanner& planner, Axes batch, const Box& rows, const Box& columns) {
  const auto points = [&](const Box& box) {
    return planner.Points(box.outer) * static_cast<double>(box.capacity);
  };
  const bool is_tall = points(rows) > 2 * points(columns);
  return Joined(std::move(batch),
                is_tall ? Joined(rows.outer, columns.outer) : Joined(columns.outer, rows.outer));
}

double Imbalance(double tasks) {
  return (0.8 * std::ceil(tasks / 2) * 2 + 0.2 * std::ceil(tasks / 8) * 8) / tasks;
}

}  // namespace kiln
