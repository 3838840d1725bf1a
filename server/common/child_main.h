#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "server/common/channel.h"

namespace kiln::server {

// Of each thread of a child. Address space, not memory.
inline constexpr size_t kChildStackBytes = size_t{128} << 20;

// The `main` of a process that the daemon starts, with a socket as its standard input. Ties its
// life to the daemon's, closes all but that socket and standard error, gives all its threads deep
// stacks, and calls `serve` on one of them.
int ChildMain(const char* name, absl::FunctionRef<void(Channel& daemon)> serve);

}  // namespace kiln::server
