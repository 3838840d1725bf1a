// The passes, each a function from a function to an equivalent one. pipeline.cc orders them.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/cpu_target.h"
#include "core/gpu_target.h"
#include "core/ir/nodes.h"

namespace kiln {

enum class CheckedIndices : uint8_t { kNone, kData, kAll };

// Something that the target cannot run, at the statement with that number.
struct Refusal {
  uint32_t node;
  std::string message;
};

// How a GPU runs the tile call with that number.
struct TileChoice {
  uint32_t node;
  // Such as "cta.copy".
  std::string call;
  std::string variant;
  // The faster variants, each with the reason why it does not apply.
  std::vector<std::pair<std::string, std::string>> rejected;
};

class Choices;

struct PassOptions {
  CpuTarget target;
  GpuTarget gpu;
  bool schedule = true;
  CheckedIndices checked = CheckedIndices::kData;
  // Where passes put theirs. Nothing may follow a pass that adds one. It may be null only for a
  // CPU, and a function that needs no tile lowering.
  std::vector<Refusal>* refusals = nullptr;
  // If not null, it gets one for each tile call.
  std::vector<TileChoice>* choices = nullptr;
  // If not null, it makes the schedule's decisions: see core/schedule/choices.h.
  Choices* decisions = nullptr;
};

// Leaves no Invoke. An atomic becomes the whole value of a Let, so that no other expression has an
// effect.
Function InlineCalls(Function function, const PassOptions& options);

// Turns each mutable local that is set once, where it is declared, into a Let.
Function PromoteLocals(Function function, const PassOptions& options);

// For a CPU: leaves no Launch, tile call or pipeline. See core/tiles/cpu.
Function LowerTilesForCpu(Function function, const PassOptions& options);

// Leaves no blocks or annotations, and only int64 loops that count from 0 in steps of 1. No
// size or region reads memory, every size of a Match is a symbol, and a loop that a jump could not
// leave becomes serial.
Function LowerBlocks(Function function, const PassOptions& options);

// Leaves no vector types or masks. A vector's lanes become a vectorized loop, unless they mix.
Function LowerVectors(Function function, const PassOptions& options);

// Wraps indices in checked_index. The next two check the indices that they make.
Function CheckBounds(Function function, const PassOptions& options);

// Turns each access to a matched buffer into one to its source.
Function LowerMatches(Function function, const PassOptions& options);

// Leaves no layouts: a buffer that has one becomes an array of its whole span.
Function LowerLayouts(Function function, const PassOptions& options);

// Leaves no pointers or views. Storage that one reaches gets one dimension, and a type that suits
// all its accesses. A function that has a Launch, or gives a GPU's operator a pointer, keeps them.
Function LowerPointers(Function function, const PassOptions& options);

// Normalises expressions, and removes loops and branches that are decided. Makes indices int64.
Function SimplifyFunction(Function function, const PassOptions& options);

// Schedules each loop nest that has no schedule: see core/schedule.
Function ScheduleLoops(Function function, const PassOptions& options);

// Turns each vectorized loop into loops of lanes and a tail, or into a serial loop if it must.
// This annotation on a loop sets the number of lanes.
inline constexpr char kLanesKey[] = "kiln.lanes";
Function VectorizeLoops(Function function, const PassOptions& options);

// Copies out the body of each unrolled loop of constant extent, within a budget.
Function UnrollLoops(Function function, const PassOptions& options);

// Makes a parallel loop serial if it is too small for threads, and else gives it this annotation:
// the number of iterations that are worth a thread.
inline constexpr char kGrainKey[] = "kiln.grain";
Function PlanThreads(Function function, const PassOptions& options);

// Gives every buffer one dimension, and no strides or offset.
Function FlattenBuffers(Function function, const PassOptions& options);

// ---- For a GPU alone, in gpu/.

// Makes cuda.elect_sync choose lane 0, where a pipeline must know which threads have each role.
Function ElectLanes(Function function, const PassOptions& options);

// Turns the operators that reduce across threads into shuffles, shared memory and barriers.
Function LowerCollectives(Function function, const PassOptions& options);

// Gives each Launch the form of MakeLaunch, with the variables of its loops for ids, and one
// allocation of which all its "shared.dyn" storage is a view.
Function BindIds(Function function, const PassOptions& options);

// Makes each block whose reduce axis is bound to threads combine their results.
Function ReduceAcrossThreads(Function function, const PassOptions& options);

// Turns the operators on TVM's wmma and mma fragments into PTX instructions on locals.
Function LowerFragments(Function function, const PassOptions& options);

// Spreads each auto_copy block over threads, and says the annotations of software pipelines and of
// padding in operators, which outlast lower-blocks and which bind-threads acts on.
Function LowerAnnotations(Function function, const PassOptions& options);

// Leaves no tile call or pipeline: see core/tiles/gpu. Each Launch has the form of MakeLaunch.
Function LowerTilesForGpu(Function function, const PassOptions& options);

// Copies out the unrolled loops around each PTX instruction whose immediates are not yet constant.
Function SettleImmediates(Function function, const PassOptions& options);

// Turns each nest of thread-bound loops into a Launch, with compact buffers and the barriers that
// it needs, and no virtual threads.
Function BindThreads(Function function, const PassOptions& options);

// Turns each loop nest that is in no Launch into launches: see core/schedule/gpu. This annotation
// on a thread-bound loop says how many blocks must fit a multiprocessor at once.
inline constexpr char kMinBlocksKey[] = "kiln.min_blocks";
// This one says the same of blocks that share out the work, so that the grid needs no more of them.
inline constexpr char kPersistentBlocksKey[] = "kiln.persistent_blocks";
Function ScheduleForGpu(Function function, const PassOptions& options);

// Leaves outside the launches only what a GpuStep can do: an Allocate, a For and an If on sizes
// (sizes.h), a Let of a cell, and a While that tests one.
Function SplitHost(Function function, const PassOptions& options);

// Turns each vectorized loop into an unrolled one, between loops of lanes that each copy up to 16
// aligned bytes to or from a local. A loop with this annotation is not worth unrolling.
inline constexpr char kRolledKey[] = "kiln.rolled";
Function WidenAccesses(Function function, const PassOptions& options);

}  // namespace kiln
