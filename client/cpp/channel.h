// The library's only contact with gRPC.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kiln/v1/service.pb.h"

namespace kiln::client {

// One Session call, which ends when this is destroyed. For one thread at a time.
class Stream {
 public:
  virtual ~Stream() = default;

  // Each blocks, and is false once the call has ended.
  virtual bool Write(const v1::SessionRequest& request) = 0;
  virtual bool Read(v1::SessionResponse& response) = 0;
  // Why the call ended. Call once, after a failure.
  virtual absl::Status Finish() = 0;
};

// Calls to one address. Thread-safe.
class Channel {
 public:
  // Only checks the address; the first call connects.
  static absl::StatusOr<std::shared_ptr<Channel>> Create(const std::string& address);

  virtual ~Channel() = default;

  virtual absl::StatusOr<v1::CompileResponse> Call(const v1::CompileRequest& request) = 0;
  virtual absl::StatusOr<v1::DigestResponse> Call(const v1::DigestRequest& request) = 0;
  virtual absl::StatusOr<v1::OpenResponse> Call(const v1::OpenRequest& request) = 0;
  virtual absl::StatusOr<v1::ShowResponse> Call(const v1::ShowRequest& request) = 0;
  virtual absl::StatusOr<v1::FormatResponse> Call(const v1::FormatRequest& request) = 0;
  virtual absl::StatusOr<v1::CompareResponse> Call(const v1::CompareRequest& request) = 0;
  virtual absl::StatusOr<v1::ListOperatorsResponse> Call(
      const v1::ListOperatorsRequest& request) = 0;
  // These need no work of the daemon, so they fail if it is silent for a few seconds.
  virtual absl::StatusOr<v1::CancelResponse> Call(const v1::CancelRequest& request) = 0;
  virtual absl::StatusOr<v1::StatusResponse> Call(const v1::StatusRequest& request) = 0;
  virtual absl::StatusOr<v1::StopResponse> Call(const v1::StopRequest& request) = 0;

  virtual std::unique_ptr<Stream> OpenSession() = 0;
};

}  // namespace kiln::client
