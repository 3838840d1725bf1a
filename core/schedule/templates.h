// The three ways to turn a stage into loops.
#pragma once

#include "core/schedule/planner.h"

namespace kiln {

// Picks among those below.
Stmt EmitStage(Planner& planner, Stage stage, Threads threads);

// Vectors along the outputs' innermost axis. What is laid out across it is transposed in tiles.
Stmt EmitPointwise(Planner& planner, Stage stage, Threads threads);

// Accumulators in registers, with vectors along a reduce axis or a spatial one.
Stmt EmitReduction(Planner& planner, Stage stage, Threads threads);

// Whether the stage is a sum of products in which each factor is reused across the other's axes.
bool IsContraction(Planner& planner, const Stage& stage);
// Both factors packed in blocks that fit the caches, around a register-tiled micro-kernel.
Stmt EmitContraction(Planner& planner, const Stage& stage, Threads threads);

// Makes an axis of a transposing tile, if part of a pointwise stage is better read along it than
// along the innermost. Otherwise its variable is null.
Axis FindCrossAxis(Planner& planner, const Stage& stage);
Stmt EmitTransposing(Planner& planner, const Stage& stage, const Axis& cross, Threads threads);

}  // namespace kiln
