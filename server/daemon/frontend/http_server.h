#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/daemon/address.h"

namespace kiln::server {

// Serves /metrics, /healthz and /readyz, to anyone, until it is destroyed.
class HttpServer {
 public:
  struct Pages {
    std::function<std::string()> metrics;
    std::function<absl::Status()> readiness;
  };

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Address& address, Pages pages);
  virtual ~HttpServer() = default;

  // With the port that was chosen, if it was asked for 0.
  virtual std::string url() const = 0;
};

}  // namespace kiln::server
