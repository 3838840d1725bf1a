// Reads a module in any of its three forms: TVMScript, TVM's JSON, or Kiln's protobuf.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/ir/nodes.h"
#include "core/ir/verifier.h"

namespace kiln {

// They differ in what `x = e` means, and in a few spellings.
enum class Dialect : uint8_t { kClassic, kCurrent, kFork };

// For scripts. The other forms ignore them.
struct ReadOptions {
  // Told from the text, if absent.
  std::optional<Dialect> dialect;
  // By name, each as a constant Python expression: `128`, `"float16"`, `(4, 8)`. One stands in for
  // any definition of its name at the top of the file. Those that the script never uses are
  // ignored.
  std::map<std::string, std::string> constants;
};

// One mistake. Its strings are valid UTF-8, and of bounded length.
struct Diagnostic {
  // From 1, the column in characters. Both are 0 for JSON and protobuf.
  uint32_t line, column;
  ErrorCode code;
  std::string message, source_line;
};

// `module` is null if and only if there are diagnostics.
struct ReadResult {
  Module module;
  std::vector<Diagnostic> diagnostics;
};

// Gives a module that is verified, is in normal form (normal_form.h) and has a public function.
// Safe on any bytes. The result does not refer to `source`.
ReadResult ReadSource(Store& store, std::string_view source, const ReadOptions& options = {});

// A mistake that was found after reading, on a line that a node of `source` cited, or else 0.
Diagnostic DiagnoseLine(std::string_view source, uint32_t line, ErrorCode code,
                        std::string_view message);

}  // namespace kiln
