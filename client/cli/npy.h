// NumPy's .npy format, versions 1 to 3.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cpp/array.h"

namespace kiln::client {

// NumPy saves bfloat16 and float8 elements as untyped bytes. Such a file is read as `untyped_as`,
// if that is one of those types and of the same width.
absl::StatusOr<Array> ParseNpy(std::string_view file,
                               std::optional<DType> untyped_as = std::nullopt);

// What precedes an array's bytes in its file.
std::string NpyHeader(const TensorType& type);

}  // namespace kiln::client
