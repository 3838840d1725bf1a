#pragma once

#include "absl/functional/function_ref.h"
#include "server/common/channel.h"

namespace kiln::server {

// The `main` of a process that the daemon starts, with a socket as its standard input. Ties its
// life to the daemon's, gives all its threads deep stacks, and calls `serve` on one of them.
int ChildMain(const char* name, absl::FunctionRef<void(Channel& daemon)> serve);

}  // namespace kiln::server
