// Makes well-typed nodes. Nothing here does algebra, so a digest sees what was written.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/nodes.h"
#include "core/ir/value.h"

namespace kiln {

// Loop counters, indices and sizes have this type once a function is normalised.
inline constexpr Type kIndexType = Type::kInt64;

inline Value ValueOf(Constant constant) { return {constant.type(), constant.bits()}; }
// The value of a constant of an integer type, if it fits.
std::optional<int64_t> ConstantInt(Expr expr);

Expr MakeConstant(Store& store, Value value);
Expr MakeInt(Store& store, int64_t number, Type type = kIndexType);
Expr MakeBool(Store& store, bool truth);
// A constant of the same type as `like`.
Expr Like(Expr like, double number);

Var MakeVar(Store& store, std::string_view name, Type type = kIndexType, uint32_t origin = 0);
Buffer MakeBuffer(Store& store, std::string_view name, Type type, Nodes shape,
                  std::string_view scope = "global");
Expr MakeLoad(Buffer buffer, Nodes indices);

// The type of `op` on exactly these operands, or why it does not take them. `given` is the result
// type of a conversion.
absl::StatusOr<Type> ResultType(Op op, std::span<const Node> args, Type given = Type::kVoid);
// Promotes the operands as the language does, then applies `op`. For readers of user input.
absl::StatusOr<Expr> PromoteAndApply(Op op, Nodes args);
// For passes: the operands must fit already.
Expr Apply(Op op, Nodes args);

// `expr` itself if it has the type, and a constant for a constant.
Expr Convert(Type type, Expr expr);
Expr Reinterpret(Type type, Expr expr);
Expr Select(Expr condition, Expr then_value, Expr else_value);

#define KILN_BINARY(function, op)                                               \
  inline Expr function(Expr a, Expr b) { return Apply(op, {a, b}); }            \
  template <typename Number>                                                    \
    requires std::is_arithmetic_v<Number>                                       \
  Expr function(Expr a, Number b) {                                             \
    if constexpr (std::is_integral_v<Number>) {                                 \
      return function(a, MakeConstant(a.store(), Value::FromInt(a.type(), b))); \
    } else {                                                                    \
      return function(a, Like(a, b));                                           \
    }                                                                           \
  }
KILN_BINARY(operator+, Op::kAdd)
KILN_BINARY(operator-, Op::kSub)
KILN_BINARY(operator*, Op::kMul)
KILN_BINARY(operator/, Op::kDiv)
KILN_BINARY(operator&, Op::kBitAnd)
KILN_BINARY(operator|, Op::kBitOr)
KILN_BINARY(operator^, Op::kBitXor)
KILN_BINARY(ShiftLeft, Op::kShiftLeft)
KILN_BINARY(ShiftRight, Op::kShiftRight)
KILN_BINARY(FloorDiv, Op::kFloorDiv)
KILN_BINARY(FloorMod, Op::kFloorMod)
KILN_BINARY(Min, Op::kMin)
KILN_BINARY(Max, Op::kMax)
KILN_BINARY(Eq, Op::kEq)
KILN_BINARY(Ne, Op::kNe)
KILN_BINARY(Lt, Op::kLt)
KILN_BINARY(Le, Op::kLe)
KILN_BINARY(Gt, Op::kGt)
KILN_BINARY(Ge, Op::kGe)
#undef KILN_BINARY

inline Expr CeilDiv(Expr a, int64_t b) { return FloorDiv(a + (b - 1), b); }
// 1 for no factors.
Expr Product(Store& store, std::span<const Node> factors);

// Converts `value` to the buffer's type.
Stmt MakeAssign(Buffer buffer, Nodes indices, Expr value, uint32_t origin = 0);
// Drops nulls and splices nested sequences, which is sound because each name is bound once.
// Gives a lone statement as it is, unless it declares something.
Stmt MakeSeq(Store& store, std::span<const Node> statements);
inline Stmt MakeSeq(Store& store, std::initializer_list<Node> statements) {
  return MakeSeq(store, std::span(statements.begin(), statements.end()));
}
// A loop from 0.
Stmt MakeFor(Var var, Expr extent, Stmt body, LoopKind kind = LoopKind::kSerial);
// `loop` with this annotation alone.
Stmt Annotate(For loop, std::string_view key, Expr value);
Stmt MakeIf(Expr condition, Stmt then_body, Stmt else_body = {});
Stmt MakeAllocate(Buffer buffer);

// The value of Function::symbols for these parameters.
Nodes FindSymbols(std::span<const Node> parameters);
Function WithBody(Function function, Stmt body);
// Whether the function promises that no written tensor overlaps another.
bool IsNoalias(Function function);

}  // namespace kiln
