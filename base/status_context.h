#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace kiln {

// Puts `context` before the message, and keeps the code and the payloads.
inline absl::Status WithContext(const absl::Status& status, std::string_view context) {
  absl::Status result(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](std::string_view key, const absl::Cord& value) { result.SetPayload(key, value); });
  return result;
}

}  // namespace kiln
