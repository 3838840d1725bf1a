// The steps of bind-threads, on a launch whose thread ids are the variables in `axes`.
#pragma once

#include "core/analysis/simplifier.h"
#include "core/ir/launch.h"
#include "core/passes/passes.h"

namespace kiln {

// Shrinks each local, warp and shared buffer to the part that its thread, warp or block uses, and
// leaves no align_rows.
Stmt CompactBuffers(Simplifier& simplifier, const LaunchAxes& axes, Stmt body,
                    const PassOptions& options);

// Moves each loop over virtual threads inward, so that they share fetches and barriers.
Stmt InterleaveVirtualThreads(Stmt body);

// Puts a barrier between any two accesses by which threads of a block may tell each other
// something. `rounds` are the counters of the loops that were written around a loop over threads.
Stmt InsertBarriers(Simplifier& simplifier, const LaunchAxes& axes, const NodeSet& rounds,
                    Stmt body);

// Of the buffers whose sizes are constant.
int64_t SharedBytes(Stmt body);
// Lets shared buffers overlap if the body is done with one before it starts on the other.
Stmt ReuseSharedMemory(Stmt body);

// Turns load_rows into ldmatrix, and the stores of async_value into cp.async or plain ones. `views`
// are the buffers that the script declares at a pointer.
Stmt SelectSharedAccesses(Simplifier& simplifier, const NodeSet& views, Stmt body,
                          const PassOptions& options);

}  // namespace kiln
