#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/cache/redis.h"
#include "server/common/stopwatch.h"

namespace kiln::server {

// Starts every key that Kiln uses. The number is the version of what they hold.
inline constexpr std::string_view kStorePrefix = "kiln:1:";

// A time to live, as commands take it.
std::string MillisecondsText(absl::Duration time);

// The cluster's Valkey or Redis, which may be down or slow. After one call that times out, or a few
// that are slow, calls fail at once until Maintain finds the store well again. So only Maintain
// ever waits for a name to resolve or a connection to open. Thread-safe.
class Store {
 public:
  Store(RedisAddress address, TlsTrust trust, absl::Duration timeout);

  // A reply for each command, or nothing if the store is down.
  std::optional<std::vector<RedisReply>> Run(std::span<const RedisCommand> commands);
  // Gives an error's reply if the store is down.
  RedisReply Run(const RedisCommand& command);

  // Tests a connection or, when it is time, connects again. One thread calls it, often.
  void Maintain();

  // Why the store is down, if it is.
  absl::Status health() const;
  // Likewise, or why it only serves reads: it is a replica, is full, or denies this user.
  absl::Status write_health() const;
  // Failed calls and attempts to connect, and commands that the store refused.
  uint64_t errors() const { return errors_; }
  const RedisAddress& address() const { return address_; }

 private:
  absl::StatusOr<std::deque<RedisConnection>> Connect() const;
  std::optional<std::vector<RedisReply>> Exchange(std::span<const RedisCommand> commands);
  void Reconnect();
  void ProbeWriting();
  void Disconnect(const absl::Status& cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsSlow(absl::Duration call) const { return call > timeout_ / 2; }

  const RedisAddress address_;
  const TlsTrust trust_;
  const absl::Duration timeout_;
  std::atomic<uint64_t> errors_ = 0;

  mutable absl::Mutex mutex_;
  absl::Status health_ ABSL_GUARDED_BY(mutex_) = absl::UnavailableError("not yet connected");
  absl::Status write_health_ ABSL_GUARDED_BY(mutex_);
  // Used in turn, so that Maintain keeps all of them alive.
  std::deque<RedisConnection> idle_ ABSL_GUARDED_BY(mutex_);
  // Counts sets of connections, so that one from an earlier set is not taken back.
  uint64_t epoch_ ABSL_GUARDED_BY(mutex_) = 0;
  int slow_calls_ ABSL_GUARDED_BY(mutex_) = 0;
  Stopwatch since_failure_ ABSL_GUARDED_BY(mutex_);
  Stopwatch since_connecting_;  // Only Maintain uses it.
  absl::Duration back_off_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
