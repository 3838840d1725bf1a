// Finds the user's own daemon.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace kiln::client {

// $KILN_DAEMON, or the kilnd beside this program, or else the bare name, to be found on PATH.
std::string FindKilnd();

// Asks that program. With `start`, a daemon serves at the address on return.
absl::StatusOr<std::string> UserDaemonAddress(bool start);

}  // namespace kiln::client
