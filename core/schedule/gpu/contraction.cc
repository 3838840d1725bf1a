// A block of 16 x 16 threads, or 8 x 16, owns a tile of C, and each thread a patch of it in
// registers. For each slab of k, the threads copy both factors to shared memory, as zeros past an
// edge, so the multiplying knows nothing of edges, layouts or types. While they multiply one slab,
// the next travels through registers into the other half of shared memory.
#include "core/schedule/contraction.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/ir/launch.h"
#include "core/ir/statements.h"
#include "core/schedule/combiner.h"
#include "core/schedule/gpu/templates.h"
#include "core/schedule/gpu/tiling.h"

namespace kiln {
namespace {

// A thread reads its patch this many elements at once.
constexpr int64_t kMaxRun = 4;
constexpr int64_t kLargestTile = 128;
// Anything smaller is over as soon on plain threads, which compile sooner.
constexpr double kMinOutputs = 1024;
constexpr double kMinProducts = 1 << 18;
// With fewer, a second kernel for a vector's product is not worth compiling.
constexpr int64_t kManyWeights = 1 << 18;

// The rows or the columns of C, with the factor that depends on them.
struct Side {
  Expr factor;
  Axes axes;
  // The points that a block and a thread have, and how many of a thread's are neighbours.
  int64_t tile, patch, run;
  int64_t Threads() const { return tile / patch; }
  // Where the block's tile starts, and the thread's first run in it.
  Expr origin, first;

  // The factor is copied in pieces of `lanes`, which lie along k or else along this side.
  bool is_along_depth;
  int64_t lanes, pieces;
  Buffer incoming, shared, fragments;
};

class ContractionEmitter {
 public:
  ContractionEmitter(GpuPlanner& planner, const Stage& stage, const Contraction& contraction,
                     const Tiling& tiling, const Axis& part)
      : p_(planner),
        stage_(stage),
        combiner_(FindCombiners(stage)->front()),
        start_(stage.accumulators[0].init.Is<Constant>() ? stage.accumulators[0].init : Expr()),
        type_(contraction.a.type()),
        sides_({{{contraction.a, contraction.rows}, {contraction.b, contraction.columns}}}) {
    ShareTiles(tiling);
    PlaceThreads(contraction.batch);
    grid_.layer = part;
    slabs_ = p_.SimplifyIndex(CeilDiv(p_.Count(stage_.reduce), depth_ * tiling.parts));
    for (Side& side : sides_) PlanCopy(side);
    sums_ = p_.Declare("sums", type_, {m_.patch, n_.patch}, kLocalScope, statements_);
  }

  Stmt Emit() {
    const Expr zero = p_.Int(0);
    const Expr first = start_ ? start_ : combiner_.identity;
    statements_.insert(statements_.end(),
                       {UpdateSums([&](Expr, Expr, Expr) { return first; }), Fetch(zero),
                        Publish(zero), Fetch(p_.Int(1)), LoadFragments(zero, zero)});
    statements_.push_back(p_.Loop("slab", slabs_, [&](Expr slab) {
      const Stmt all_but_last = p_.Unrolled(depth_ - 1, [&](Expr k) {
        return MakeSeq(p_.store(), {LoadFragments(slab, k + 1), Multiply(k)});
      });
      // The compiler leaves a load early only if its use is in the loop's next round.
      return MakeSeq(p_.store(), {all_but_last, Publish(slab + 1), Fetch(slab + 2),
                                  LoadFragments(slab + 1, zero), Multiply(p_.Int(depth_ - 1))});
    }));
    statements_.push_back(Epilogue());
    // Two blocks must fit a multiprocessor, so that one multiplies while the other waits.
    grid_.resident_threads = 2 * threads_;
    return p_.OnGrid(grid_, statements_, stage_.origin);
  }

 private:
  // ---- The plan.

