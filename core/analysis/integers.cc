#include "core/analysis/integers.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "core/ir/builder.h"
#include "core/runtime/abi.h"

namespace kiln {
namespace {

using Term = Polynomial::Term;

int64_t FloorQuotient(int64_t a, int64_t b) { return a / b - (a % b < 0); }

// Larger divisors get no algebra, so that products of two cannot overflow.
int64_t SmallPositive(const Polynomial& value) {
  const int64_t constant = value.AsConstant().value_or(0);
  return 0 < constant && constant <= INT32_MAX ? constant : 0;
}

// Takes out the multiples of `divisor`, and leaves a constant below it.
Polynomial::Division TakeMultiples(const Polynomial& a, int64_t divisor) {
  const bool has_constant = !a.terms().empty() && a.terms().back().factors.empty();
  const int64_t whole = has_constant ? FloorQuotient(a.terms().back().coefficient, divisor) : 0;
  const auto [quotient, rest] = (a - Polynomial(whole) * divisor).Divide({{}, divisor});
  return {quotient + whole, rest};
}

// a * b + c over true integers. Absent if a coefficient could wrap.
std::optional<Polynomial> ExactMulAdd(const Polynomial& a, const Polynomial& b,
                                      const Polynomial& c) {
  const auto weight = [](const Polynomial& value) {
    double sum = 0;
    for (const Term& term : value.terms()) sum += std::fabs(static_cast<double>(term.coefficient));
    return sum;
  };
  const double most = weight(a) * weight(b) + weight(c);
  if (most >= static_cast<double>(Interval::kInfinity)) return std::nullopt;
  return a * b + c;
}

size_t CountAtoms(const Polynomial& value) {
  size_t count = 0;
  for (const Term& term : value.terms()) {
    count += std::ranges::count_if(term.factors, [](Expr atom) { return !atom.Is<Var>(); });
  }
  return count;
}

}  // namespace

IntegerFacts::IntegerFacts(Function function) : store_(function.store()) {
  Nodes sizes = function.fields().symbols;
  for (const Node parameter : function.parameters()) {
    sizes.insert(sizes.end(), parameter.children().begin(), parameter.children().end());
  }
  for (Expr size : sizes) {
    // A size such as `past + 1` bounds its variable too.
    int64_t shift = 0;
    if (const Call sum = AsCall(size, Op::kAdd); sum && ConstantInt(sum.args()[1])) {
      shift = *ConstantInt(sum.args()[1]);
      size = sum.args()[0];
    }
    if (!size.Is<Var>() || !IsSigned(size.type()) || shift < 0 || shift > INT16_MAX) continue;
    const int64_t high = std::min(kMaxExtent, Interval::Of(size.type()).high);
    symbol_bounds_.try_emplace(Convert(kIndexType, size), Interval{-shift, high, true});
  }
}

void IntegerFacts::SetRange(Var var, const Polynomial& extent) {
  extents_[var] = extent;
  bounds_.clear();
}

Polynomial IntegerFacts::Atom(Expr atom) {
  const Interval bounds = AtomBounds(atom);
  return bounds.low == bounds.high && !atom.may_fault() ? Polynomial(bounds.low) : Polynomial(atom);
}

Polynomial IntegerFacts::MakeAtom(Op op, const Polynomial& a, const Polynomial& b) {
  const Expr atom = Apply(op, {a.ToExpr(store_), b.ToExpr(store_)});
  if (operations_.try_emplace(atom, Operation{op, a, b}).second) bounds_.erase(atom);
  return Atom(atom);
}

Interval IntegerFacts::Bounds(const Polynomial& value) {
  Interval sum = Interval::Of(0);
  for (const Term& term : value.terms()) {
    Interval product = Interval::Of(term.coefficient);
    for (const Expr atom : term.factors) product = product * AtomBounds(atom);
    sum = sum + product;
  }
  return sum;
}

Interval IntegerFacts::AtomBounds(Expr atom) {
  if (const auto known = bounds_.find(atom); known != bounds_.end()) return known->second;
  Interval bounds = {.symbolic = true};
  if (const auto symbol = symbol_bounds_.find(atom); symbol != symbol_bounds_.end()) {
    bounds = symbol->second;
  } else if (const auto extent = extents_.find(atom); extent != extents_.end()) {
    const Interval count = Bounds(extent->second);
    bounds = Interval::Between(0, std::max<WideInt>(count.FarHigh() - 1, 0), count.symbolic);
  } else if (const auto made = operations_.find(atom); made != operations_.end()) {
    bounds = OperationBounds(made->second);
  } else if (const Call cast = AsCall(atom, Op::kCast); cast && !IsFloat(cast.args()[0].type())) {
    if (Bits(cast.args()[0].type()) < 64) bounds = Interval::Of(cast.args()[0].type());
    bounds.symbolic = true;
  } else if (AsCall(atom, Op::kCheckedIndex)) {
    bounds = {0, kMaxExtent, true};
  }
  return bounds_[atom] = bounds;
}

Interval IntegerFacts::OperationBounds(const Operation& operation) {
  const Interval a = Bounds(operation.a), b = Bounds(operation.b);
  const bool symbolic = a.symbolic || b.symbolic;
  if (operation.op == Op::kMin) return {std::min(a.low, b.low), std::min(a.high, b.high), symbolic};
  if (operation.op == Op::kMax) return {std::max(a.low, b.low), std::max(a.high, b.high), symbolic};
  if (b.low < 0) return {.symbolic = true};
  if (operation.op == Op::kFloorMod) {
    return Interval::Between(0, std::max<WideInt>(b.FarHigh() - 1, 0), b.symbolic);
  }
  const int64_t divisor = SmallPositive(operation.b);
  if (divisor == 0) return {std::min<int64_t>(a.low, 0), std::max<int64_t>(a.high, 0), symbolic};
  return {a.low == -Interval::kInfinity ? a.low : FloorQuotient(a.low, divisor),
          a.high == Interval::kInfinity ? a.high : FloorQuotient(a.high, divisor), symbolic};
}

// Replaces the newest atom that has symbolic bounds by the bound that lowers `value`, and goes on.
bool IntegerFacts::Prove(const Polynomial& value, int steps) {
  const Interval bounds = Bounds(value);
  if (bounds.low >= 0 || bounds.high < 0 || steps == 0) return bounds.low >= 0;
  // In max(x + 1, 0) - max(x, 0), the second must be split first, whichever is newer.
  const auto by_cases = [&](Expr tried) {
    for (const Term& term : value.terms()) {
      if (term.factors.size() != 1 || term.factors[0] == tried) continue;
      const auto made = operations_.find(term.factors[0]);
      const Op needs_both = term.coefficient > 0 ? Op::kMin : Op::kMax;
      if (made == operations_.end() || made->second.op != needs_both) continue;
      return ProveThrough(made->second, term.coefficient, value - Polynomial(term), steps - 1);
    }
    return false;
  };
  for (const Term& term : std::views::reverse(value.terms())) {
    for (const Expr atom : std::views::reverse(term.factors)) {
      const auto made = operations_.find(atom);
      const auto extent = extents_.find(atom);
      if (made == operations_.end() && extent == extents_.end()) continue;
      const auto [scale, rest] = value.Divide({{atom}, 1});
      if (made != operations_.end()) {
        if (ProveThrough(made->second, scale, rest, steps - 1)) return true;
        return (made->second.op == Op::kMin || made->second.op == Op::kMax) && by_cases(atom);
      }
      if (Bounds(scale).low >= 0) return Prove(rest, steps - 1);
      if (Bounds(scale).high > 0) return false;
      const std::optional<Polynomial> at_last_step = ExactMulAdd(scale, extent->second - 1, rest);
      return at_last_step && Prove(*at_last_step, steps - 1);
    }
  }
  return false;
}

// Proves scale * operation + rest >= 0.
bool IntegerFacts::ProveThrough(const Operation& operation, const Polynomial& scale,
                                const Polynomial& rest, int steps) {
  const bool grows = Bounds(scale).low >= 0;
  if (!grows && Bounds(scale).high > 0) return false;
  const auto& [op, a, b] = operation;
  const auto holds_with = [&](const Polynomial& bound, const Polynomial& addend) {
    const std::optional<Polynomial> value = ExactMulAdd(scale, bound, addend);
    return value && Prove(*value, steps);
  };
  const auto holds_at = [&](const Polynomial& bound) { return holds_with(bound, rest); };
  if (op == Op::kMin || op == Op::kMax) {
    return grows == (op == Op::kMin) ? holds_at(a) && holds_at(b) : holds_at(a) || holds_at(b);
  }
  if (Bounds(b).low < 1) return false;
  if (op == Op::kFloorMod) return holds_at(grows ? Polynomial(0) : b - 1);
  // b * (a // b) lies between a - (b - 1) and a, and an integer above -1 is at least 0.
  const std::optional<Polynomial> scaled_rest = ExactMulAdd(rest, b, b - 1);
  return scaled_rest && Bounds(scale).IsFinite() && Bounds(*scaled_rest).IsFinite() &&
         holds_with(grows ? a - (b - 1) : a, *scaled_rest);
}

bool IntegerFacts::IsBelow(const Polynomial& value, const Polynomial& limit) {
  return ProveNonNegative(value) && ProveNonNegative(limit - 1 - value);
}

// Finds the largest base that divides `divisor` and leaves a low digit that cannot carry.
std::optional<IntegerFacts::Digits> IntegerFacts::SplitDigits(const Polynomial& a,
                                                              int64_t divisor) {
  std::optional<Digits> best;
  for (const Term& term : a.terms()) {
    const int64_t base = std::gcd(term.coefficient % divisor, divisor);
    if (base <= (best ? best->base : 1) || base == divisor) continue;
    const auto [high, low] = TakeMultiples(a, base);
    if (IsBelow(low, base)) best = {high, low, base};
  }
  return best;
}

Polynomial IntegerFacts::FloorDiv(const Polynomial& a, const Polynomial& b) {
  const int64_t divisor = SmallPositive(b);
  if (divisor == 0) {
    if (b.terms().size() == 1 && b.terms()[0].coefficient > 0) {
      const auto [quotient, rest] = a.Divide(b.terms()[0]);
      if (IsBelow(rest, b)) return quotient;
    }
    return IsBelow(a, b) ? Polynomial(0) : MakeAtom(Op::kFloorDiv, a, b);
  }
  const auto [quotient, rest] = TakeMultiples(a, divisor);
  if (IsBelow(rest, divisor)) return quotient;
  if (const std::optional<Digits> digits = SplitDigits(rest, divisor)) {
    return quotient + FloorDiv(digits->high, divisor / digits->base);
  }
  if (!Bounds(rest).IsFinite()) return MakeAtom(Op::kFloorDiv, a, b);
  for (const Term& term : rest.terms()) {
    // (x // c + y) // d is (x + c * y) // (c * d).
    if (term.factors.size() != 1 || term.coefficient != 1) continue;
    const auto inner = operations_.find(term.factors[0]);
    if (inner == operations_.end() || inner->second.op != Op::kFloorDiv) continue;
    const int64_t first = SmallPositive(inner->second.b);
    const std::optional<Polynomial> merged =
        ExactMulAdd(rest - Polynomial(term), first, inner->second.a);
    if (first != 0 && merged && Bounds(*merged).IsFinite()) {
      return quotient + FloorDiv(*merged, first * divisor);
    }
  }
  return quotient + MakeAtom(Op::kFloorDiv, rest, b);
}

Polynomial IntegerFacts::FloorMod(const Polynomial& a, const Polynomial& b) {
  const Polynomial quotient = FloorDiv(a, b);
  if (Bounds(b).low >= 1 ? CountAtoms(quotient) == 0 : IsBelow(a - quotient * b, b)) {
    return a - quotient * b;
  }
  const int64_t divisor = SmallPositive(b);
  if (divisor == 0) return MakeAtom(Op::kFloorMod, a, b);
  Polynomial rest = TakeMultiples(a, divisor).rest;
  if (IsBelow(rest, divisor)) return rest;
  if (const std::optional<Digits> digits = SplitDigits(rest, divisor)) {
    return FloorMod(digits->high, divisor / digits->base) * digits->base + digits->low;
  }
  return MakeAtom(Op::kFloorMod, Bounds(rest).IsFinite() ? rest : a, b);
}

Polynomial IntegerFacts::Min(const Polynomial& a, const Polynomial& b) {
  if (ProveNonNegative(b - a)) return a;
  return ProveNonNegative(a - b) ? b : MakeAtom(Op::kMin, a, b);
}

Polynomial IntegerFacts::Max(const Polynomial& a, const Polynomial& b) {
  if (ProveNonNegative(a - b)) return a;
  return ProveNonNegative(b - a) ? b : MakeAtom(Op::kMax, a, b);
}

Polynomial IntegerFacts::WithoutRemainders(const Polynomial& value, int depth) {
  constexpr size_t kMaxFactors = 4;
  Polynomial sum;
  for (const Term& term : value.terms()) {
    Polynomial product = term.coefficient;
    for (const Expr atom : term.factors) {
      const auto made = operations_.find(atom);
      const bool divides = made != operations_.end() &&
                           (made->second.op == Op::kFloorDiv || made->second.op == Op::kFloorMod);
      if (!divides || depth == 0 || term.factors.size() > kMaxFactors) {
        product = product * Polynomial(atom);
        continue;
      }
      const auto& [op, dividend, divisor] = made->second;
      const Polynomial a = WithoutRemainders(dividend, depth - 1);
      const Polynomial quotient = FloorDiv(a, divisor);
      product = product * (op == Op::kFloorDiv ? quotient : a - divisor * quotient);
    }
    sum = sum + product;
  }
  return sum;
}

Polynomial IntegerFacts::Recombine(const Polynomial& value) {
  constexpr int kDepth = 4;
  if (CountAtoms(value) == 0) return value;
  Polynomial expanded = WithoutRemainders(value, kDepth);
  return CountAtoms(expanded) < CountAtoms(value) ? expanded : value;
}

}  // namespace kiln
