#pragma once

#include <filesystem>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace kiln::server {

// Returns once a daemon serves on `socket`. If none does, forks one: a detached process that holds
// the socket's lock, logs beside it, and exits with the result of `serve`. The caller must have no
// other thread.
absl::Status Attach(const std::filesystem::path& socket, absl::FunctionRef<int()> serve);

}  // namespace kiln::server
