#include "server/daemon/frontend/http_server.h"

#include <sys/socket.h>

#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "httplib.h"

namespace kiln::server {
namespace {

using httplib::Request;
using httplib::Response;

constexpr size_t kThreads = 2;
// More start while peers dawdle, so that those cannot keep a probe waiting.
constexpr size_t kMostThreads = 64;
constexpr size_t kMostWaiting = 256;
constexpr time_t kPeerTimeoutSeconds = 2;
constexpr char kText[] = "text/plain; charset=utf-8";

class Listener final : public HttpServer {
 public:
  Listener(Address address, Pages pages) : address_(std::move(address)), pages_(std::move(pages)) {
    server_.new_task_queue = [] {
      return new httplib::ThreadPool(kThreads, kMostThreads, kMostWaiting);
    };
    server_.set_keep_alive_max_count(1).set_keep_alive_timeout(kPeerTimeoutSeconds);
    server_.set_read_timeout(kPeerTimeoutSeconds).set_write_timeout(kPeerTimeoutSeconds);
    server_.set_payload_max_length(0);
    // The default is SO_REUSEPORT, with which two daemons would share the port in silence.
    server_.set_socket_options([](int socket) {
      constexpr int kOn = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof kOn);
    });

    server_.Get("/metrics", [this](const Request&, Response& response) {
      response.set_content(pages_.metrics(), "text/plain; version=0.0.4; charset=utf-8");
    });
    server_.Get("/healthz",
                [](const Request&, Response& response) { response.set_content("ok\n", kText); });
    server_.Get("/readyz", [this](const Request&, Response& response) {
      const absl::Status status = pages_.readiness();
      if (!status.ok()) response.status = httplib::ServiceUnavailable_503;
      response.set_content(absl::StrCat(status.ok() ? "ok" : status.message(), "\n"), kText);
    });
  }

  ~Listener() override {
    server_.stop();
    if (thread_.joinable()) thread_.join();
  }

  bool Listen() {
    const std::string host(absl::StripSuffix(absl::StripPrefix(address_.host, "["), "]"));
    if (address_.port == 0) {
      address_.port = server_.bind_to_any_port(host);
      if (address_.port < 0) return false;
    } else if (!server_.bind_to_port(host, address_.port)) {
      return false;
    }
    thread_ = std::thread([this] { server_.listen_after_bind(); });
    // Until then, stopping it would do nothing.
    server_.wait_until_ready();
    return true;
  }

  std::string url() const override { return "http://" + address_.ToString(); }

 private:
  Address address_;
  const Pages pages_;
  httplib::Server server_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Address& address, Pages pages) {
  auto listener = std::make_unique<Listener>(address, std::move(pages));
  if (listener->Listen()) return listener;
  return absl::UnavailableError(absl::StrCat("cannot listen on ", address.ToString(),
                                             " (--http): it is in use, not allowed, or not this "
                                             "host's"));
}

}  // namespace kiln::server
