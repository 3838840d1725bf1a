// Makes the statuses that errors.h reads.
#pragma once

#include <initializer_list>
#include <string_view>

#include "absl/status/status.h"
#include "kiln/v1/service.pb.h"

namespace kiln::client {

struct Mistakes {
  std::string_view file;
  const google::protobuf::RepeatedPtrField<v1::Diagnostic>& diagnostics;
};

// OK if there are no diagnostics.
absl::Status CompileError(std::initializer_list<Mistakes> files);

absl::Status LaunchError(const v1::SessionError& error);
absl::Status LaunchError(v1::ErrorKind kind, std::string_view message, bool tensors_lost = false);
// The same failure, of a launch that took the tensors with it.
absl::Status WithTensorsLost(absl::Status status);

// A call's failure, with the trailers that came with it. Either may be empty.
absl::Status DaemonError(absl::Status status, std::string_view request_id,
                         std::string_view retry_milliseconds);

// The daemon cannot report this one, so it has no ErrorKind.
absl::Status DisconnectedError(std::string_view reason);

}  // namespace kiln::client
