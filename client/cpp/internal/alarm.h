#pragma once

#include <functional>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace kiln::client {

// Calls a function some time after each Set, on a thread that the first one starts. Thread-safe.
class Alarm {
 public:
  Alarm(absl::Duration delay, std::function<void()> ring) : delay_(delay), ring_(std::move(ring)) {}
  // Waits for a call in progress.
  ~Alarm();

  void Set();

 private:
  void Run();

  const absl::Duration delay_;
  const std::function<void()> ring_;
  absl::Mutex mutex_;
  bool set_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace kiln::client
