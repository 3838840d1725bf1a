// What a command does about a failed call.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cpp/errors.h"

namespace kiln::client {

// Puts `context` before the message, and keeps all else.
inline absl::Status WithContext(const absl::Status& status, std::string_view context) {
  absl::Status result(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](std::string_view key, const absl::Cord& value) { result.SetPayload(key, value); });
  return result;
}

// Repeats a call when the daemon says to, for up to ten minutes.
template <typename Call>
auto HeedingRetryHints(Call call) {
  const absl::Time deadline = absl::Now() + absl::Minutes(10);
  while (true) {
    auto result = call();
    const std::optional<absl::Duration> hint = RetryAfterOf(result.status());
    if (!hint || absl::Now() + *hint > deadline) return result;
    absl::SleepFor(*hint);
  }
}

}  // namespace kiln::client
