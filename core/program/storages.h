// A program's tensors and statements, as its rewrites and its planner see them.
#pragma once

#include <cstddef>
#include <vector>

#include "core/analysis/simplifier.h"
#include "core/ir/traversal.h"

namespace kiln {

// Which of a program's tensors share storage, and what writes it. A storage goes by its root: the
// parameter, weight or result that came first. Statements are numbered from 0.
class Storages {
 public:
  explicit Storages(Function program);

  const Nodes& statements() const { return statements_; }
  Buffer RootOf(Buffer tensor) const;
  bool IsParameter(Buffer root) const { return parameters_.contains(root); }

  // The roots that a statement writes, other than those that it makes.
  const std::vector<Buffer>& WrittenBy(size_t statement) const { return written_by_[statement]; }
  // Whether that statement or a later one writes the tensor in place.
  bool IsWrittenFrom(size_t statement, Buffer tensor) const;
  bool IsWritten(Buffer tensor) const { return IsWrittenFrom(0, tensor); }

 private:
  const Nodes statements_;
  NodeSet parameters_;
  NodeMap<Buffer> roots_;
  std::vector<std::vector<Buffer>> written_by_;
  NodeMap<size_t> last_write_;
};

// The tensor that an argument or a result is. Null for a scalar.
inline Buffer TensorOf(Node value) {
  return value.Is<Storage>() ? Storage(value).buffer() : Buffer();
}

// The tensors among its arguments, less its results.
std::vector<Buffer> InputsOf(KernelCall call);

// A new tensor of that shape, which has the type of `tensor` and which errors cite as that.
Buffer TensorLike(Buffer tensor, Nodes shape);

// `program` itself if these are its statements already.
Function WithStatements(Function program, const Nodes& statements);

Polynomial CountElements(Buffer buffer, Simplifier& simplifier);

}  // namespace kiln
