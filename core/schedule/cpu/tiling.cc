#include "core/schedule/cpu/tiling.h"

#include <algorithm>
#include <cmath>

#include "core/analysis/cost.h"
#include "core/schedule/cpu/register_tile.h"

namespace kiln {
namespace {

// A strip of packed B, one register tile wide, stays in L1 while A streams past it.
constexpr int64_t kStripBytes = 16 << 10;
constexpr int64_t kMinDepth = 192;
// A panel is one run of memory, which streams from L2 as fast as it is used. Long runs of A are
// then worth more than L1.
constexpr int64_t kPanelDepth = 1024;
constexpr int64_t kPanelDepthOfCopies = 512;
// Nothing reads such a panel twice.
constexpr int64_t kPanelDepthOfOneTile = 8192;
constexpr int64_t kStreams = 8;
// A quantised weight's words and groups then start with a block.
constexpr int64_t kDepthAlignment = 32;
constexpr int64_t kMostBlockBytes = 1 << 20;
constexpr int64_t kBlockRows[] = {24, 48, 72, 96, 144, 192, 264};
constexpr int64_t kBlockColumns[] = {32, 64, 128, 192, 256, 384, 512};
constexpr int64_t kBlockPanels[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32};

constexpr StepCosts kFmas = {.latency = 4, .overhead = 0.2, .per_vector = 0.1, .per_load = 0.04};
// Independent vectors of sums that keep two FMA units busy.
constexpr int64_t kChains = 8;
// A that is read in place in short runs stalls the first tiles to meet it. Packing costs less, if
// this many columns share it.
constexpr double kColumnsWorthPacking = 128;

// For a vector of a factor, in cycles: to copy it into a block, and to fetch it once more.
constexpr double kPackingCost = 3;
constexpr double kFetchingCost = 0.5;
// Beyond that: to turn it, and for each tile to prefetch it.
constexpr double kTurningCost = 6;
constexpr double kHintingCost = 0.25;
// To bring it from beyond L2, and from the cache of another core that has just written it.
constexpr double kFarCost = 3;
constexpr double kSharingCost = 36;
// For a vector of sums: to add up its lanes, to put it aside between two blocks of steps, and to
// keep it beyond L1 until the epilogue.
constexpr double kJoiningCost = 3;
constexpr double kResumingCost = 3;
constexpr double kSpillingCost = 2;
// The least for a task, and for a step on rows that L1 cannot keep.
constexpr double kTaskCost = 100;
constexpr double kStridingCost = 7.5;
constexpr double kL2Bytes = 512 << 10;
// Rows of a matrix that are read side by side, if they are far apart.
constexpr int64_t kMatrixDepth = 64;
// Beyond these, an epilogue of its own costs next to nothing.
constexpr int64_t kMostDirectSteps = 128;
constexpr int64_t kMostDirectArithmetic = 6;
constexpr double kBlockScales[] = {2, 0.5, 4};
// A second micro-kernel must save this much, since it takes time to compile.
constexpr double kShortTilePenalty = 1.01;

int64_t MostRows(const CpuTarget& target, int64_t vectors, Supply a) {
  return MostTileRows(target, vectors, 1, a == Supply::kInPlace);
}

// Whether a vector of it costs a load, and at most two instructions that are no FMA's rivals.
bool IsCheapToLoad(const CpuTarget& target, Expr b) {
  const Expr source = AsCall(b, Op::kCast) ? b.children()[0] : b;
  const Type type = source.type();
  return source.Is<Load>() && (!IsNarrowFloat(type) || type == Type::kBFloat16 ||
                               (type == Type::kFloat16 && target.converts_float16));
}

// For a vector of a factor, to copy it into a block whose rows run `along` those axes.
double PackingCost(CpuPlanner& planner, Expr factor, const Axes& along, const Axes& across) {
  double cost = kPackingCost + static_cast<double>(ArithmeticCost(factor)) / 2;
  if (along.empty() || across.empty()) return cost;
  const bool is_matrix = along.size() == 1 && across.size() == 1;
  if (is_matrix &&
      planner.Points(along) * planner.Points(across) * Bytes(factor.type()) > kL2Bytes) {
    cost += kFarCost;
  }
  const int64_t lanes = planner.Lanes(factor.type());
  const auto waste = [&](const Axis& axis) {
    const int64_t extent = planner.Estimate(axis.extent);
    return static_cast<double>(RoundUp(extent, lanes)) / static_cast<double>(extent);
  };
  for (const Load load : Collect<Load>(factor)) {
    cost += std::min(planner.AccessCost(load, along.back(), lanes),
                     planner.AccessCost(load, across.back(), lanes) + kTurningCost) -
            1;
  }
  return cost * waste(along.back());
}

// The bytes from one step of B to the next, if it is a plain matrix. A symbolic distance is far.
std::optional<double> RowBytesOfMatrix(CpuPlanner& planner, const Contraction& c,
                                       const Axes& reduce) {
  if (c.columns.size() != 1 || reduce.size() != 1 || !IsCheapToLoad(planner.target(), c.b)) {
    return std::nullopt;
  }
  const std::vector<Load> loads = Collect<Load>(c.b);
  if (loads.size() != 1 || loads[0].may_fault()) return std::nullopt;
  const Polynomial offset = planner.Offset(loads[0].buffer(), loads[0].indices());
  const std::optional<Polynomial> step = offset.Slope(reduce[0].var);
  if (!step || offset.Slope(c.columns[0].var) != Polynomial(1)) return std::nullopt;
  return std::abs(static_cast<double>(step->AsConstant().value_or(INT32_MAX))) *
         Bytes(loads[0].type());
}

// Whether a matrix ends with a whole panel, or its last may move back. If its columns are joined
// axes, the back end would then no longer see that they are neighbours.
bool FitsPanels(CpuPlanner& planner, const Contraction& c, int64_t width) {
  const auto [column, extent] = c.columns[0];
  const Load load = Collect<Load>(c.b)[0];
  const auto mentions = [&](Expr index) { return Mentions(index, column); };
  return planner.Index(FloorMod(extent, width)) == 0 ||
         (planner.Bounds(extent).low >= width &&
          std::ranges::count_if(load.indices(), mentions) == 1);
}

// Keeps the cheapest of the tilings that it is shown.
class Contest {
 public:
  Contest(CpuPlanner& planner, const Contraction& c, const Axes& reduce, Threads threads)
      : lanes_(planner.Lanes(c.a.type())),
        bytes_(Bytes(c.a.type())),
        batch_(planner.Points(c.batch)),
        steps_(planner.Points(reduce)),
        packing_a_(PackingCost(planner, c.a, reduce, c.rows)),
        packing_b_(PackingCost(planner, c.b, c.columns, reduce)),
        computing_b_(kPackingCost + static_cast<double>(ArithmeticCost(c.b)) / 2),
        threads_(threads) {
    for (const Axis& axis : c.rows) {
      if (axis.extent.Is<Constant>()) sure_rows_ *= planner.Points({axis});
    }
  }

