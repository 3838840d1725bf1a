// TVM's software pipelines. Statement s of step i of a loop runs at the time i + stage[s], in the
// place order[s] among those of that time.
#pragma once

#include <cstdint>
#include <vector>

#include "core/analysis/simplifier.h"

namespace kiln {

struct Timing {
  int64_t stage, order;
  bool is_async;
};

// What a pipeline_part says of the statements up to the next one.
struct PipelinePart {
  // How many parts the loop has.
  int64_t count;
  // Whether the shared memory that it fills should have two copies at least.
  bool doubles;
  // Two for a copy that goes through registers, three for a pipeline's prologue, body and
  // epilogue, and else one.
  std::vector<Timing> timings;
};

// Of a loop as it was read: puts a pipeline_part before each statement, if its annotations fit.
For MarkPipeline(For loop);
// Empty unless the statement is one of those for the loop.
std::optional<PipelinePart> PartOf(Stmt statement, For loop);

// Overlaps the marked loops in a launch's body, whose buffers are compact. `threads` are its thread
// ids. Adds to `rounds` the counters that stand for any in it.
Stmt PipelineLoops(Simplifier& simplifier, const NodeSet& threads, bool tensors_may_overlap,
                   NodeSet& rounds, Stmt body);

}  // namespace kiln
