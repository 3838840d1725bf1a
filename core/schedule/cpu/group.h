// Neighbouring stages that run under the same outer loops.
#pragma once

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/schedule/cpu/planner.h"

namespace kiln {

using Group = std::vector<Stage>;

// Whether running a point twice does no harm.
bool IsRepeatable(const Stage& stage);

// In order of first write.
std::vector<Buffer> Written(const Group& group);

// The dimension of `buffer` that one axis alone indexes, in every access of every stage. `own`
// gives a stage's variable for that axis.
std::optional<size_t> SlicedDimension(const Group& stages, Buffer buffer,
                                      absl::FunctionRef<Var(const Stage&)> own);
// For an axis that has the same variable in all.
std::optional<size_t> SlicedDimension(const Group& stages, Buffer buffer, Var var);

// Gives one of the stage's axes another variable.
void Rename(Stage& stage, Axis& own, Var var);

// How many of `extent` rows a task takes: at most the first of the `limits`, or another if it is
// tuned, and such that tasks are about equal.
int64_t ChooseHeight(CpuPlanner& planner, Expr extent, const std::vector<int64_t>& limits);

struct Tasks {
  Axes loops;
  // For each task to allocate.
  std::vector<Buffer> slices;
};

// Leaves the stages what one task does: `height` steps of the last shared axis, and one of each
// other. They get slices in place of the `inner` temporaries.
Tasks CutIntoTasks(CpuPlanner& planner, Group& stages, const Axes& shared, Expr height,
                   const std::vector<Buffer>& inner);

}  // namespace kiln
