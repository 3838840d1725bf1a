// What to compile, and how.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace kiln::client {

struct Source {
  // TVMScript, TVM's JSON or Kiln's protobuf form.
  std::string data;
  // What diagnostics call it.
  std::string name = "<source>";
};

// The file may be gzipped.
absl::StatusOr<Source> ReadSource(const std::string& path);

// Which indices are checked at run time: those that depend on loaded data, all, or none.
enum class Check : uint8_t { kData, kAll, kNone };

struct CompileOptions {
  std::string target = "cpu";
  // 2 schedules loops, and 1 keeps them as written.
  int opt = 2;
  Check check = Check::kData;
  bool fast_math = false;

  bool operator==(const CompileOptions&) const = default;
};

}  // namespace kiln::client
