#include "core/ir/value.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace kiln {
namespace {

uint64_t EncodeNarrow(Type type, double number) {
  const FloatFormat format(type);
  const uint64_t sign = std::signbit(number) ? format.sign : 0;
  if (std::isnan(number)) return sign | format.nan;
  if (std::isinf(number)) return sign | format.overflow;
  const int exponent = std::max(std::ilogb(number), 1 - format.bias);
  // Counting in units of the last place lets a carry run into the exponent by itself.
  const auto units = static_cast<uint64_t>(
      std::nearbyint(std::ldexp(std::fabs(number), format.mantissa_bits - exponent)));
  const uint64_t below = static_cast<uint64_t>(exponent + format.bias - 1) << format.mantissa_bits;
  return sign | std::min(below + units, format.overflow);
}

double DecodeNarrow(Type type, uint64_t bits) {
  const FloatFormat format(type);
  const uint64_t magnitude = bits & (format.sign - 1);
  const double sign = (bits & format.sign) != 0 ? -1 : 1;
  if (magnitude == format.overflow && Info(type).has_infinity) return sign * INFINITY;
  if (magnitude >= format.overflow) return std::copysign(NAN, sign);
  const int exponent = std::max(static_cast<int>(magnitude >> format.mantissa_bits), 1);
  const uint64_t units = magnitude - (static_cast<uint64_t>(exponent - 1) << format.mantissa_bits);
  return sign *
         std::ldexp(static_cast<double>(units), exponent - format.bias - format.mantissa_bits);
}

}  // namespace

Value Value::FromBits(Type type, uint64_t bits) {
  if (type == Type::kBool) return {type, bits != 0};
  const int unused = (64 - Bits(type)) % 64;
  bits <<= unused;
  return {type, IsSigned(type) ? static_cast<int64_t>(bits) >> unused : bits >> unused};
}

Value Value::FromDouble(Type type, double number) {
  if (type == Type::kFloat64) return {type, std::bit_cast<uint64_t>(number)};
  if (type == Type::kFloat32) return {type, std::bit_cast<uint32_t>(static_cast<float>(number))};
  if (IsFloat(type)) return {type, EncodeNarrow(type, number)};
  if (type == Type::kBool) return {type, number != 0};
  if (std::isnan(number)) return {type, 0};
  const auto whole = static_cast<WideInt>(std::clamp(number, -0x1p64, 0x1p64));
  return FromInt(type, std::clamp(whole, Lowest(type).AsInt(), Highest(type).AsInt()));
}

Value Value::FromInt(Type type, WideInt number) {
  if (type == Type::kFloat64) return FromDouble(type, static_cast<double>(number));
  if (IsFloat(type)) return FromDouble(type, static_cast<float>(number));
  return FromBits(type, static_cast<uint64_t>(number));
}

Value Value::Highest(Type type) {
  if (IsFloat(type)) return {type, FloatFormat(type).overflow - 1};
  return {type, UINT64_MAX >> (64 - Bits(type) + IsSigned(type))};
}

Value Value::Lowest(Type type) {
  if (IsFloat(type)) return {type, Highest(type).bits | FloatFormat(type).sign};
  return {type, IsSigned(type) ? ~Highest(type).bits : 0};
}

double Value::AsDouble() const {
  if (type == Type::kFloat64) return std::bit_cast<double>(bits);
  if (type == Type::kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return IsFloat(type) ? DecodeNarrow(type, bits) : static_cast<double>(AsInt());
}

Value Value::ConvertTo(Type other) const {
  if (other == type) return *this;
  return IsFloat(type) ? FromDouble(other, AsDouble()) : FromInt(other, AsInt());
}

}  // namespace kiln
