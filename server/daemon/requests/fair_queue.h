#pragma once

#include <cstddef>
#include <deque>
#include <list>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "server/common/scoped.h"
#include "server/daemon/requests/caller.h"

namespace kiln::server {

// Lets `width` jobs run, and `capacity` more wait. Turns go round the tenants, and within a tenant
// round its clients, so a flood delays whoever sent it. When the queue is full, the job that is
// refused belongs to whoever has the most waiting. Thread-safe.
class FairQueue {
 public:
  FairQueue(int width, int capacity) : width_(width), capacity_(capacity) {}

  // Waits for a turn, for as long as the caller does. A refusal has a RetryDelay.
  absl::StatusOr<Scoped> Enter(const Caller& caller);

  int running() const;
  int waiting() const;

 private:
  struct Waiter {
    absl::Notification decided;
    absl::Status verdict;
  };
  struct Client {
    std::string name;
    std::deque<Waiter*> waiters;  // Oldest first.

    size_t size() const { return waiters.size(); }
  };
  struct Tenant {
    std::string name;
    std::list<Client> clients;  // The next first.

    size_t size() const;
  };

  void Add(const Caller& caller, Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Takes the waiter out of the queue, and wakes it.
  void Decide(Waiter& waiter, absl::Status verdict) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RefuseOne(const Caller& newcomer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Leave(absl::Duration held);

  const int width_;
  const int capacity_;
  mutable absl::Mutex mutex_;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  int waiting_ ABSL_GUARDED_BY(mutex_) = 0;
  // The next first. No tenant or client in it is empty.
  std::list<Tenant> tenants_ ABSL_GUARDED_BY(mutex_);
  absl::Duration usual_turn_ ABSL_GUARDED_BY(mutex_) = absl::Milliseconds(100);
};

}  // namespace kiln::server
