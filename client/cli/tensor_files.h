// Tensors in files. Every error names its path.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/safetensors.h"
#include "client/cpp/array.h"

namespace kiln::client {

bool IsNpyPath(std::string_view path);

// See ParseNpy for `untyped_as`.
absl::StatusOr<Array> LoadNpy(const std::string& path, std::optional<DType> untyped_as);
absl::StatusOr<NamedArrays> LoadSafetensors(const std::string& path);

// Writes a .npy file if the path says so, which holds one array, and else a .safetensors file.
// A .npz path is refused.
absl::Status SaveArrays(const std::string& path, const NamedArrays& arrays);

}  // namespace kiln::client
