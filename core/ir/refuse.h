// The error of a builder or a reader whose input breaks a rule.
#pragma once

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace kiln {

absl::Status Refuse(const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

}  // namespace kiln
