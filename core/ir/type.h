// The scalar types, each declared once in types.def.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace kiln {

enum class Type : uint8_t {
#define KILN_TYPE(id, ...) id,
#include "core/ir/types.def"
};

enum class TypeClass : uint8_t { kVoid, kBool, kSigned, kUnsigned, kFloat };

struct TypeInfo {
  Type type;
  std::string_view name;
  TypeClass type_class;
  int bits;
  int mantissa_bits = 0;
  // Without infinities, the top exponent holds finite values and only all ones is NaN.
  bool has_infinity = true;
};

inline constexpr TypeInfo kTypes[] = {
#define KILN_TYPE(id, ...) {Type::id, __VA_ARGS__},
#include "core/ir/types.def"
};

constexpr const TypeInfo& Info(Type type) { return kTypes[static_cast<int>(type)]; }
constexpr std::string_view Name(Type type) { return Info(type).name; }
constexpr int Bits(Type type) { return Info(type).bits; }
constexpr int Bytes(Type type) { return (Bits(type) + 7) / 8; }
constexpr bool IsFloat(Type type) { return Info(type).type_class == TypeClass::kFloat; }
constexpr bool IsSigned(Type type) { return Info(type).type_class == TypeClass::kSigned; }
constexpr bool IsUnsigned(Type type) { return Info(type).type_class == TypeClass::kUnsigned; }
constexpr bool IsInteger(Type type) { return IsSigned(type) || IsUnsigned(type); }
// CPUs compute with these in float32.
constexpr bool IsNarrowFloat(Type type) { return IsFloat(type) && Bits(type) < 32; }

// Any type that a value can have, so not "void".
constexpr std::optional<Type> ParseType(std::string_view name) {
  for (const TypeInfo& info : std::span(kTypes).subspan(1)) {
    if (info.name == name) return info.type;
  }
  return std::nullopt;
}

// The unsigned integer type that is as wide as `type` is in memory.
constexpr Type StorageType(Type type) {
  for (const TypeInfo& info : kTypes) {
    if (IsUnsigned(info.type) && Bytes(info.type) == Bytes(type)) return info.type;
  }
  return Type::kVoid;
}

// The type in which operands of `a` and `b` meet: float beats integer, then wider wins, then
// unsigned, then the longer mantissa.
constexpr Type Promote(Type a, Type b) {
  if (IsFloat(a) != IsFloat(b)) return IsFloat(a) ? a : b;
  if (Bits(a) != Bits(b)) return Bits(a) > Bits(b) ? a : b;
  if (IsFloat(a)) return Info(a).mantissa_bits >= Info(b).mantissa_bits ? a : b;
  return IsUnsigned(a) ? a : b;
}

}  // namespace kiln
