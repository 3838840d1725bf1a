// The .safetensors format.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cpp/array.h"

namespace kiln::client {

using NamedArrays = std::map<std::string, Array, std::less<>>;

absl::StatusOr<NamedArrays> ParseSafetensors(std::string_view file);

// What precedes the arrays' bytes, which follow in the map's order.
std::string SafetensorsHeader(const NamedArrays& arrays);

}  // namespace kiln::client
