#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <future>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "kiln/v1/dashboard.pb.h"
#include "kiln/v1/service.pb.h"
#include "server/common/scoped.h"
#include "server/common/stopwatch.h"
#include "server/daemon/requests/caller.h"
#include "server/daemon/sessions/session_mailbox.h"
#include "server/daemon/sessions/session_services.h"

namespace kiln::server {

struct SessionClient {
  Caller caller;
  // False if the client has gone.
  std::function<bool(const v1::SessionResponse&)> send;
  // For what the client has not asked for, from any thread.
  std::function<void(const v1::SessionResponse&)> announce;
  // Ends the stream, from any thread.
  std::function<void()> hang_up = [] {};
  // Null only for a session that is given nothing but Execute.
  SessionMailbox* mailbox = nullptr;
};

// All of a session that other threads touch, to cancel, drain, count and describe it. Thread-safe.
class SessionControl {
 public:
  // It borrows both.
  SessionControl(SessionServices& services, const SessionClient& client)
      : services_(services), client_(client) {}

  // For others.

  // Call it before the session serves.
  void Greet(const std::string& name);
  // See CancelRequest.
  void Cancel(uint64_t requests);
  // Warns an idle client that the daemon is draining, and later hangs up if it is still idle. Call
  // it repeatedly.
  void Drain();
  // Hangs up if the client's process has exited, though a child of it keeps the stream open.
  void EndIfOrphaned() const;
  // Adds those that executors have taken from the mailbox to the daemon's counts.
  void CountLentLaunches();
  v1::SessionSummary Summary() const;
  SessionMailbox& mailbox() const { return *client_.mailbox; }

  // For the session.

  uint64_t cancelled_requests() const { return cancelled_requests_; }
  // It is not idle while the result lives.
  Scoped MarkBusy();
  // Without the tenant, the client and the age.
  void PostSummary(v1::SessionSummary summary);
  void CountLaunch();
  // Counts the next launch now, since it has been given to an executor that is stuck.
  void CountAhead();
  // That launch will never start.
  void ForgetCountedAhead();

 private:
  void CountLaunches(uint64_t started) ABSL_EXCLUSIVE_LOCKS_REQUIRED(counting_);

  SessionServices& services_;
  const SessionClient& client_;
  const Stopwatch age_;
  std::atomic<uint64_t> cancelled_requests_ = 0;

  mutable absl::Mutex mutex_;
  v1::SessionSummary summary_ ABSL_GUARDED_BY(mutex_);
  std::optional<Stopwatch> idle_ ABSL_GUARDED_BY(mutex_);
  // In a thread of its own, since a client that does not read blocks whoever writes to it.
  std::future<void> warning_ ABSL_GUARDED_BY(mutex_);

  absl::Mutex counting_;
  bool counted_ahead_ ABSL_GUARDED_BY(counting_) = false;
};

}  // namespace kiln::server
