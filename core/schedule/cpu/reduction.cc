#include <algorithm>
#include <bit>

#include "core/analysis/cost.h"
#include "core/schedule/combiner.h"
#include "core/schedule/cpu/templates.h"

namespace kiln {
namespace {

// Independent vectors of partial results, enough to hide the latency of two FMA units.
constexpr int64_t kChains = 8;
// Rows that are read side by side. Several streams draw more from memory than one.
constexpr int64_t kStreams = 4;
// Elements of a strip of accumulators in memory: its rows are long runs, and it stays in L1.
constexpr int64_t kStrip = 4096;
// A reduction with fewer tasks than this, and this much work, is cut into parts for threads.
constexpr double kFewTasks = 4;
constexpr double kWorkWorthCutting = 65536;
constexpr int64_t kParts = 16;
// A window that is unrolled whole has at most this many operations, and this many steps a side.
constexpr int64_t kUnrollBudget = 400;
constexpr int64_t kWindowSide = 7;
constexpr int64_t kLongStep = 12;
constexpr double kManyRows = 64;
// Joining the lanes takes much of the time of a row up to this long.
constexpr int64_t kShortRow = 1024;

class ReductionEmitter {
 public:
  ReductionEmitter(CpuPlanner& planner, Stage stage, Threads threads)
      : p_(planner),
        stage_(std::move(stage)),
        threads_(threads),
        combiners_(FindCombiners(stage_)),
        lanes_(planner.Lanes(stage_)),
        axis_(planner.ChooseVectorAxis(stage_, combiners_.has_value())) {
    for (const Accumulator& sum : stage_.accumulators) step_cost_ += 1 + ArithmeticCost(sum.next);
    // Long steps overlap by themselves, and need registers for their own values.
    const int64_t budget = step_cost_ > kLongStep ? kChains / 4 : kChains;
    chains_ =
        std::bit_floor<uint64_t>(std::max<int64_t>(budget / std::ssize(stage_.accumulators), 1));
  }

  Stmt Emit() {
    const bool along_reduce = HasAxis(stage_.reduce, axis_.var);
    const int64_t tile = along_reduce || !axis_.var ? 1 : SpatialTile();
    if (ShouldCut(tile)) return CutIntoParts();
    if (along_reduce) return AlongReduceAxis();
    if (!axis_.var) return p_.Nest(stage_.spatial, SpatialTileBody({}, p_.Int(1), 1), threads_);
    return OverTiles(axis_, tile,
                     [&](Expr first, Expr count) { return SpatialTileBody(first, count, tile); });
  }

 private:
  // One buffer for each accumulator.
  std::vector<Buffer> Allocate(const Nodes& shape, std::string_view scope, Nodes& statements) {
    std::vector<Buffer> buffers;
    for (const Accumulator& sum : stage_.accumulators) {
      buffers.push_back(MakeBuffer(p_.store(), "sums", sum.var.type(), shape, scope));
      statements.push_back(MakeAllocate(buffers.back()));
    }
    return buffers;
  }

  // Sets each accumulator's element at once. In `value`, `point` and the accumulators are replaced.
  Stmt Update(const std::vector<Buffer>& buffers, const Nodes& element, Point point,
              absl::FunctionRef<Expr(size_t)> value) {
    std::vector<Output> updates;
    for (size_t i = 0; i < buffers.size(); ++i) {
      point[stage_.accumulators[i].var] = MakeLoad(buffers[i], element);
      updates.push_back({buffers[i], element, value(i)});
    }
    return p_.StoreAll(updates, point);
  }

  Expr Next(size_t i) const {
    const Accumulator& sum = stage_.accumulators[i];
    return combiners_ ? (*combiners_)[i].Combine(sum.var, (*combiners_)[i].term) : sum.next;
  }

