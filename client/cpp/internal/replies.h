// Turns a session's responses into the result of one batch.
#pragma once

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "client/cpp/internal/progress_reporter.h"
#include "client/cpp/internal/session.h"

namespace kiln::client {

class Replies {
 public:
  explicit Replies(const ProgressCallback& progress) : reporter_(progress) {}

  // False if the response is malformed.
  bool Add(Stream::Parts response);

  bool done() const { return done_; }
  bool draining() const { return draining_; }
  absl::StatusOr<BatchResult> Take() &&;

 private:
  // Copies a lone Chunk's data straight into its array. False if the response is anything else.
  bool AddBulk(Stream::Parts response);
  void AddReply(const v1::Reply& reply);
  Array& ArrayFor(const v1::Chunk& chunk);
  void Append(std::string_view data, Array& array);

  ProgressReporter reporter_;
  BatchResult result_;
  absl::Status status_;
  bool done_ = false;
  bool draining_ = false;
};

}  // namespace kiln::client
