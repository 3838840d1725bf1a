#include "server/daemon/sessions/loan_watch.h"

#include <algorithm>
#include <utility>

namespace kiln::server {
namespace {

// The executor's next post mends the board.
constexpr absl::Duration kOverwrittenGrace = absl::Milliseconds(100);

// Whether `condition` has now held for `duration`.
bool HeldFor(absl::Duration duration, bool condition, std::optional<Stopwatch>& since) {
  if (!condition) since.reset();
  if (condition && !since) since.emplace();
  return since && since->Elapsed() > duration;
}

}  // namespace

LoanWatch::LoanWatch(const SessionMailbox& mailbox, absl::Duration launch_timeout,
                     std::function<std::string(uint64_t)> title_of, std::function<void()> awaited)
    : mailbox_(mailbox),
      launch_timeout_(launch_timeout),
      title_of_(std::move(title_of)),
      awaited_(std::move(awaited)),
      standing_{mailbox.bookmark()} {
  mailbox.board().Post(standing_);
}

absl::Status LoanWatch::Check(uint64_t cancelled_requests, bool queues) {
  const std::optional<Standing> posted = mailbox_.board().Read();
  if (HeldFor(kOverwrittenGrace, !posted, since_overwritten_)) return absl::DataLossError("");
  if (posted && *posted != standing_) {
    standing_ = *posted;
    culprit_ = FindCulprit(/*look_ahead=*/false);
    unchanged_ = Stopwatch();
  } else if (!culprit_) {
    culprit_ = FindCulprit(/*look_ahead=*/true);
    unchanged_ = Stopwatch();
  } else if (posted && !FindCulprit(/*look_ahead=*/false)) {
    awaited_();
  }
  const bool cancelled = culprit_ && culprit_->request <= cancelled_requests;
  if (HeldFor(ExecutorLink::kCancelGrace, cancelled, since_cancel_)) return absl::CancelledError();

  const absl::Duration launches = launch_timeout_ * (queues ? standing_.queued + 1.0 : 1.0);
  const bool late = (culprit_ && !queues && unchanged_.Elapsed() > culprit_->timeout) ||
                    silence_.Elapsed() > ExecutorLink::kSilenceTimeout + launches;
  return late ? absl::DeadlineExceededError("") : absl::OkStatus();
}

void LoanWatch::Hear() { unchanged_ = silence_ = Stopwatch(); }

void LoanWatch::LookBack() {
  standing_ = mailbox_.board().Read().value_or(standing_);
  culprit_ = FindCulprit(/*look_ahead=*/true);
}

LoanWatch::Launch LoanWatch::Describe(uint64_t kernel, double seconds) const {
  const absl::Duration timeout =
      seconds > 0 ? std::min(absl::Seconds(seconds), launch_timeout_) : launch_timeout_;
  return {title_of_(kernel), timeout, timeout == launch_timeout_, standing_.bookmark.requests + 1};
}

std::optional<LoanWatch::Launch> LoanWatch::FindCulprit(bool look_ahead) const {
  if (standing_.queued > 0) return Describe(standing_.queued_kernel, 0);
  if (standing_.awaits_client != 0) return std::nullopt;
  if (standing_.timeout_seconds != 0) return Describe(standing_.kernel, standing_.timeout_seconds);
  if (!look_ahead) return std::nullopt;
  // An executor that has stopped short of a launch, or of reading its request, answers for it too.
  const std::optional<v1::SessionRequest> request = mailbox_.Peek(standing_.bookmark.request);
  if (!request) return std::nullopt;
  for (size_t i = standing_.bookmark.commands; std::cmp_less(i, request->commands_size()); ++i) {
    const v1::Command& command = request->commands(i);
    if (command.has_read() || command.has_wait()) break;
    if (command.has_launch()) {
      return Describe(command.launch().kernel(), command.launch().timeout_seconds());
    }
  }
  return std::nullopt;
}

}  // namespace kiln::server
