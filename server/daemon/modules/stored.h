// Reads the messages in the cache's entries, which the cache knows only as bytes.
#pragma once

#include <utility>

#include "absl/status/statusor.h"
#include "kiln/v1/internal.pb.h"
#include "server/cache/entry.h"

namespace kiln::server {

// Empty if the content is missing or is something else.
template <typename Message>
Message Parsed(const Blob& content) {
  Message message;
  if (content == nullptr || !message.ParseFromString(*content)) message.Clear();
  return message;
}

inline absl::StatusOr<v1::StoredKernel> ParseKernel(const Blob& stored) {
  v1::StoredKernel kernel;
  if (!kernel.ParseFromString(*stored)) return absl::InternalError("a kernel's image is malformed");
  return kernel;
}

inline absl::StatusOr<v1::KernelImage> ImageOf(const Blob& stored) {
  absl::StatusOr<v1::StoredKernel> kernel = ParseKernel(stored);
  if (!kernel.ok()) return kernel.status();
  return std::move(*kernel->mutable_image());
}

// With no `ir`, and with the names of the source that caused the compile.
inline v1::CanonicalFunction FunctionOf(const v1::StoredKernel& kernel) {
  v1::CanonicalFunction function;
  function.set_digest(kernel.facts().digest());
  *function.mutable_names() = kernel.names();
  return function;
}

}  // namespace kiln::server
