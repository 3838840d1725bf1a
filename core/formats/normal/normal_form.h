// Removes the differences that come from how a module was written down, so that its digest does not
// depend on its form. It does no algebra.
//
// - A constant that is by itself an index, a size, a bound of a range or an axis's value has the
//   type of a bare literal. Its width cannot matter, and TVM's printer does not keep it.
//   So has an operand that must be a literal.
// - A block with nothing in its header but allocations and matches, such as TVM's root, is a
//   sequence. Any other has its regions (regions.h).
// - Sequences are flat. Statements that do nothing, and fields at their defaults, are absent.
//   A store of `undef` does nothing, nor does a bare `return` at the end of a function.
// - The symbols of a Match are in the order in which its buffer defines them.
// - A function shares no variable or buffer with those that it calls.
// - Annotations are sorted and say "tirx." for "tir.". Nested Annotated statements are one.
// - A program has no annotations. It declares each weight just before its first use, and no other.
// - A cast of a constant is a constant, and all NaNs of a type are the same.
#pragma once

#include "absl/status/statusor.h"
#include "core/ir/nodes.h"

namespace kiln {

// `module` must be verified. Fails only where InferRegions does.
absl::StatusOr<Module> ToNormalForm(Module module);

}  // namespace kiln
