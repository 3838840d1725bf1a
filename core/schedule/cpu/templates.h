// The ways to turn stages into a CPU's loops.
#pragma once

#include "core/schedule/contraction.h"
#include "core/schedule/cpu/planner.h"
#include "core/schedule/cpu/tiling.h"
#include "core/schedule/steps.h"

namespace kiln {

// Where a stage repeats something costly along an axis, as a rotary embedding does its sines for
// each head, a new stage before it makes a table of that.
void TabulateRepeatedWork(CpuPlanner& planner, Steps& steps);

// Gives every step its loops. Neighbours share the outer ones where they can: see rows.h and
// bands.h.
enum class Bands : uint8_t { kNone, kWhereTheyPay };
Nodes EmitSteps(CpuPlanner& planner, const Sequence& sequence, Threads threads,
                Bands bands = Bands::kWhereTheyPay);

// Moves allocations of a constant size out of the serial loops around them.
Stmt HoistAllocations(Stmt body);

// Picks among those below.
Stmt EmitStage(CpuPlanner& planner, Stage stage, Threads threads);

// Vectors along the outputs' innermost axis. What is laid out across it is transposed in tiles.
Stmt EmitPointwise(CpuPlanner& planner, Stage stage, Threads threads);

// Accumulators in registers, with vectors along a reduce axis or a spatial one.
Stmt EmitReduction(CpuPlanner& planner, Stage stage, Threads threads);

// Null for a stage that is no contraction.
Stmt EmitContraction(CpuPlanner& planner, const Stage& stage, Threads threads);
// One plan for it: blocks that fit the caches, around a register-tiled micro-kernel.
Stmt EmitBlocks(CpuPlanner& planner, const Stage& stage, const Contraction& contraction,
                const Tiling& tiling, Threads threads);
// Another, for few rows: vectors along the sum, and nothing packed.
Stmt EmitInnerProducts(CpuPlanner& planner, const Stage& stage, const Contraction& contraction,
                       const InnerTile& tile, Threads threads);

// Computes all of A into a new tensor. Then comes `multiply`, for which `c` reads that in place.
// With no columns neither runs, since A's loads need not be valid then.
Stmt WithAAhead(CpuPlanner& planner, Contraction& c, const Axes& reduce, Threads threads,
                absl::FunctionRef<Stmt()> multiply);

// Null unless the stage is a contraction of narrow numbers that dot products speed up.
Stmt EmitDotProduct(CpuPlanner& planner, const Stage& stage, Threads threads);

// Makes an axis of a transposing tile, if part of a pointwise stage is better read along it than
// along the innermost. Otherwise its variable is null.
Axis FindCrossAxis(CpuPlanner& planner, const Stage& stage);
Stmt EmitTransposing(CpuPlanner& planner, const Stage& stage, const Axis& cross, Threads threads);

}  // namespace kiln
