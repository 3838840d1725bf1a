// The bytes in which TVM saves a tensor: DLPack's description of it, and then its elements.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/nodes.h"

namespace kiln {

// Safe on any bytes. Gives what HoldWeight does.
absl::StatusOr<Weight> LoadTensor(Store& store, std::string_view bytes);
// Of a weight that holds its bytes.
std::string SaveTensor(Weight weight);

}  // namespace kiln
