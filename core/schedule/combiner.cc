#include "core/schedule/combiner.h"

#include <algorithm>
#include <cmath>

namespace kiln {
namespace {

// `next` with the accumulator taken out of a chain of `op`, or null.
Expr TermOf(Expr next, Op op, Var sum) {
  if (!AsCall(next, op)) return {};
  Expr chain = next.children()[0], term = next.children()[1];
  if (!Mentions(chain, sum)) std::swap(chain, term);
  if (chain == sum) return term;
  const Expr earlier = TermOf(chain, op, sum);
  return earlier ? Apply(op, {earlier, term}) : Expr();
}

std::optional<Combiner> FindCombiner(const Accumulator& accumulator);

// A step that is skipped is one whose term changes nothing.
std::optional<Combiner> FindMaskedCombiner(const Accumulator& sum) {
  const std::span<const Node> args = sum.next.children();
  const bool skips_if_true = args[1] == sum.var;
  if (!skips_if_true && args[2] != sum.var) return std::nullopt;
  std::optional<Combiner> found = FindCombiner({sum.var, sum.init, args[skips_if_true ? 2 : 1]});
  if (!found) return found;
  found->term = skips_if_true ? Select(args[0], found->identity, found->term)
                              : Select(args[0], found->term, found->identity);
  return found;
}

std::optional<Combiner> FindCombiner(const Accumulator& accumulator) {
  if (!accumulator.next.Is<Call>()) return std::nullopt;
  const Op op = Call(accumulator.next).op();
  if (op == Op::kSelect || op == Op::kIfThenElse) return FindMaskedCombiner(accumulator);
  Expr identity;
  if (op == Op::kAdd || op == Op::kBitXor) {
    identity = Like(accumulator.var, -0.0);
  } else if (op == Op::kMul) {
    identity = Like(accumulator.var, 1);
  } else if (op == Op::kMin || op == Op::kMax || op == Op::kAnd || op == Op::kOr ||
             op == Op::kBitAnd || op == Op::kBitOr) {
    // These may meet the initial value any number of times.
    identity = accumulator.init;
  } else {
    return std::nullopt;
  }
  const Expr term = TermOf(accumulator.next, op, accumulator.var);
  // `found or test(x)` stops testing once it is true, and regrouping would not.
  if (!term || (Info(op).effect == Effect::kLazy && term.may_fault())) return std::nullopt;
  return Combiner{op, term, identity};
}

// A dot product of words that is added to zero.
bool IsBareDot(Expr value) {
  const bool is_dot = AsCall(value, Op::kDotBytes) || AsCall(value, Op::kDotShorts) ||
                      AsCall(value, Op::kDotBFloat16);
  return is_dot && value.children()[0] == Like(value, 0);
}

}  // namespace

Expr Combiner::Combine(Expr sum, Expr value) const {
  if (op == Op::kAnd || op == Op::kOr) return op == Op::kAnd ? sum & value : sum | value;
  if (op == Op::kAdd && IsBareDot(value)) {
    Nodes args = Call(value).fields().args;
    args[0] = sum;
    return Apply(Call(value).op(), args);
  }
  if (!IsFloat(sum.type())) return Apply(op, {sum, value});
  if (op == Op::kAdd && AsCall(value, Op::kMul)) {
    return Apply(Op::kMulAdd, {value.children()[0], value.children()[1], sum});
  }
  // An extreme that starts as a number stays one, which saves the test for NaN.
  const bool stays_a_number = identity.Is<Constant>() && !std::isnan(ValueOf(identity).AsDouble());
  if ((op == Op::kMin || op == Op::kMax) && stays_a_number) {
    return Select(op == Op::kMin ? Lt(value, sum) : Gt(value, sum), value, sum);
  }
  return Apply(op, {sum, value});
}

std::optional<std::vector<Combiner>> FindCombiners(const Stage& stage) {
  std::vector<Combiner> combiners;
  for (const Accumulator& accumulator : stage.accumulators) {
    const std::optional<Combiner> combiner = FindCombiner(accumulator);
    const auto in_term = [&](const Accumulator& a) { return Mentions(combiner->term, a.var); };
    if (!combiner || std::ranges::any_of(stage.accumulators, in_term)) return std::nullopt;
    combiners.push_back(*combiner);
  }
  return combiners;
}

void WidenAccumulators(Stage& stage) {
  const std::optional<std::vector<Combiner>> combiners = FindCombiners(stage);
  if (!combiners) return;
  const auto widen = [](Expr narrow) { return Convert(Type::kFloat32, narrow); };
  for (size_t i = 0; i < combiners->size(); ++i) {
    const auto [narrow, init, next] = stage.accumulators[i];
    const auto [op, term, identity] = (*combiners)[i];
    // A multiply-add may fuse, so the product need not be rounded.
    const Call product = AsCall(AsCall(term, Op::kCast) ? term.children()[0] : term, Op::kMul);
    const bool fuses = op == Op::kAdd && product && IsNarrowFloat(product.type());
    if (!IsNarrowFloat(narrow.type()) && !(fuses && narrow.type() == Type::kFloat32)) continue;
    const Var wide = MakeVar(narrow.store(), narrow.name(), Type::kFloat32);
    const Expr wide_term =
        fuses ? widen(product.args()[0]) * widen(product.args()[1]) : widen(term);
    stage.accumulators[i] = {wide, widen(init), Apply(op, {wide, wide_term})};
    stage.Substitute({{narrow, Convert(narrow.type(), wide)}});
  }
}

PartialReduction ReduceInParts(const Stage& stage, const Axis& part) {
  PartialReduction parts = {.first = stage, .second = stage};
  parts.first.outputs.clear();
  parts.second.reduce = {part};
  const std::vector<Combiner> combiners = *FindCombiners(stage);
  for (size_t i = 0; i < combiners.size(); ++i) {
    const Var sum = stage.accumulators[i].var;
    const Load partial =
        NewTensorOver(Joined({part}, stage.spatial), sum.store(), "sums", sum.type());
    parts.allocations.push_back(MakeAllocate(partial.buffer()));
    parts.first.accumulators[i].init = combiners[i].identity;
    parts.first.outputs.push_back(Output::To(partial, sum));
    parts.second.accumulators[i].next = Apply(combiners[i].op, {sum, partial});
  }
  return parts;
}

}  // namespace kiln
