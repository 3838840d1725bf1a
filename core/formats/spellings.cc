#include "core/formats/spellings.h"

#include <cmath>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/ir/builder.h"

namespace kiln {
namespace {

// A derived operator is built as TVM builds it, so that a script and its JSON agree.
using Derived = absl::StatusOr<Expr>;

Derived Itself(Op /*op*/, Nodes args) { return args[0]; }

Derived Dropped(Op /*op*/, Nodes args) { return MakeBool(args[0].store(), true); }

Derived Rounded(Op op, Nodes args) {
  return IsFloat(args[0].type()) ? PromoteAndApply(op, std::move(args)) : args[0];
}

template <Op kOnFloats>
Derived Truncating(Op op, Nodes args) {
  const bool on_floats = IsFloat(Promote(args[0].type(), args[1].type()));
  return PromoteAndApply(on_floats ? kOnFloats : op, std::move(args));
}

Derived Magnitude(Op op, Nodes args) {
  const Expr x = args[0];
  if (IsFloat(x.type())) return Apply(op, {x});
  return IsSigned(x.type()) ? Select(Ge(x, 0), x, Like(x, 0) - x) : x;
}

Expr IsInfinite(Expr x) {
  if (!IsFloat(x.type())) return MakeBool(x.store(), false);
  return Apply(Op::kAnd,
               {Eq(Apply(Op::kAbs, {x}), INFINITY), Apply(Op::kNot, {Apply(Op::kIsNan, {x})})});
}

Derived Infinite(Op /*op*/, Nodes args) { return IsInfinite(args[0]); }

Derived Finite(Op /*op*/, Nodes args) {
  const Expr x = args[0];
  if (!IsFloat(x.type())) return MakeBool(x.store(), true);
  return Apply(Op::kAnd,
               {Apply(Op::kNot, {IsInfinite(x)}), Apply(Op::kNot, {Apply(Op::kIsNan, {x})})});
}

Derived DividedUp(Op op, Nodes args) {
  const Derived down = PromoteAndApply(op, std::move(args));
  if (!down.ok()) return down.status();
  const Expr a = down->children()[0], b = down->children()[1];
  if (IsUnsigned(b.type()) || ConstantInt(b) > 0) return FloorDiv(a + b - 1, b);
  // TVM's form is wrong for a negative divisor.
  return Like(a, 0) - FloorDiv(Like(a, 0) - a, b);
}

constexpr Spelling kSpellings[] = {
    {"Add", Op::kAdd},
    {"Sub", Op::kSub},
    {"Mul", Op::kMul},
    {"Div", Op::kTruncDiv, Truncating<Op::kDiv>},
    {"div", Op::kTruncDiv, Truncating<Op::kDiv>},
    {"Mod", Op::kTruncMod, Truncating<Op::kFmod>},
    {"truncmod", Op::kTruncMod, Truncating<Op::kFmod>},
    {"FloorDiv", Op::kFloorDiv},
    {"FloorMod", Op::kFloorMod},
    {"ceildiv", Op::kFloorDiv, DividedUp},
    {"Min", Op::kMin},
    {"Max", Op::kMax},
    {"EQ", Op::kEq},
    {"NE", Op::kNe},
    {"LT", Op::kLt},
    {"LE", Op::kLe},
    {"GT", Op::kGt},
    {"GE", Op::kGe},
    {"BitwiseAnd", Op::kBitAnd},
    {"BitwiseOr", Op::kBitOr},
    {"BitwiseXor", Op::kBitXor},
    {"BitwiseNot", Op::kBitNot},
    {"LShift", Op::kShiftLeft},
    {"RShift", Op::kShiftRight},
    {"power", Op::kPow},
    {"floor", Op::kFloor, Rounded},
    {"ceil", Op::kCeil, Rounded},
    {"trunc", Op::kTrunc, Rounded},
    {"round", Op::kRound, Rounded},
    {"nearbyint", Op::kNearbyint, Rounded},
    {"abs", Op::kAbs, Magnitude},
    {"isinf", Op::kIsNan, Infinite},
    {"isfinite", Op::kIsNan, Finite},
    {"likely", Op::kNot, Itself},
    {"ignore_loop_partition", Op::kNot, Itself},
    {"assume", Op::kNot, Dropped},
};

SpellingMap AllSpellings() {
  SpellingMap all;
  for (const Spelling& spelling : kSpellings) all.emplace(spelling.name, spelling);
  for (size_t i = 0; i < kOperatorCount; ++i) {
    const OperatorInfo& info = Operators()[i];
    if (info.internal || info.signature.result == OperatorSignature::kGiven) continue;
    all.emplace(info.name, Spelling{info.name, static_cast<Op>(i)});
  }
  return all;
}

}  // namespace

absl::StatusOr<Expr> Spelling::Apply(Nodes args) const {
  if (const size_t arity = Info(op).signature.arity; args.size() != arity) {
    return absl::InvalidArgumentError(absl::StrCat(
        name, " takes ", arity, arity == 1 ? " argument" : " arguments", ", not ", args.size()));
  }
  return (derive != nullptr ? derive : PromoteAndApply)(op, std::move(args));
}

const SpellingMap& Spellings() {
  static const absl::NoDestructor<SpellingMap> kAll(AllSpellings());
  return *kAll;
}

bool LaunchesThreads(std::string_view key) {
  return key == "tirx.device_entry" || key == "thread_extent" || key == "virtual_thread";
}

bool IsVectorType(std::string_view name) {
  const size_t lanes = name.find('x');
  return lanes != std::string_view::npos && ParseType(name.substr(0, lanes)).has_value();
}

std::string WhyNotAType(std::string_view name) {
  if (IsVectorType(name)) return absl::StrCat("Kiln does not support vector types ('", name, "')");
  std::string message = absl::StrCat("unknown dtype '", name, "'; Kiln has");
  for (const TypeInfo& info : std::span(kTypes).subspan(1)) {
    absl::StrAppend(&message, " ", info.name);
  }
  return message;
}

}  // namespace kiln
