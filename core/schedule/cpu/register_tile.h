// The sums that a micro-kernel holds in registers, for floats and for dot products alike.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "core/schedule/cpu/planner.h"

namespace kiln {

// A row that is read in place takes a register for its address.
inline constexpr int64_t kMostRowsInPlace = 8;

struct TileShape {
  int64_t rows, vectors;
};

// Beside the sums, registers hold one row of B, and `reserved` other values, such as one of A.
int64_t MostTileRows(const CpuTarget& target, int64_t vectors, int64_t reserved, bool a_in_place);

// In cycles, as measured for one kind of multiplying instruction.
struct StepCosts {
  double latency;
  // What a step takes beyond its busiest unit's time: once, and for each vector of B and each load.
  double overhead, per_vector, per_load;
};
// For one vector of sums. A step is as long as its products, its loads or one product's latency.
double CyclesPerSum(TileShape tile, const StepCosts& costs);

// `rows` rows of sums, each of which spans `panels` runs of `width` columns.
class RegisterTile {
 public:
  // One sum, and its place in the tile.
  struct Sum {
    Load element;
    Expr row, panel, column;
  };
  using ForSum = absl::FunctionRef<Expr(const Sum&)>;

  RegisterTile(CpuPlanner& planner, Type type, int64_t rows, int64_t panels, int64_t width);

  Buffer buffer() const { return sums_; }

  Stmt Set(ForSum value) const;
  // Sets the sums to `zero` in the first block of steps, and else to what the last block `kept`.
  Stmt Start(Expr is_first, Expr zero, ForSum kept) const;
  // Stores each sum to the element that `kept` loads.
  Stmt Keep(ForSum kept) const;

 private:
  Stmt ForEach(absl::FunctionRef<Stmt(const Sum&)> body) const;

  CpuPlanner& p_;
  const int64_t rows_, panels_, width_;
  const Buffer sums_;
};

}  // namespace kiln
