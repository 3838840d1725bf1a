#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace kiln::client {

using Assignments = std::map<std::string, std::string>;

// Each word is NAME=VALUE, and no name may repeat. `form` is how the help spells one.
absl::StatusOr<Assignments> ParseAssignments(const std::vector<std::string>& words,
                                             std::string_view form);

}  // namespace kiln::client
