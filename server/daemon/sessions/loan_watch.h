#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/common/board.h"
#include "server/common/stopwatch.h"
#include "server/daemon/sessions/executor_link.h"
#include "server/daemon/sessions/session_mailbox.h"

namespace kiln::server {

// Follows an executor that has the loan of a mailbox, by its board. A kernel can overwrite or forge
// the board, so the executor's silence on its socket has a limit too. For one thread.
class LoanWatch {
 public:
  using Launch = ExecutorLink::Launch;

  // Posts the mailbox's bookmark, from which the executor starts. `awaited` is called for a launch
  // that the executor is slow to start.
  LoanWatch(const SessionMailbox& mailbox, absl::Duration launch_timeout,
            std::function<std::string(uint64_t kernel)> title_of, std::function<void()> awaited);

  // CANCELLED, DEADLINE_EXCEEDED, or DATA_LOSS for a board that has been overwritten, if the
  // executor must go. One that `queues` keeps its launches' deadlines itself.
  absl::Status Check(uint64_t cancelled_requests, bool queues);
  // The executor has spoken.
  void Hear();
  // Reads the board once more, after the executor has ended by itself.
  void LookBack();

  // The launch that the executor was last seen at, or about to reach.
  const std::optional<Launch>& culprit() const { return culprit_; }
  // `seconds` is as in a v1::Launch.
  Launch Describe(uint64_t kernel, double seconds) const;

 private:
  std::optional<Launch> FindCulprit(bool look_ahead) const;

  const SessionMailbox& mailbox_;
  const absl::Duration launch_timeout_;
  const std::function<std::string(uint64_t)> title_of_;
  const std::function<void()> awaited_;
  Standing standing_;
  std::optional<Launch> culprit_;
  Stopwatch unchanged_;
  Stopwatch silence_;
  std::optional<Stopwatch> since_cancel_;
  std::optional<Stopwatch> since_overwritten_;
};

}  // namespace kiln::server
