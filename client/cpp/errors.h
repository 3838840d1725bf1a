// What a failed absl::Status holds beyond its code and message.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace kiln::client {

// One mistake in a source. Lines and columns count from 1, and are 0 where unknown.
struct Diagnostic {
  int line = 0;
  int column = 0;
  std::string message;
  std::string source_line;
  // Such as "undefined-name". docs/errors.md lists them.
  std::string code;
  // The Source's name.
  std::string file;
};

// Empty unless a source's mistakes caused the failure. The status's message then shows each with
// its file, line, column, code, source line and a caret.
std::vector<Diagnostic> DiagnosticsOf(const absl::Status& status);

struct LaunchFailure {
  // "bad_argument", "fault", "crash", "deadline", "cancelled", "out_of_memory", "tensor_lost",
  // "not_found" or "load_failed", as in service.proto's ErrorKind; or "disconnected".
  std::string kind;
  // Whether the client's Tensors went with it.
  bool tensors_lost = false;
};

// Absent unless a launch or a transfer failed.
std::optional<LaunchFailure> LaunchFailureOf(const absl::Status& status);

}  // namespace kiln::client
