#pragma once

#include "server/daemon/config/config.h"

namespace kiln::server {

// Sends Kiln's log, and gRPC's, to stderr: a line for each message. Call it once.
void StartLogging(const Config& config);

}  // namespace kiln::server
