#include "core/formats/common/diagnostics.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "core/formats/common/python.h"
#include "core/ir/error_codes.h"
#include "utf8_validity.h"

namespace kiln {
namespace {

constexpr size_t kMaxMessageBytes = 1000;
constexpr size_t kMaxLineBytes = 4000;
constexpr size_t kMaxNameBytes = 100;
constexpr int kMaxTrailSteps = 3;

std::string Clip(std::string_view text, size_t limit) {
  const std::string_view start = text.substr(0, limit);
  const std::string_view kept = ValidPrefix(start.substr(0, start.find('\0')));
  return absl::StrCat(kept, kept.size() < text.size() ? "..." : "");
}

// As in Python, a line ends with LF, CRLF or CR.
bool EndsLine(std::string_view script, size_t offset) {
  return script[offset] == '\n' || (script[offset] == '\r' && script.substr(offset + 1, 1) != "\n");
}

// The innermost steps, and the outermost.
std::string Retrace(const Reporter::Trail* trail) {
  std::string text;
  for (int step = 1; trail != nullptr; trail = trail->outer, ++step) {
    if (step >= kMaxTrailSteps && trail->outer != nullptr) continue;
    absl::StrAppend(&text, text.empty() ? " (" : "; ", step > kMaxTrailSteps ? "...; " : "",
                    "in the ", trail->kind, " '", Clip(trail->name, kMaxNameBytes),
                    "', used on line ", trail->line);
  }
  return text.empty() ? text : text + ")";
}

// Moves forward only, so that all the mistakes of a script take one pass over it.
class Cursor {
 public:
  explicit Cursor(std::string_view script) : script_(script) {}

  void MoveTo(Location location) {
    while (offset_ < script_.size() &&
           (line_ < location.line || offset_ < location.offset ||
            (location.offset == 0 && (script_[offset_] == ' ' || script_[offset_] == '\t')))) {
      column_ += !python::IsContinuationByte(script_[offset_]);
      if (!EndsLine(script_, offset_++)) continue;
      ++line_;
      column_ = 1;
      line_start_ = offset_;
    }
  }

  uint32_t line() const { return line_; }
  uint32_t column() const { return column_; }
  std::string SourceLine() const {
    const std::string_view rest = script_.substr(line_start_, kMaxLineBytes + 1);
    return Clip(rest.substr(0, rest.find_first_of("\r\n")), kMaxLineBytes);
  }

 private:
  std::string_view script_;
  size_t offset_ = 0, line_start_ = 0;
  uint32_t line_ = 1, column_ = 1;
};

}  // namespace

bool Reporter::Wants(Location location) const {
  return !stopped_ && !places_.contains({location.offset, location.line});
}

void Reporter::Report(Location location, ErrorCode code, std::string_view message) {
  if (stopped_) return;
  stopped_ = code == ErrorCode::kLimit;
  if (!places_.emplace(location.offset, location.line).second && !stopped_) return;
  if (mistakes_.size() + 1 < kMaxDiagnostics || stopped_) {
    mistakes_.push_back({location, code, Clip(message, kMaxMessageBytes) + Retrace(trail)});
    return;
  }
  stopped_ = true;
  // After all the others, which is where it is read.
  for (const Mistake& mistake : mistakes_) {
    if (mistake.location.line >= location.line) location = mistake.location;
  }
  mistakes_.push_back(
      {location, ErrorCode::kTooManyErrors,
       absl::StrCat("reading stopped at the limit of ", kMaxDiagnostics, " errors")});
}

std::vector<Diagnostic> Reporter::Take() && {
  std::ranges::stable_sort(mistakes_, {}, [](const Mistake& mistake) {
    return std::tuple(mistake.location.line, mistake.code == ErrorCode::kTooManyErrors,
                      mistake.location.offset);
  });
  Cursor cursor(script_);
  std::vector<Diagnostic> diagnostics;
  for (Mistake& mistake : mistakes_) {
    cursor.MoveTo(mistake.location);
    diagnostics.push_back({cursor.line(), cursor.column(), mistake.code, std::move(mistake.message),
                           cursor.SourceLine()});
  }
  return diagnostics;
}

Diagnostic Diagnose(ErrorCode code, std::string_view message) {
  return {0, 0, code, Clip(message, kMaxMessageBytes), ""};
}

ErrorCode CodeOf(const absl::Status& status) {
  if (absl::IsUnimplemented(status)) return ErrorCode::kUnsupported;
  return absl::IsResourceExhausted(status) ? ErrorCode::kLimit : ErrorCode::kMalformed;
}

std::string_view ValidPrefix(std::string_view text) {
  return text.substr(0, utf8_range::SpanStructurallyValid(text));
}

Location LocateOffset(std::string_view script, size_t offset) {
  Location location;
  while (location.offset < offset) location.line += EndsLine(script, location.offset++);
  return location;
}

std::string Counted(size_t count, std::string_view noun, std::string_view plural) {
  if (count != 1 && !plural.empty()) return absl::StrCat(count, " ", plural);
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace kiln
