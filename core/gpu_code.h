// Pieces of a GPU's code that its passes, its schedule and its tile variants all write or read.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "core/gpu_target.h"
#include "core/ir/nodes.h"

namespace kiln {

// Of a warpgroup.
inline constexpr int64_t kGroupThreads = 128;
inline constexpr int kRegisterBytes = 4;
// Of one bank of shared memory.
inline constexpr int64_t kBankBytes = 4;
// The narrowest cp.async.
inline constexpr int64_t kMinAsyncBytes = 4;

inline bool IsSharedScope(std::string_view scope) {
  return scope == kSharedScope || scope == kDynamicSharedScope;
}

Stmt MakePtx(Store& store, std::string_view instruction, Nodes operands, uint32_t origin);
// Empty unless the node applies a PTX instruction.
std::string_view InstructionOf(Node node);
// The form of cp.async that suits so many bytes.
std::string_view AsyncCopyInstruction(int64_t bytes);

// The uint32 mask of all the lanes that a thread's warp has, in a block of `threads`.
Expr WarpMask(Expr thread, int64_t threads);

// The bits of the elements in one register, the first lowest, and those of one of them.
Expr PackRegister(std::span<const Node> elements);
Expr UnpackRegister(Expr word, Type type, Expr part);

}  // namespace kiln
