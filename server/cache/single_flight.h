#pragma once

#include <future>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"

namespace kiln::server {

// Lets callers that want the same thing at the same time share one computation. Thread-safe.
template <typename T>
class SingleFlight {
 public:
  struct Outcome {
    T value;
    bool joined;  // Another caller computed it.
  };

  // `compute` should look in the cache again, since a flight may have landed just before this call;
  // and should publish there, since this remembers nothing.
  Outcome Run(const std::string& key, absl::FunctionRef<T()> compute) {
    std::promise<T> promise;
    std::shared_future<T> flight;
    bool owner = false;
    {
      const absl::MutexLock lock(mutex_);
      const auto [found, inserted] = flights_.try_emplace(key, promise.get_future());
      flight = found->second;
      owner = inserted;
    }
    if (owner) {
      promise.set_value(compute());
      const absl::MutexLock lock(mutex_);
      flights_.erase(key);
    }
    return {flight.get(), !owner};
  }

 private:
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_future<T>> flights_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
