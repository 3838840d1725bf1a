#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "server/daemon/children/installation.h"

namespace kiln::server {

// The daemon's children, whom they work for, and their memory. Each has a limit of its own, but
// their sum could still bring on the kernel's killer, which in a container may take the daemon too.
// So past `budget`, this kills the largest child of the tenant that holds the most. Thread-safe.
class Census {
 public:
  explicit Census(uint64_t budget) : budget_(budget) {}
  ~Census();

  void Add(pid_t pid, const Executable& executable);
  void Assign(pid_t pid, const std::string& tenant);
  // Says whether this killed it. Call it before reaping the child, which frees its id.
  bool Remove(pid_t pid);

  uint64_t ResidentBytesOf(const Executable& executable) const;

 private:
  struct Member {
    const Executable* executable;
    std::string tenant;
    bool killed = false;
  };

  void Watch();
  // Returns how much of the budget is free, which is none if it has killed.
  uint64_t Enforce();

  const uint64_t budget_;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<pid_t, Member> members_ ABSL_GUARDED_BY(mutex_);
  absl::Notification stopping_;
  std::thread watcher_{&Census::Watch, this};
};

}  // namespace kiln::server
