// Symbolic bounds on indices, for the regions of blocks. They assume that no index overflows.
#pragma once

#include "absl/functional/function_ref.h"
#include "core/ir/nodes.h"

namespace kiln {

// Both ends are included, and are scalars of one type. Null if nothing is known.
struct Bounds {
  static Bounds Point(Expr value) { return {value, value}; }

  explicit operator bool() const { return static_cast<bool>(low); }
  bool is_point() const { return low && low == high; }

  Expr low, high;
};

// Over all lanes. `of_leaf` gives the bounds of a variable, or of a load whose indices are points.
// An expression that is too large to be worth repeating in a header has none.
Bounds BoundsOf(Expr expr, absl::FunctionRef<Bounds(Expr)> of_leaf);

Bounds Sum(Bounds a, Bounds b);
Bounds Hull(Bounds a, Bounds b);
// Of the numbers from `begin` to below `begin + extent`.
Bounds Span(Bounds begin, Bounds extent);
Bounds ConvertBounds(Type type, Bounds bounds);

// Null if nothing is known.
Range ToRange(Bounds bounds);

}  // namespace kiln
