// Reads a module in any of its three forms: TVMScript, TVM's JSON, or Kiln's protobuf.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/ir/nodes.h"

namespace kiln {

// One mistake. Its strings are valid UTF-8, and of bounded length.
struct Diagnostic {
  // From 1, the column in characters. Both are 0 for JSON and protobuf.
  uint32_t line, column;
  std::string message, source_line;
};

// `module` is null if and only if there are diagnostics.
struct ReadResult {
  Module module;
  std::vector<Diagnostic> diagnostics;
};

// Gives a module that is verified, is in normal form (normal_form.h) and has a public function.
// Safe on any bytes. The result does not refer to `source`.
ReadResult ReadSource(Store& store, std::string_view source);

}  // namespace kiln
