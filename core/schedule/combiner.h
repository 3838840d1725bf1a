// Accumulators whose steps may be regrouped.
#pragma once

#include <optional>

#include "core/schedule/stage.h"

namespace kiln {

// The step `sum = op(sum, term)`, for an associative and commutative `op`.
struct Combiner {
  Op op;
  Expr term;
  // What a partial result starts from.
  Expr identity;

  // op(sum, value), where `sum` is a partial result.
  Expr Combine(Expr sum, Expr value) const;
};

// One for each accumulator, if all have one.
std::optional<std::vector<Combiner>> FindCombiners(const Stage& stage);

// Makes sums and products of narrow floats run in float32, and round once at the end.
void WidenAccumulators(Stage& stage);

}  // namespace kiln