  // The winner so far, or `t` with these blocks if that is cheaper.
  void Enter(const Tiling& t, const Cut& rows, const Cut& columns) {
    const double tiles = rows.padded / static_cast<double>(t.tile_rows);
    const double supplying_b = t.b == Supply::kPackedBlock
                                   ? packing_b_
                                   : (t.b == Supply::kByPanel ? computing_b_ : kFetchingCost);
    const int64_t vectors = t.tile_columns() / lanes_;
    const double striding =
        t.prefetches ? kStridingCost / static_cast<double>(t.tile_rows * vectors) : 0;
    double cost =
        rows.padded * columns.padded *
            std::max(CyclesPerSum({t.tile_rows, vectors}, kFmas), striding) +
        rows.padded * columns.boxes * (t.a == Supply::kInPlace ? kFetchingCost : packing_a_) +
        columns.padded * (rows.boxes * supplying_b + (t.prefetches ? tiles * kHintingCost : 0));
    const bool spills = static_cast<double>(rows.capacity * columns.capacity * bytes_) > kL1Bytes;
    const double keeping =
        t.is_direct ? 0 : t.depth.boxes * kResumingCost + (spills ? kSpillingCost : 0);
    const double starting = rows.boxes * columns.boxes * static_cast<double>(lanes_) * kTaskCost;
    cost += (rows.padded * columns.padded * keeping + starting) / steps_;
    if (t.short_rows != 0) cost *= kShortTilePenalty;
    if (threads_ == Threads::kMany) cost *= Imbalance(batch_ * RowTasks(t.b, rows) * columns.boxes);
    if (best_ && cost >= best_->cost) return;
    best_ = t;
    best_->rows = rows;
    best_->columns = columns;
    best_->cost = cost;
  }