  // The spatial loops, with `axis` in tiles. The last tile has code of its own, so that the
  // length of the others is a constant.
  Stmt OverTiles(const Axis& axis, int64_t tile, absl::FunctionRef<Stmt(Expr, Expr)> body) {
    Axes outer = Without(stage_.spatial, axis.var);
    outer.push_back(p_.NewAxis("tile", CeilDiv(axis.extent, tile)));
    const Expr first = outer.back().var * tile;
    const Expr rest = p_.SimplifyIndex(FloorMod(axis.extent, tile));
    const Expr whole = p_.SimplifyIndex(FloorDiv(axis.extent, tile));
    Stmt tiles = ConstantInt(whole) == 0 ? Stmt() : body(first, p_.Int(tile));
    if (ConstantInt(rest) != 0) {
      const Stmt last = body(whole * tile, rest);
      tiles = tiles ? MakeIf(Lt(outer.back().var, whole), tiles, last) : last;
    }
    return p_.Nest(outer, MakeSeq(p_.store(), {tiles}), threads_);
  }

  // ---- Vectors along a spatial axis: each lane is an output, and steps keep their order.

  // A tile in registers would read a sliver of each of many long rows, which defeats prefetching.
  bool ReadsLongRows() {
    return p_.Points(stage_.reduce) >= kManyRows &&
           p_.Estimate(axis_.extent) > 2 * chains_ * lanes_;
  }

  int64_t SpatialTile() {
    const int64_t extent = p_.Estimate(axis_.extent);
    if (!axis_.extent.Is<Constant>()) {
      return ReadsLongRows() ? kStrip / 8 : lanes_ * std::min<int64_t>(chains_, 4);
    }
    if (!ReadsLongRows()) return lanes_ * chains_;
    int64_t strips = CeilDiv(extent, kStrip);
    if (strips > 1) strips = RoundUp(strips, 2);
    return RoundUp(CeilDiv(extent, strips), lanes_);
  }

  Stmt SpatialTileBody(Expr first, Expr count, int64_t tile) {
    const bool in_registers = count.Is<Constant>() && tile <= chains_ * lanes_;
    Nodes statements;
    const std::vector<Buffer> sums =
        Allocate({p_.Int(tile)}, in_registers ? kRegisterScope : "local", statements);
    const auto across = [&](absl::FunctionRef<Stmt(Expr, Point)> body) {
      if (!axis_.var) return body(p_.Int(0), {});
      return p_.Vectorized(count, lanes_,
                           [&](Expr x) { return body(x, {{axis_.var, first + x}}); });
    };
    // `steps` steps of the innermost reduce axis from `from`, for the whole tile.
    const Axis& innermost = stage_.reduce.back();
    const auto advance = [&](Expr from, int64_t steps) {
      return across([&](Expr x, Point point) {
        Nodes updates;
        for (int64_t i = 0; i < steps; ++i) {
          point[innermost.var] = from + i;
          updates.push_back(Update(sums, {x}, point, [&](size_t n) { return Next(n); }));
        }
        return MakeSeq(p_.store(), updates);
      });
    };

    statements.push_back(across([&](Expr x, const Point& point) {
      return Update(sums, {x}, point, [&](size_t n) { return stage_.accumulators[n].init; });
    }));
    if (in_registers) {
      statements.push_back(
          ReduceLoops(advance(innermost.var, 1), CeilDiv(*ConstantInt(count), lanes_)));
    } else {
      const int64_t jam = ReadsLongRows() ? chains_ : 1;
      const Expr groups = FloorDiv(innermost.extent, jam);
      const Stmt rows =
          MakeSeq(p_.store(), {p_.Loop("k", groups, [&](Expr k) { return advance(k * jam, jam); }),
                               p_.Loop("k", FloorMod(innermost.extent, jam),
                                       [&](Expr k) { return advance(groups * jam + k, 1); })});
      statements.push_back(p_.Nest(Without(stage_.reduce, innermost.var), rows));
    }
    statements.push_back(across([&](Expr x, Point point) {
      for (size_t i = 0; i < sums.size(); ++i) {
        point[stage_.accumulators[i].var] = MakeLoad(sums[i], {x});
      }
      return p_.StoreAll(stage_.outputs, point);
    }));
    return MakeSeq(p_.store(), statements);
  }

