#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/ir/nodes.h"
#include "core/program/storages.h"

namespace kiln {

// These two take a call of a kernel that has plain accesses (plain_kernels.h).

// The equations between sizes that must hold for the arguments to fit, less those that surely do.
Nodes UnprovenFits(KernelCall call);
// A copy of the callee's body on the call's own arguments. Null unless they surely fit.
Stmt BodyInPlace(KernelCall call);

// Makes one call of several, whose kernel runs theirs in turn. The schedule then sees them
// together.
class CallMerger {
 public:
  explicit CallMerger(const Storages& storages) : storages_(storages) {}

  // The calls must be in order, have plain kernels (plain_kernels.h), and write only their results.
  // Those of the last are the new call's, and the others become temporaries, under any of their
  // shapes. Errors cite the new kernel as that of the last call. Null unless the arguments surely
  // fit their parameters.
  KernelCall Merge(const std::vector<KernelCall>& calls);

 private:
  const Storages& storages_;
  // Calls that differ only in which tensors they take, as layers do, get the same kernel.
  absl::flat_hash_map<Nodes, Function> kernels_;
};

}  // namespace kiln
