// A link to a daemon that outlives the daemon's restarts.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/channel.h"
#include "client/cpp/session.h"

namespace kiln::client {

// Shared by a client and all that it made. Thread-safe.
class Connection {
 public:
  // With no address, follows the user's daemon and starts it whenever none serves.
  explicit Connection(std::string address);

  absl::StatusOr<std::shared_ptr<Channel>> CurrentChannel() { return ChannelOtherThan(nullptr); }

  // Makes an idempotent call, and repeats it once if the daemon has gone.
  template <typename Request>
  auto Call(const Request& request) {
    return WithRetry(
        [&](const std::shared_ptr<Channel>& channel) { return channel->Call(request); });
  }

  // Opens one if there is none, or if it is spent.
  absl::StatusOr<std::shared_ptr<Session>> CurrentSession() ABSL_LOCKS_EXCLUDED(session_mutex_);

  // Fails in a forked child, where gRPC would hang.
  absl::Status CheckProcess() const;

 private:
  template <typename Use>
  std::invoke_result_t<Use, std::shared_ptr<Channel>> WithRetry(Use use) {
    absl::StatusOr<std::shared_ptr<Channel>> channel = CurrentChannel();
    if (!channel.ok()) return channel.status();
    auto result = use(*channel);
    if (!absl::IsUnavailable(result.status())) return result;
    channel = ChannelOtherThan(channel->get());
    if (!channel.ok()) return channel.status();
    return use(*channel);
  }

  absl::StatusOr<std::shared_ptr<Channel>> ChannelOtherThan(const Channel* failed)
      ABSL_LOCKS_EXCLUDED(channel_mutex_);

  const std::string address_;
  const pid_t process_;

  absl::Mutex session_mutex_ ABSL_ACQUIRED_BEFORE(channel_mutex_);
  std::shared_ptr<Session> session_ ABSL_GUARDED_BY(session_mutex_);
  absl::Mutex channel_mutex_;
  std::shared_ptr<Channel> channel_ ABSL_GUARDED_BY(channel_mutex_);
};

}  // namespace kiln::client
