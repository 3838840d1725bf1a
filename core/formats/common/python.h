// Facts of the script's syntax on which its reader and its printer must agree.
#pragma once

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "core/ir/operators.h"
#include "core/ir/value.h"

namespace kiln::python {

// From the loosest to the tightest.
enum class Precedence : uint8_t {
  kConditional,
  kOr,
  kAnd,
  kNot,
  kComparison,
  kBitOr,
  kBitXor,
  kBitAnd,
  kShift,
  kSum,
  kProduct,
  kUnary,
  kPower,
  kAtom,
};

constexpr Precedence Tighter(Precedence precedence) {
  return static_cast<Precedence>(static_cast<int>(precedence) + 1);
}

struct Infix {
  std::string_view symbol;
  Precedence precedence;
  Op op;
};

inline constexpr Infix kInfixes[] = {
    {"+", Precedence::kSum, Op::kAdd},           {"*", Precedence::kProduct, Op::kMul},
    {"-", Precedence::kSum, Op::kSub},           {"/", Precedence::kProduct, Op::kDiv},
    {"//", Precedence::kProduct, Op::kFloorDiv}, {"%", Precedence::kProduct, Op::kFloorMod},
    {"<", Precedence::kComparison, Op::kLt},     {"<=", Precedence::kComparison, Op::kLe},
    {">", Precedence::kComparison, Op::kGt},     {">=", Precedence::kComparison, Op::kGe},
    {"==", Precedence::kComparison, Op::kEq},    {"!=", Precedence::kComparison, Op::kNe},
    {"and", Precedence::kAnd, Op::kAnd},         {"or", Precedence::kOr, Op::kOr},
    {"&", Precedence::kBitAnd, Op::kBitAnd},     {"|", Precedence::kBitOr, Op::kBitOr},
    {"^", Precedence::kBitXor, Op::kBitXor},     {"<<", Precedence::kShift, Op::kShiftLeft},
    {">>", Precedence::kShift, Op::kShiftRight}, {"**", Precedence::kPower, Op::kPow},
};

// Null if there is no such operator.
inline const Infix* FindInfix(std::string_view symbol) {
  for (const Infix& infix : kInfixes) {
    if (infix.symbol[0] == symbol[0] && infix.symbol == symbol) return &infix;
  }
  return nullptr;
}

inline bool IsKeyword(std::string_view word) {
  static constexpr std::string_view kKeywords[] = {
      "False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
      "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
      "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
      "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield"};
  return std::ranges::any_of(kKeywords, [&](std::string_view keyword) {
    return keyword.size() == word.size() && keyword[0] == word[0] && keyword == word;
  });
}

constexpr bool IsContinuationByte(char byte) { return (byte & 0xC0) == 0x80; }

// Whether the first byte of some UTF-8 may be in a name. All beyond ASCII may, but for the spaces,
// quotes and dashes that word processors leave in code.
inline bool StartsWithNameByte(std::string_view text) {
  if (absl::ascii_isascii(text[0])) return absl::ascii_isalnum(text[0]) || text[0] == '_';
  constexpr std::string_view kStrays[] = {"\u00A0", "\xE2\x80", "\u2212", "\u3000", "\uFEFF"};
  return std::ranges::none_of(kStrays, [&](std::string_view s) { return text.starts_with(s); });
}

// The fewest digits that read back as this float or double, and as no integer.
std::string FloatText(std::floating_point auto number) {
  char digits[32];
  const std::string text(digits, std::to_chars(digits, std::end(digits), number).ptr);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

inline bool Fits(WideInt number, Type type) {
  return Value::Lowest(type).AsInt() <= number && number <= Value::Highest(type).AsInt();
}

// The type of a bare integer. One that does not fit 64 bits does not fit this either.
inline Type LiteralType(WideInt number) {
  if (INT32_MIN <= number && number <= INT32_MAX) return Type::kInt32;
  return number <= INT64_MAX ? Type::kInt64 : Type::kUInt64;
}

}  // namespace kiln::python
