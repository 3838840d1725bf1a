#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "kiln/v1/internal.pb.h"
#include "server/daemon/children/child.h"

namespace kiln::server {

class LoanWatch;

// A session's end of one executor: it knows which launches are unfinished there, keeps their time,
// and says which is to blame when the executor is lost. For one thread.
class ExecutorLink {
 public:
  // A kernel that ends this soon after a Cancel costs the session nothing.
  static constexpr absl::Duration kCancelGrace = absl::Milliseconds(100);
  // For an executor that is not running a kernel, and so should never be slow.
  static constexpr absl::Duration kSilenceTimeout = absl::Seconds(60);

  // A member that only waits for another gives up by itself. This is how late it may say so.
  static constexpr absl::Duration kMemberGrace = absl::Milliseconds(150);

  struct Launch {
    std::string title;  // See Launchable::Title.
    absl::Duration timeout;
    bool at_limit;     // The timeout is the daemon's, not the caller's.
    uint64_t request;  // The number of the SessionRequest that held it.
  };

  struct Listener {
    // Told of each response. False gives the executor up.
    absl::FunctionRef<bool(v1::ExecutorResponse&)> hear;
    absl::FunctionRef<bool()> client_gone;
    // The latest request that the client has cancelled.
    absl::FunctionRef<uint64_t()> cancelled_requests;
  };

  // One that `queues` answers before a launch ends, and keeps the launches' deadlines itself.
  // Any other is killed `grace` after a deadline.
  ExecutorLink(std::unique_ptr<Child> process, bool queues,
               absl::Duration grace = absl::ZeroDuration())
      : process_(std::move(process)), queues_(queues), grace_(grace) {}

  // Has `request` carried out, which ends with `launch` if there is one. If that loses the
  // executor, returns the cause, and the link is of no more use.
  std::optional<v1::SessionError> Exchange(v1::ExecutorRequest& request,
                                           std::optional<Launch> launch, const Listener& listener);
  // Likewise for a request that lends the mailbox.
  std::optional<v1::SessionError> Lend(v1::ExecutorRequest& request, LoanWatch& watch,
                                       const Listener& listener);

  bool busy() const { return !unfinished_.empty(); }
  uint64_t tensor_bytes() const { return tensor_bytes_; }

 private:
  absl::Status Converse(const v1::ExecutorRequest& request, const Listener& listener,
                        Channel::Watchdog watchdog, absl::FunctionRef<void()> heard,
                        v1::ExecutorResponse& last);
  // `ending` is what ended the process, if `status` is an error.
  std::optional<v1::SessionError> Conclude(const absl::Status& status, std::string_view ending,
                                           const v1::ExecutorResponse& last);
  absl::Duration Patience(const v1::ExecutorRequest& request) const;
  void DropFinished(const v1::ExecutorResponse& last);
  v1::SessionError Blame(v1::ErrorKind kind, std::string_view detail) const;

  const std::unique_ptr<Child> process_;
  const bool queues_;
  const absl::Duration grace_;
  uint32_t launches_ = 0;
  std::deque<Launch> unfinished_;  // The last has the number `launches_`.
  uint64_t tensor_bytes_ = 0;
};

}  // namespace kiln::server
