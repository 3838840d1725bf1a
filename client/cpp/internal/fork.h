// Keeps a forked child away from what it has inherited. gRPC's threads are gone there, so its calls
// would hang, and the sockets and the mailbox are still the parent's.
#pragma once

#include <memory>
#include <utility>

#include "absl/status/status.h"

namespace kiln::client {

// Call before the first use of gRPC.
void WatchForForks();
// Whether this process was forked after that.
bool Forked();
absl::Status CheckNotForked();

// As make_shared, but a forked child never destroys it.
template <typename T, typename... Arguments>
std::shared_ptr<T> MakeParentOnly(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [](T* object) {
            if (!Forked()) delete object;
          }};
}

}  // namespace kiln::client
