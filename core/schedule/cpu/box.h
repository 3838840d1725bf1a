// Cuts a product's axes into boxes, and gives those their loops.
#pragma once

#include <cstdint>
#include <vector>

#include "core/schedule/contraction.h"
#include "core/schedule/cpu/planner.h"

namespace kiln {

// A group of axes cut into boxes: its inner axes whole, one in chunks, and the outer ones singly.
// The points of a box are then consecutive in row-major order.
struct Cut {
  // Tries for boxes of at most `limit` points, which waste little when padded to `unit`. If the
  // innermost axis is cut, its chunks are multiples of `alignment`.
  Cut(CpuPlanner& planner, const Axes& axes, int64_t limit, int64_t unit, int64_t alignment = 1);

  std::vector<int64_t> chunks;
  // Points in a whole box.
  int64_t capacity = 1;
  // Estimates over the whole group.
  double boxes = 1, padded = 1;
};

// The loops that a Cut makes.
struct Box {
  Box(CpuPlanner& planner, const Axes& axes, const Cut& cut, bool at_least_one);

  // `value`, at the point of this box that has the given position.
  Expr At(Expr value, Expr place) const;
  Expr IsFirst() const;

  // Over the boxes, and over the points of one.
  Axes outer, inner;
  // The group's axes, in terms of those.
  Point point;
  // Of a point in its box; the number of points in this box, and in a whole one.
  Expr position, size;
  std::vector<int64_t> chunks;
  int64_t capacity;
};

// A pointwise stage over the points of two boxes, for one thread.
Stmt EmitOverBoxes(CpuPlanner& planner, const Box& outer, const Box& inner,
                   std::vector<Output> outputs);

// Whether the output runs along the rows, so that sums must be turned on their way to it.
bool RowsAreInner(const Stage& stage, const Contraction& c);
// Writes a box of the stage's outputs. `sum` is the bare sum at a point of the two boxes.
Stmt EmitEpilogue(CpuPlanner& planner, const Stage& stage, const Contraction& c, const Box& rows,
                  const Box& columns, Expr sum);
// One task for each box of C. Threads take runs of them, and so share out the larger factor.
Axes TasksOver(CpuPlanner& planner, Axes batch, const Box& rows, const Box& columns);
// How much longer tasks take for not sharing out evenly. A kernel serves machines with few cores
// and with many.
double Imbalance(double tasks);

}  // namespace kiln
