#pragma once

#include <openssl/types.h>

#include <memory>

#include "absl/status/statusor.h"
#include "server/daemon/config/config.h"

namespace kiln::server {

inline constexpr unsigned kTlsRefreshSeconds = 5;

using TlsContext = std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)>;

// A server's. An error names the file at fault, whereas gRPC takes bad files in silence, and then
// fails every handshake.
absl::StatusOr<TlsContext> ReadTlsFiles(const AccessSettings& settings);

}  // namespace kiln::server
