// Where the threads of a block may part ways, and how all still reach each barrier.
#pragma once

#include <utility>

#include "absl/functional/function_ref.h"
#include "core/analysis/simplifier.h"
#include "core/ir/traversal.h"

namespace kiln {

// The values that may differ among the threads of a block.
class Divergence {
 public:
  explicit Divergence(NodeSet thread_ids) : names_(std::move(thread_ids)) {}

  // Takes in the names that it binds.
  void Learn(Stmt statement);
  bool Reaches(Expr value) const;

 private:
  NodeSet names_;
};

// `if condition: body`, but for the statements in it that are `exempt`, which every thread reaches.
// The condition reads no memory. A value on the way to an exempt statement, such as a loop's
// extent, is zero unless the condition that `is_needed` gives for it holds.
Stmt GuardAround(Expr condition, Stmt body, absl::FunctionRef<bool(Stmt)> exempt,
                 absl::FunctionRef<Expr(Expr)> is_needed);

// Takes each thread through all the barriers of `body`, and idle through those that a branch, a
// shorter loop or a jump would have it miss. `divergence` has learnt the body.
Stmt ConvergeAtBarriers(Simplifier& simplifier, Divergence& divergence, Stmt body);

}  // namespace kiln
