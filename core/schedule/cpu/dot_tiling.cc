#include "core/schedule/cpu/dot_tiling.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/schedule/cpu/register_tile.h"

namespace kiln {
namespace {

constexpr int64_t kBlockWords[] = {256, 1024};
constexpr int64_t kBlockRows[] = {48, 96, 192};
constexpr int64_t kBlockColumns[] = {64, 128, 256, 512};
constexpr int64_t kMostRowsOfTask = 1024;
constexpr size_t kTilesToTune = 5;
// A task's blocks should stay in L2, which is larger on the CPUs that have wider vectors.
constexpr int64_t kCachedVectors = 9 << 10;

// In cycles, for a vector of words: to pack it, and to take sums out of a tile and put them back.
constexpr double kCopyingCost = 4;
constexpr double kInterleavingCost = 7;
constexpr double kFetchingCost = 1;
constexpr double kResumingCost = 3;
// AMX does a step for a vector of sums in a sixteenth of a cycle, if its loads keep up.
constexpr double kAmxCost = 0.1;
constexpr double kTaskCost = 300;
constexpr StepCosts kDots = {.latency = 5, .overhead = 0.3, .per_vector = 0, .per_load = 0.05};

class Tiler {
 public:
  Tiler(CpuPlanner& planner, const DotProduct& product, const Axes& reduce, DotKernel kernel,
        Threads threads)
      : p_(planner),
        product_(product),
        reduce_(reduce),
        kernel_(kernel),
        threads_(threads),
        lanes_(planner.Lanes(kWordType)),
        batch_(planner.Points(product.batch)),
        words_(planner.Points(reduce) / static_cast<double>(product.steps_per_word())),
        knows_rows_(planner.Count(product.rows).Is<Constant>()),
        most_steps_(planner.Bounds(planner.Count(reduce)).high) {}

  DotTiling Choose() {
    const int64_t unit = DepthUnit(product_, kernel_);
    for (const int64_t words : kBlockWords) {
      depths_.emplace_back(p_, reduce_, words * product_.steps_per_word(), unit, unit);
      if (depths_.back().capacity >= most_steps_) break;
    }
    for (const TileShape tile : TileShapes()) Try(tile);
    std::ranges::stable_sort(entries_, {}, &Entry::cost);
    DotTiling tiling = entries_[p_.Choose(std::min(entries_.size(), kTilesToTune))].tiling;
    // More cores than the model expects want more tasks.
    int64_t& share = tiling.row_boxes_per_task;
    if (share > 1 && p_.Choose(2) == 1) share = CeilDiv(share, 2);
    return tiling;
  }

 private:
  struct Entry {
    DotTiling tiling;
    double cost;
  };

  std::vector<TileShape> TileShapes() {
    if (kernel_.is_amx) return {{2 * kAmxSide, 2}};
    const CpuTarget& target = p_.target();
    const int64_t most_rows = std::max<int64_t>(p_.Bounds(p_.Count(product_.rows)).high, 1);
    // Beside the sums, registers hold a row of B, a word of A, and vpmaddwd's product or the mask
    // that flips B's signs.
    const bool flips = kernel_.b_in_place && !product_.b.Is<Load>();
    const int64_t reserved = flips || !(product_.is_float() || target.dots_bytes) ? 2 : 1;
    std::vector<TileShape> shapes;
    for (int64_t vectors = 1; vectors <= MostTileVectors(target); ++vectors) {
      if (kernel_.b_in_place &&
          p_.Index(FloorMod(product_.columns.back().extent, vectors * lanes_)) != 0) {
        continue;
      }
      const int64_t tallest =
          std::min(MostTileRows(target, vectors, reserved, kernel_.a_in_place), most_rows);
      for (int64_t rows = tallest; rows >= std::max<int64_t>(tallest - 2, 1); --rows) {
        shapes.push_back({rows, vectors});
      }
    }
    return shapes;
  }

  // Enters the best blocks for this tile.
  void Try(TileShape tile) {
    const int64_t width = tile.vectors * lanes_;
    std::vector<Cut> column_cuts;
    for (const int64_t limit : kBlockColumns) {
      column_cuts.emplace_back(p_, product_.columns, RoundUp(limit, width), width, width);
    }
    std::optional<Entry> best;
    for (const int64_t limit : kBlockRows) {
      const Cut rows(p_, product_.rows, RoundUp(limit, tile.rows), tile.rows);
      for (const Cut& columns : column_cuts) {
        for (const Cut& depth : depths_) {
          DotTiling tiling = {kernel_, tile.rows, width, rows, columns, depth, 1};
          for (int halvings = 0;; ++halvings) {
            tiling.row_boxes_per_task =
                static_cast<int64_t>(std::ceil(std::ldexp(rows.boxes, -halvings)));
            if (tiling.row_boxes_per_task * rows.capacity > kMostRowsOfTask) continue;
            const double cost = Cost(tiling);
            if (!best || cost < best->cost) best = {tiling, cost};
            if (tiling.row_boxes_per_task == 1) break;
          }
        }
      }
    }
    entries_.push_back(*std::move(best));
  }

  // In cycles, for one point of the batch.
  double Cost(const DotTiling& t) const {
    const auto lanes = static_cast<double>(lanes_);
    const double vectors = t.columns.padded / lanes;
    const double groups = std::ceil(t.rows.boxes / static_cast<double>(t.row_boxes_per_task));
    const bool shares_b = t.depth.capacity >= most_steps_;
    const double multiplying =
        kernel_.is_amx ? kAmxCost : CyclesPerSum({t.tile_rows, t.tile_columns / lanes_}, kDots);
    const double supplying_a = kernel_.a_in_place ? kFetchingCost : kCopyingCost;
    const double supplying_b = kernel_.b_in_place ? kFetchingCost : kInterleavingCost;
    double cost = t.rows.padded * vectors * (words_ * multiplying + t.depth.boxes * kResumingCost) +
                  t.rows.padded * words_ / lanes * t.columns.boxes * supplying_a +
                  vectors * words_ * (shares_b ? groups : t.rows.boxes) * supplying_b +
                  groups * t.columns.boxes * kTaskCost;

    const int64_t block_words = t.depth.capacity / product_.steps_per_word();
    const int64_t held =
        (t.rows.capacity + t.columns.capacity) * block_words + t.rows.capacity * t.columns.capacity;
    const double fullness = static_cast<double>(held) / (kCachedVectors * lanes);
    cost *= std::sqrt(std::max(fullness, 1.0));
    if (threads_ == Threads::kOne) return cost;
    // A symbolic number of rows may be too small to share out.
    const double sure_tasks = batch_ * t.columns.boxes;
    const double imbalance = Imbalance(sure_tasks * groups);
    return cost * (knows_rows_ ? imbalance : (imbalance + Imbalance(sure_tasks)) / 2);
  }

  CpuPlanner& p_;
  const DotProduct& product_;
  const Axes& reduce_;
  const DotKernel kernel_;
  const Threads threads_;
  const int64_t lanes_;
  const double batch_, words_;
  const bool knows_rows_;
  const int64_t most_steps_;
  std::vector<Cut> depths_;
  std::vector<Entry> entries_;
};

}  // namespace

int64_t DepthUnit(const DotProduct& product, DotKernel kernel) {
  return product.steps_per_word() * (kernel.is_amx ? kAmxSide : 1);
}

DotTiling ChooseDotTiling(CpuPlanner& planner, const DotProduct& product, const Axes& reduce,
                          DotKernel kernel, Threads threads) {
  return Tiler(planner, product, reduce, kernel, threads).Choose();
}

}  // namespace kiln
