#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/daemon/requests/caller.h"

namespace kiln::server {

// Calls `task` for each index below `count` from up to `threads` threads, until one fails or the
// caller goes. Returns the error with the lowest index, so that it does not depend on timing.
absl::Status ForEach(size_t count, size_t threads, const Caller& caller,
                     absl::FunctionRef<absl::Status(size_t)> task);

}  // namespace kiln::server
