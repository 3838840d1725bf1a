// Joins the stages of one sequence, so that temporaries shrink or vanish.
#pragma once

#include <optional>

#include "core/schedule/planner.h"
#include "core/schedule/steps.h"

namespace kiln {

// Fusion weighs every pair of steps, so it is for sequences of at most this many.
inline constexpr size_t kMaxFusedSteps = 256;

// Whether each axis is one whole dimension of the only output, so that an element's indices give
// the point that computes it.
bool FillsItsOutput(Planner& planner, const Stage& stage);
// That point.
Point PointOf(const Output& output, Load element);

// Drops a stage that only gives the reduction after it its first values, which then starts there.
void FoldInitializers(Planner& planner, Steps& steps);

// Computes a pointwise stage where it is used, if that repeats little work, and makes the only
// reader of a reduction its epilogue. Drops what nothing reads.
void FuseStages(Planner& planner, Sequence& sequence);

// The function's own statements after both, for those who foresee what a schedule will do with it.
// Absent if they are too many.
std::optional<Sequence> FusedSequenceOf(Planner& planner, Function function);

}  // namespace kiln
