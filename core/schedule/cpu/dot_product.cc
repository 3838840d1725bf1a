#include "core/schedule/cpu/dot_product.h"

#include <algorithm>
#include <utility>

namespace kiln {
namespace {

// The analysis recurses, so it leaves a larger factor alone.
constexpr uint32_t kMostFactorNodes = 2000;

struct Factor {
  Expr value, offset;
};

bool IsChoice(Expr expr) { return AsCall(expr, Op::kSelect) || AsCall(expr, Op::kIfThenElse); }

Interval RangeOf(Expr integer);

// As if the last operator did not wrap. Infinite if nothing is known.
Interval RangeBeforeWrapping(Expr integer) {
  if (const std::optional<int64_t> constant = ConstantInt(integer)) return Interval::Of(*constant);
  const std::span<const Node> args = integer.children();
  if (AsCall(integer, Op::kCast)) return IsInteger(args[0].type()) ? RangeOf(args[0]) : Interval();
  if (!integer.Is<Call>() || args.size() < 2 || !IsInteger(args[args.size() - 2].type())) return {};
  const Interval a = RangeOf(args[args.size() - 2]), b = RangeOf(args.back());
  if (IsChoice(integer)) return {std::min(a.low, b.low), std::max(a.high, b.high)};
  switch (Call(integer).op()) {
    case Op::kAdd:
      return a + b;
    case Op::kSub:
      return a + b * Interval::Of(-1);
    case Op::kMin:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::kMax:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::kBitAnd:
      return b.low >= 0 ? Interval{0, b.high} : Interval();
    default:
      return {};
  }
}

Interval RangeOf(Expr integer) {
  const Interval range = RangeBeforeWrapping(integer);
  return range.Fits(integer.type()) ? range : Interval::Of(integer.type());
}

// Without the conversions that change no value.
Expr Unwidened(Expr integer) {
  while (AsCall(integer, Op::kCast) && RangeBeforeWrapping(integer).Fits(integer.type())) {
    integer = integer.children()[0];
  }
  return integer;
}

// Vectors are as long as their widest type allows, so the widening is taken out.
Expr Narrowed(Expr integer, Type type) {
  integer = Unwidened(integer);
  if (!IsChoice(integer)) return Convert(type, integer);
  const std::span<const Node> args = integer.children();
  return Apply(Call(integer).op(), {args[0], Narrowed(args[1], type), Narrowed(args[2], type)});
}

// Null if it fits none of the types.
Expr AsOneOf(Expr integer, std::initializer_list<Type> types) {
  const Interval range = RangeOf(integer);
  const auto fits = std::ranges::find_if(types, [&](Type type) { return range.Fits(type); });
  return fits != types.end() ? Narrowed(integer, *fits) : Expr();
}

Factor NarrowInteger(Expr factor, const Axes& reduce) {
  const auto as_byte = [](Expr integer) { return AsOneOf(integer, {Type::kInt8, Type::kUInt8}); };
  if (const Expr byte = as_byte(factor)) return {byte};
  const Expr sum = Unwidened(factor);
  const bool subtracts = static_cast<bool>(AsCall(sum, Op::kSub));
  // A sum of 32 bits may wrap, since all that is done with it wraps alike.
  if ((subtracts || AsCall(sum, Op::kAdd)) &&
      (Bits(sum.type()) >= 32 || RangeBeforeWrapping(sum).Fits(sum.type()))) {
    const Expr byte = as_byte(sum.children()[0]);
    const Expr offset = Convert(Type::kInt32, sum.children()[1]);
    if (byte && !MentionsAny(offset, reduce) && !offset.may_fault()) {
      return {byte, subtracts ? Like(offset, 0) - offset : offset};
    }
  }
  return {AsOneOf(factor, {Type::kInt16})};
}

Expr NarrowFloat(Expr factor) {
  const bool widens = AsCall(factor, Op::kCast) && factor.children()[0].type() == Type::kBFloat16;
  return widens ? factor.children()[0] : Expr();
}

// What FlipSign made this of, or else the factor itself.
Expr Unflipped(Expr factor) {
  if (!AsCall(factor, Op::kCast) || Bytes(factor.type()) != 1) return factor;
  const Call flip = AsCall(factor.children()[0], Op::kBitXor);
  const bool flips = flip && Bytes(flip.type()) == 1 && flip == (flip.args()[0] ^ 0x80);
  return flips ? flip.args()[0] : factor;
}

Expr DotOfBytes(Expr sum, Expr a, Expr b, bool a_is_signed, bool b_is_signed) {
  return Apply(Op::kDotBytes, {sum, a, b, Like(sum, a_is_signed), Like(sum, b_is_signed)});
}

}  // namespace

Expr DotProduct::Zero() const {
  return MakeNumber(a.store(), 0, is_float() ? Type::kFloat32 : Type::kInt32);
}

void DotProduct::SwapFactors() {
  Transpose();
  std::swap(a_offset, b_offset);
}

void DotProduct::Widen() {
  for (Expr* factor : {&a, &b}) *factor = Convert(Type::kInt16, *factor);
}

Expr DotProduct::Dot(Expr sum, Expr word_a, Expr word_b) const {
  if (Bytes(a.type()) == 1) {
    return DotOfBytes(sum, word_a, word_b, IsSigned(a.type()), IsSigned(b.type()));
  }
  return Apply(is_float() ? Op::kDotBFloat16 : Op::kDotShorts, {sum, word_a, word_b});
}

Expr DotProduct::WithOffsets(Expr products, Expr sum_a, Expr sum_b, Expr steps) const {
  if (a_offset) products = products + a_offset * sum_b;
  if (!b_offset) return products;
  return products + b_offset * (a_offset ? sum_a + a_offset * Convert(Type::kInt32, steps) : sum_a);
}

std::optional<DotProduct> FindDotProduct(const CpuTarget& target, const Stage& stage) {
  const std::optional<Contraction> c = FindProduct(stage);
  if (!c || Bits(c->a.type()) != 32 ||
      std::max(c->a.tree_size(), c->b.tree_size()) > kMostFactorNodes) {
    return std::nullopt;
  }
  if (IsFloat(c->a.type()) && !target.dots_bfloat16) return std::nullopt;
  const auto narrow = [&](Expr factor) {
    return IsFloat(factor.type()) ? Factor{NarrowFloat(factor)}
                                  : NarrowInteger(factor, stage.reduce);
  };
  const Factor a = narrow(c->a), b = narrow(c->b);
  if (!a.value || !b.value) return std::nullopt;
  DotProduct product = {{a.value, b.value, c->batch, c->rows, c->columns}, a.offset, b.offset};
  if (Bytes(a.value.type()) != Bytes(b.value.type())) product.Widen();
  return product;
}

void FlipSign(Expr& factor, Expr& offset) {
  const bool is_signed = IsSigned(factor.type());
  factor = Convert(is_signed ? Type::kUInt8 : Type::kInt8, factor ^ 0x80);
  const Expr shift = MakeInt(factor.store(), is_signed ? -0x80 : 0x80, Type::kInt32);
  offset = offset ? offset + shift : shift;
}

Expr SumOfWord(Expr word, Type part) {
  const Expr zero = Like(word, 0);
  if (Bytes(part) == 2) return Apply(Op::kDotShorts, {zero, word, Like(word, 0x00010001)});
  return DotOfBytes(zero, word, Like(word, 0x01010101), IsSigned(part), !IsSigned(part));
}

Expr JoinSteps(int64_t steps, absl::FunctionRef<Expr(int64_t)> step) {
  Expr word;
  for (int64_t i = 0; i < steps; ++i) {
    const Expr part = step(i);
    const Expr bits = Convert(Type::kInt32, Reinterpret(StorageType(part.type()), part));
    word = i == 0 ? bits : word | ShiftLeft(bits, i * Bits(part.type()));
  }
  return word;
}

Words::Words(CpuPlanner& planner, Expr factor, const Axis& steps, const Axis& words) {
  const int64_t count = 4 / Bytes(factor.type());
  const auto at = [&](Expr expr, int64_t i) {
    return planner.Simplify(Substitute(expr, steps.var, words.var * count + i));
  };
  const auto place = [&](Load load) { return planner.Offset(load.buffer(), load.indices()); };
  const Expr source = Unflipped(factor);
  bool are_neighbours = source.Is<Load>() && !source.may_fault();
  for (int64_t i = 1; are_neighbours && i < count; ++i) {
    are_neighbours = place(at(source, i)) - place(at(source, 0)) == Polynomial(i);
  }
  if (!are_neighbours) {
    value = JoinSteps(count, [&](int64_t i) { return at(factor, i); });
    return;
  }
  first = at(source, 0);
  value = Apply(Op::kWordAt, {first});
  if (source != factor) value = value ^ 0x80808080;
}

bool Words::AreDenseAlong(CpuPlanner& planner, const Axis& axis) const {
  if (!first) return false;
  const int64_t lanes = planner.Lanes(kWordType);
  const Var vector = planner.NewCounter("vector", CeilDiv(axis.extent, lanes));
  const Var lane = planner.NewCounter("lane", planner.Int(lanes));
  const Load split = Substitute(first, axis.var, vector * lanes + lane);
  return planner.Offset(split.buffer(), split.indices()).Slope(lane) ==
         Polynomial(4 / Bytes(first.type()));
}

}  // namespace kiln
