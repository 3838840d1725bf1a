// The sizes of a dot product's blocks and register tiles.
#pragma once

#include <cstdint>

#include "core/schedule/cpu/box.h"
#include "core/schedule/cpu/dot_product.h"

namespace kiln {

// How the micro-kernel multiplies, and which factors' words it reads where they are.
struct DotKernel {
  bool is_amx = false;
  bool a_in_place = false, b_in_place = false;
};

struct DotTiling {
  DotKernel kernel;
  int64_t tile_rows, tile_columns;
  Cut rows, columns, depth;
  // A task takes this many boxes of rows in turn. If the depth is one box, they share a packed B.
  int64_t row_boxes_per_task;
};

// A block's steps are padded with zeros to a multiple of this.
int64_t DepthUnit(const DotProduct& product, DotKernel kernel);

DotTiling ChooseDotTiling(CpuPlanner& planner, const DotProduct& product, const Axes& reduce,
                          DotKernel kernel, Threads threads);

// One plan for the product.
Stmt EmitDotBlocks(CpuPlanner& planner, const Stage& stage, const DotProduct& product,
                   const DotTiling& tiling, Threads threads);

}  // namespace kiln
