#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "kiln/v1/dashboard.pb.h"
#include "server/common/stopwatch.h"
#include "server/daemon/config/address.h"
#include "server/daemon/daemon.h"
#include "server/daemon/dashboard/roster.h"

namespace kiln::server {

// The Watch call, and the history that it tells. Thread-safe.
class Monitor {
 public:
  // It borrows both.
  Monitor(Daemon& daemon, const Address& address);

  // All but the caller's rights. With no `tenant`, it has everyone's sessions.
  v1::WatchResponse Watch(const v1::WatchRequest& request, std::optional<std::string_view> tenant);
  // One thread calls it, about once a second.
  void Tick();

 private:
  v1::Replica DescribeSelf() const;
  // As they were at most a moment ago, so that no number of watchers loads the store.
  std::vector<v1::Replica> OtherReplicas();

  Daemon& daemon_;
  const Address& address_;
  std::optional<Roster> roster_;
  std::optional<Stopwatch> since_announcing_;

  absl::Mutex mutex_;
  std::deque<v1::Sample> samples_ ABSL_GUARDED_BY(mutex_);
  absl::Mutex reading_;
  std::vector<v1::Replica> others_ ABSL_GUARDED_BY(reading_);
  std::optional<Stopwatch> since_reading_ ABSL_GUARDED_BY(reading_);
};

}  // namespace kiln::server
