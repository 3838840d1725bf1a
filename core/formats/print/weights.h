// Prints weights, and gathers the `metadata` that holds the bytes of the large ones.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/ir/nodes.h"

namespace kiln {

// The call that names a weight by its hash, and so needs no metadata. `type` is its R.Tensor.
std::string CiteWeight(Weight weight, std::string_view type);

class Metadata {
 public:
  // An expression for a weight that holds its bytes: an R.const, or an item of `metadata`.
  std::string Print(Weight weight, std::string_view type);
  // The line that defines `metadata`, or nothing if no expression needs it.
  std::string Definition() const;

 private:
  std::vector<Weight> weights_;
  // By hash and type.
  absl::flat_hash_map<std::string, size_t> positions_;
};

}  // namespace kiln
