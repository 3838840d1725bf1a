// The sizes of a contraction's blocks and register tiles, and where the micro-kernel finds each
// factor.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/schedule/contraction.h"
#include "core/schedule/cpu/box.h"
#include "core/schedule/cpu/planner.h"

namespace kiln {

// What a block may fill of the first cache.
inline constexpr double kL1Bytes = 32 << 10;

enum class Supply : uint8_t {
  kInPlace,
  // For B alone: each panel is computed into a buffer just before its use.
  kByPanel,
  kPackedBlock,
  // For B alone: its columns are neighbours in memory, and are read there though they form no
  // panels.
  kMatrix,
};

struct Tiling {
  int64_t tile_columns() const { return panels * panel_width; }
  // In every block but the last.
  bool NeedsWholePanels() const { return b != Supply::kPackedBlock || is_direct; }

  int64_t tile_rows;
  // If not 0, the last tiles of a block have this many rows, so that they end where it does.
  int64_t short_rows = 0;
  // A tile spans this many panels of B.
  int64_t panels = 1;
  int64_t panel_width;
  Supply a, b;
  Cut rows, columns, depth;
  // Of a matrix that is read in place.
  bool prefetches = false;
  // See SuitsDirectOutput. It needs blocks of whole tiles, and one of steps.
  bool is_direct = false;
  // In cycles, for as many steps of the sum as a vector has lanes.
  double cost = 0;
};

// For inner_products.cc, whose tasks have at most so many rows.
inline constexpr int64_t kMostInnerRows = 32;
struct InnerTile {
  int64_t rows, columns;
  // As a Tiling's.
  double cost;
};

// Whether the micro-kernel reads A as fast where it is as from a packed block.
bool StreamsAlongDepth(CpuPlanner& planner, Expr a, const Axes& reduce);

// The widest panel that fits the registers, and the best for so many columns.
int64_t WidestPanel(const CpuTarget& target, Type type);
int64_t ChoosePanelWidth(const CpuTarget& target, Type type, int64_t columns);

// The best for each shape of tile and each supply of the factors, in no order.
std::vector<Tiling> ListTilings(CpuPlanner& planner, const Stage& stage, const Contraction& c,
                                Threads threads);
// Absent unless the rows are few, and B runs along the sum.
std::optional<InnerTile> FindInnerTile(CpuPlanner& planner, const Contraction& c,
                                       const Axes& reduce);
// Of writing all of B out in panels, as a Tiling's.
double CostOfPanels(CpuPlanner& planner, const Contraction& c, const Axes& reduce);
// Whether vectors along the sum's innermost axis can be loaded whole.
bool RunsAlongDepth(CpuPlanner& planner, Expr factor, const Axes& reduce);

// Whether tiles of this width could write the outputs themselves, with no block of C, and gain by
// it.
bool SuitsDirectOutput(CpuPlanner& planner, const Stage& stage, const Contraction& c,
                       int64_t width);

// Lets tuning make the blocks larger or smaller.
void VaryBlocks(CpuPlanner& planner, const Contraction& c, const Axes& reduce, Tiling& tiling);

// For a B that lies in panels (panels.h), along one axis of columns.
Tiling ChoosePanelTiling(CpuPlanner& planner, const Contraction& c, const Axes& reduce,
                         int64_t width, Threads threads);

}  // namespace kiln
