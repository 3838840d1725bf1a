// Runs the user's command.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace kiln::client {

// Returns its exit code, as a shell gives it. A signal that would end this process meanwhile goes
// to the command instead. Call it before any thread has started.
absl::StatusOr<int> RunToEnd(std::vector<std::string> command);

}  // namespace kiln::client
