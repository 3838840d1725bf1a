#pragma once

#include <sys/types.h>

#include <deque>
#include <future>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "server/common/channel.h"
#include "server/daemon/children/census.h"
#include "server/daemon/children/installation.h"

namespace kiln::server {

// A process that ends with this object. Its channel calls the watchdog every 20 ms that it waits.
class Child {
 public:
  // `census` must have it. A member of a mesh may leave shared memory, which then goes too.
  Child(pid_t pid, Channel channel, Census& census, bool is_member)
      : pid_(pid), channel_(std::move(channel)), census_(census), is_member_(is_member) {}
  Child(const Child&) = delete;
  ~Child() { Kill(); }

  pid_t pid() const { return pid_; }
  Channel& channel() { return channel_; }
  bool IsAlive() const;
  // Its memory counts as that tenant's.
  void WorkFor(const std::string& tenant) { census_.Assign(pid_, tenant); }

  // Ends the process if it runs, and says what ended it: "SIGSEGV (Segmentation fault)".
  std::string Kill();

 private:
  pid_t pid_;
  Channel channel_;
  Census& census_;
  const bool is_member_;
  const absl::Time started_ = absl::Now();
};

// Starts children, all from one thread, since Linux ties a child's life to the thread that started
// it. Thread-safe, and must outlive them.
class Spawner {
 public:
  explicit Spawner(Census& census) : census_(census) {}
  ~Spawner();

  // `argument` is one of those in child_main.h, or empty. Fails as UNAVAILABLE.
  absl::StatusOr<std::unique_ptr<Child>> Spawn(const Executable& executable,
                                               std::string_view argument = "");

 private:
  using Task = std::packaged_task<absl::StatusOr<std::unique_ptr<Child>>()>;

  void Serve();
  absl::StatusOr<std::unique_ptr<Child>> SpawnHere(const Executable& executable,
                                                   std::string argument);

  Census& census_;
  absl::Mutex mutex_;
  // An empty task stops the thread.
  std::deque<Task> tasks_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_{&Spawner::Serve, this};
};

}  // namespace kiln::server
