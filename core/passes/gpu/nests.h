// What the GPU's passes share.
#pragma once

#include "core/analysis/simplifier.h"
#include "core/gpu_target.h"
#include "core/ir/builder.h"
#include "core/ir/launch.h"
#include "core/passes/passes.h"

namespace kiln {

inline bool IsThreadBound(Node node) {
  return node.Is<For>() && For(node).loop_kind() == LoopKind::kThreadBound;
}
inline bool IsVirtualThread(Node node) {
  return IsThreadBound(node) && For(node).thread().starts_with("vthread");
}
inline bool IsKernel(Node node) { return IsThreadBound(node) || node.Is<Launch>(); }

// Whether it holds a break or a continue of the loop around it.
inline bool LeavesStep(Stmt statement) {
  return JumpsOut(statement, JumpKind::kBreak) || JumpsOut(statement, JumpKind::kContinue);
}

void SetRanges(Simplifier& simplifier, Stmt statement);

// At least `size` at every step of `nest`, in terms of names from outside it. Null if none is
// found.
Expr UpperBound(Simplifier& simplifier, Expr size, Stmt nest);

// The `bounds` of `index` where `conditions` hold. A fetch by more threads than it has elements is
// guarded by `index < count`.
Interval Clipped(Simplifier& simplifier, Interval bounds, const Polynomial& index,
                 const Nodes& conditions);

// The largest power of two, up to `most`, that surely divides the value.
int64_t KnownFactor(const Polynomial& value, int64_t most);

// Puts the launch's own variables and extents in place of the operators that ask for them.
Stmt WithIds(Stmt body, const LaunchAxes& axes, std::span<const Node> cluster = {});

}  // namespace kiln
