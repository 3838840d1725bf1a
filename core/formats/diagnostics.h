// Makes diagnostics that are safe to send: valid UTF-8, and short whatever the source holds.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/formats/source.h"

namespace kiln {

// A place in a script.
struct Location {
  // In bytes.
  uint32_t offset = 0;
  uint32_t line = 1;
};

// The longest start of `text` that is UTF-8.
std::string_view ValidPrefix(std::string_view text);

Location LocateOffset(std::string_view script, size_t offset);
// The first character of the line that is not blank.
Location LocateLine(std::string_view script, uint32_t line);

Diagnostic Diagnose(std::string_view script, Location location, std::string_view message);
// For the forms that have no lines.
Diagnostic Diagnose(std::string_view message);

}  // namespace kiln
