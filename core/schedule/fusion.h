// Joins the stages of one sequence, so that temporaries shrink or vanish.
#pragma once

#include <optional>
#include <vector>

#include "core/schedule/planner.h"

namespace kiln {

// One statement of the sequence: a stage, or else something that the schedule leaves in its place.
struct Step {
  std::optional<Stage> stage;
  Stmt statement;

  // Whether it reads or writes the buffer. Allocating it is neither.
  bool Uses(Buffer buffer) const;
  bool MayWrite(Buffer buffer) const;
};
using Steps = std::vector<Step>;

// `temporaries` are the buffers that the sequence allocates, which nothing else can see.

// Computes a pointwise stage where it is used, if that repeats little work, and makes the only
// reader of a reduction its epilogue. Drops what nothing reads.
void FuseStages(Planner& planner, Steps& steps, const NodeSet& temporaries);

// Where a stage repeats something costly along an axis, as a rotary embedding does its sines for
// each head, a new stage before it makes a table of that.
void TabulateRepeatedWork(Planner& planner, Steps& steps);

// Gives every step its loops. Neighbours that work row by row share their outer loops, so that
// what passes between them is one row, in the cache.
Nodes EmitSteps(Planner& planner, const Steps& steps, const NodeSet& temporaries, Threads threads);

}  // namespace kiln
