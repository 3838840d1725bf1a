#include "server/cache/store.h"

#include <algorithm>
#include <bit>
#include <utility>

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

std::optional<std::vector<RedisReply>> Store::Run(std::span<const RedisCommand> commands) {
  std::optional<RedisConnection> connection;
  uint64_t epoch = 0;
  {
    const absl::MutexLock lock(mutex_);
    const auto decided = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return !idle_.empty() || !health_.ok();
    };
    mutex_.AwaitWithTimeout(absl::Condition(&decided), timeout_);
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
  for (const RedisReply& reply : *replies) {
    // A full store refuses every write, and must not fill the log too.
    if (reply.is_error && std::has_single_bit(++errors_)) {
      spdlog::warn("{} refused a command: {}", address_.ToString(), *reply.text);
    }
  }
  return *std::move(replies);
}

RedisReply Store::Run(const RedisCommand& command) {
  std::optional<std::vector<RedisReply>> replies = Run(std::span(&command, 1));
  return replies ? std::move(replies->front()) : RedisReply{"the store is down", true};
}

void Store::Maintain() {
  if (health().ok()) return (void)Run(RedisCommand{"PING"});
  {
    const absl::MutexLock lock(mutex_);
    if (since_failure_.Elapsed() < back_off_) return;
  }
  absl::StatusOr<std::deque<RedisConnection>> connections = Connect();
  const absl::MutexLock lock(mutex_);
  if (!connections.ok()) return Disconnect(connections.status());
  spdlog::info("sharing the cache through {}", address_.ToString());
  idle_ = *std::move(connections);
  health_ = absl::OkStatus();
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

}  // namespace kiln::server
