// Reads a module in any of its three forms: TVMScript, TVM's JSON, or Kiln's protobuf.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/formats/common/diagnostics.h"
#include "core/formats/script/options.h"
#include "core/ir/nodes.h"

namespace kiln {

// `module` is null if and only if there are diagnostics.
struct ReadResult {
  Module module;
  std::vector<Diagnostic> diagnostics;
};

// Gives a module that is verified, is in normal form (normal/normal_form.h) and has a public
// function. Safe on any bytes. The result does not refer to `source`.
ReadResult ReadSource(Store& store, std::string_view source, const ReadOptions& options = {});

// A mistake that was found after reading, on a line that a node of `source` cited, or else 0.
Diagnostic DiagnoseLine(std::string_view source, uint32_t line, ErrorCode code,
                        std::string_view message);

}  // namespace kiln
