#include "server/worker/deference.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <tuple>

namespace kiln::server {
namespace {

constexpr int kNiceness = 3;
// It does not repeat by itself, or the time spent waiting would use up the next turn.
constexpr itimerspec kTurn{.it_value = {.tv_nsec = 500'000}};

}  // namespace

Deference::Deference() {
  std::ignore = nice(kNiceness);
  struct sigaction action{};
  action.sa_sigaction = EndTurn;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(SIGALRM, &action, nullptr);
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = SIGALRM;
  event.sigev_value.sival_ptr = this;
  event._sigev_un._tid = static_cast<pid_t>(syscall(SYS_gettid));
  if (timer_t timer{}; timer_create(CLOCK_MONOTONIC, &event, &timer) == 0) timer_ = timer;
}

Deference::~Deference() {
  if (timer_) timer_delete(*timer_);
}

void Deference::During(absl::FunctionRef<void()> work) {
  working_ = true;
  StartTurn();
  work();
  working_ = false;
}

void Deference::EndTurn(int /*signal*/, siginfo_t* info, void* /*context*/) {
  if (info->si_code != SI_TIMER) return;
  const auto& self = *static_cast<const Deference*>(info->si_value.sival_ptr);
  if (!self.working_) return;
  sched_yield();
  self.StartTurn();
}

void Deference::StartTurn() const {
  if (timer_) timer_settime(*timer_, 0, &kTurn, nullptr);
}

}  // namespace kiln::server
