#pragma once

#include "absl/status/status.h"
#include "server/daemon/config.h"

namespace kiln::server {

// gRPC takes bad files in silence, and then fails every handshake. This names the one at fault.
absl::Status CheckTlsFiles(const AccessSettings& settings);

}  // namespace kiln::server
