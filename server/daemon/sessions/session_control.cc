#include "server/daemon/sessions/session_control.h"

#include <utility>
#include <vector>

namespace kiln::server {
namespace {

// A client that pauses for less is most likely in the middle of something.
constexpr absl::Duration kIdleInDrain = absl::Seconds(1);
// A count beyond this is what a kernel has scribbled.
constexpr uint64_t kMostInTally = uint64_t{1} << 22;

uint64_t Take(std::atomic<uint64_t>& count) {
  const uint64_t taken = count.exchange(0);
  return taken <= kMostInTally ? taken : 0;
}

}  // namespace

void SessionControl::Greet(const std::string& name) {
  const Scoped busy = MarkBusy();
  v1::SessionResponse greeting;
  greeting.set_session(name);
  client_.announce(greeting);
}

void SessionControl::Cancel(uint64_t requests) {
  uint64_t known = cancelled_requests_;
  while (known < requests && !cancelled_requests_.compare_exchange_weak(known, requests)) {
  }
  mailbox().NoteCancelled(cancelled_requests_);
}

Scoped SessionControl::MarkBusy() {
  const absl::MutexLock lock(mutex_);
  idle_.reset();
  return Scoped([this] {
    const absl::MutexLock finished(mutex_);
    idle_ = Stopwatch();
  });
}

void SessionControl::Drain() {
  mailbox().Recall();
  const absl::MutexLock lock(mutex_);
  if (!idle_) return;
  if (mailbox().HasUnreadResponses()) idle_ = Stopwatch();
  if (!warning_.valid()) {
    idle_ = Stopwatch();
    warning_ = std::async(std::launch::async, [this] {
      v1::SessionResponse warning;
      warning.set_draining(true);
      client_.announce(warning);
    });
  }
  if (idle_->Elapsed() > kIdleInDrain) client_.hang_up();
}

void SessionControl::EndIfOrphaned() const {
  if (mailbox().ClientHasExited()) client_.hang_up();
}

void SessionControl::PostSummary(v1::SessionSummary summary) {
  const absl::MutexLock lock(mutex_);
  summary_ = std::move(summary);
}

v1::SessionSummary SessionControl::Summary() const {
  const absl::MutexLock lock(mutex_);
  v1::SessionSummary summary = summary_;
  summary.set_tenant(client_.caller.tenant);
  summary.set_client(client_.caller.client);
  summary.set_age_seconds(absl::ToDoubleSeconds(age_.Elapsed()));
  return summary;
}

void SessionControl::CountLaunches(uint64_t started) {
  if (started > 0) services_.launches += started - std::exchange(counted_ahead_, false);
}

void SessionControl::CountLaunch() {
  const absl::MutexLock lock(counting_);
  CountLaunches(1);
}

void SessionControl::CountAhead() {
  CountLentLaunches();
  const absl::MutexLock lock(counting_);
  if (!std::exchange(counted_ahead_, true)) ++services_.launches;
}

void SessionControl::ForgetCountedAhead() {
  const absl::MutexLock lock(counting_);
  counted_ahead_ = false;
}

void SessionControl::CountLentLaunches() {
  Board::Tally& tally = mailbox().board().tally();
  // Whoever returns from this has seen every launch that had started.
  const absl::MutexLock lock(counting_);
  CountLaunches(Take(tally.started));
  std::vector<double> finished;
  for (std::atomic<uint64_t>& bucket : tally.finished) finished.push_back(Take(bucket));
  services_.metrics.TimeLaunches(finished, absl::Nanoseconds(tally.nanoseconds.exchange(0)));
}

}  // namespace kiln::server
