// What bare numbers, Python's operators and ranges mean, in a script and in a draft alike.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "core/ir/nodes.h"

namespace kiln {

// An operand as it was written.
struct Term {
  static Term BareInteger(Store& store, WideInt number);
  static Term BareFloat(Store& store, double number);

  // With nothing to go by, a bare float is a float32.
  Node Alone() const;

  // Of a bare number: a constant that holds it exactly.
  Node node;
  bool is_bare = false;
};

// A bare float goes straight to the type in which the values meet, and so keeps its digits.
Nodes Meet(std::span<const Term> terms);

// `a op b`, for an operator of python::kInfixes.
absl::StatusOr<Expr> ApplyInfix(Op op, Term a, Term b);
absl::StatusOr<Expr> Negate(Node value);
// Whether a number is not 0. Anything else is given back, for the verifier to judge.
Node AsCondition(Node value);

// `start:stop`, in the type in which the two meet. `start` may be null.
absl::StatusOr<Range> RangeBetween(Node start, Node stop);
Range PointRange(Expr index);
// Of a region, an element or a whole buffer. Null for anything else.
Region AsRegion(Node place);

// The constant that an expression comes to, if it does. Anything else is given back.
Node FoldedIfConstant(Node node);
// The same statement, with that origin.
Stmt OnLine(Stmt statement, uint32_t line);

}  // namespace kiln
