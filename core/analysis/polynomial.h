// The normal form of index arithmetic: a sum of products of atoms, modulo 2^64.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/ir/node.h"

namespace kiln {

// An atom is any int64 expression that is not a sum, a product or a constant.
class Polynomial {
 public:
  struct Term {
    // In order of id; none for the constant term.
    absl::InlinedVector<Expr, 2> factors;
    int64_t coefficient;

    bool operator==(const Term&) const = default;
  };

  Polynomial(int64_t constant = 0) : Polynomial(Term{{}, constant}) {}
  explicit Polynomial(Expr atom) : Polynomial(Term{{atom}, 1}) {}
  explicit Polynomial(Term term);

  bool operator==(const Polynomial&) const = default;
  friend Polynomial operator+(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + b * -1; }

  // Older atoms first, so that what an outer loop fixes is summed first. The constant is last.
  const std::vector<Term>& terms() const { return terms_; }
  std::optional<int64_t> AsConstant() const;

  // Splits into `quotient * divisor + rest`, where `rest` has the terms that are no multiples.
  struct Division;
  Division Divide(const Term& divisor) const;

  // What one step of `var` adds, if that is the same at every step.
  std::optional<Polynomial> Slope(Expr var) const;
  bool Mentions(Expr var) const;

  Expr ToExpr(Store& store) const;

 private:
  std::vector<Term> terms_;
};

struct Polynomial::Division {
  Polynomial quotient, rest;
};

}  // namespace kiln
