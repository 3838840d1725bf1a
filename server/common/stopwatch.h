#pragma once

#include <chrono>

#include "absl/time/time.h"

namespace kiln::server {

// Time since construction, on a clock that neither setting the date nor suspending the host moves.
class Stopwatch {
 public:
  absl::Duration Elapsed() const {
    return absl::FromChrono(std::chrono::steady_clock::now() - start_);
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace kiln::server
