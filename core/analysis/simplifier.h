// Brings expressions into normal form, without changing any value.
#pragma once

#include <optional>
#include <span>

#include "core/analysis/integers.h"

namespace kiln {

class Simplifier {
 public:
  explicit Simplifier(Function function) : facts_(function) {}

  Store& store() const { return facts_.store(); }

  // From now on, 0 <= var < extent.
  void SetRange(Var var, Expr extent);
  // A new int64 variable with that range.
  Var NewCounter(std::string_view name, Expr extent);

  Expr Simplify(Expr expr);
  // An index, extent or size, as an int64. Unlike a value, it is trusted not to overflow merely
  // because an argument could be huge.
  Polynomial Index(Expr expr) { return Widen(expr, Trust::kSizes); }
  Expr SimplifyIndex(Expr expr) { return Index(expr).ToExpr(store()); }
  // The place of an element in its buffer's storage.
  Polynomial Offset(Buffer buffer, std::span<const Node> indices);
  // a - b, for signed integers of which neither wraps.
  std::optional<Polynomial> Difference(Expr a, Expr b);

  Interval Bounds(Expr index) { return facts_.Bounds(Index(index)); }
  bool ProveAtMost(Expr a, Expr b) { return facts_.ProveNonNegative(Index(b) - Index(a)); }
  bool ProveEqual(Expr a, Expr b) { return a == b || Index(a) == Index(b); }

 private:
  enum class Trust : uint8_t { kNothing, kSizes };

  Expr SimplifyShallow(Expr expr);
  Expr SimplifyCall(Call call);
  Expr SimplifyOperands(Expr expr);
  Expr Compare(Call call);
  Polynomial Widen(Expr expr, Trust trust);
  std::optional<Polynomial> Exact(Expr expr, Trust trust);
  Polynomial Congruent(Expr expr, Trust trust);
  std::optional<Polynomial> CongruentCall(Call call, Trust trust);

  IntegerFacts facts_;
  NodeMap<Expr> simplified_;
  absl::flat_hash_map<std::pair<Node, Trust>, Polynomial> congruent_;
};

}  // namespace kiln
