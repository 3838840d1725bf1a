// Makes a daemon know a module: its source, and then whichever of its weights the daemon lacks.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "client/cpp/internal/channel.h"
#include "client/cpp/module.h"

namespace kiln::client {

// Kept for as long as its module, since a daemon may forget either part.
class Submission {
 public:
  using Request = std::variant<v1::CompileRequest, v1::OpenRequest>;

  static absl::StatusOr<Submission> Make(Request request, const Weights& weights);

  bool can_restore() const {
    return std::holds_alternative<v1::CompileRequest>(request_) || !weights_.empty();
  }

  // NotFound if the daemon lacks a weight that this lacks too.
  absl::StatusOr<v1::CompileResponse> Send(Channel& channel, const CallOptions& options) const;

 private:
  using Names = google::protobuf::RepeatedPtrField<std::string>;

  explicit Submission(Request request) : request_(std::move(request)) {}

  absl::StatusOr<v1::CompileResponse> Ask(Channel& channel, const CallOptions& options) const;
  absl::Status CheckHolds(const Names& names) const;
  absl::Status Put(const Names& names, Channel& channel, const CallOptions& options) const;

  Request request_;
  // By the SHA-256 of their bytes.
  std::map<std::string, std::shared_ptr<const Array>> weights_;
};

}  // namespace kiln::client
