// A scalar of any type, and the conversions between them that every target must reproduce.
#pragma once

#include <cstdint>

#include "core/ir/type.h"

namespace kiln {

// Holds any value of any integer type.
using WideInt = __int128;

struct Value {
  Type type = Type::kVoid;
  // An integer extended to 64 bits, or a float's own encoding.
  uint64_t bits = 0;

  // Keeps as many low bits as the type has. Any bits but zero make a bool true.
  static Value FromBits(Type type, uint64_t bits);
  // To a float type, rounds to nearest even. To an integer type, truncates and saturates, and NaN
  // gives 0.
  static Value FromDouble(Type type, double number);
  // To an integer type, wraps. To a narrow float, rounds to float32 first.
  static Value FromInt(Type type, WideInt number);
  // The finite extremes.
  static Value Lowest(Type type);
  static Value Highest(Type type);

  WideInt AsInt() const { return IsSigned(type) ? WideInt{static_cast<int64_t>(bits)} : bits; }
  double AsDouble() const;
  Value ConvertTo(Type other) const;

  bool operator==(const Value&) const = default;
};

// The layout of a float type's encoding.
struct FloatFormat {
  explicit constexpr FloatFormat(Type type)
      : mantissa_bits(Info(type).mantissa_bits),
        exponent_bits(Bits(type) - 1 - mantissa_bits),
        bias((1 << (exponent_bits - 1)) - 1),
        sign(uint64_t{1} << (Bits(type) - 1)),
        overflow(Info(type).has_infinity ? (sign - 1) >> mantissa_bits << mantissa_bits : sign - 1),
        nan(overflow | uint64_t{1} << (mantissa_bits - 1)) {}

  int mantissa_bits, exponent_bits, bias;
  uint64_t sign;
  // The first magnitude past the finite ones: infinity, or NaN in a type without it.
  uint64_t overflow;
  uint64_t nan;
};

}  // namespace kiln
