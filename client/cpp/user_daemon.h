// Finds the user's own daemon.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace kiln::client {

// Asks kilnd, which is $KILN_DAEMON, or beside this program, or on PATH. With `start`, a daemon
// serves at the address on return.
absl::StatusOr<std::string> UserDaemonAddress(bool start);

}  // namespace kiln::client
