// Decides which indices are checked at run time, and wraps those in checked_index.
#pragma once

#include <cstdint>

#include "core/ir/traversal.h"
#include "core/passes/passes.h"

namespace kiln {

class IndexGuard {
 public:
  explicit IndexGuard(CheckedIndices checked) : checked_(checked) {}

  // Call it for each statement, in order, before guarding the indices in it.
  void Enter(Stmt statement);

  // A fault cites the statement that was last entered, and `buffer`.
  Expr Guard(Expr index, Expr extent, Buffer buffer, int64_t dimension) const;

 private:
  bool DependsOnData(Node root) const;

  const CheckedIndices checked_;
  uint32_t statement_ = 0;
  NodeSet from_data_;
};

}  // namespace kiln
