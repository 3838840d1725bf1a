#include "client/cpp/connection.h"

#include <unistd.h>

#include <utility>

#include "base/status_macros.h"
#include "client/cpp/user_daemon.h"

namespace kiln::client {
namespace {

absl::StatusOr<std::shared_ptr<Channel>> Dial(const std::string& address) {
  if (address.empty()) {
    KILN_ASSIGN_OR_RETURN(const std::string started, UserDaemonAddress(/*start=*/true));
    return Channel::Create(started);
  }
  KILN_ASSIGN_OR_RETURN(std::shared_ptr<Channel> channel, Channel::Create(address));
  KILN_RETURN_IF_ERROR(channel->Call(v1::StatusRequest()).status());
  return channel;
}

}  // namespace

Connection::Connection(std::string address) : address_(std::move(address)), process_(getpid()) {}

absl::Status Connection::CheckProcess() const {
  if (getpid() == process_) return absl::OkStatus();
  return absl::FailedPreconditionError("a Kiln client cannot be used after a fork");
}

absl::StatusOr<std::shared_ptr<Session>> Connection::CurrentSession() {
  KILN_RETURN_IF_ERROR(CheckProcess());
  const absl::MutexLock lock(session_mutex_);
  if (!session_ || session_->spent()) {
    KILN_ASSIGN_OR_RETURN(session_, WithRetry(Session::Open));
  }
  return session_;
}

absl::StatusOr<std::shared_ptr<Channel>> Connection::ChannelOtherThan(const Channel* failed) {
  KILN_RETURN_IF_ERROR(CheckProcess());
  const absl::MutexLock lock(channel_mutex_);
  if (channel_.get() == failed) {
    KILN_ASSIGN_OR_RETURN(channel_, Dial(address_));
  }
  return channel_;
}

}  // namespace kiln::client
