// Makes and recognises the statements that tensor cores and asynchronous copies need.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/analysis/simplifier.h"
#include "core/gpu_target.h"
#include "core/ir/launch.h"

namespace kiln {

inline constexpr std::string_view kLaneTag = kThreadTags[kFirstThreadAxis];

// Whether it applies one of TVM's operators on fragments.
bool IsWarpOperator(Node node);
bool IsMma(Node node);

Stmt OverThreads(std::string_view tag, Var var, Expr extent, Stmt body);

// An align_rows, or null if the buffer is no matrix in shared memory.
Stmt AlignRows(Buffer buffer, int64_t factor, int64_t offset);
// Whether that many elements provably are a multiple of 16 bytes.
bool IsWholeVectors(Simplifier& simplifier, Expr count, Type type);

// A value that cp.async can give: an element, or zero bits unless the condition holds.
struct Fetch {
  // Null if it is something else.
  Load source;
  Expr condition;
};
Fetch FetchOf(Expr value);

Stmt CommitCopies(Store& store);
// Until no more than that many groups are under way.
Stmt WaitForCopies(Store& store, int64_t groups);
bool IsWaitForCopies(Stmt statement);

// The items of an annotation's list. Empty unless all are constant integers.
std::vector<int64_t> IntegersOf(Node datum);

}  // namespace kiln
