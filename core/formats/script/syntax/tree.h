// The syntax tree of a Python subset. It knows nothing of TVM.
#pragma once

#include <cstdint>
#include <deque>
#include <memory_resource>
#include <span>
#include <string_view>

#include "core/formats/common/diagnostics.h"
#include "core/ir/error_codes.h"
#include "core/ir/verifier.h"

namespace kiln::script {

using enum ErrorCode;

// Bounds each recursion over a script. A bracket, with an operator in it, is two levels. So is a
// statement with its suite.
inline constexpr uint32_t kMaxDepth = 2 * (kMaxBracketNesting + kMaxStatementNesting) + 16;

// Beside each form are its text, in quotes, and its children. Those marked ? may be null.
enum class Form : uint8_t {
  kName,           // "name"
  kNumber,         // "digits"
  kString,         // "literal"; then the literals that it is joined with
  kConstant,       // "True", "False", "None" or "..."
  kTuple,          // items; also a list
  kDict,           // key, value, key, value...
  kAttribute,      // "name", object
  kCall,           // callee, arguments
  kKeyword,        // "name", value; an argument
  kStarred,        // value; an argument, an item, an index or a parameter
  kSubscript,      // object, indices
  kSlice,          // start?, stop?, step?
  kUnary,          // "symbol", operand
  kBinary,         // "symbol", left, right
  kChain,          // "symbol", left, right; compares the last operand of `left`, as in a < b < c
  kConditional,    // then, condition, else
  kTest,           // "is", "is not", "in" or "not in", left, right
  kComprehension,  // item, then each kClause and condition
  kLambda,         // as a kFunction that returns its expression
  kClause,         // target, iterable
  kBroken,  // the names on a line whose mistake is reported; a statement, or the header of one

  kSuite,      // statements; an expression is one too
  kAssign,     // target, value; outside functions there may be several targets
  kAugmented,  // "symbol", target, value
  kAnnotated,  // target, annotation, value?
  kFor,        // target?, iterable, suite
  kWhile,      // condition, suite
  kIf,         // condition, suite, suite?
  kWith,       // item, target?, suite
  kAssert,     // condition, message?
  kJump,       // "break", "continue" or "return", value?
  kImport,     // "bound name", the names along the path of what it is bound to
  kParameter,  // "name", annotation?, default?
  kFunction,   // "name", tuples of decorators, type parameters and parameters, result?, suite
  kClass,      // "name", a tuple of decorators, suite
};

struct Syntax {
  const Syntax& operator[](size_t child) const { return *children[child]; }

  Form form;
  // Depth, less the edges to left operands, over which consumers must loop. The parser bounds it.
  uint16_t nesting;
  Location location;
  // A view of the source.
  std::string_view text;
  std::span<const Syntax* const> children;
};

// Owns the trees of one script.
struct SyntaxArena {
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::deque<Syntax> nodes{&memory};
};

}  // namespace kiln::script
