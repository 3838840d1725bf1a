#include "core/passes/gpu/invert_indices.h"

#include <algorithm>

#include "core/ir/statements.h"
#include "core/passes/gpu/nests.h"

namespace kiln {
namespace {

class Inverter {
 public:
  Inverter(Simplifier& simplifier, const Nodes& conditions, const NodeSet& unknown)
      : simplifier_(simplifier), conditions_(conditions), unknown_(unknown) {}

  NodeSet Run(Nodes sums) {
    for (size_t count = SIZE_MAX; count != told_.size() + sums.size();) {
      count = told_.size() + sums.size();
      for (const Expr sum : sums) ReadDigits(UnknownPart(sum));
      for (const Expr atom : told_) {
        const Expr whole = DividendOf(atom);
        if (whole && std::ranges::count(sums, whole) == 0) sums.push_back(whole);
      }
    }
    return {told_.begin(), told_.end()};
  }

 private:
  bool IsKnown(Expr atom) const {
    return std::ranges::count(told_, atom) != 0 || !Any(atom, [&](Node node) {
             return unknown_.contains(node) && std::ranges::count(told_, node) == 0;
           });
  }

  Polynomial UnknownPart(Expr sum) {
    const Polynomial whole = simplifier_.Index(sum);
    Polynomial part;
    for (const Polynomial::Term& term : whole.terms()) {
      if (!std::ranges::all_of(term.factors, [&](Expr atom) { return IsKnown(atom); })) {
        part = part + Polynomial(term);
      }
    }
    return part;
  }

  // A sum tells an atom if one step of that is more than all the other terms can make up for.
  void ReadDigits(const Polynomial& sum) {
    Store& store = simplifier_.store();
    for (const Polynomial::Term& term : sum.terms()) {
      const int64_t sign = term.coefficient < 0 ? -1 : 1;
      const Polynomial rest = (sum - Polynomial(term)) * sign;
      const Expr others = rest.ToExpr(store);
      const Interval span = Clipped(simplifier_, simplifier_.Bounds(others), rest, conditions_);
      for (const Expr atom : term.factors) {
        const Polynomial stride = Polynomial(term).Divide({{atom}, 1}).quotient;
        const Expr step = (stride * sign).ToExpr(store);
        if (IsKnown(atom) || !IsKnown(step) || span.low == -Interval::kInfinity) continue;
        if (simplifier_.ProveAtMost(others + (1 - span.low), step) ||
            (span.IsFinite() && span.high - span.low < simplifier_.Bounds(step).low)) {
          told_.push_back(atom);
          return;
        }
      }
    }
  }

  // Null unless both its quotient and its remainder are known.
  Expr DividendOf(Expr atom) {
    if (!AsCall(atom, Op::kFloorDiv) && !AsCall(atom, Op::kFloorMod)) return {};
    const Expr whole = atom.children()[0], divisor = atom.children()[1];
    const auto is_known = [&](Expr value) { return UnknownPart(value) == 0; };
    // x % (c * d) % c is written x % c.
    const Call inner = AsCall(whole, Op::kFloorMod);
    const bool nests = inner && simplifier_.Index(FloorMod(inner.args()[1], divisor)) == 0;
    const bool has_remainder = is_known(FloorMod(whole, divisor)) ||
                               (nests && is_known(FloorMod(inner.args()[0], divisor)));
    return has_remainder && IsKnown(divisor) && is_known(FloorDiv(whole, divisor)) ? whole : Expr();
  }

  Simplifier& simplifier_;
  const Nodes& conditions_;
  const NodeSet& unknown_;
  Nodes told_;
};

}  // namespace

NodeSet NamesToldBy(Simplifier& simplifier, const Nodes& indices, const Nodes& conditions,
                    const NodeSet& unknown) {
  return Inverter(simplifier, conditions, unknown).Run(indices);
}

}  // namespace kiln
