#include "client/cpp/internal/alarm.h"

namespace kiln::client {

Alarm::~Alarm() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }
  if (thread_.joinable()) thread_.join();
}

void Alarm::Set() {
  const absl::MutexLock lock(mutex_);
  set_ = true;
  if (!thread_.joinable()) thread_ = std::thread(&Alarm::Run, this);
}

void Alarm::Run() {
  const auto has_news = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return set_ || stopping_; };
  while (true) {
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_news));
      if (mutex_.AwaitWithTimeout(absl::Condition(&stopping_), delay_)) return;
      set_ = false;
    }
    ring_();
  }
}

}  // namespace kiln::client
