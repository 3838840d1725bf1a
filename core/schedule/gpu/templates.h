// The ways to turn stages into launches. A stage's axes are normalised, but for a RowGroup's.
#pragma once

#include "core/schedule/contraction.h"
#include "core/schedule/gpu/planner.h"
#include "core/schedule/gpu/row_group.h"
#include "core/schedule/steps.h"

namespace kiln {

// Each thread takes as many neighbouring points as make its accesses 16 bytes wide.
Stmt EmitPointwise(GpuPlanner& planner, const Stage& stage);

// Turns tiles in shared memory. Null unless part of the stage is read across its output.
Stmt EmitTransposing(GpuPlanner& planner, const Stage& stage);

// A team of threads for each row, which makes all the group's passes over it.
Stmt EmitTeams(GpuPlanner& planner, RowGroup group);

// Whether the stage is a contraction with enough reuse, and enough outputs, to pay for tiles.
bool IsWorthTiling(GpuPlanner& planner, const Stage& stage);
// Tiles of both factors in shared memory, and a patch of sums in each thread's registers.
Stmt EmitContraction(GpuPlanner& planner, const Stage& stage);
// The same in tile calls. Null unless it has NarrowFactors.
Stmt EmitOnTensorCores(GpuPlanner& planner, const Stage& stage, Contraction contraction);
// A thread's run of a factor, which is all inside the product or all past an edge.
struct FactorRun {
  Expr factor;
  const Axes &side, &reduce;
  const Point& batch;
  int64_t lanes;
  // Of a lane: its position along the side, and along k.
  absl::FunctionRef<std::pair<Expr, Expr>(Expr lane)> place;
};
// Stores its values, or zeros, in that row of a local.
Stmt FetchRun(GpuPlanner& planner, const FactorRun& run, Buffer local, Expr row);

// What `emit` makes of the stage; or of one part of its sum, and then a launch that joins the
// parts.
Stmt InParts(GpuPlanner& planner, const Stage& stage, int64_t parts,
             absl::FunctionRef<Stmt(const Stage&, const Axis& part)> emit);

}  // namespace kiln
