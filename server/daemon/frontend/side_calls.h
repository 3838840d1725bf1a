#pragma once

#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "server/common/descriptor.h"
#include "server/daemon/frontend/gate.h"
#include "server/daemon/modules/modules.h"

namespace kiln::server {

// Serves Compile on connections to the side socket, as mailbox.proto describes. Each has a thread.
// Thread-safe.
class SideCalls {
 public:
  SideCalls(Modules& modules, Gate& gate) : modules_(modules), gate_(gate) {}
  // Cancels the calls in progress, and waits for them.
  ~SideCalls();

  // Or hangs up on it.
  void Adopt(Descriptor client);
  // From now on, hangs up on each new call.
  void CloseDoors();

 private:
  void Serve(int client);
  // False if the connection should end.
  bool Answer(int client, std::string_view packet);

  Modules& modules_;
  Gate& gate_;
  absl::Mutex mutex_;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  absl::flat_hash_set<int> clients_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