  void ShareTiles(const Tiling& tiling) {
    m_.tile = tiling.rows;
    n_.tile = tiling.columns;
    for (Side& side : sides_) side.patch = side.tile / kSideThreads;
    const bool is_largest = std::min(m_.tile, n_.tile) == kLargestTile;
    // A taller patch reads shared memory less, but leaves a lone block too few warps.
    if (is_largest && tiling.blocks > 1 && tiling.parts == 1) m_.patch *= 2;
    for (Side& side : sides_) {
      side.run = std::min({side.patch, kMaxRun, kMaxAccessBytes / Bytes(type_)});
    }
    threads_ = m_.Threads() * n_.Threads();
    // Each thread copies at least one element of a slab. A deeper one is more code to compile.
    depth_ = is_largest ? kSideThreads / 2 : kSideThreads;
  }

  double Tiles(const Side& side) {
    return std::ceil(p_.Points(side.axes) / static_cast<double>(side.tile));
  }

  void PlaceThreads(const Axes& batch) {
    const Axis down = p_.NewAxis("tile", CeilDiv(p_.Count(m_.axes), m_.tile));
    const Axis along = p_.NewAxis("tile", CeilDiv(p_.Count(n_.axes), n_.tile));
    // Blocks that run together sweep the smaller factor, which the cache may hold.
    const Axes tiles = Joined(batch, Tiles(m_) < Tiles(n_) ? Axes{along, down} : Axes{down, along});
    grid_ = p_.NewGrid(p_.Count(tiles), threads_);
    batch_ = p_.TileOfBlock(grid_, tiles, statements_);
    m_.origin = batch_.at(down.var) * m_.tile;
    n_.origin = batch_.at(along.var) * n_.tile;
    // A warp is 4 x 8 threads, in the order in which shared memory serves pairs of them at once.
    const auto bits = [&](int low, int count) {
      return FloorMod(FloorDiv(grid_.thread.var, 1 << low), 1 << count);
    };
    m_.first = (bits(6, 2) * 4 + bits(4, 1) * 2 + bits(0, 1)) * m_.run;
    n_.first = (bits(5, 1) * 8 + bits(1, 3)) * n_.run;
  }

  void PlanCopy(Side& side) {
    const std::vector<Load> loads = Collect<Load>(side.factor);
    const Axes inner = {stage_.reduce.back(), side.axes.back()};
    const Load heaviest = p_.Heaviest(loads, Joined(side.axes, stage_.reduce));
    side.is_along_depth = heaviest && p_.DensestAxis(heaviest, inner).var == inner[0].var;
    const int64_t elements = side.tile * depth_ / threads_;
    side.lanes = std::min(p_.AlignedLanes(loads, inner[side.is_along_depth ? 0 : 1]), elements);
    side.pieces = elements / side.lanes;
    side.incoming =
        p_.Declare("incoming", type_, {side.pieces, side.lanes}, kLocalScope, statements_);
    // Padding spreads the stores of a piece along k over the banks, and keeps runs aligned.
    side.shared =
        p_.Declare("slabs", type_, {2, depth_, side.tile + kMaxRun}, kSharedScope, statements_);
    side.fragments = p_.Declare("fragments", type_, {2, side.patch}, kLocalScope, statements_);
  }

  // ---- Copies.

  Stmt BothSides(absl::FunctionRef<Stmt(const Side&)> body) {
    const Stmt rows = body(m_);
    return MakeSeq(p_.store(), {rows, body(n_)});
  }

  // Where a lane of this thread's piece lies in the slab: along k, and along the side.
  std::pair<Expr, Expr> PlaceInSlab(const Side& side, Expr piece, Expr lane) const {
    const Expr position = (piece * threads_ + grid_.thread.var) * side.lanes;
    if (side.is_along_depth) return {FloorMod(position, depth_) + lane, FloorDiv(position, depth_)};
    return {FloorDiv(position, side.tile), FloorMod(position, side.tile) + lane};
  }

  Stmt Fetch(Expr slab) {
    if (grid_.layer.var) slab = grid_.layer.var * slabs_ + slab;
    return BothSides([&](const Side& side) {
      return p_.Unrolled(side.pieces, [&](Expr piece) {
        const auto place = [&](Expr lane) {
          const auto [k, at] = PlaceInSlab(side, piece, lane);
          return std::pair(side.origin + at, slab * depth_ + k);
        };
        return FetchRun(p_, {side.factor, side.axes, stage_.reduce, batch_, side.lanes, place},
                        side.incoming, piece);
      });
    });
  }

