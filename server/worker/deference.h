#pragma once

#include <atomic>
#include <csignal>
#include <ctime>
#include <optional>

#include "absl/functional/function_ref.h"

namespace kiln::server {

// Has the thread that makes it give way to the daemon's, so that hits stay fast while every CPU
// compiles.
//
// Priority alone does not: a thread that wakes often waits for the scheduler's next tick, which is
// ten hits away. The idle priority does better, but gets almost nothing of a busy host. So the
// thread is only a little nicer than the daemon, and offers its CPU twice a millisecond.
class Deference {
 public:
  // What it needs of a confined process.
  static constexpr const char* kSystemCalls[] = {"timer_settime", "timer_delete"};

  Deference();
  Deference(const Deference&) = delete;
  ~Deference();

  // Between calls, the thread is left in peace.
  void During(absl::FunctionRef<void()> work);

 private:
  static void EndTurn(int signal, siginfo_t* info, void* context);
  void StartTurn() const;

  std::optional<timer_t> timer_;
  std::atomic<bool> working_ = false;
};

}  // namespace kiln::server
