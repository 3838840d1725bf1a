// A lane holds pairs of neighbours, which for 16-bit outputs are too short a store. Those go
// through shared memory, from which each lane stores 16 bytes.
#include "core/schedule/gpu/tensor_epilogue.h"

#include <algorithm>
#include <bit>

#include "core/ir/launch.h"
#include "core/ir/statements.h"
#include "core/ir/tile.h"
#include "core/schedule/gpu/tensor_tiling.h"

namespace kiln {
namespace {

constexpr int64_t kTileRows = 16, kTileColumns = 8, kTileRegisters = 4;
// Of 16-bit elements in 16 bytes.
constexpr int64_t kRun = 8;

class EpilogueEmitter {
 public:
  EpilogueEmitter(GpuPlanner& planner, const Stage& stage, const Contraction& contraction,
                  const WarpSums& warp)
      : p_(planner),
        stage_(stage),
        contraction_(contraction),
        warp_(warp),
        lane_(FloorMod(warp.thread, kWarpThreads)),
        sums_(ShareOf(warp.sums, statements_)) {}

  Stmt Emit() {
    const Output& output = stage_.outputs[0];
    const bool is_staged = stage_.outputs.size() == 1 && Bits(output.buffer.type()) == 16 &&
                           p_.Pitch(output.Element(), contraction_.columns.back()) == 1;
    statements_.push_back(is_staged ? Staged(output) : Direct());
    return MakeSeq(p_.store(), statements_);
  }

 private:
  // Of the warp's part.
  Point At(Expr row, Expr column) const {
    Point point = warp_.batch;
    point.merge(PointAt(contraction_.rows, warp_.first_row + row));
    point.merge(PointAt(contraction_.columns, warp_.first_column + column));
    return point;
  }
  Expr IsInside(Expr row, Expr column) {
    return Both(p_.Below(warp_.first_row + row, p_.Count(contraction_.rows)),
                p_.Below(warp_.first_column + column, p_.Count(contraction_.columns)));
  }

  // `use` for each of this lane's sums in `count` tiles from the `first`, of the `band`th 16 rows.
  // It gets the sum's point, whether that is inside, and its register's number among those.
  Stmt ForEachSum(Expr band, Expr first, int64_t count,
                  absl::FunctionRef<Stmt(const Point&, Expr is_inside, Expr number)> use) {
    const Accumulator& sum = stage_.accumulators[0];
    return p_.Unrolled(2 * count, [&](Expr pair) {
      return p_.Vectorized(2, [&](Expr half) {
        const Expr row = band * kTileRows + FloorMod(pair, 2) * 8 + FloorDiv(lane_, 4);
        const Expr column =
            (first + FloorDiv(pair, 2)) * kTileColumns + FloorMod(lane_, 4) * 2 + half;
        const Expr number = pair * 2 + half;
        const Expr before = (band * (warp_.columns / kTileColumns) + first) * kTileRegisters;
        Point point = At(row, column);
        const Expr held = MakeLoad(sums_, {before + number}), start = Substitute(sum.init, point);
        const bool starts_at_zero = start.Is<Constant>() && ValueOf(start).AsDouble() == 0;
        point[sum.var] = starts_at_zero ? held : start + held;
        return use(point, IsInside(row, column), number);
      });
    });
  }

  Stmt Direct() {
    return p_.Unrolled(warp_.rows / kTileRows, [&](Expr band) {
      return ForEachSum(band, p_.Int(0), warp_.columns / kTileColumns,
                        [&](const Point& point, Expr is_inside, Expr) {
                          return p_.When(is_inside, p_.StoreAll(stage_.outputs, point));
                        });
    });
  }

