#include "server/cache/store.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

constexpr size_t kConnections = 8;
// In a row. Without this, a store that is just quick enough would add that much to every miss.
constexpr int kMostSlowCalls = 6;
constexpr absl::Duration kLeastBackOff = absl::Milliseconds(200);
constexpr absl::Duration kMostBackOff = absl::Seconds(3);
// A store that has worked for this long starts again from the least.
constexpr absl::Duration kForgivenAfter = absl::Seconds(10);

absl::Status TooSlow() {
  return absl::UnavailableError("its answers take over half of --cluster-timeout");
}

}  // namespace

std::string MillisecondsText(absl::Duration time) {
  constexpr absl::Duration kCentury = absl::Hours(24 * 365 * 100);
  return std::to_string(
      absl::ToInt64Milliseconds(std::clamp(time, absl::Milliseconds(1), kCentury)));
}

Store::Store(RedisAddress address, TlsTrust trust, absl::Duration timeout)
    : address_(std::move(address)), trust_(std::move(trust)), timeout_(timeout) {}

std::optional<std::vector<RedisReply>> Store::Exchange(std::span<const RedisCommand> commands) {
  std::optional<RedisConnection> connection;
  uint64_t epoch = 0;
  {
    const absl::MutexLock lock(mutex_);
    const auto decided = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return !idle_.empty() || !health_.ok();
    };
    // Each call in front of this one ends in time, or ends them all.
    mutex_.Await(absl::Condition(&decided));
    if (idle_.empty()) return std::nullopt;
    connection = std::move(idle_.front());
    idle_.pop_front();
    epoch = epoch_;
  }
  const Stopwatch stopwatch;
  absl::StatusOr<std::vector<RedisReply>> replies = connection->Run(commands);
  {
    const absl::MutexLock lock(mutex_);
    if (epoch == epoch_) {
      idle_.push_back(*std::move(connection));
      slow_calls_ = IsSlow(stopwatch.Elapsed()) ? slow_calls_ + 1 : 0;
      if (!replies.ok()) Disconnect(replies.status());
      if (slow_calls_ == kMostSlowCalls) Disconnect(TooSlow());
    }
  }
  if (!replies.ok()) return std::nullopt;
  return *std::move(replies);
}

std::optional<std::vector<RedisReply>> Store::Run(std::span<const RedisCommand> commands) {
  std::optional<std::vector<RedisReply>> replies = Exchange(commands);
  if (!replies) return std::nullopt;
  for (const RedisReply& reply : *replies) {
    // One refusal tends to bring many, which must not fill the log.
    if (reply.is_error && std::has_single_bit(++errors_)) {
      spdlog::warn("{} refused a command: {}", address_.ToString(), *reply.text);
    }
  }
  return replies;
}

RedisReply Store::Run(const RedisCommand& command) {
  std::optional<std::vector<RedisReply>> replies = Run(std::span(&command, 1));
  return replies ? std::move(replies->front()) : RedisReply{"the store is down", true};
}

void Store::Maintain() {
  bool due = false;
  {
    const absl::MutexLock lock(mutex_);
    // After a failover, the old primary serves reads while its name leads to the new one.
    due = health_.ok() ? !write_health_.ok() && since_connecting_.Elapsed() > kMostBackOff
                       : since_failure_.Elapsed() >= back_off_;
  }
  if (due) Reconnect();
  ProbeWriting();
}

void Store::Reconnect() {
  since_connecting_ = Stopwatch();
  absl::StatusOr<std::deque<RedisConnection>> connections = Connect();
  const absl::MutexLock lock(mutex_);
  if (!connections.ok()) return Disconnect(connections.status());
  if (!health_.ok()) spdlog::info("sharing the cache through {}", address_.ToString());
  idle_ = *std::move(connections);
  health_ = absl::OkStatus();
  ++epoch_;
}

// By a script, since leases need those too.
void Store::ProbeWriting() {
  const RedisCommand probe = {"EVAL",
                              "redis.call('SET', KEYS[1], '') return redis.call('DEL', KEYS[1])",
                              "1", absl::StrCat(kStorePrefix, "probe")};
  const std::optional<std::vector<RedisReply>> replies = Exchange({&probe, 1});
  if (!replies) return;
  const RedisReply& reply = replies->front();
  const absl::Status status =
      reply.is_error ? absl::UnavailableError(*reply.text) : absl::OkStatus();
  const absl::MutexLock lock(mutex_);
  if (write_health_.ok() && !status.ok()) {
    spdlog::warn("only reading from {}: {}", address_.ToString(), status.message());
    ++errors_;
  }
  write_health_ = status;
}

absl::StatusOr<std::deque<RedisConnection>> Store::Connect() const {
  const RedisCommand ping = {"PING"};
  std::deque<RedisConnection> connections;
  while (connections.size() < kConnections) {
    KILN_ASSIGN_OR_RETURN(RedisConnection connection,
                          RedisConnection::Open(address_, trust_, timeout_));
    const Stopwatch stopwatch;
    KILN_RETURN_IF_ERROR(connection.Run({&ping, 1}).status());
    if (IsSlow(stopwatch.Elapsed())) return TooSlow();
    connections.push_back(std::move(connection));
  }
  return connections;
}

void Store::Disconnect(const absl::Status& cause) {
  if (cause != health_) {
    spdlog::warn("going on without {}: {}", address_.ToString(), cause.message());
  }
  if (health_.ok() && since_failure_.Elapsed() > kForgivenAfter) back_off_ = absl::ZeroDuration();
  back_off_ = std::clamp(2 * back_off_, kLeastBackOff, kMostBackOff);
  since_failure_ = Stopwatch();
  health_ = cause;
  idle_.clear();
  slow_calls_ = 0;
  ++epoch_;
  ++errors_;
}

absl::Status Store::health() const {
  const absl::MutexLock lock(mutex_);
  return health_;
}

absl::Status Store::write_health() const {
  const absl::MutexLock lock(mutex_);
  return health_.ok() ? write_health_ : health_;
}

}  // namespace kiln::server
