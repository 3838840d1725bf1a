// A derived operator is built as TVM builds it, so that a script and its JSON agree. Where that
// would repeat an operand that has an effect, it takes another form.
#include <cmath>

#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/rules/rules.h"

namespace kiln::rules {
namespace {

Type ElementOf(Expr x) { return x.type().element(); }
Expr Truth(Expr like, bool truth) {
  return Broadcast(MakeBool(like.store(), truth), like.type().lanes());
}
Expr Not(Expr x) { return Apply(Op::kNot, {x}); }

Built ByClass(const Application& use, Op on_floats, Op on_integers) {
  const bool floats = IsFloat(Promote(use.args[0].type(), use.args[1].type()));
  return MakePromotedCall({use.store, floats ? on_floats : on_integers, use.args});
}

Expr WideMagnitude(Expr x) {
  return Apply(Op::kAbs, {Convert(Type(Type::kFloat64).WithLanes(x.type().lanes()), x)});
}

absl::Status RefuseToRepeat(const Application& use) {
  return Refuse(use, "cannot take a call or an atomic here; give its result a name first");
}

Expr IsInfinite(Expr x) {
  if (x.has_effect()) return Eq(WideMagnitude(x), INFINITY);
  if (!IsFloat(ElementOf(x))) return Truth(x, false);
  return Apply(Op::kAnd, {Eq(Apply(Op::kAbs, {x}), INFINITY), Not(Apply(Op::kIsNan, {x}))});
}

std::optional<Op> FindCFunction(std::string_view name) {
  constexpr std::pair<std::string_view, Op> kInlined[] = {
      {"fabs", Op::kAbs}, {"fmin", Op::kMin}, {"fmax", Op::kMax}, {"rint", Op::kNearbyint}};
  for (const auto& [function, op] : kInlined) {
    if (function == name) return op;
  }
  for (const OperatorInfo& info : Operators()) {
    if (!name.empty() && info.libm == name) return FindOperator(info.name);
  }
  return std::nullopt;
}

Built CallAs(const Application& use, Op op, Nodes args) {
  const Built result = BuildCall(use.store, op, std::move(args));
  return result.ok() && use.given != Type::kVoid ? BuildConversion(use.given, *result) : result;
}

}  // namespace

Built Itself(const Application& use) { return use.args[0]; }

Built Nothing(const Application& use) { return MakeSeq(use.store, {}); }

Built Zero(const Application& use) {
  return MakeInt(use.store, 0, IsScalar(use.given.element()) ? use.given : Type::kInt32);
}

Built One(const Application& use) { return MakeInt(use.store, 1, Type::kInt32); }

Built Failure(const Application& use) {
  return Stmt(Assert::Make(
      use.store, {.condition = MakeBool(use.store, false), .message = Info(use.op).name}));
}

Built Rounded(const Application& use) {
  return IsFloat(ElementOf(use.args[0])) ? MakePromotedCall(use) : use.args[0];
}

Built Divided(const Application& use) { return ByClass(use, Op::kDiv, Op::kTruncDiv); }

Built Remainder(const Application& use) { return ByClass(use, Op::kFmod, Op::kTruncMod); }

Built DividedUp(const Application& use) {
  KILN_ASSIGN_OR_RETURN(const Node down, MakePromotedCall({use.store, Op::kFloorDiv, use.args}));
  const Expr a = down.children()[0], b = down.children()[1];
  if (ElementOf(b) != Type::kInt32 && ElementOf(b) != Type::kInt64) {
    // TVM's a + b - 1 would soon wrap in these.
    if (down.has_effect()) return RefuseToRepeat(use);
    return down + Convert(a.type(), Ne(FloorMod(a, b), 0));
  }
  if (ConstantInt(b) > 0) return FloorDiv(a + b - 1, b);
  // TVM's form is wrong for a negative divisor.
  return Like(a, 0) - FloorDiv(Like(a, 0) - a, b);
}

Built Magnitude(const Application& use) {
  const Expr x = use.args[0];
  if (IsFloat(ElementOf(x)) || (IsSigned(ElementOf(x)) && x.has_effect()))
    return Apply(Op::kAbs, {x});
  return IsSigned(ElementOf(x)) ? Select(Ge(x, 0), x, Like(x, 0) - x) : x;
}

Built FixedPointProduct(const Application& use) {
  if (use.args[2].has_effect() || use.args[3].has_effect()) return RefuseToRepeat(use);
  int lanes = 1;
  for (const Expr arg : use.args) lanes = std::max(lanes, arg.type().lanes());
  Nodes wide;
  for (const Expr arg : use.args) {
    KILN_ASSIGN_OR_RETURN(const Node converted, BuildConversion(kIndexType.WithLanes(lanes), arg));
    wide.push_back(converted);
  }
  const Expr zero = Like(wide[3], 0), shift = wide[2] + Max(zero - wide[3], zero);
  const Expr product = ShiftLeft(wide[0], Max(wide[3], zero)) * wide[1];
  const Expr half = ShiftRight(ShiftLeft(Like(zero, 1), shift), 1);
  return Convert(Type(Type::kInt32).WithLanes(lanes), ShiftRight(product + half, shift));
}

Built Converted(const Application& use) {
  if (use.given == Type::kVoid) return Refuse(use, "needs the type of its result");
  return BuildConversion(use.given, use.args[0]);
}

// Scripts may give the exponent as a float, and the number as an integer.
Built Scaled(const Application& use) {
  const auto in_class = [](Expr value, bool is_in_class, Type otherwise) {
    return is_in_class ? value : Convert(otherwise.WithLanes(value.type().lanes()), value);
  };
  const Expr x = use.args[0], n = use.args[1];
  return PromoteAndApply(use.op, {in_class(x, IsFloat(ElementOf(x)), Type::kFloat32),
                                  in_class(n, IsInteger(ElementOf(n)), Type::kInt32)});
}

Built Infinite(const Application& use) { return IsInfinite(use.args[0]); }

Built Finite(const Application& use) {
  const Expr x = use.args[0];
  if (x.has_effect()) return Lt(WideMagnitude(x), INFINITY);
  if (!IsFloat(ElementOf(x))) return Truth(x, true);
  return Apply(Op::kAnd, {Not(IsInfinite(x)), Not(Apply(Op::kIsNan, {x}))});
}

Built ExternalCall(const Application& use) {
  const std::string_view name = use.args[0].TextOf(0);
  // "erf" ends in an "f" of its own.
  std::optional<Op> op = FindCFunction(name);
  const Type type = op ? Type::kFloat64 : Type::kFloat32;
  if (!op) op = FindCFunction(absl::StripSuffix(name, "f"));
  if (!op) {
    return Refuse(use, "cannot call '", name, "': it reaches only the C library's mathematics");
  }
  Nodes args;
  for (const Node arg : use.args.subspan(1)) {
    const Built converted = BuildConversion(type.WithLanes(arg.type().lanes()), arg);
    if (!converted.ok()) return Refuse(use, converted.status().message());
    args.push_back(*converted);
  }
  return CallAs(use, *op, std::move(args));
}

Built IntrinsicCall(const Application& use) {
  const std::string_view name = use.args[0].TextOf(0);
  for (const OperatorInfo& info : Operators()) {
    // A suffix such as ".f32" only repeats the operands' type.
    std::string_view suffix = name;
    if (info.llvm_intrinsic.empty() || !absl::ConsumePrefix(&suffix, info.llvm_intrinsic) ||
        (!suffix.empty() && suffix[0] != '.')) {
      continue;
    }
    std::span<const Node> args = use.args.subspan(1);
    // Older versions of TVM put the number of operands first.
    if (args.size() == info.signature.parameters().size() + 1) args = args.subspan(1);
    const Op op = *FindOperator(info.name);
    return CallAs(use, op == Op::kMulAdd ? Op::kFma : op, {args.begin(), args.end()});
  }
  return Refuse(use, "cannot call '", name, "': no operator of Kiln's lowers to it");
}

}  // namespace kiln::rules
