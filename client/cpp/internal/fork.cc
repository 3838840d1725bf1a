#include "client/cpp/internal/fork.h"

#include <pthread.h>

#include <atomic>

namespace kiln::client {
namespace {

// A fork concerns the whole process.
std::atomic<bool> forked = false;

}  // namespace

void WatchForForks() {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

bool Forked() { return forked; }

absl::Status CheckNotForked() {
  if (!Forked()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "a Kiln client cannot be used after a fork, which gRPC does not survive; fork before the "
      "first connection, or call exec");
}

}  // namespace kiln::client
