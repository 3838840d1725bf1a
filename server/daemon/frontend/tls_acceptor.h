#pragma once

#include <openssl/ssl.h>

#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/common/stopwatch.h"
#include "server/daemon/config/config.h"
#include "server/daemon/frontend/tls_files.h"

namespace kiln::server {

using TlsConnection = std::unique_ptr<SSL, void (*)(SSL*)>;

// The server's side of TLS outside gRPC, with the same files, which it reads again as often.
// Thread-safe.
class TlsAcceptor {
 public:
  explicit TlsAcceptor(const AccessSettings& settings) : settings_(settings) {}

  // Shakes hands on a blocking socket. Null if that fails, as it does for a client that lacks a
  // certificate which the settings call for.
  TlsConnection Accept(int socket);

 private:
  const AccessSettings& settings_;
  absl::Mutex mutex_;
  TlsContext context_ ABSL_GUARDED_BY(mutex_) = {nullptr, nullptr};
  Stopwatch since_reading_ ABSL_GUARDED_BY(mutex_);
};

// The common name in the client's certificate. Empty if it has none.
std::string PeerName(const SSL& connection);

}  // namespace kiln::server
