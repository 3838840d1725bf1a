#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace kiln::server {

// One `key = value` of a TOML file.
struct TomlSetting {
  std::string where;  // "FILE:LINE"
  std::string table;  // Empty at the top. Those within it are joined by dots.
  std::string key;
  // The value as a flag would have it, or each item of an array. None if those are tables or
  // arrays.
  std::vector<std::string> values;
};

absl::StatusOr<std::vector<TomlSetting>> ReadToml(const std::filesystem::path& path);

}  // namespace kiln::server
