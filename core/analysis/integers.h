// Reasons about integers, given the ranges of loop counters and symbols.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/node_hash_map.h"
#include "core/analysis/interval.h"
#include "core/analysis/polynomial.h"
#include "core/ir/nodes.h"
#include "core/ir/traversal.h"

namespace kiln {

// Division, remainder, min and max over polynomials. Operands are true integers here: it is for
// the caller to know that the expressions behind them do not wrap.
class IntegerFacts {
 public:
  // Starts from what the launch has checked about the function's shapes.
  explicit IntegerFacts(Function function);

  Store& store() const { return store_; }

  // From now on, 0 <= var < extent.
  void SetRange(Var var, const Polynomial& extent);
  // A constant, if the atom's bounds leave it one value.
  Polynomial Atom(Expr atom);

  Interval Bounds(const Polynomial& value);
  // False means unknown.
  bool ProveNonNegative(const Polynomial& value) { return Prove(value, kProofSteps); }

  Polynomial FloorDiv(const Polynomial& a, const Polynomial& b);
  Polynomial FloorMod(const Polynomial& a, const Polynomial& b);
  Polynomial Min(const Polynomial& a, const Polynomial& b);
  Polynomial Max(const Polynomial& a, const Polynomial& b);

  // Turns (x // c) * c + x % c back into x, which undoes a reshape.
  Polynomial Recombine(const Polynomial& value);

 private:
  static constexpr int kProofSteps = 6;

  // An atom that one of the functions above made.
  struct Operation {
    Op op;
    Polynomial a, b;
  };

  // high * base + low, with 0 <= low < base.
  struct Digits {
    Polynomial high, low;
    int64_t base;
  };

  Polynomial MakeAtom(Op op, const Polynomial& a, const Polynomial& b);
  Interval AtomBounds(Expr atom);
  Interval OperationBounds(const Operation& operation);
  bool Prove(const Polynomial& value, int steps);
  bool ProveThrough(const Operation& operation, const Polynomial& scale, const Polynomial& rest,
                    int steps);
  bool IsBelow(const Polynomial& value, const Polynomial& limit);
  std::optional<Digits> SplitDigits(const Polynomial& a, int64_t divisor);
  // Writes x % c as x - c * (x // c), down to `depth` divisions deep.
  Polynomial WithoutRemainders(const Polynomial& value, int depth);

  Store& store_;
  NodeMap<Interval> symbol_bounds_;
  NodeMap<Polynomial> extents_;
  absl::node_hash_map<Node, Operation> operations_;
  NodeMap<Interval> bounds_;
};

}  // namespace kiln