  Stmt Staged(const Output& output) {
    const int64_t width = std::min(warp_.columns, kStagedColumns), count = width / kTileColumns;
    const Type type = output.buffer.type();
    const Buffer staging =
        SwizzledMatrices(p_.store(), "staging", type, warp_.warps, kTileRows, width);
    const Buffer results = Buffer::Make(
        p_.store(),
        {.name = "results",
         .shape = {p_.Int(kTileRows), p_.Int(width)},
         .scope = kLocalScope,
         .layout = tiles::ToNode(p_.store(), AccumulatorLayout({}, kTileRows, {}, width)),
         .type = type});
    statements_.insert(statements_.end(), {MakeAllocate(staging), MakeAllocate(results)});
    const Buffer mine = ShareOf(results, statements_);
    const Expr warp = FloorMod(FloorDiv(warp_.thread, kWarpThreads), warp_.warps), zero = p_.Int(0);

    const auto compute = [&](const Point& point, Expr is_inside, Expr number) {
      const Expr value = Substitute(output.value, point);
      const bool reads_memory = std::ranges::any_of(
          Collect<Load>(value), [&](Load load) { return load.buffer() != sums_; });
      return MakeAssign(
          mine, {number},
          reads_memory ? Apply(Op::kIfThenElse, {is_inside, value, Like(value, 0)}) : value);
    };
    const auto store = [&](Expr band, Expr chunk, Expr round, Expr v) {
      const Expr piece = round * kWarpThreads + lane_;
      const Expr down = FloorDiv(piece, count), across = FloorMod(piece, count) * kRun + v;
      const Expr row = band * kTileRows + down, column = chunk * width + across;
      const Load element = Substitute(output.Element(), At(row, column));
      return p_.When(IsInside(row, column), MakeAssign(output.buffer, element.fields().indices,
                                                       MakeLoad(staging, {warp, down, across})));
    };
    return p_.Unrolled(warp_.rows / kTileRows, [&](Expr band) {
      return p_.Unrolled(warp_.columns / width, [&](Expr chunk) {
        const Stmt values = ForEachSum(band, chunk * count, count, compute);
        const Stmt copy = MakeTileCall(
            Op::kTileCopy, TileScope::kWarp,
            {MakeRegion(staging, {warp, zero, zero}, {1, kTileRows, width}), MakeRegion(results)},
            {}, stage_.origin);
        const Stmt stores = p_.Unrolled(kTileRows * count / kWarpThreads, [&](Expr round) {
          return p_.Vectorized(kRun, [&](Expr v) { return store(band, chunk, round, v); });
        });
        return MakeSeq(p_.store(),
                       {values, WarpBarrier(p_.store()), copy, WarpBarrier(p_.store()), stores});
      });
    });
  }

  GpuPlanner& p_;
  const Stage& stage_;
  const Contraction& contraction_;
  const WarpSums& warp_;
  const Expr lane_;
  Nodes statements_;
  const Buffer sums_;
};

}  // namespace

tiles::Layout AccumulatorLayout(tiles::Term down, int64_t rows, tiles::Term across,
                                int64_t columns) {
  const int64_t tiles_across = columns / kTileColumns;
  return tiles::Canonical({.shard = {down,
                                     {rows / kTileRows, tiles_across * kTileRegisters},
                                     {2, 2},
                                     {8, 4, LayoutAxis::kLane},
                                     across,
                                     {tiles_across, kTileRegisters},
                                     {4, 1, LayoutAxis::kLane},
                                     {2, 1}}});
}

Buffer ShareOf(Buffer spread, Nodes& statements) {
  Store& store = spread.store();
  const Expr count = MakeInt(store, tiles::Span(tiles::FromNode(spread.layout())));
  const Buffer share = MakeBuffer(store, spread.name(), spread.type(), {count}, kLocalScope);
  statements.push_back(View::Make(store, {MakeStorage(spread), share}));
  return share;
}

Buffer SwizzledMatrices(Store& store, std::string_view name, Type type, int64_t count, int64_t rows,
                        int64_t columns) {
  const int64_t width = std::min(columns, kStageDepth);
  const tiles::Layout layout = {
      .shard = {{count, rows * columns},
                {rows, width},
                {columns / width, rows * width},
                {width, 1}},
      .swizzle = {3, std::countr_zero(static_cast<uint64_t>(width / kRun)), 3}};
  return Buffer::Make(
      store, {.name = name,
              .shape = {MakeInt(store, count), MakeInt(store, rows), MakeInt(store, columns)},
              .scope = kSharedScope,
              .layout = tiles::ToNode(store, tiles::Canonical(layout)),
              .type = type});
}

Stmt EmitTensorEpilogue(GpuPlanner& planner, const Stage& stage, const Contraction& contraction,
                        const WarpSums& warp) {
  return EpilogueEmitter(planner, stage, contraction, warp).Emit();
}

}  // namespace kiln