  // All reduce loops around `body`, with a small window unrolled.
  Stmt ReduceLoops(Stmt body, int64_t vectors) {
    int64_t size = vectors * step_cost_;
    for (size_t i = stage_.reduce.size(); i-- > 0;) {
      const Axis& axis = stage_.reduce[i];
      size *= std::min(ConstantInt(axis.extent).value_or(kUnrollBudget), kUnrollBudget);
      size = std::min(size, kUnrollBudget);
      const auto step = [&](Expr k) { return Substitute(body, axis.var, k); };
      body = p_.Loop(axis.var.name(), axis.extent, step,
                     size < kUnrollBudget && p_.Estimate(axis.extent) <= kWindowSide
                         ? LoopKind::kUnrolled
                         : LoopKind::kSerial);
    }
    return body;
  }

  // ---- Vectors along a reduce axis: each lane is a partial result, and they meet at the end.

  Stmt AlongReduceAxis() {
    // Rows that share an operand, as in a matrix-vector product, load it once. Short ones share the
    // joining of their lanes.
    const auto is_shared = [&](Load load) {
      return Mentions(load, axis_.var) && !Mentions(load, stage_.spatial.back().var);
    };
    const Expr steps = p_.Count(stage_.reduce);
    const bool is_short =
        (threads_ == Threads::kOne ? p_.Estimate(steps) : p_.Bounds(steps).high) <= kShortRow;
    if (stage_.spatial.empty() || chains_ < kStreams || stage_.IsRagged() ||
        (!is_short && std::ranges::none_of(stage_.Loads(), is_shared))) {
      return p_.Nest(stage_.spatial, Rows({}, {}, 1), threads_);
    }
    const Axis& row_axis = stage_.spatial.back();
    return OverTiles(row_axis, kStreams, [&](Expr first, Expr count) {
      const int64_t rows = ConstantInt(count).value_or(0);
      if (std::has_single_bit<uint64_t>(rows)) return Rows(row_axis.var, first, rows);
      return p_.Loop("row", count, [&](Expr row) { return Rows(row_axis.var, first + row, 1); });
    });
  }

  Stmt Rows(Var row_var, Expr first_row, int64_t rows) {
    const int64_t extent = p_.Estimate(axis_.extent);
    const int64_t useful = std::min({chains_ / rows, kChains / 2, extent / (2 * lanes_ * rows)});
    const int64_t width =
        lanes_ * static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(useful, 1)));
    Nodes statements;
    const std::vector<Buffer> sums =
        Allocate({p_.Int(rows), p_.Int(width)}, kRegisterScope, statements);
    const auto each_row = [&](absl::FunctionRef<Stmt(Expr, Point)> body) {
      return p_.Unrolled(rows, [&](Expr row) {
        return body(row, row_var ? Point{{row_var, first_row + row}} : Point{});
      });
    };
    const auto update = [&](Expr count, Expr from,
                            absl::FunctionRef<Expr(size_t, Expr, Expr)> value) {
      return each_row([&](Expr row, Point point) {
        return p_.Vectorized(count, lanes_, [&](Expr x) {
          if (from) point[axis_.var] = from + x;
          return Update(sums, {row, x}, point, [&](size_t n) { return value(n, row, x); });
        });
      });
    };
    const auto advance = [&](Expr from, Expr count) {
      return update(count, from, [&](size_t n, Expr, Expr) { return Next(n); });
    };

