// Infers what a block reads and writes, by the rules of TVM's parser:
//
// - One region for each buffer that is declared outside the block, in order of first use.
// - A nested block is taken at its word, and a matched buffer stands for its source.
// - A block with an `init` does not read what it writes.
// - The root, a block with no axes that is a function's whole body, has no regions.
//
// Where TVM refuses, Kiln covers more. A buffer that is reached through a pointer is read and
// written whole, and an index that cannot be bounded from outside the block spans its dimension.
#pragma once

#include "absl/status/statusor.h"
#include "core/ir/nodes.h"

namespace kiln {

// Fills in what `infer_reads` and `infer_writes` ask for, and clears them. `module` must be
// verified. Fails if the regions would take it past the limit on nodes.
absl::StatusOr<Module> InferRegions(Module module);

}  // namespace kiln
