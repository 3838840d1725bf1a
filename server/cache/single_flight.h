#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace kiln::server {

// Lets callers that want the same thing at the same time share one computation. Thread-safe.
template <typename T>
class SingleFlight {
 public:
  // Whether nobody waits for the result any more.
  using Gone = std::function<bool()>;

  struct Outcome {
    absl::StatusOr<T> value;
    bool joined;  // Another caller computed it.
  };

  // `compute` should look in the cache again, since a flight may have landed just before this call;
  // and should publish there, since this remembers nothing. It may give up once its argument says
  // that every caller has gone.
  Outcome Run(const std::string& key, const Gone& gone,
              absl::FunctionRef<absl::StatusOr<T>(const Gone& all_gone)> compute) {
    std::shared_ptr<Flight> flight;
    bool joined = false;
    {
      const absl::MutexLock lock(mutex_);
      std::shared_ptr<Flight>& known = flights_[key];
      joined = known != nullptr;
      if (!joined) known = std::make_shared<Flight>();
      flight = known;
      flight->joiners += joined ? 1 : 0;
    }
    if (joined) return {Await(*flight, gone), true};

    // A flight that may give up is first closed, so that a later caller starts another.
    bool closed = false;
    flight->value = compute([&] {
      if (closed || !gone()) return closed;
      const absl::MutexLock lock(mutex_);
      closed = flight->joiners == 0;
      if (closed) flights_.erase(key);
      return closed;
    });
    if (!closed) {
      const absl::MutexLock lock(mutex_);
      flights_.erase(key);
    }
    flight->landed.Notify();
    return {flight->value, false};
  }

 private:
  struct Flight {
    int joiners = 0;  // Guarded by mutex_.
    absl::Notification landed;
    absl::StatusOr<T> value;
  };

  absl::StatusOr<T> Await(Flight& flight, const Gone& gone) {
    while (!flight.landed.WaitForNotificationWithTimeout(absl::Milliseconds(100))) {
      if (!gone()) continue;
      const absl::MutexLock lock(mutex_);
      --flight.joiners;
      return absl::CancelledError("the client has gone");
    }
    return flight.value;
  }

  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<Flight>> flights_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
