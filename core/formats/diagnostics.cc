#include "core/formats/diagnostics.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/formats/python.h"
#include "utf8_validity.h"

namespace kiln {
namespace {

constexpr size_t kMaxMessageBytes = 1000;
constexpr size_t kMaxLineBytes = 4000;

std::string Clip(std::string_view text, size_t limit) {
  const std::string_view kept = ValidPrefix(text.substr(0, std::min(limit, text.find('\0'))));
  return absl::StrCat(kept, kept.size() < text.size() ? "..." : "");
}

// As in Python, a line ends with LF, CRLF or CR.
bool EndsLine(std::string_view script, size_t offset) {
  return script[offset] == '\n' || (script[offset] == '\r' && script.substr(offset + 1, 1) != "\n");
}

}  // namespace

std::string_view ValidPrefix(std::string_view text) {
  return text.substr(0, utf8_range::SpanStructurallyValid(text));
}

Location LocateOffset(std::string_view script, size_t offset) {
  Location location;
  while (location.offset < offset) location.line += EndsLine(script, location.offset++);
  return location;
}

Location LocateLine(std::string_view script, uint32_t line) {
  Location location;
  while (location.line < line && location.offset < script.size()) {
    location.line += EndsLine(script, location.offset++);
  }
  location.offset = std::min(script.find_first_not_of(" \t\f", location.offset), script.size());
  return location;
}

Diagnostic Diagnose(std::string_view script, Location location, std::string_view message) {
  const size_t start = script.substr(0, location.offset).find_last_of("\r\n") + 1;
  const std::string_view line =
      script.substr(start, script.find_first_of("\r\n", location.offset) - start);
  const std::string_view before = line.substr(0, location.offset - start);
  const size_t characters =
      before.size() - std::ranges::count_if(before, python::IsContinuationByte);
  return {location.line, static_cast<uint32_t>(characters + 1), Clip(message, kMaxMessageBytes),
          Clip(line, kMaxLineBytes)};
}

Diagnostic Diagnose(std::string_view message) {
  return {0, 0, Clip(message, kMaxMessageBytes), ""};
}

}  // namespace kiln
