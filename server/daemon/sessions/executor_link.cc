#include "server/daemon/sessions/executor_link.h"

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/common/stopwatch.h"
#include "server/daemon/sessions/loan_watch.h"

namespace kiln::server {

std::optional<v1::SessionError> ExecutorLink::Exchange(v1::ExecutorRequest& request,
                                                       std::optional<Launch> launch,
                                                       const Listener& listener) {
  if (launch) {
    request.set_launch(++launches_);
    request.set_timeout_seconds(absl::ToDoubleSeconds(launch->timeout));
    unfinished_.push_back(*std::move(launch));
  }
  Stopwatch silence;
  std::optional<Stopwatch> since_cancel;
  const auto watchdog = [&] {
    if (busy() && unfinished_.front().request <= listener.cancelled_requests() && !since_cancel) {
      since_cancel = Stopwatch();
    }
    if (listener.client_gone() || (since_cancel && since_cancel->Elapsed() > kCancelGrace)) {
      return absl::CancelledError();
    }
    return silence.Elapsed() > Patience(request) ? absl::DeadlineExceededError("")
                                                 : absl::OkStatus();
  };
  v1::ExecutorResponse last;
  const absl::Status status =
      Converse(request, listener, watchdog, [&] { silence = Stopwatch(); }, last);
  return Conclude(status, status.ok() ? "" : process_->Kill(), last);
}

std::optional<v1::SessionError> ExecutorLink::Lend(v1::ExecutorRequest& request, LoanWatch& watch,
                                                   const Listener& listener) {
  request.set_launch(launches_);
  const auto watchdog = [&] {
    if (listener.client_gone()) return absl::CancelledError();
    return watch.Check(listener.cancelled_requests(), queues_);
  };
  v1::ExecutorResponse last;
  const absl::Status status = Converse(request, listener, watchdog, [&] { watch.Hear(); }, last);
  const std::string ending = status.ok() ? "" : process_->Kill();
  if (status.ok()) {
    unfinished_.clear();
    launches_ = last.launches();
    for (const v1::QueuedLaunch& queued : last.queued()) {
      unfinished_.push_back(watch.Describe(queued.kernel(), queued.timeout_seconds()));
      launches_ = queued.number();
    }
  } else {
    if (absl::IsAborted(status)) watch.LookBack();
    if (watch.culprit()) unfinished_.assign(1, *watch.culprit());
  }
  return Conclude(status, ending, last);
}

std::optional<v1::SessionError> ExecutorLink::Conclude(const absl::Status& status,
                                                       std::string_view ending,
                                                       const v1::ExecutorResponse& last) {
  if (absl::IsDataLoss(status))
    return Blame(v1::ERROR_KIND_CRASH, "overwrote its executor's state");
  if (absl::IsCancelled(status)) return Blame(v1::ERROR_KIND_CANCELLED, "was cancelled");
  if (absl::IsDeadlineExceeded(status)) return Blame(v1::ERROR_KIND_DEADLINE, "");
  if (!status.ok()) return Blame(v1::ERROR_KIND_CRASH, absl::StrCat("crashed with ", ending));
  DropFinished(last);
  if (last.lost()) return Blame(last.done().error().kind(), last.done().error().message());
  tensor_bytes_ = last.tensor_bytes();
  return std::nullopt;
}

absl::Status ExecutorLink::Converse(const v1::ExecutorRequest& request, const Listener& listener,
                                    Channel::Watchdog watchdog, absl::FunctionRef<void()> heard,
                                    v1::ExecutorResponse& last) {
  // An executor that has gone may have left word why.
  absl::Status sent = process_->channel().Send(request, watchdog);
  if (!sent.ok() && !absl::IsAborted(sent)) return sent;
  do {
    KILN_RETURN_IF_ERROR(process_->channel().Receive(last, watchdog));
    if (!last.lost() && !listener.hear(last)) return absl::CancelledError();
    heard();
  } while (!last.has_done());
  return absl::OkStatus();
}

absl::Duration ExecutorLink::Patience(const v1::ExecutorRequest& request) const {
  const bool keeps_deadlines = queues_ && !request.has_join();
  absl::Duration patience = keeps_deadlines || !busy() ? kSilenceTimeout : grace_;
  for (const Launch& launch : unfinished_) patience += launch.timeout;
  return patience;
}

void ExecutorLink::DropFinished(const v1::ExecutorResponse& last) {
  const size_t left = last.has_unfinished() ? launches_ - last.unfinished() + 1 : 0;
  while (unfinished_.size() > left) unfinished_.pop_front();
}

v1::SessionError ExecutorLink::Blame(v1::ErrorKind kind, std::string_view detail) const {
  const Launch culprit = busy() ? unfinished_.front() : Launch{.timeout = kSilenceTimeout};
  std::string text = busy() ? culprit.title + " " : "the executor ";
  if (kind == v1::ERROR_KIND_DEADLINE) {
    absl::StrAppend(&text, "passed its deadline of ", absl::FormatDuration(culprit.timeout),
                    culprit.at_limit ? " (--launch-timeout)" : "");
  }
  v1::SessionError error;
  error.set_kind(kind);
  error.set_message(absl::StrCat(text, detail));
  return error;
}

}  // namespace kiln::server