  Stmt Publish(Expr slab) {
    const Stmt stores = BothSides([&](const Side& side) {
      return p_.Unrolled(side.pieces, [&](Expr piece) {
        const auto store = [&](Expr lane) {
          const auto [k, at] = PlaceInSlab(side, piece, lane);
          return MakeAssign(side.shared, {FloorMod(slab, 2), k, at},
                            MakeLoad(side.incoming, {piece, lane}));
        };
        return side.is_along_depth ? p_.Unrolled(side.lanes, store)
                                   : p_.Vectorized(side.lanes, store);
      });
    });
    return MakeSeq(p_.store(), {stores, BlockBarrier(p_.store())});
  }

  // ---- A thread's patch. Its runs are spread over the tile, so that a warp's are neighbours.

  static Expr PlaceInTile(const Side& side, Expr run, Expr lane) {
    return run * (side.Threads() * side.run) + side.first + lane;
  }

  Stmt LoadFragments(Expr slab, Expr k) {
    return BothSides([&](const Side& side) {
      return p_.Unrolled(side.patch / side.run, [&](Expr run) {
        return p_.Vectorized(side.run, [&](Expr lane) {
          return MakeAssign(
              side.fragments, {FloorMod(k, 2), run * side.run + lane},
              MakeLoad(side.shared, {FloorMod(slab, 2), k, PlaceInTile(side, run, lane)}));
        });
      });
    });
  }

  Stmt UpdateSums(absl::FunctionRef<Expr(Expr sum, Expr i, Expr j)> value) {
    return p_.Unrolled(m_.patch, [&](Expr i) {
      return p_.Unrolled(n_.patch, [&](Expr j) {
        return MakeAssign(sums_, {i, j}, value(MakeLoad(sums_, {i, j}), i, j));
      });
    });
  }

  Stmt Multiply(Expr k) {
    return UpdateSums([&](Expr sum, Expr i, Expr j) {
      return combiner_.Combine(sum, MakeLoad(m_.fragments, {FloorMod(k, 2), i}) *
                                        MakeLoad(n_.fragments, {FloorMod(k, 2), j}));
    });
  }

  Stmt Epilogue() {
    const Accumulator& sum = stage_.accumulators[0];
    std::vector<Load> accesses = Collect<Load>(stage_.Expressions());
    std::erase_if(accesses, [&](Load access) { return MentionsAny(access, stage_.reduce); });
    const bool is_aligned = p_.AlignedLanes(accesses, n_.axes.back()) >= n_.run;
    return p_.Unrolled(m_.patch, [&](Expr i) {
      const Expr row = m_.origin + PlaceInTile(m_, FloorDiv(i, m_.run), FloorMod(i, m_.run));
      const Stmt runs = p_.Unrolled(n_.patch / n_.run, [&](Expr run) {
        const auto column = [&](Expr lane) { return n_.origin + PlaceInTile(n_, run, lane); };
        const auto is_inside = [&](Expr lane) { return p_.Below(column(lane), p_.Count(n_.axes)); };
        const auto store = [&](Expr lane) {
          Point point = batch_;
          point.merge(PointAt(m_.axes, row));
          point.merge(PointAt(n_.axes, column(lane)));
          const Expr held = MakeLoad(sums_, {i, run * n_.run + lane});
          const Expr total = start_ ? held : Substitute(sum.init, point) + held;
          point[sum.var] = total;
          return p_.StoreAll(stage_.outputs, point);
        };
        if (is_aligned) return p_.When(is_inside(p_.Int(0)), p_.Vectorized(n_.run, store));
        return p_.Unrolled(n_.run,
                           [&](Expr lane) { return p_.When(is_inside(lane), store(lane)); });
      });
      return p_.When(p_.Below(row, p_.Count(m_.axes)), runs);
    });
  }

