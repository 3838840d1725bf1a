// A link to whichever replica serves, which outlives any one daemon.
#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/internal/channel.h"
#include "client/cpp/internal/recorder.h"
#include "client/cpp/internal/replicas.h"
#include "client/cpp/internal/session.h"
#include "client/cpp/internal/submission.h"

namespace kiln::client {

// Shared by a client and all that it made. Thread-safe.
class Connection {
 public:
  static absl::StatusOr<std::shared_ptr<Connection>> Open(const ConnectOptions& options);

  // With no address, follows the user's daemon and starts it whenever none serves. Only Open gives
  // it a channel.
  Connection(std::vector<std::string> addresses, ConnectOptions given, ChannelOptions options);

  // As the same user, to one daemon, with no failing over.
  absl::StatusOr<std::shared_ptr<Connection>> OpenAnother(const std::string& address) const;

  std::shared_ptr<Channel> channel() const ABSL_LOCKS_EXCLUDED(channel_mutex_);
  // A new one, to the same replica.
  std::shared_ptr<Channel> SpareChannel() const {
    return Channel::Create(channel()->replica(), options_);
  }
  uint32_t gpu() const { return given_.gpu; }
  Recorder& recorder() { return recorder_; }

  // Makes an idempotent call.
  template <typename Request>
  absl::StatusOr<ResponseTo<Request>> Call(const Request& request,
                                           absl::Duration timeout = absl::InfiniteDuration()) {
    const CallOptions options = {.timeout = timeout, .cancelled = CancelledFromNow()};
    absl::StatusOr<ResponseTo<Request>> response;
    absl::Status status = OnAnyReplica([&](const std::shared_ptr<Channel>& one) {
      return (response = one->Call(request, options)).status();
    });
    if (!status.ok()) return status;
    return response;
  }

  // The source and the weights go to one replica.
  absl::StatusOr<v1::CompileResponse> Submit(const Submission& submission);

  // Goes on to the next replica while they are gone, or too busy.
  absl::Status OnAnyReplica(absl::FunctionRef<absl::Status(const std::shared_ptr<Channel>&)> use)
      ABSL_LOCKS_EXCLUDED(channel_mutex_);

  // Opens one if there is none, or if it is spent.
  absl::StatusOr<std::shared_ptr<Session>> CurrentSession() ABSL_LOCKS_EXCLUDED(session_mutex_);
  // Null until one has been needed.
  std::shared_ptr<Session> last_session() const ABSL_LOCKS_EXCLUDED(session_mutex_);

  // Ends the calls in progress.
  void CancelCalls() { ++cancellations_; }
  // For CallOptions.
  std::function<bool()> CancelledFromNow() const {
    return [this, before = cancellations_.load()] { return cancellations_ != before; };
  }

 private:
  absl::Status FindReplicas(Search& search) ABSL_EXCLUSIVE_LOCKS_REQUIRED(channel_mutex_);
  // Connects to the first of the remaining replicas that answers.
  absl::Status Dial(Search& search) ABSL_EXCLUSIVE_LOCKS_REQUIRED(channel_mutex_);

  const std::vector<std::string> addresses_;
  const ConnectOptions given_;
  const ChannelOptions options_;
  Recorder recorder_;
  std::atomic<uint64_t> cancellations_ = 0;

  mutable absl::Mutex session_mutex_ ABSL_ACQUIRED_BEFORE(channel_mutex_);
  std::shared_ptr<Session> session_ ABSL_GUARDED_BY(session_mutex_);
  mutable absl::Mutex channel_mutex_;
  std::set<Replica> replicas_ ABSL_GUARDED_BY(channel_mutex_);
  std::shared_ptr<Channel> channel_ ABSL_GUARDED_BY(channel_mutex_);
};

}  // namespace kiln::client
