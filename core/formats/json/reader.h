// Reads what `tvm.ir.save_json` of TVM 0.25 or 0.27 writes for an IRModule or a PrimFunc.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/node.h"

namespace kiln::json {

// Gives a module that is yet to be verified. Safe on any bytes.
absl::StatusOr<Node> ReadModule(Store& store, std::string_view text);

}  // namespace kiln::json
