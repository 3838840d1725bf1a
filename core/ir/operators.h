// The table of operators, expanded from operators.def.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/ir/node.h"
#include "core/ir/value.h"

namespace kiln {

enum class Op : uint8_t {
#define KILN_OPERATOR(id, ...) id,
#include "core/ir/operators.def"
};

inline constexpr size_t kOperatorCount =
    std::initializer_list<Op>{
#define KILN_OPERATOR(id, ...) Op::id,
#include "core/ir/operators.def"
    }
        .size();

enum class Effect : uint8_t {
  kPure,
  // Pure, but an operand after the first is evaluated only if the result needs it.
  kLazy,
  // May stop the kernel, so it may be dropped but never speculated.
  kFaults,
};

// All operands have one type, but for a leading condition.
struct OperatorSignature {
  enum Operands : uint8_t { kAny, kNumbers, kFloats, kIntegers, kIntegersOrBools, kBools };
  enum Result : uint8_t { kSame, kBool, kInt32, kGiven };

  size_t arity;
  Operands operands;
  Result result = kSame;
  bool has_condition = false;
};

struct OperatorInfo {
  // Scripts call it as T.name.
  std::string_view name;
  OperatorSignature signature;
  std::string_view doc;
  // The meaning, for the interpreter and for folding. Null if it needs the state of a launch.
  Value (*evaluate)(Type result, std::span<const Value> args) = nullptr;

  // The lowerings, of which the first that applies is used. With none, each back end has its own.
  // `expand` says the same in simpler operators, or gives null.
  Node (*expand)(std::span<const Node> args) = nullptr;
  std::string_view llvm_intrinsic;
  // The C function for float64; float32 adds an "f".
  std::string_view libm;

  Effect effect = Effect::kPure;
  // Made by passes, and refused in input.
  bool internal = false;
};

std::span<const OperatorInfo> Operators();
inline const OperatorInfo& Info(Op op) { return Operators()[static_cast<size_t>(op)]; }
std::optional<Op> FindOperator(std::string_view name);

}  // namespace kiln
