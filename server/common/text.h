#pragma once

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace kiln::server {

// At most `bytes` long, and cut between characters.
inline std::string Shortened(std::string_view text, size_t bytes) {
  if (text.size() <= bytes) return std::string(text);
  constexpr std::string_view kEllipsis = "...";
  size_t end = bytes - kEllipsis.size();
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;
  return absl::StrCat(text.substr(0, end), kEllipsis);
}

}  // namespace kiln::server
