#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/daemon/config/address.h"
#include "server/daemon/config/config.h"

namespace kiln::server {

struct HttpRequest {
  std::string path;
  // Empty if the request lacks it.
  std::function<std::string(const char* name)> header;
  // Of a POST. Nothing is received until this is called.
  std::function<absl::StatusOr<std::string>()> read_body;
  // Whether the client has hung up. Any thread may ask.
  std::function<bool()> gone;
  bool is_encrypted = false;
  // The common name of its certificate, or else its IP address.
  std::string peer;
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string type = "text/plain; charset=utf-8";
  std::map<std::string, std::string> headers;
};

// Serves until it is destroyed, one request to a connection. With TLS among the settings, a client
// may speak either that or plain HTTP.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;
  struct Routes {
    std::map<std::string, Handler> get, post;  // By path.
  };

  // At most this many requests are in progress.
  static constexpr int kMostThreads = 64;

  // It borrows `settings`.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Address& address,
                                                           const AccessSettings& settings,
                                                           const Routes& routes);
  virtual ~HttpServer() = default;

  // With the port that was chosen, if it was asked for 0.
  virtual const Address& address() const = 0;
};

}  // namespace kiln::server
