#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/daemon/config/address.h"
#include "server/daemon/daemon.h"

namespace kiln::server {

// Serves a Daemon, which must outlive it, by gRPC and as a Website. Destroying it cancels the calls
// that remain.
class GrpcServer {
 public:
  // The Stop call runs `stop`, which must not wait for this server.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(Daemon& daemon, const Address& address,
                                                           std::function<void()> stop);
  virtual ~GrpcServer() = default;

  // With the port that was chosen, if it was asked for 0.
  virtual const Address& address() const = 0;
  // Likewise, of --http.
  virtual const std::optional<Address>& http_address() const = 0;
  // How long there has been no call and no session.
  virtual absl::Duration IdleTime() const = 0;

  // Housekeeping. Call it about once a second.
  virtual void Tick() = 0;
  // Stops listening, and tells clients to make new calls elsewhere. Those in progress go on.
  virtual void CloseDoors() = 0;
};

}  // namespace kiln::server
