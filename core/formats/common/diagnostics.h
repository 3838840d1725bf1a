// Makes diagnostics that are safe to send: valid UTF-8, and few and short whatever the source
// holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "core/ir/verifier.h"

namespace kiln {

inline constexpr size_t kMaxDiagnostics = 100;
// Of functions that call functions, and of macros that use macros.
inline constexpr uint32_t kMaxCallDepth = 100;

// One mistake. Its strings are valid UTF-8, and of bounded length.
struct Diagnostic {
  // From 1, the column in characters. Both are 0 for JSON and protobuf.
  uint32_t line, column;
  ErrorCode code;
  std::string message, source_line;
};

// A place in a script.
struct Location {
  // In bytes. One that lies before the line stands for the line's first word.
  uint32_t offset = 0;
  uint32_t line = 1;
};

// Collects the mistakes in a script, one for each place.
class Reporter {
 public:
  // What led to the text that is being read. Messages end with it.
  struct Trail {
    // "macro", "constant" or "function".
    std::string_view kind;
    std::string_view name;
    // Where it is used.
    uint32_t line;
    const Trail* outer;
  };

  explicit Reporter(std::string_view script) : script_(script) {}

  // Whether a mistake there would be news.
  bool Wants(Location location) const;
  [[gnu::cold]] void Report(Location location, ErrorCode code, std::string_view message);

  bool empty() const { return mistakes_.empty(); }
  // Past a limit, or after too many mistakes. Reading should then end as soon as it can.
  bool stopped() const { return stopped_; }
  // In the order of the script.
  std::vector<Diagnostic> Take() &&;

  const Trail* trail = nullptr;

 private:
  struct Mistake {
    Location location;
    ErrorCode code;
    std::string message;
  };

  std::string_view script_;
  std::vector<Mistake> mistakes_;
  absl::flat_hash_set<std::pair<uint32_t, uint32_t>> places_;
  bool stopped_ = false;
};

// For the forms that have no lines.
Diagnostic Diagnose(ErrorCode code, std::string_view message);

// For a reader's status: a limit, something unsupported, or else a malformed source.
ErrorCode CodeOf(const absl::Status& status);

// The longest start of `text` that is UTF-8.
std::string_view ValidPrefix(std::string_view text);
Location LocateOffset(std::string_view script, size_t offset);

// "1 index", "2 indices". The plural is by default the noun with an "s".
std::string Counted(size_t count, std::string_view noun, std::string_view plural = {});

}  // namespace kiln
