// Rough prices of computation, in units of one simple instruction.
#pragma once

#include <cstdint>

#include "core/ir/nodes.h"

namespace kiln {

// Of a transcendental function that is computed inline, and of one in the C library.
inline constexpr int64_t kPolynomialCost = 20;
inline constexpr int64_t kLibraryCost = 100;

// Of the operators in an expression, each counted once. Loads, their indices and casts are free.
int64_t ArithmeticCost(Expr expr);

// How many elements of the widest type that `root` computes with fit `vector_bytes`.
int64_t NaturalLanes(Node root, int64_t vector_bytes);

}  // namespace kiln
