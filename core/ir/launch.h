// Makes and reads launches, in the form that the GPU's passes share: inside a Launch, a
// thread-bound loop runs one step, with its variable at that id of the thread.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "core/ir/nodes.h"

namespace kiln {

// In the order of Launch::extents.
inline constexpr std::array<std::string_view, 6> kThreadTags = {
    "blockIdx.x", "blockIdx.y", "blockIdx.z", "threadIdx.x", "threadIdx.y", "threadIdx.z"};
inline constexpr size_t kFirstThreadAxis = 3;

// The position of `tag` among those.
std::optional<size_t> FindThreadTag(std::string_view tag);

// An int64 id, in [0, extent). With both null, the axis has an extent of 1.
struct LaunchAxis {
  Var id;
  Expr extent;
};
using LaunchAxes = std::array<LaunchAxis, kThreadTags.size()>;

// Every thread runs `body`.
Launch MakeLaunch(const LaunchAxes& axes, Stmt body, uint32_t origin = 0);

// The extents of a block that runs a Launch or a nest of thread-bound loops, if they are constant.
std::optional<std::array<int64_t, 3>> BlockShapeOf(Stmt kernel);

// The bytes of an allocation whose sizes are constant, from its storage to its last element.
std::optional<int64_t> ConstantBytes(Buffer buffer);

// An annotation in a Launch as it is read: the blocks that a multiprocessor must have room for.
inline constexpr std::string_view kMinBlocksAttribute = "tirx.launch_bounds_min_blocks_per_sm";

// The operands of gpu_reduce_threads.
struct ThreadReduction {
  static ThreadReduction Of(std::span<const Node> args);

  std::span<const Node> formulas, values, destinations, ids;
};

// Waits for all threads of the block, or of the warp, and shows each the others' stores.
Stmt BlockBarrier(Store& store);
Stmt WarpBarrier(Store& store);

// Whether the statement is such a wait for the block, in any spelling.
bool IsBlockBarrier(Stmt statement);

// Whether its blocks wait for one another, so that all must be resident at once.
bool IsCooperative(Launch launch);

// Whether it applies an operator that only a GPU has.
inline bool IsGpuCall(Node node) { return node.Is<Call>() && IsGpuOnly(Call(node).op()); }
// Whether it makes an integer of a pointer, or a pointer of an integer, as only a GPU's thread may.
bool CastsAddress(Node node);
// The operands through which it may write.
Nodes WrittenPointers(Call call);

// `value`, of any scalar type, from the lane whose number differs from this one's by `lane_bits`
// (xor). All lanes of `mask`, a uint32, must call it.
Expr ShuffleXor(Expr mask, Expr value, int lane_bits);

}  // namespace kiln