  // Starts the next round.
  Tiling TakeWinner() { return *std::exchange(best_, {}); }

 private:
  // A symbolic extent may be too small to share out. Narrow blocks insure against that, at little
  // cost unless B is packed.
  double RowTasks(Supply b, const Cut& rows) const {
    if (b == Supply::kPackedBlock) return rows.boxes;
    return std::ceil(sure_rows_ / static_cast<double>(rows.capacity));
  }

  const int64_t lanes_, bytes_;
  const double batch_, steps_, packing_a_, packing_b_, computing_b_;
  const Threads threads_;
  double sure_rows_ = 1;
  std::optional<Tiling> best_;
};

}  // namespace

bool StreamsAlongDepth(CpuPlanner& planner, Expr a, const Axes& reduce) {
  const Load load = a.As<Load>();
  if (!load || load.may_fault() || std::ranges::any_of(load.indices(), &Node::has_load)) {
    return false;
  }
  const Polynomial offset = planner.Offset(load.buffer(), load.indices());
  const auto is_linear = [&](const Axis& axis) { return offset.Slope(axis.var).has_value(); };
  if (!std::ranges::all_of(reduce, is_linear)) return false;
  // As in a dilated window, a few elements may be skipped.
  const int64_t step = offset.Slope(reduce.back().var)->AsConstant().value_or(0);
  return 0 < step && step <= 4;
}

int64_t WidestPanel(const CpuTarget& target, Type type) {
  return (target.vector_registers / 8 + 1) * target.vector_bytes / Bytes(type);
}

int64_t ChoosePanelWidth(const CpuTarget& target, Type type, int64_t columns) {
  const int64_t lanes = target.vector_bytes / Bytes(type);
  const auto cost = [&](int64_t width) {
    return static_cast<double>(RoundUp(columns, width)) *
           CyclesPerSum({MostRows(target, width / lanes, Supply::kInPlace), width / lanes}, kFmas);
  };
  int64_t best = lanes;
  for (int64_t width = lanes; width <= WidestPanel(target, type); width += lanes) {
    if (cost(width) < cost(best)) best = width;
  }
  return best;
}

std::vector<Tiling> ListTilings(CpuPlanner& planner, const Stage& stage, const Contraction& c,
                                Threads threads) {
  const CpuTarget& target = planner.target();
  const Axes& reduce = stage.reduce;
  const Type type = c.a.type();
  const double steps = planner.Points(reduce);
  const bool in_place = StreamsAlongDepth(planner, c.a, reduce) &&
                        (planner.Points(c.columns) <= kColumnsWorthPacking ||
                         planner.Points(c.rows) * steps * Bytes(type) <= kL2Bytes / 2 ||
                         planner.Bounds(planner.Count(reduce)).high <= kMinDepth);
  const Supply a = in_place ? Supply::kInPlace : Supply::kPackedBlock;
  const std::optional<double> row_bytes = RowBytesOfMatrix(planner, c, reduce);
  const int64_t lanes = planner.Lanes(type);
  const int64_t all_rows = std::max<int64_t>(planner.Bounds(planner.Count(c.rows)).high, 1);

  Contest contest(planner, c, reduce, threads);
  std::vector<Tiling> tilings;
  for (int64_t width = lanes; width <= WidestPanel(target, type); width += lanes) {
    const Cut depth(planner, reduce, std::max(kStripBytes / (width * Bytes(type)), kMinDepth), 8);
    const bool is_direct = SuitsDirectOutput(planner, stage, c, width);
    // Only a packed block pads its last panel.
    std::vector<Cut> any_columns, whole_panels;
    for (const int64_t limit : kBlockColumns) {
      if (!is_direct) any_columns.emplace_back(planner, c.columns, limit, width);
      if (is_direct || row_bytes)
        whole_panels.emplace_back(planner, c.columns, limit, width, width);
    }
    const int64_t tallest = std::min(MostRows(target, width / lanes, a), all_rows);
    for (int64_t height = tallest; height >= std::max(tallest / 2, std::min<int64_t>(tallest, 3));
         --height) {
      std::vector<Cut> row_cuts;
      for (const int64_t limit : kBlockRows) row_cuts.emplace_back(planner, c.rows, limit, height);
      const auto add_best_blocks = [&](const Tiling& tiling) {
        const auto& column_cuts = tiling.NeedsWholePanels() ? whole_panels : any_columns;
        for (const Cut& rows : row_cuts) {
          for (const Cut& columns : column_cuts) contest.Enter(tiling, rows, columns);
        }
        tilings.push_back(contest.TakeWinner());
      };
      Tiling tiling = {height, 0, 1, width, a, Supply::kPackedBlock, depth, depth, depth};
      tiling.is_direct = is_direct;
      add_best_blocks(tiling);
      if (!row_bytes || !FitsPanels(planner, c, width)) continue;
      tiling.b = Supply::kMatrix;
      // Rows that are close together are read as one run, however many they are.
      tiling.prefetches = *row_bytes * steps > kL1Bytes &&
                          *row_bytes > static_cast<double>(2 * width * Bytes(type));
      if (tiling.prefetches && !is_direct && *row_bytes * steps > kL2Bytes) {
        tiling.depth = Cut(planner, reduce, kMatrixDepth, 8);
      }
      add_best_blocks(tiling);
    }
  }
  if (RowsAreInner(stage, c)) {
    const double turning =
        planner.Points(c.rows) * planner.Points(c.columns) * kTurningCost / steps;
    for (Tiling& tiling : tilings) tiling.cost += turning;
  }
  return tilings;
}

bool SuitsDirectOutput(CpuPlanner& planner, const Stage& stage, const Contraction& c,
                       int64_t width) {
  const auto is_known = [](const Axis& axis) { return axis.extent.Is<Constant>(); };
  if (c.columns.size() != 1 || !std::ranges::all_of(stage.reduce, is_known) ||
      planner.Points(stage.reduce) > kMostDirectSteps ||
      planner.Index(FloorMod(c.columns[0].extent, width)) != 0 || stage.outputs.size() != 1) {
    return false;
  }
  // Its code is repeated for each vector of a tile.
  const Expr value = Substitute(stage.outputs[0].value, stage.accumulators[0].var,
                                stage.accumulators[0].init + stage.accumulators[0].var);
  std::vector<Load> accesses = Collect<Load>(value);
  accesses.push_back(stage.outputs[0].Element());
  const auto is_plain = [&](Load access) {
    return !access.may_fault() &&
           planner.AccessCost(access, c.columns[0], planner.Lanes(c.a.type())) == 1;
  };
  return ArithmeticCost(value) <= kMostDirectArithmetic && !value.may_fault() &&
         !IsNarrowFloat(value.type()) && std::ranges::all_of(accesses, is_plain);
}

double CostOfPanels(CpuPlanner& planner, const Contraction& c, const Axes& reduce) {
  return planner.Points(c.columns) * (PackingCost(planner, c.b, c.columns, reduce) + kSharingCost);
}

bool RunsAlongDepth(CpuPlanner& planner, Expr factor, const Axes& reduce) {
  const int64_t lanes = planner.Lanes(factor.type());
  return std::ranges::all_of(Collect<Load>(factor), [&](Load load) {
    return !load.may_fault() && planner.AccessCost(load, reduce.back(), lanes) == 1;
  });
}

std::optional<InnerTile> FindInnerTile(CpuPlanner& planner, const Contraction& c,
                                       const Axes& reduce) {
  const int64_t lanes = planner.Lanes(c.a.type());
  const int64_t rows = planner.Bounds(planner.Count(c.rows)).high;
  const int64_t length = planner.Estimate(reduce.back().extent);
  if (rows < 1 || rows > kMostInnerRows || length < lanes ||
      !RunsAlongDepth(planner, c.b, reduce)) {
    return std::nullopt;
  }
  const double columns = planner.Points(c.columns);
  const double padding = static_cast<double>(RoundUp(length, lanes)) / static_cast<double>(length);
  const double joining = kJoiningCost * static_cast<double>(lanes) / planner.Points(reduce);
  const double computing = static_cast<double>(ArithmeticCost(c.b)) / 2;
  // Cycles for a vector of either factor, which all come from L2 unless L1 holds the rows.
  const double row_bytes = planner.Points(reduce) * Bytes(c.a.type());
  const double fetching = static_cast<double>(rows) * row_bytes > kL1Bytes ? 2.25 : 1;
  std::optional<InnerTile> best;
  // Beside the sums, registers hold a vector of each row, and one of a column.
  const int64_t registers = planner.target().vector_registers;
  for (int64_t height = 1; height <= std::min(rows, registers / 4); ++height) {
    const int64_t width = std::min({(registers - height - 1) / height, kMostRowsInPlace,
                                    planner.Estimate(planner.Count(c.columns))});
    const auto tiles = static_cast<double>(CeilDiv(rows, height));
    const double loading =
        fetching / static_cast<double>(height) + fetching / static_cast<double>(width);
    const double step = std::max(CyclesPerSum({height, width}, kFmas), loading);
    const double cost =
        tiles * columns * (static_cast<double>(height) * (step * padding + joining) + computing);
    if (!best || cost < best->cost) best = {height, width, cost};
  }
  return best;
}

void VaryBlocks(CpuPlanner& planner, const Contraction& c, const Axes& reduce, Tiling& tiling) {
  const auto vary = [&](Cut& cut, const Axes& axes, int64_t unit, int64_t alignment) {
    std::vector<Cut> cuts = {cut};
    for (const double scale : kBlockScales) {
      const auto limit = static_cast<int64_t>(static_cast<double>(cut.capacity) * scale);
      const Cut other(planner, axes, RoundUp(std::max(limit, unit), unit), unit, alignment);
      if (!std::ranges::count(cuts, other.chunks, &Cut::chunks)) cuts.push_back(other);
    }
    cut = cuts[planner.Choose(cuts.size())];
  };
  const bool has_panels = tiling.b == Supply::kInPlace || tiling.b == Supply::kByPanel;
  const int64_t tile = tiling.tile_columns();
  if (!tiling.is_direct)
    vary(tiling.depth, reduce, has_panels ? kDepthAlignment : 8, has_panels ? kDepthAlignment : 1);
  vary(tiling.rows, c.rows, tiling.tile_rows, 1);
  vary(tiling.columns, c.columns, tile, tiling.NeedsWholePanels() ? tile : 1);
}

Tiling ChoosePanelTiling(CpuPlanner& planner, const Contraction& c, const Axes& reduce,
                         int64_t width, Threads threads) {
  const CpuTarget& target = planner.target();
  const int64_t vectors = width / planner.Lanes(c.a.type());
  const Supply a =
      StreamsAlongDepth(planner, c.a, reduce) ? Supply::kInPlace : Supply::kPackedBlock;
  const int64_t most_rows = std::max<int64_t>(planner.Bounds(planner.Count(c.rows)).high, 1);
  const int64_t height = std::min(MostRows(target, vectors, a), most_rows);
  const bool is_one_tile = height == most_rows, is_cheap = IsCheapToLoad(target, c.b);
  const Supply b = is_one_tile || is_cheap ? Supply::kInPlace : Supply::kByPanel;
  // Few rows make few chains, unless they take several panels. Those also draw more from memory.
  const int64_t panels = std::clamp<int64_t>(
      is_cheap ? std::min(kStreams, target.vector_registers / 2 / (height * vectors)) : 1, 1,
      CeilDiv(planner.Estimate(c.columns[0].extent), width));
  const bool copies = !is_one_tile && (a != Supply::kInPlace || b != Supply::kInPlace);
  const int64_t steps = is_one_tile ? kPanelDepthOfOneTile : kPanelDepth;
  const Cut depth(planner, reduce, copies ? kPanelDepthOfCopies : steps, 8, kDepthAlignment);

  // Rows may be taken off a tile while it has chains enough.
  const int64_t spare = std::min<int64_t>(height - CeilDiv(kChains, vectors), 2);
  const bool is_known = planner.Count(c.rows).Is<Constant>();
  std::vector<int64_t> short_rows;
  if (spare > 0 && !is_one_tile) short_rows.push_back(height - spare);
  if (short_rows.empty() || is_known) short_rows.push_back(0);

  Contest contest(planner, c, reduce, threads);
  for (const int64_t shorter : short_rows) {
    for (const int64_t limit : kBlockRows) {
      if (limit != kBlockRows[0] && limit * depth.capacity * Bytes(c.a.type()) > kMostBlockBytes) {
        break;
      }
      const Cut rows(planner, c.rows, limit, shorter != 0 ? spare : height);
      for (const int64_t count : kBlockPanels) {
        const int64_t tile = panels * width;
        const Cut columns(planner, c.columns, RoundUp(count * width, tile), tile, tile);
        contest.Enter({height, shorter, panels, width, a, b, rows, columns, depth}, rows, columns);
      }
    }
  }
  return contest.TakeWinner();
}

}  // namespace kiln
