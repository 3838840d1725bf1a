// Whose work a job is, and the errors that go back to them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/common/scoped.h"

namespace kiln::server {

struct Caller {
  // Who the daemon knows it to be: a token's name, or else a certificate's or a host's.
  std::string tenant;
  // Which of the tenant's clients it says that it is.
  std::string client;
  std::string request_id;
  // Whether it has stopped waiting. Any thread may ask.
  std::function<bool()> gone = [] { return false; };

  // The same caller, in work that ends on another condition.
  Caller Until(std::function<bool()> ended) const {
    return {tenant, client, request_id, std::move(ended)};
  }
};

// Makes this thread's log lines name the caller.
Scoped LogAs(const Caller& caller);

absl::Status CallerGone();

// A refusal that passes in time, of a call that did nothing.
absl::Status TryAgainIn(absl::Duration delay, std::string_view cause);
std::optional<absl::Duration> RetryDelay(const absl::Status& status);

}  // namespace kiln::server
