// What tile_operators.def cites.
#pragma once

#include <span>

#include "core/ir/builder.h"
#include "core/ir/tile.h"

namespace kiln::meanings {

// ---- For `expand`. The elements have one type.

Nodes AsFloats(std::span<const Node> elements);

template <Op kOp>
Node OnNumbers(std::span<const Node> elements) {
  return Apply(kOp, {elements.begin(), elements.end()});
}
template <Op kOp>
Node OnFloats(std::span<const Node> elements) {
  return Apply(kOp, AsFloats(elements));
}
Node Reciprocal(std::span<const Node> elements);
Node Silu(std::span<const Node> elements);
Node MultiplyAdd(std::span<const Node> elements);

// ---- For `steps`.

absl::StatusOr<TileSteps> Copy(Node call);
absl::StatusOr<TileSteps> Cast(Node call);
absl::StatusOr<TileSteps> Zero(Node call);
absl::StatusOr<TileSteps> Elementwise(Node call);
absl::StatusOr<TileSteps> Scaled(Node call);
absl::StatusOr<TileSteps> Choice(Node call);
absl::StatusOr<TileSteps> Chain(Node call);
absl::StatusOr<TileSteps> Reduction(Node call);
absl::StatusOr<TileSteps> NegatedReduction(Node call);
absl::StatusOr<TileSteps> BinaryThenReduction(Node call);
absl::StatusOr<TileSteps> UnaryThenReduction(Node call);
absl::StatusOr<TileSteps> Product(Node call);
absl::StatusOr<TileSteps> AsyncProduct(Node call);

}  // namespace kiln::meanings
