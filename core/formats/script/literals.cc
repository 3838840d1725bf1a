#include "core/formats/script/literals.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "core/formats/script/constants.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/syntax/parser.h"

namespace kiln::script {
namespace {

// Well inside WideInt, so that no sum, quotient or negation can overflow it.
constexpr int kIntegerBits = 126;
constexpr WideInt kIntegerLimit = WideInt{1} << kIntegerBits;

std::optional<WideInt> Bounded(WideInt number) {
  return -kIntegerLimit < number && number < kIntegerLimit ? std::optional(number) : std::nullopt;
}

std::optional<WideInt> Multiply(WideInt a, WideInt b) {
  WideInt product = 0;
  return __builtin_mul_overflow(a, b, &product) ? std::nullopt : Bounded(product);
}

std::optional<WideInt> Power(WideInt base, WideInt exponent) {
  // Only -1, 0 and 1 survive such an exponent, and for them its parity is all that counts.
  exponent = std::min(exponent, kIntegerBits + exponent % 2);
  std::optional<WideInt> power = 1;
  for (; exponent > 0 && power; --exponent) power = Multiply(*power, base);
  return power;
}

int RadixOf(std::string_view text) {
  if (text.size() < 3 || text[0] != '0') return 10;
  const char mark = absl::ascii_tolower(text[1]);
  return mark == 'x' ? 16 : mark == 'o' ? 8 : mark == 'b' ? 2 : 10;
}

int DigitOf(char c) {
  return absl::ascii_isdigit(c) ? c - '0' : absl::ascii_isalpha(c) ? (c | 0x20) - 'a' + 10 : 99;
}

WideInt IntegerOf(const Operand& number) {
  return number.Is<bool>() ? *number.As<bool>() : *number.As<WideInt>();
}

template <typename Number>
std::optional<bool> Compare(Op op, Number a, Number b) {
  switch (op) {
    case Op::kEq:
      return a == b;
    case Op::kNe:
      return a != b;
    case Op::kLt:
      return a < b;
    case Op::kLe:
      return a <= b;
    case Op::kGt:
      return a > b;
    case Op::kGe:
      return a >= b;
    default:
      return std::nullopt;
  }
}

std::optional<double> ComputeFloat(Op op, double a, double b) {
  const auto remainder = [&] {
    const double truncated = std::fmod(a, b);
    return truncated != 0 && (truncated < 0) != (b < 0) ? truncated + b : truncated;
  };
  switch (op) {
    case Op::kAdd:
      return a + b;
    case Op::kSub:
      return a - b;
    case Op::kMul:
      return a * b;
    case Op::kDiv:
      return a / b;
    case Op::kPow:
      return std::pow(a, b);
    case Op::kFloorDiv:
      return std::round((a - remainder()) / b);
    case Op::kFloorMod:
      return remainder();
    default:
      return std::nullopt;
  }
}

std::optional<WideInt> ComputeInteger(Op op, WideInt a, WideInt b) {
  switch (op) {
    case Op::kAdd:
      return Bounded(a + b);
    case Op::kSub:
      return Bounded(a - b);
    case Op::kMul:
      return Multiply(a, b);
    case Op::kPow:
      return Power(a, b);
    case Op::kFloorDiv:
      return (a - (a % b + b) % b) / b;
    case Op::kFloorMod:
      return (a % b + b) % b;
    case Op::kBitAnd:
      return Bounded(a & b);
    case Op::kBitOr:
      return a | b;
    case Op::kBitXor:
      return Bounded(a ^ b);
    case Op::kShiftLeft:
      return Multiply(a, WideInt{1} << std::min<WideInt>(b, kIntegerBits));
    case Op::kShiftRight:
      return a >> std::min<WideInt>(b, kIntegerBits);
    default:
      return std::nullopt;
  }
}

// Fills in the fields of an f-string.
std::string_view Interpolate(Context& context, const Syntax& literal, std::string_view text) {
  std::string filled;
  for (size_t i = 0; i < text.size() && !context.failed(); ++i) {
    const bool is_doubled =
        (text[i] == '{' || text[i] == '}') && text.substr(i + 1).starts_with(text[i]);
    if (text[i] != '{' || is_doubled) {
      filled += text[i];
      i += is_doubled;
      continue;
    }
    const size_t end = text.find_first_of(":}", i);
    if (end == std::string_view::npos || text[end] == ':') {
      context.Fail(literal, kBadLiteral, "a field of an f-string must be an expression in braces");
      break;
    }
    context.Spend(literal, end - i);
    const Syntax& field = ParseQuoted(text.substr(i + 1, end - i - 1), literal.location,
                                      context.arena, context.reporter);
    filled += Spell(context, Elaborate(context, field));
    i = end;
  }
  return context.MakeText(literal, filled);
}

// Read once, a literal costs no more than the source, which may be mostly weights.
std::string_view KeepDecoded(Context& context, const Syntax& literal, std::string_view text) {
  if (context.place.IsRepeated()) return context.MakeText(literal, text);
  return {context.Keep<char>(text), text.size()};
}

// The text of one literal, without its prefix, quotes and escapes.
std::string_view Unquote(Context& context, const Syntax& literal, std::string_view text,
                         bool is_raw) {
  const size_t width = text.size() >= 6 && text[1] == text[0] ? 3 : 1;
  text = text.substr(width, text.size() - 2 * width);
  if (text.find_first_of("\\\r") == std::string_view::npos) return text;

  if (is_raw) {
    return KeepDecoded(context, literal, absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}}));
  }
  // Python's \x takes two digits and gives a character, where C's takes any number and gives a
  // byte.
  const std::string as_c = absl::StrReplaceAll(text, {{"\\\\", "\\\\"},
                                                      {"\\\r\n", ""},
                                                      {"\\\r", ""},
                                                      {"\\\n", ""},
                                                      {"\r\n", "\n"},
                                                      {"\r", "\n"},
                                                      {"\\x", "\\u00"}});
  std::string decoded;
  if (!absl::CUnescape(as_c, &decoded) || ValidPrefix(decoded).size() != decoded.size()) {
    context.Fail(literal, kBadLiteral,
                 "the string has an escape that is unknown, or that is not UTF-8");
  }
  return KeepDecoded(context, literal, decoded);
}

