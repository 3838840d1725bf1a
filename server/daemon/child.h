#pragma once

#include <sys/types.h>

#include <deque>
#include <future>
#include <list>
#include <memory>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/common/channel.h"
#include "server/common/scoped.h"
#include "server/daemon/program.h"

namespace kiln::server {

// A process that ends with this object. Its channel calls the watchdog every 20 ms that it waits.
class Child {
 public:
  Child(pid_t pid, Channel channel, Scoped listing)
      : pid_(pid), channel_(std::move(channel)), listing_(std::move(listing)) {}
  Child(const Child&) = delete;
  ~Child() { Kill(); }

  pid_t pid() const { return pid_; }
  Channel& channel() { return channel_; }
  bool IsAlive() const;

  // Ends the process if it runs, and says what ended it: "SIGSEGV (Segmentation fault)".
  std::string Kill();

 private:
  pid_t pid_;
  Channel channel_;
  Scoped listing_;
};

// Starts children, all from one thread, since Linux ties a child's life to the thread that started
// it. Thread-safe, and must outlive them.
class Spawner {
 public:
  ~Spawner();

  // Fails as UNAVAILABLE.
  absl::StatusOr<std::unique_ptr<Child>> Spawn(const Program& program);

  // Of all the children that run `program`.
  uint64_t ResidentBytesOf(const Program& program);

 private:
  using Task = std::packaged_task<absl::StatusOr<std::unique_ptr<Child>>()>;

  void Serve();
  absl::StatusOr<std::unique_ptr<Child>> SpawnHere(const Program& program);

  absl::Mutex mutex_;
  // An empty task stops the thread.
  std::deque<Task> tasks_ ABSL_GUARDED_BY(mutex_);
  std::list<std::pair<const Program*, pid_t>> children_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_{&Spawner::Serve, this};
};

}  // namespace kiln::server
