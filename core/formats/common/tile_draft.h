// Completes a tile call from its operands as they were written. Every reader goes through here.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/formats/common/terms.h"
#include "core/ir/tile.h"

namespace kiln {

// By one of kTileScopeNames, or "wg".
std::optional<TileScope> FindTileScope(std::string_view name);

// What leaving it out means. An empty Tuple is None, and null says that it must be given.
Term DefaultOf(Store& store, const Parameter& parameter);

// Whether an operand is a float64, or a tile of them. Beside one, a bare float keeps its digits.
bool HoldsDoubles(Node operand);

// What select's lambda gets: a tile_index for each dimension of `dst`, or else for each that is
// longer than 1. Nothing if neither makes `count`.
std::optional<Nodes> FormulaIndices(Region dst, size_t count);

// TVM saves and prints gemm_async without its absent scale factors, and reduce_negate with its
// operator last. This puts such operands in the order of the parameters.
template <typename Operands>
void UndoSavedOrder(Op op, Operands& operands, const typename Operands::value_type& none) {
  if (op == Op::kTileGemmAsync && operands.size() == 6) {
    operands.insert(operands.begin() + 3, 2, none);
  } else if (op == Op::kTileReduceNegate && operands.size() == 5) {
    std::rotate(operands.begin() + 2, operands.end() - 1, operands.end());
  }
}

// Brings each operand to the form that tile.h states, as far as it can: the verifier judges the
// rest. A null operand, and each after the last, has its default. A Buffer stands for the whole of
// its region, and an element for itself alone.
TileCall DraftTileCall(Store& store, Op op, TileScope scope, std::span<const Term> operands,
                       Nodes hints, uint32_t origin);

}  // namespace kiln
