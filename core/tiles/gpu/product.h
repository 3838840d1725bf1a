// What mma and wgmma share: which warp has which sums, and the registers of a factor.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/ir/statements.h"
#include "core/tiles/gpu/fragment.h"
#include "core/tiles/gpu/variants.h"

namespace kiln::tiles {

// Of one instruction: a warp's rows, and the steps of k.
inline constexpr int64_t kWarpRows = 16, kSliceDepth = 16;

// A product of 16-bit floats, with float32 sums in registers.
struct TensorProduct {
  // "f16" or "bf16".
  std::string_view type_name;
  // Both have k along their columns.
  TileMatrix a, b;
  int64_t slices;

  Fragment sums;
  // From a warp's origin: the start of each 16 rows, and of each 8 columns.
  std::vector<int64_t> rows, columns;
  // A bool: whether the product is added to what the sums hold.
  Expr adds;

  // Of the two registers of each block, for 16 rows and 8 columns.
  Nodes SumPointers(int64_t row, int64_t column) const;
};

// Gives the warps their sums, which `multiply` then computes, and makes the result of them. Where
// the result is in memory, each `team_warps` warps take 16 rows apiece of the same columns.
Lowered LowerProduct(Site& site, int64_t team_warps,
                     absl::FunctionRef<Lowered(const TensorProduct&)> multiply);

// Gives a warp the blocks of a factor, from registers or from memory.
class Factor {
 public:
  static absl::StatusOr<Factor> Left(const Site& site, const TensorProduct& product);
  static absl::StatusOr<Factor> Right(const Site& site, const TensorProduct& product);

  // Then `slice` must be a constant.
  bool is_held() const { return held_.has_value(); }
  // Packed pairs, in the order in which the instructions take them: four for each of the product's
  // rows, or two for each of its columns.
  Nodes Registers(Expr slice, Nodes& statements) const;

 private:
  static absl::StatusOr<Factor> Of(const Site& site, const TensorProduct& product, bool is_left);

  std::optional<Fragment> held_;
  std::optional<BlockMover> stored_;
  // Of the first slice: from the held fragment's origin, or else from `start_`.
  std::vector<Cell> blocks_;
  Expr start_;
};

}  // namespace kiln::tiles
