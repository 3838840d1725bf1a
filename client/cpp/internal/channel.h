// The library's only contact with gRPC.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/connect_options.h"
#include "client/cpp/internal/credentials.h"
#include "client/cpp/internal/replicas.h"
#include "client/cpp/internal/rpcs.h"

namespace kiln::client {

// For a call that needs no work of the daemon.
inline constexpr absl::Duration kPromptReply = absl::Seconds(4);

// One streaming call, which ends when this is destroyed. For one thread at a time.
class Stream {
 public:
  // Of one serialised message.
  using Parts = std::span<const std::string_view>;

  virtual ~Stream() = default;

  // Each blocks, and is false once the call has ended.
  virtual bool Write(const google::protobuf::MessageLite& request) = 0;
  bool Read(google::protobuf::MessageLite& response);
  // Likewise. The first may return while its copy of the message is still on its way. For the
  // second, the parts last as long as `use`, and false from that ends the call.
  virtual bool WriteBytes(Parts parts) = 0;
  virtual bool ReadBytes(absl::FunctionRef<bool(Parts)> use) = 0;
  // Whether Read would return at once.
  virtual bool Readable() = 0;
  virtual void EndWrites() = 0;
  // Unlike the rest, for any thread at any time.
  virtual void Abort() = 0;
  // Waits for the call to end, and drops any unread responses. Call once.
  virtual absl::Status Finish() = 0;
};

// What all of a client's channels share.
struct ChannelOptions {
  Credentials credentials;
  // Tells the daemon which calls are one client's.
  std::string client_name;
  ProgressCallback progress;
};

struct CallOptions {
  absl::Duration timeout = absl::InfiniteDuration();
  // Asked now and then while the call lasts. May be empty.
  std::function<bool()> cancelled;
};

// Calls to one replica, all on one connection, so that a load balancer keeps them together.
// Thread-safe.
class Channel {
 public:
  // The first call connects.
  static std::shared_ptr<Channel> Create(const Replica& replica, const ChannelOptions& options);

  virtual ~Channel() = default;

  virtual const Replica& replica() const = 0;
  virtual Route route() const = 0;
  virtual const ProgressCallback& progress() const = 0;

  template <typename Request>
  absl::StatusOr<ResponseTo<Request>> Call(const Request& request, const CallOptions& options) {
    ResponseTo<Request> response;
    absl::Status status = Unary(Rpc<Request>::kPath, request, response, options);
    if (!status.ok()) return status;
    return response;
  }

  // For any kind of stream: they differ only in how many messages go each way.
  template <typename Request>
  std::unique_ptr<Stream> OpenStream() {
    return StreamTo(Rpc<Request>::kPath);
  }

 private:
  virtual absl::Status Unary(const std::string& path, const google::protobuf::MessageLite& request,
                             google::protobuf::MessageLite& response,
                             const CallOptions& options) = 0;
  virtual std::unique_ptr<Stream> StreamTo(const std::string& path) = 0;
};

}  // namespace kiln::client
