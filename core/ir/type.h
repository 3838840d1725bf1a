// Types: the scalars of types.def, vectors of them, and pointers to either.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace kiln {

inline constexpr int kMaxLanes = 1024;

class Type {
 public:
  enum class Scalar : uint8_t {
#define KILN_TYPE(id, ...) id,
#include "core/ir/types.def"
  };
  using enum Scalar;

  constexpr Type(Scalar scalar = kVoid) : scalar_(scalar) {}

  // Of the type itself, of its lanes, or of what it points to.
  constexpr Scalar scalar() const { return scalar_; }
  constexpr bool is_pointer() const { return is_pointer_; }
  constexpr bool is_vector() const { return lanes() > 1; }
  constexpr int lanes() const { return is_pointer_ ? 1 : lanes_; }

  // The type of one lane. Anything but a vector is its own element.
  constexpr Type element() const { return is_pointer_ ? *this : Type(scalar_); }
  constexpr Type WithLanes(int lanes) const {
    return is_pointer_ ? *this : Type(scalar_, lanes, false);
  }
  // A pointer to void is TVM's untyped "handle".
  constexpr Type Pointer() const { return {scalar_, lanes_, true}; }
  constexpr Type pointee() const { return {scalar_, lanes_, false}; }

  constexpr bool operator==(const Type&) const = default;
  template <typename H>
  friend H AbslHashValue(H state, Type type) {
    return H::combine(std::move(state), type.scalar_, type.is_pointer_, type.lanes_);
  }

 private:
  constexpr Type(Scalar scalar, int lanes, bool is_pointer)
      : scalar_(scalar), is_pointer_(is_pointer), lanes_(static_cast<uint16_t>(lanes)) {}

  Scalar scalar_;
  bool is_pointer_ = false;
  uint16_t lanes_ = 1;
};

inline constexpr Type kHandleType = Type(Type::kVoid).Pointer();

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

constexpr const TypeInfo& Info(Type type) { return kTypes[static_cast<int>(type.scalar())]; }
// Of all lanes together. Not for pointers.
constexpr int Bits(Type type) { return Info(type).bits * type.lanes(); }
constexpr int Bytes(Type type) { return (Info(type).bits + 7) / 8 * type.lanes(); }

// These hold of scalars alone. Ask them of a vector's element().
constexpr bool IsScalar(Type type) { return type == type.scalar() && type != Type::kVoid; }
constexpr TypeClass ClassOf(Type type) {
  return IsScalar(type) ? Info(type).type_class : TypeClass::kVoid;
}
constexpr bool IsFloat(Type type) { return ClassOf(type) == TypeClass::kFloat; }
constexpr bool IsSigned(Type type) { return ClassOf(type) == TypeClass::kSigned; }
constexpr bool IsUnsigned(Type type) { return ClassOf(type) == TypeClass::kUnsigned; }
constexpr bool IsInteger(Type type) { return IsSigned(type) || IsUnsigned(type); }
// CPUs compute with these in float32.
constexpr bool IsNarrowFloat(Type type) { return IsFloat(type) && Bits(type) < 32; }

// "float32", "float32x4", "float32*" or "handle".
std::string Name(Type type);
// Any type that a value can have, so not "void". Also reads TVM's "uint1" and "xvscalex4".
std::optional<Type> ParseType(std::string_view name);
// The types that a tensor can have.
std::optional<Type> ParseScalarType(std::string_view name);

// The unsigned integer type of that many bytes, or void.
constexpr Type UnsignedType(int bytes) {
  for (const TypeInfo& info : kTypes) {
    if (IsUnsigned(info.type) && Bytes(info.type) == bytes) return info.type;
  }
  return Type::kVoid;
}
constexpr Type StorageType(Type type) { return UnsignedType(Bytes(type)); }

// The scalar type in which elements of `a` and `b` meet: float beats integer, then wider wins, then
// unsigned, then the longer mantissa.
constexpr Type Promote(Type a, Type b) {
  a = a.element(), b = b.element();
  if (IsFloat(a) != IsFloat(b)) return IsFloat(a) ? a : b;
  if (Bits(a) != Bits(b)) return Bits(a) > Bits(b) ? a : b;
  if (IsFloat(a)) return Info(a).mantissa_bits >= Info(b).mantissa_bits ? a : b;
  return IsUnsigned(a) ? a : b;
}

}  // namespace kiln