std::string_view Decode(Context& context, const Syntax& literal) {
  const std::string_view prefix = literal.text.substr(0, literal.text.find_first_of("\"'"));
  const auto has = [&](std::string_view letter) {
    return prefix.find_first_of(letter) != std::string_view::npos;
  };
  if (has("bB")) context.Fail(literal, kUnsupported, "byte strings are not supported");
  const std::string_view text =
      Unquote(context, literal, literal.text.substr(prefix.size()), has("rR"));
  return has("fF") ? Interpolate(context, literal, text) : text;
}

}  // namespace

Meaning EvaluateNumber(Context& context, const Syntax& literal) {
  const std::string_view text = literal.text;
  const int radix = RadixOf(text);
  if (radix == 10 &&
      std::ranges::any_of(text, [](char c) { return c == '.' || DigitOf(c) == 14; })) {
    double number = 0;
    if (absl::SimpleAtod(absl::StrReplaceAll(text, {{"_", ""}}), &number)) return number;
    return context.Fail(literal, kBadLiteral, "'", text, "' is not a number");
  }
  WideInt number = 0;
  for (const char c : text.substr(radix == 10 ? 0 : 2)) {
    if (c == '_') continue;
    if (DigitOf(c) >= radix)
      return context.Fail(literal, kBadLiteral, "'", text, "' is not a number");
    if (number >= kIntegerLimit / 16)
      return context.Fail(literal, kBadLiteral, "the integer is too large");
    number = number * radix + DigitOf(c);
  }
  return number;
}

Meaning EvaluateString(Context& context, const Syntax& literal) {
  if (literal.children.empty()) return Decode(context, literal);
  std::string joined(Decode(context, literal));
  for (const Syntax* next : literal.children) joined += Decode(context, *next);
  return context.MakeText(literal, joined);
}

double FloatOf(const Operand& number) {
  return number.Is<double>() ? *number.As<double>() : static_cast<double>(IntegerOf(number));
}

Meaning ComputeInPython(Context& context, const Syntax& at, Op op, const Operand& left,
                        const Operand& right) {
  if ((op == Op::kDiv || op == Op::kFloorDiv || op == Op::kFloorMod) && FloatOf(right) == 0) {
    return context.Fail(at, kBadConstant, "division by zero");
  }
  if (left.Is<double>() || right.Is<double>() || op == Op::kDiv ||
      (op == Op::kPow && FloatOf(right) < 0)) {
    const double a = FloatOf(left), b = FloatOf(right);
    if (const std::optional<bool> truth = Compare(op, a, b)) return *truth;
    if (const std::optional<double> result = ComputeFloat(op, a, b)) return *result;
    return context.Fail(at, kBadConstant, "'", at.text, "' takes integers, not floats");
  }
  const WideInt a = IntegerOf(left), b = IntegerOf(right);
  if (const std::optional<bool> truth = Compare(op, a, b)) return *truth;
  if ((op == Op::kShiftLeft || op == Op::kShiftRight) && b < 0) {
    return context.Fail(at, kBadConstant, "the count of a shift is negative");
  }
  const std::optional<WideInt> result = ComputeInteger(op, a, b);
  if (!result) return context.Fail(at, kBadConstant, "the integer is too large");
  const bool is_logic = left.Is<bool>() && right.Is<bool>() &&
                        (op == Op::kBitAnd || op == Op::kBitOr || op == Op::kBitXor);
  return is_logic ? Meaning(*result != 0) : *result;
}

}  // namespace kiln::script