    statements.push_back(
        update(p_.Int(width), {}, [&](size_t n, Expr, Expr) { return (*combiners_)[n].identity; }));
    const Expr wide = FloorDiv(axis_.extent, width), vectors = FloorDiv(axis_.extent, lanes_);
    const Stmt sweep = MakeSeq(
        p_.store(),
        {p_.Loop("k", wide, [&](Expr k) { return advance(k * width, p_.Int(width)); }),
         p_.Loop("k", FloorMod(vectors, width / lanes_),
                 [&](Expr k) { return advance(wide * width + k * lanes_, p_.Int(lanes_)); }),
         advance(vectors * lanes_, FloorMod(axis_.extent, lanes_))});
    statements.push_back(p_.Nest(Without(stage_.reduce, axis_.var), sweep));
    for (int64_t half = width / 2; half >= lanes_; half /= 2) {
      statements.push_back(update(p_.Int(half), {}, [&](size_t n, Expr row, Expr x) {
        return (*combiners_)[n].Combine(stage_.accumulators[n].var,
                                        MakeLoad(sums[n], {row, x + half}));
      }));
    }
    const std::vector<Buffer> totals = JoinLanes(sums, rows, statements);
    const auto finish = [&](Expr row) {
      const Point point = row_var ? Point{{row_var, first_row + row}} : Point{};
      Point results = point;
      for (size_t n = 0; n < sums.size(); ++n) {
        const Accumulator& sum = stage_.accumulators[n];
        results[sum.var] = Apply((*combiners_)[n].op, {Substitute(sum.init, point),
                                                       MakeLoad(totals[n], {row, p_.Int(0)})});
      }
      return p_.StoreAll(stage_.outputs, results);
    };
    statements.push_back(rows == 1 ? finish(p_.Int(0))
                                   : p_.Vectorized(p_.Int(rows), std::min(rows, lanes_), finish));
    return MakeSeq(p_.store(), statements);
  }

  // Halves the first vector of each row until one element is left. The halves of several rows fill
  // a vector together.
  std::vector<Buffer> JoinLanes(std::vector<Buffer> sums, int64_t rows, Nodes& statements) {
    for (int64_t half = lanes_ / 2; half >= 1; half /= 2) {
      const std::vector<Buffer> halves =
          Allocate({p_.Int(rows), p_.Int(half)}, kRegisterScope, statements);
      statements.push_back(
          p_.Vectorized(p_.Int(rows * half), std::min(rows * half, lanes_), [&](Expr x) {
            const Expr row = FloorDiv(x, half), lane = FloorMod(x, half);
            return Update(halves, {row, lane}, {}, [&](size_t n) {
              return (*combiners_)[n].Combine(MakeLoad(sums[n], {row, lane}),
                                              MakeLoad(sums[n], {row, lane + half}));
            });
          }));
      sums = halves;
    }
    return sums;
  }

  // ---- Few outputs and many steps: threads reduce parts, and a second stage joins them.

  bool ShouldCut(int64_t tile) {
    if (threads_ == Threads::kOne || !combiners_) return false;
    const double points = p_.Points(stage_.spatial);
    const Expr outermost = stage_.reduce[0].extent;
    const bool is_large = p_.Work(stage_) >= kWorkWorthCutting ||
                          (!outermost.Is<Constant>() && stage_.spatial.empty());
    return is_large && points < kFewTasks * static_cast<double>(tile) &&
           p_.Estimate(outermost) >= 4 * kParts && !MentionsAny(outermost, stage_.spatial);
  }

  Stmt CutIntoParts() {
    const Axis whole = stage_.reduce[0];
    const int64_t unit = whole.var == axis_.var ? lanes_ : kStreams;
    const Expr length = p_.SimplifyIndex(CeilDiv(whole.extent, kParts * unit) * unit);
    const Axis part = p_.NewAxis("part", p_.Int(kParts));
    auto [statements, first, second] = ReduceInParts(stage_, part);
    first.reduce[0] =
        p_.NewAxis(whole.var.name(), Min(length, Max(whole.extent - part.var * length, 0)));
    first.Substitute({{whole.var, part.var * length + first.reduce[0].var}});
    statements.push_back(p_.Nest({part}, EmitReduction(p_, first, Threads::kOne), Threads::kMany));
    statements.push_back(EmitReduction(p_, second, Threads::kOne));
    return MakeSeq(p_.store(), statements);
  }

  CpuPlanner& p_;
  const Stage stage_;
  const Threads threads_;
  const std::optional<std::vector<Combiner>> combiners_;
  const int64_t lanes_;
  // The vector axis. Its variable is null for scalar code.
  const Axis axis_;
  int64_t step_cost_ = 0;
  int64_t chains_;
};

}  // namespace

Stmt EmitReduction(CpuPlanner& planner, Stage stage, Threads threads) {
  planner.NormalizeAxes(stage);
  return ReductionEmitter(planner, std::move(stage), threads).Emit();
}

}  // namespace kiln
