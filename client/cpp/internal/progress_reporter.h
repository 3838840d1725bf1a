// Paces the reports on one step of a call.
#pragma once

#include "absl/time/clock.h"
#include "client/cpp/connect_options.h"

namespace kiln::client {

class ProgressReporter {
 public:
  // `callback` may be empty, and outlives this.
  explicit ProgressReporter(const ProgressCallback& callback)
      : callback_(callback), due_(callback ? absl::Now() + kDelay : absl::InfiniteFuture()) {}
  ProgressReporter(const ProgressReporter&) = delete;
  ProgressReporter& operator=(const ProgressReporter&) = delete;
  ~ProgressReporter() {
    if (reported_) callback_({});
  }

  bool due() const { return callback_ && absl::Now() >= due_; }

  // Does nothing unless a report is due.
  void Report(const Progress& progress) {
    if (!due()) return;
    due_ = absl::Now() + kInterval;
    reported_ = true;
    callback_(progress);
  }

 private:
  static constexpr absl::Duration kDelay = absl::Milliseconds(500);
  static constexpr absl::Duration kInterval = absl::Milliseconds(100);

  const ProgressCallback& callback_;
  absl::Time due_;
  bool reported_ = false;
};

}  // namespace kiln::client
