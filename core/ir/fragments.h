// TVM's matrix fragments: their scopes, and the instructions that multiply them.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "core/ir/ptx.h"

namespace kiln {

// The part that a matrix has in D = A * B + C.
enum class MatrixRole : uint8_t { kA, kB, kSum };

// Of a scope such as "wmma.matrix_a" or "m16n8k8.matrixC". Empty for any other.
std::optional<MatrixRole> FragmentRole(std::string_view scope);

// The instruction mma.sync for a shape such as "m16n8k16", and types in TVM's spelling or in PTX's.
absl::StatusOr<ptx::Instruction> FindMma(std::string_view shape, std::string_view a,
                                         std::string_view b, std::string_view sum,
                                         bool saturates = false);
// Of the operands of ptx_legacy.mma.
absl::StatusOr<ptx::Instruction> LegacyMma(std::span<const Node> args);

}  // namespace kiln
