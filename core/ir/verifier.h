// Decides whether a tree of nodes is a program. Everything after it may assume so.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "core/ir/nodes.h"

namespace kiln {

// Code that recurses over the IR relies on these for its depth of stack.
inline constexpr uint32_t kMaxStatementNesting = 256;
inline constexpr uint32_t kMaxBracketNesting = 1000;
inline constexpr uint32_t kMaxNodes = 10'000'000;
inline constexpr size_t kMaxRank = 32;

// error_codes.h has the members.
enum class ErrorCode : uint8_t;

struct Violation {
  // That of the nearest node that has one.
  uint32_t origin;
  ErrorCode code;
  std::string message;
};

enum class Provenance : uint8_t {
  kInput,
  // A pass may use internal operators and loops, and exceed the limits on input.
  kPass,
};

// Checks fields, types, scopes and limits of a module or a function, with its callees. Safe on any
// node.
std::optional<Violation> Verify(Node root, Provenance provenance);

}  // namespace kiln
