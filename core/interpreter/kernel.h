// A canonical function that is called like a compiled kernel.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/runtime/abi.h"

namespace kiln {

using InterpretedKernel = std::function<int32_t(KernelContext* context, const uint64_t* slots)>;

absl::StatusOr<InterpretedKernel> LoadInterpretedKernel(std::string_view canonical_ir);

}  // namespace kiln