  GpuPlanner& p_;
  const Stage& stage_;
  const Combiner combiner_;
  // The sum's init, if the registers can start with it. Otherwise the epilogue adds it.
  const Expr start_;
  const Type type_;
  std::array<Side, 2> sides_;
  Side& m_ = sides_[0];
  Side& n_ = sides_[1];
  int64_t threads_;
  // Steps of k in a slab, and slabs in a block.
  int64_t depth_;
  Expr slabs_;
  Grid grid_;
  Point batch_;
  Buffer sums_;
  Nodes statements_;
};

Stmt EmitTiles(GpuPlanner& planner, const Stage& stage, const Contraction& contraction) {
  if (const Stmt on_tensor_cores = EmitOnTensorCores(planner, stage, contraction)) {
    return on_tensor_cores;
  }
  const Tiling tiling = ChooseTiling(planner, contraction, stage.reduce);
  return InParts(planner, stage, tiling.parts, [&](const Stage& whole, const Axis& part) {
    return ContractionEmitter(planner, whole, contraction, tiling, part).Emit();
  });
}

}  // namespace

Stmt FetchRun(GpuPlanner& planner, const FactorRun& run, Buffer local, Expr row) {
  const auto fetch = [&](Expr lane) {
    const auto [at, k] = run.place(lane);
    Point point = run.batch;
    point.merge(PointAt(run.side, at));
    point.merge(PointAt(run.reduce, k));
    return MakeAssign(local, {row, lane}, Substitute(run.factor, point));
  };
  const auto clear = [&](Expr lane) { return MakeAssign(local, {row, lane}, Like(run.factor, 0)); };
  const auto [at, k] = run.place(planner.Int(0));
  const Expr is_inside =
      Both(planner.Below(at, planner.Count(run.side)), planner.Below(k, planner.Count(run.reduce)));
  return planner.When(is_inside, planner.Vectorized(run.lanes, fetch),
                      planner.Unrolled(run.lanes, clear));
}

Stmt InParts(GpuPlanner& planner, const Stage& stage, int64_t parts,
             absl::FunctionRef<Stmt(const Stage&, const Axis&)> emit) {
  if (parts == 1) return emit(stage, {});
  const Axis part = planner.NewAxis("part", planner.Int(parts));
  auto [statements, first, second] = ReduceInParts(stage, part);
  statements.push_back(emit(first, part));
  statements.push_back(EmitTeams(planner, RowGroup::Of(second)));
  return MakeSeq(planner.store(), statements);
}

bool IsWorthTiling(GpuPlanner& planner, const Stage& stage) {
  const double outputs = planner.Points(stage.spatial), depth = planner.Points(stage.reduce);
  // A long sum with few outputs needs blocks or threads along k, and teams always have those.
  return outputs >= kMinOutputs && outputs * depth >= kMinProducts &&
         (outputs >= depth || MaySplitSum(planner, stage.spatial, stage.reduce)) &&
         FindContraction(planner, stage);
}

Stmt EmitContraction(GpuPlanner& planner, const Stage& stage) {
  const Contraction contraction = *FindContraction(planner, stage);
  const Stmt tiled = EmitTiles(planner, stage, contraction);
  // A symbolic number of rows is often 1, as when a language model decodes. Tiles would then read
  // its weights with too few threads.
  const Expr rows = planner.Count(contraction.rows);
  const std::optional<int64_t> weights =
      ConstantInt(planner.Count(Joined(contraction.columns, stage.reduce)));
  if (planner.Bounds(rows).low >= kMinReuse || weights.value_or(0) < kManyWeights) return tiled;
  Stage few = stage;
  for (Axis& axis : few.spatial) {
    if (std::ranges::count(contraction.rows, axis.var, &Axis::var) == 0) continue;
    axis.extent = planner.SimplifyIndex(Min(axis.extent, kMinReuse - 1));
  }
  return MakeIf(Ge(rows, kMinReuse), tiled, EmitTeams(planner, RowGroup::Of(few)));
}

}  // namespace kiln
