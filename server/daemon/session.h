#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "kiln/v1/internal.pb.h"
#include "kiln/v1/service.pb.h"
#include "server/daemon/child.h"
#include "server/daemon/config.h"
#include "server/daemon/executor_pool.h"
#include "server/daemon/modules.h"

namespace kiln::server {

// What all sessions share.
struct SessionServices {
  Modules& modules;
  ExecutorPool& executors;
  Metrics& metrics;
  const SessionLimits limits;
  std::atomic<bool> draining = false;
  std::atomic<uint64_t> launches = 0;
  std::atomic<uint64_t> executors_lost = 0;
};

// The daemon's side of a session: it passes commands to an executor in batches, keeps the time, and
// replaces the executor when it dies or must. One thread calls Greet and Execute, and any may call
// the rest.
class Session {
 public:
  struct Client {
    Caller caller;
    // False if the client has gone.
    std::function<bool(const v1::SessionResponse&)> send;
    // Ends the stream, from any thread.
    std::function<void()> hang_up = [] {};
  };

  Session(SessionServices& services, Client client)
      : services_(services), client_(std::move(client)) {}

  // Call it first.
  void Greet(const std::string& name);
  // Returns once every command has finished and its replies are sent.
  void Execute(v1::SessionRequest request);
  // See CancelRequest.
  void Cancel(uint64_t requests);
  // Warns an idle client that the daemon is draining, and later hangs up if it is still idle. Call
  // it repeatedly, from one thread.
  void Drain();

 private:
  struct Kernel {
    Blob stored;
    v1::NameTable names;
    std::vector<EntryId> entries;
    std::optional<Stopwatch> since_kept;
    uint64_t bytes = sizeof(Kernel) + stored->size() + names.SpaceUsedLong();
    bool in_executor = false;
  };

  absl::Status Load(const v1::Load& load);
  void Launch(v1::Command command);
  Scoped MarkBusy();
  void Free(v1::Command command);
  void Unload(uint64_t kernel);
  void Wait();

  // Has the executor carry out `batch_`. `kernel` names the one that it launches, if it does.
  void Flush(const std::string* kernel = nullptr, absl::Duration timeout = absl::ZeroDuration());
  absl::Status Exchange(const v1::ExecutorRequest& request, bool launches, absl::Duration timeout);
  void LoseExecutor(v1::ErrorKind kind, const std::string& cause);
  bool Send(const v1::SessionResponse& response);
  void SendReplies();
  // Records an error, after any from the commands that are still in the batch.
  void Fail(v1::ErrorKind kind, std::string_view message);
  bool cancelled() const { return requests_ <= cancelled_requests_; }

  SessionServices& services_;
  const Client client_;
  bool client_gone_ = false;
  uint64_t requests_ = 0;
  std::atomic<uint64_t> cancelled_requests_ = 0;
  absl::Mutex mutex_;
  std::optional<Stopwatch> idle_ ABSL_GUARDED_BY(mutex_);
  absl::Mutex sending_;
  // In a thread of its own, since a client that does not read blocks whoever writes to it.
  std::future<void> warning_;

  std::unique_ptr<Child> executor_;  // Null until it is needed.
  std::string last_loss_;
  absl::flat_hash_map<uint64_t, Kernel> kernels_;
  uint64_t kernel_bytes_ = 0;
  // The last one that a Load named, since the next Load most likely names it too.
  std::string manifest_handle_;
  v1::Manifest manifest_;

  v1::ExecutorRequest batch_;
  v1::SessionResponse response_;
  std::optional<v1::SessionError> error_;  // The first since the last Wait.
};

}  // namespace kiln::server
