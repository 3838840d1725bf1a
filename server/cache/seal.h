// The form of an entry in a store that others can write to.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kiln::server {

// Compresses `content`, and binds it to `name` with a MAC under `secret`.
std::string Seal(std::string_view secret, std::string_view name, std::string_view content);

// Empty unless Seal made `sealed` with this secret and name. Nothing else is ever decompressed.
std::optional<std::string> Unseal(std::string_view secret, std::string_view name,
                                  std::string_view sealed);

}  // namespace kiln::server
