#include "core/ir/operators.h"

#include <bit>
#include <cmath>
#include <functional>

#include "core/ir/expansions.h"

namespace kiln {
namespace {

using Args = std::span<const Value>;
using S = OperatorSignature;

constexpr S kArithmetic = {2, S::kNumbers};
constexpr S kAnyBinary = {2, S::kAny};
constexpr S kFloatUnary = {1, S::kFloats};
constexpr S kFloatBinary = {2, S::kFloats};
constexpr S kIntegerBinary = {2, S::kIntegers};
constexpr S kBitwise = {2, S::kIntegersOrBools};
constexpr S kComparison = {2, S::kAny, S::kBool};
constexpr S kChoice = {3, S::kAny, S::kSame, true};

// Floats are computed in double and rounded once more, which is exact for + - * / and sqrt.
template <auto kFunction>
Value Unary(Type type, Args args) {
  return Value::FromDouble(type, kFunction(args[0].AsDouble()));
}

template <auto kFunction>
Value Binary(Type type, Args args) {
  return Value::FromDouble(type, kFunction(args[0].AsDouble(), args[1].AsDouble()));
}

template <auto kFunction>
Value OnBits(Type type, Args args) {
  return Value::FromBits(type, kFunction(args[0].bits, args[1].bits));
}

template <auto kFunction>
Value Wrapping(Type type, Args args) {
  return IsFloat(type) ? Binary<kFunction>(type, args) : OnBits<kFunction>(type, args);
}

template <auto kFunction>
Value Dividing(Type type, Args args) {
  return Value::FromInt(type, args[1].bits == 0 ? 0 : kFunction(args[0].AsInt(), args[1].AsInt()));
}

template <auto kFunction>
Value Comparing(Type /*type*/, Args args) {
  return {Type::kBool, IsFloat(args[0].type) ? kFunction(args[0].AsDouble(), args[1].AsDouble())
                                             : kFunction(args[0].AsInt(), args[1].AsInt())};
}

template <auto kPrefersFirst>
Value Choosing(Type type, Args args) {
  return Comparing<kPrefersFirst>(type, args).bits != 0 ? args[0] : args[1];
}

template <auto kFunction>
Value Shifting(Type type, Args args) {
  const auto count = static_cast<int>(args[1].bits % Bits(type));
  return Value::FromInt(type, kFunction(args[0].AsInt(), count));
}

template <auto kFunction>
Value Counting(Type type, Args args) {
  const Value operand = args[0].ConvertTo(StorageType(args[0].type));
  return Value::FromInt(type, kFunction(operand.bits, Bits(operand.type)));
}

Value Choice(Type /*type*/, Args args) { return args[0].bits != 0 ? args[1] : args[2]; }

Value Complement(Type type, Args args) {
  return Value::FromBits(type, type == Type::kBool ? args[0].bits ^ 1 : ~args[0].bits);
}

Value Magnitude(Type type, Args args) {
  if (IsFloat(type)) return {type, args[0].bits & ~FloatFormat(type).sign};
  return args[0].AsInt() < 0 ? Value::FromInt(type, -args[0].AsInt()) : args[0];
}

Value FusedMultiplyAdd(Type type, Args args) {
  const double a = args[0].AsDouble(), b = args[1].AsDouble(), c = args[2].AsDouble();
  if (type == Type::kFloat64) return Value::FromDouble(type, std::fma(a, b, c));
  return Value::FromDouble(
      type, std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c)));
}

constexpr OperatorInfo kOperators[] = {
#define KILN_OPERATOR(id, ...) {__VA_ARGS__},
#include "core/ir/operators.def"
};

}  // namespace

std::span<const OperatorInfo> Operators() { return kOperators; }

std::optional<Op> FindOperator(std::string_view name) {
  for (size_t i = 0; i < kOperatorCount; ++i) {
    if (kOperators[i].name == name) return static_cast<Op>(i);
  }
  return std::nullopt;
}

}  // namespace kiln
