// Takes a kernel apart into loop nests, so that data may move between any two of them.
#pragma once

#include <optional>
#include <vector>

#include "base/mesh.h"
#include "core/analysis/simplifier.h"
#include "core/ir/traversal.h"

namespace kiln::mesh {

// Plain loops over a program's own tensors and sizes, and over the kernel's temporaries.
struct Nest {
  Stmt body;
  // The buffers that it does not allocate, in order of first use.
  std::vector<Buffer> tensors;
  NodeSet written;
  // Those that it writes whole, without a look at what they held.
  NodeSet overwritten;
  // If there are any, the nest does nothing but reduce into them, from a start that may be counted
  // any number of times.
  NodeMap<Reduction> sums;
};

class NestFinder {
 public:
  NestFinder(Function program, Simplifier& simplifier)
      : program_(program), simplifier_(simplifier) {}

  // Absent if the kernel has threads, tiles, vectors, pointers or effects, or if it is not certain
  // that the arguments fit it. None that it writes may overlap another.
  std::optional<std::vector<Nest>> Find(KernelCall call);

 private:
  const Function program_;
  Simplifier& simplifier_;
  // Null for one that cannot be taken apart.
  NodeMap<Function> lowered_;
};

// Whether a program could compute it ahead of a nest that binds those variables.
bool IsUniform(Expr size, const NodeSet& bound);

Op OperatorOf(Reduction reduction);

}  // namespace kiln::mesh
