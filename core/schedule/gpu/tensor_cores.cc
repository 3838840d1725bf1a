// A product of 16-bit floats, said in tile calls: a CopyPipeline fills a ring of swizzled stages,
// and gemm_async multiplies them. With wgmma, one thread produces for the warpgroups of a block
// that stays for many tiles. With mma, all threads do both, for one tile.
#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "core/gpu_code.h"
#include "core/ir/launch.h"
#include "core/ir/statements.h"
#include "core/schedule/combiner.h"
#include "core/schedule/gpu/narrow_factors.h"
#include "core/schedule/gpu/plain_matrix.h"
#include "core/schedule/gpu/templates.h"
#include "core/schedule/gpu/tensor_epilogue.h"
#include "core/schedule/gpu/tensor_tiling.h"

namespace kiln {
namespace {

constexpr int64_t kGroupRows = 64;
// With more sums, the 168 registers that each thread starts with would not hold an epilogue too.
constexpr int64_t kMostSumsInEqualShares = int64_t{128} * 128;
constexpr int64_t kConsumerRegisters = 232, kProducerRegisters = 40;
// A shorter side would waste more of each tile than copying a plain matrix gains.
constexpr double kLeastBatchedSide = 32;
// So many rows of tiles are walked together, so that running blocks share factors in the cache.
constexpr int64_t kBandTiles = 16;
// A thread that computes a factor fetches so many runs, of up to so many elements, at once.
constexpr int64_t kRunsAtOnce = 4, kLongestRun = 8;

// Dividing by a variable is long, so it is done in the 32 bits that any grid fits.
Expr Unsigned(Expr number) { return Convert(Type::kUInt32, number); }

// The rows or the columns of the result, with the factor that depends on them.
struct Side {
  Expr factor;
  Axes axes;
  std::optional<PlainMatrix> matrix;
  // Whether the factor, and so its stages, run along k rather than along this side.
  bool is_along_depth;
  int64_t tile;
  Buffer ring;
};
using Sides = std::array<Side, 2>;

Side SideOf(GpuPlanner& planner, Expr factor, const Axes& axes, const Axes& batch,
            const Axes& reduce) {
  Side side = {factor, axes, PlainMatrix::Of(planner, factor, batch, axes, reduce)};
  const Load heaviest = planner.Heaviest(Collect<Load>(factor), Joined(axes, reduce));
  side.is_along_depth =
      side.matrix ? side.matrix->is_along_depth
                  : !heaviest || planner.DensestAxis(heaviest, {reduce.back(), axes.back()}).var !=
                                     axes.back().var;
  return side;
}

// Which tile a block is at.
struct Place {
  Point batch;
  // Of the two sides, and in stages along k.
  std::array<Expr, 2> origins;
  Expr first_step;
};

class TensorEmitter {
 public:
  TensorEmitter(GpuPlanner& planner, const Stage& stage, const Contraction& contraction,
                const Sides& sides, const TensorTiling& tiling, const Axis& part)
      : p_(planner),
        store_(planner.store()),
        stage_(stage),
        contraction_(contraction),
        sides_(sides),
        tiling_(tiling),
        part_(part),
        outer_(part.var ? Joined(contraction.batch, {part}) : contraction.batch),
        steps_(p_.SimplifyIndex(CeilDiv(p_.Count(stage.reduce), kStageDepth * tiling.parts))),
        pipeline_(MakeVar(store_, "pipeline", kPipelineType)) {
    sides_[0].tile = tiling.rows;
    sides_[1].tile = tiling.columns;
    for (Side& side : sides_) {
      const auto [rows, columns] = Oriented(side, side.tile, kStageDepth);
      side.ring =
          SwizzledMatrices(store_, "ring", side.factor.type(), tiling.stages, rows, columns);
      statements_.push_back(MakeAllocate(side.ring));
      if (side.matrix) statements_.push_back(side.matrix->view);
    }
    tiles_ = p_.SimplifyIndex(p_.Count(outer_) * TilesAlong(sides_[0]) * TilesAlong(sides_[1]));
  }

  Stmt ByWgmma() {
    const int64_t consumers = tiling_.Warps() * kWarpThreads;
    // Registers move between whole warpgroups.
    const bool lends_registers = tiling_.rows * tiling_.columns > kMostSumsInEqualShares;
    const auto set_registers = [&](std::string_view change, int64_t count) {
      if (!lends_registers) return Stmt();
      return Instruction(absl::StrCat("setmaxnreg.", change, ".sync.aligned.u32"), count);
    };
    grid_ = p_.NewGrid(tiles_, consumers + (lends_registers ? kGroupThreads : kWarpThreads));
    grid_.is_persistent = true;
    DeclarePipeline(/*separate_pc=*/true);
    const Buffer counter = p_.Declare("slot", Type::kInt32, {1}, kLocalScope, statements_);
    const Expr zero = p_.Int(0), now = MakeLoad(counter, {zero}), slot = Convert(kIndexType, now);
    statements_.push_back(MakeAssign(counter, {zero}, zero));
    const Stmt advance =
        MakeAssign(counter, {zero}, Select(Eq(now, tiling_.stages - 1), Like(now, 0), now + 1));

    const Stmt producer = ForEachTile([&](const Place& place) {
      return p_.Loop("step", steps_, [&](Expr step) {
        return MakeSeq(store_, {Step(Op::kPipelineAcquire), Produce(place, step, slot), advance});
      });
    });
    const Expr thread = FloorMod(grid_.thread.var, consumers);
    const Buffer sums =
        Sums(kGroupRows, {kGroupThreads / kWarpThreads, 1, LayoutAxis::kWarpInWarpgroup}, {});
    const Stmt consumer = ForEachTile([&](const Place& place) {
      // A stage is released a step late, so that the tensor cores always have a product queued.
      const Stmt products = p_.Loop("step", steps_, [&](Expr step) {
        const Expr first_row = FloorDiv(thread, kGroupThreads) * kGroupRows;
        return MakeSeq(store_, {Step(Op::kPipelineWait, {zero}),
                                Multiply(TileScope::kWarpgroup, sums, slot, first_row, Gt(step, 0)),
                                MakeIf(Gt(step, 0), Step(Op::kPipelineRelease)), advance});
      });
      return MakeSeq(store_, {products, WaitForSums(sums),
                              p_.When(p_.Below(zero, steps_), Step(Op::kPipelineRelease)),
                              Epilogue(place, sums, thread)});
    });
    statements_.push_back(MakeIf(
        Lt(grid_.thread.var, consumers),
        MakeSeq(store_, {set_registers("inc", kConsumerRegisters), MakeAllocate(sums), consumer}),
        MakeSeq(store_, {set_registers("dec", kProducerRegisters),
                         MakeIf(Eq(grid_.thread.var, consumers), producer)})));
    return Finish();
  }

  Stmt ByMma() {
    grid_ = p_.NewGrid(tiles_, tiling_.Warps() * kWarpThreads);
    DeclarePipeline(/*separate_pc=*/false);
    const Place place = PlaceOf(grid_.block.var, statements_);
    const Buffer sums =
        Sums(tiling_.rows, {tiling_.warps_down, tiling_.warps_across, LayoutAxis::kWarp},
             {tiling_.warps_across, 1, LayoutAxis::kWarp});
    const Region whole = MakeRegion(sums);
    statements_.push_back(MakeAllocate(sums));
    statements_.push_back(
        MakeTileCall(Op::kTileZero, TileScope::kCta, {whole, whole}, {}, stage_.origin));
    // Copies that come after the product need a third stage to hide their latency, and past the
    // end of a part they would fetch the next one's.
    const bool interleaves =
        sides_[0].matrix && sides_[1].matrix && tiling_.stages > 2 && tiling_.parts == 1;
    statements_.push_back(interleaves ? Interleaved(place, sums) : InOneLoop(place, sums));
    statements_.push_back(Epilogue(place, sums, grid_.thread.var));
    return Finish();
  }

 private:
  // What goes along the side and along k, in the order of the side's stages.
  template <typename T>
  static std::pair<T, T> Oriented(const Side& side, T along_side, T along_depth) {
    return side.is_along_depth ? std::pair(along_side, along_depth)
                               : std::pair(along_depth, along_side);
  }

  Expr TilesAlong(const Side& side) {
    return p_.SimplifyIndex(CeilDiv(p_.Count(side.axes), side.tile));
  }

  Stmt Instruction(std::string_view name, int64_t immediate) const {
    return MakePtx(store_, name, {MakeInt(store_, immediate, Type::kInt32)}, stage_.origin);
  }

  Stmt Finish() {
    grid_.resident_threads = tiling_.resident * *ConstantInt(grid_.thread.extent);
    return p_.OnGrid(grid_, statements_, stage_.origin);
  }

  // ---- The walk over tiles.

  Stmt ForEachTile(absl::FunctionRef<Stmt(const Place&)> body) {
    const Expr blocks = Unsigned(Apply(Op::kGridDim, {MakeWord(store_, "x")}));
    const Expr rounds = FloorDiv(Unsigned(tiles_ - 1 - grid_.block.var), blocks) + 1;
    return p_.Loop("round", Convert(kIndexType, rounds), [&](Expr round) {
      Nodes statements;
      const Place place = PlaceOf(Unsigned(round) * blocks + Unsigned(grid_.block.var), statements);
      statements.push_back(body(place));
      return MakeSeq(store_, statements);
    });
  }

  Place PlaceOf(Expr tile, Nodes& statements) {
    const auto keep = [&](std::string_view name, Expr value) -> Expr {
      const Var var = MakeVar(store_, name, Type::kUInt32);
      statements.push_back(MakeLet(var, value));
      return var;
    };
    // The remainder changes nothing, but shows the range.
    const auto digit = [&](Expr value, Expr extent) {
      const Expr wide = Convert(kIndexType, keep("tile", value));
      return extent.Is<Constant>() ? FloorMod(wide, extent) : wide;
    };
    const Expr down = TilesAlong(sides_[0]), across = TilesAlong(sides_[1]);
    const Expr in_matrix = Unsigned(down * across), in_band = Unsigned(across * kBandTiles);
    const Expr number = keep("number", FloorMod(Unsigned(tile), in_matrix));
    const Expr top = keep("top", FloorDiv(number, in_band) * kBandTiles);
    const Expr height = keep("height", Min(Unsigned(down) - top, kBandTiles));
    const Expr rest = keep("rest", FloorMod(number, in_band));
    Place place;
    place.origins[0] = digit(top + FloorMod(rest, height), down) * tiling_.rows;
    place.origins[1] = digit(FloorDiv(rest, height), across) * tiling_.columns;
    Axes outer = outer_;
    for (Axis& axis : outer) axis.extent = Unsigned(axis.extent);
    const Point digits = PointAt(outer, FloorDiv(Unsigned(tile), in_matrix));
    for (const Axis& axis : outer_) place.batch[axis.var] = digit(digits.at(axis.var), axis.extent);
    place.first_step = part_.var ? place.batch.at(part_.var) * steps_ : p_.Int(0);
    return place;
  }

  // ---- The ring.

  void DeclarePipeline(bool separate_pc) {
    statements_.push_back(CopyPipeline::Make(store_,
                                             {.thread_scope = TileScope::kCta,
                                              .depth = static_cast<uint32_t>(tiling_.stages),
                                              .separate_pc = separate_pc,
                                              .var = pipeline_},
                                             stage_.origin));
    statements_.push_back(Step(Op::kPipelineInit));
  }

  Stmt Step(Op op, Nodes operands = {}, Nodes hints = {}) const {
    operands.insert(operands.begin(), pipeline_);
    return MakeTileCall(op, TileScope::kThread, std::move(operands), std::move(hints),
                        stage_.origin);
  }

  Region StageOf(const Side& side, Expr slot, Expr first, int64_t count) const {
    const auto [row, column] = Oriented(side, first, p_.Int(0));
    const auto [rows, columns] = Oriented(side, count, kStageDepth);
    return MakeRegion(side.ring, {slot, row, column}, {1, rows, columns});
  }

  Stmt Fill(const Place& place, Expr step, Expr slot) {
    const Expr first_k = (place.first_step + step) * kStageDepth;
    Nodes fills;
    for (size_t i = 0; i < sides_.size(); ++i) {
      const Side& side = sides_[i];
      fills.push_back(side.matrix ? Copy(side, place.batch, place.origins[i], first_k, slot)
                                  : Compute(side, place.batch, place.origins[i], first_k, slot));
    }
    // Copies run on while threads compute.
    if (!sides_[0].matrix) std::swap(fills[0], fills[1]);
    return MakeSeq(store_, fills);
  }

  Stmt Produce(const Place& place, Expr step, Expr slot) {
    // The minimum changes nothing, but shows that no copy passes the last step.
    const Expr within = steps_.Is<Constant>() ? p_.SimplifyIndex(Min(step, steps_ - 1)) : step;
    return MakeSeq(store_, {p_.When(p_.Below(step, steps_), Fill(place, within, slot)),
                            Step(Op::kPipelineCommit)});
  }

  Stmt Copy(const Side& side, const Point& batch, Expr origin, Expr first_k, Expr slot) {
    Nodes begins;
    for (const Expr index : side.matrix->batch_indices) begins.push_back(Substitute(index, batch));
    std::vector<int64_t> extents(begins.size(), 1);
    const auto [row, column] = Oriented(side, origin, first_k);
    const auto [rows, columns] = Oriented(side, side.tile, kStageDepth);
    begins.insert(begins.end(), {row, column});
    extents.insert(extents.end(), {rows, columns});
    Nodes hints = {MakeTextHint(store_, kOutOfBoundsHint, "zero")};
    // Where all threads produce, groups of cp.async cost them one barrier a stage, and no more.
    if (!grid_.is_persistent && side.matrix->WhenFitForTma(p_)) {
      hints.push_back(MakeTextHint(store_, kDispatchHint, "cp.async"));
    }
    return Step(Op::kPipelineCopy,
                {StageOf(side, slot, p_.Int(0), side.tile),
                 MakeRegion(side.matrix->view.buffer(), begins, extents)},
                hints);
  }

  // For a factor that is any other expression, such as a window of an image or unpacked weights.
  Stmt Compute(const Side& side, const Point& batch, Expr origin, Expr first_k, Expr slot) {
    const int64_t threads = *ConstantInt(grid_.thread.extent);
    const int64_t width = Oriented(side, side.tile, kStageDepth).second;
    const int64_t elements = side.tile * kStageDepth / threads;
    const Expr inner = (side.is_along_depth ? stage_.reduce : side.axes).back().extent;
    const int64_t lanes = p_.KnownFactor(inner, std::min(kLongestRun, elements));
    const int64_t runs = std::min(elements / lanes, kRunsAtOnce * (lanes < kLongestRun ? 2 : 1));
    return p_.Loop("batch", p_.Int(elements / lanes / runs), [&](Expr group) {
      Nodes statements;
      const Buffer incoming =
          p_.Declare("incoming", side.factor.type(), {runs, lanes}, kLocalScope, statements);
      const auto place = [&](Expr run, Expr lane) {
        const Expr position = ((group * runs + run) * threads + grid_.thread.var) * lanes;
        return std::pair(FloorDiv(position, width), FloorMod(position, width) + lane);
      };
      statements.push_back(p_.Unrolled(runs, [&](Expr run) {
        const auto in_product = [&](Expr lane) {
          const auto [row, column] = place(run, lane);
          const auto [at, k] = Oriented(side, row, column);
          return std::pair(origin + at, first_k + k);
        };
        return FetchRun(p_, {side.factor, side.axes, stage_.reduce, batch, lanes, in_product},
                        incoming, run);
      }));
      statements.push_back(p_.Unrolled(runs, [&](Expr run) {
        return p_.Vectorized(lanes, [&](Expr lane) {
          const auto [row, column] = place(run, lane);
          return MakeAssign(side.ring, {slot, row, column}, MakeLoad(incoming, {run, lane}));
        });
      }));
      return MakeSeq(store_, statements);
    });
  }

  // ---- The steps of mma.

  // The wait's barrier serves to acquire the stage of the step before, too.
  Stmt WaitForStage() const {
    return MakeSeq(store_, {Step(Op::kPipelineWait, {p_.Int(tiling_.stages - 2)}),
                            Step(Op::kPipelineAcquire)});
  }

  Stmt Consume(Buffer sums, Expr step) const {
    return MakeSeq(store_, {Multiply(TileScope::kCta, sums, FloorMod(step, tiling_.stages),
                                     p_.Int(0), MakeBool(store_, true)),
                            Step(Op::kPipelineRelease)});
  }

  // A step has no branch, so the assembler spreads its copies among its products. Those past the
  // end of k only store zeros.
  Stmt Interleaved(const Place& place, Buffer sums) {
    const auto fill = [&](Expr step) {
      return MakeSeq(
          store_, {Fill(place, step, FloorMod(step, tiling_.stages)), Step(Op::kPipelineCommit)});
    };
    const int64_t ahead = tiling_.stages - 1;
    const Stmt start = p_.Loop("step", p_.Int(ahead), fill);
    return MakeSeq(store_, {start, p_.Loop("step", steps_, [&](Expr step) {
                              return MakeSeq(store_, {WaitForStage(), Consume(sums, step),
                                                      fill(step + ahead)});
                            })});
  }

  // One loop both fills the ring and drains it, so that the factors are compiled once.
  Stmt InOneLoop(const Place& place, Buffer sums) {
    const int64_t ahead = tiling_.stages - 1;
    return p_.Loop("step", steps_ + ahead, [&](Expr step) {
      const Expr is_filled = Ge(step, ahead);
      return MakeSeq(store_, {MakeIf(is_filled, WaitForStage()),
                              Produce(place, step, FloorMod(step, tiling_.stages)),
                              MakeIf(is_filled, Consume(sums, step + 1))});
    });
  }

  // ---- The sums.

  Buffer Sums(int64_t rows, tiles::Term down, tiles::Term across) const {
    const tiles::Layout layout =
        AccumulatorLayout(down, rows / down.extent, across, tiling_.columns / across.extent);
    return Buffer::Make(store_, {.name = "sums",
                                 .shape = {p_.Int(rows), p_.Int(tiling_.columns)},
                                 .scope = kLocalScope,
                                 .layout = tiles::ToNode(store_, layout),
                                 .type = Type::kFloat32});
  }

  Stmt Multiply(TileScope scope, Buffer sums, Expr slot, Expr first_row, Expr adds) const {
    const auto& [m, n] = sides_;
    Nodes hints;
    if (scope == TileScope::kWarpgroup) hints = {MakeTextHint(store_, kInFlightHint, "")};
    return MakeTileCall(
        Op::kTileGemmAsync, scope,
        {MakeRegion(sums), StageOf(m, slot, first_row, *ConstantInt(sums.shape()[0])),
         StageOf(n, slot, p_.Int(0), n.tile), Node(), Node(), MakeBool(store_, !m.is_along_depth),
         MakeBool(store_, !n.is_along_depth), adds},
        hints, stage_.origin);
  }

  // The pins keep the compiler from reading the sums before the wait.
  Stmt WaitForSums(Buffer sums) {
    Nodes statements = {Instruction("wgmma.wait_group.sync.aligned", 0)};
    const Buffer share = ShareOf(sums, statements);
    statements.push_back(p_.Unrolled(*ConstantInt(share.shape()[0]), [&](Expr i) {
      return MakeEvaluate(Apply(Op::kPinRegister, {MakeAddress(share, {i})}), stage_.origin);
    }));
    return MakeSeq(store_, statements);
  }

  Stmt Epilogue(const Place& place, Buffer sums, Expr thread) {
    const Expr warp = FloorDiv(thread, kWarpThreads);
    const int64_t rows = tiling_.rows / tiling_.warps_down,
                  columns = tiling_.columns / tiling_.warps_across;
    return EmitTensorEpilogue(
        p_, stage_, contraction_,
        {sums, rows, columns, place.origins[0] + FloorDiv(warp, tiling_.warps_across) * rows,
         place.origins[1] + FloorMod(warp, tiling_.warps_across) * columns, place.batch, thread,
         tiling_.Warps()});
  }

  GpuPlanner& p_;
  Store& store_;
  const Stage& stage_;
  const Contraction& contraction_;
  Sides sides_;
  const TensorTiling tiling_;
  const Axis part_;
  // The batch, and then the part of a split sum.
  const Axes outer_;
  // In each tile, and in all.
  const Expr steps_;
  Expr tiles_;
  const Var pipeline_;
  Grid grid_;
  Nodes statements_;
};

// A kernel that `is_spare` runs only for odd sizes, and is not worth compiling twice.
Stmt EmitOn(TensorCore core, GpuPlanner& planner, const Stage& stage,
            const Contraction& contraction, const Sides& sides, bool is_spare) {
  const auto emit = [&](const TensorTiling& tiling) {
    return Instantiate(
        InParts(planner, stage, tiling.parts, [&](const Stage& whole, const Axis& part) {
          TensorEmitter emitter(planner, whole, contraction, sides, tiling, part);
          return core == TensorCore::kWgmma ? emitter.ByWgmma() : emitter.ByMma();
        }));
  };
  const TensorPlan plan = ChooseTensorPlan(planner, contraction, stage.reduce, core);
  const Stmt for_many = emit(plan.tiling);
  if (!plan.for_few || is_spare) return for_many;
  return MakeIf(Gt(planner.Count(stage.spatial), plan.most_of_few), for_many, emit(*plan.for_few));
}

// Moves a side's outer axes to the batch, if that makes its factor a matrix.
void BatchOuterAxes(GpuPlanner& planner, Expr factor, Axes& side, Axes& batch, const Axes& reduce) {
  for (auto first = side.begin(); first != side.end(); ++first) {
    const Axes outer = Joined(batch, {side.begin(), first}), inner(first, side.end());
    if (first != side.begin() && planner.Size(inner) < kLeastBatchedSide) return;
    if (!PlainMatrix::Of(planner, factor, outer, inner, reduce)) continue;
    batch = outer;
    side = inner;
    return;
  }
}

// Null if it never is.
Expr WhenFitForTma(GpuPlanner& planner, const Sides& sides) {
  Expr all = MakeBool(planner.store(), true);
  NodeSet seen;
  for (const Side& side : sides) {
    const std::optional<Nodes> conditions =
        side.matrix ? side.matrix->WhenFitForTma(planner) : std::nullopt;
    if (!conditions) return {};
    for (const Expr one : *conditions) all = seen.insert(one).second ? Both(all, one) : all;
  }
  return planner.Simplify(all);
}

}  // namespace

Stmt EmitOnTensorCores(GpuPlanner& planner, const Stage& stage, Contraction contraction) {
  const auto [a, b] = NarrowFactors(contraction);
  if (!a) return {};
  BatchOuterAxes(planner, a, contraction.rows, contraction.batch, stage.reduce);
  BatchOuterAxes(planner, b, contraction.columns, contraction.batch, stage.reduce);
  const Sides sides = {SideOf(planner, a, contraction.rows, contraction.batch, stage.reduce),
                       SideOf(planner, b, contraction.columns, contraction.batch, stage.reduce)};
  const auto emit = [&](TensorCore core, bool is_spare = false) {
    return EmitOn(core, planner, stage, contraction, sides, is_spare);
  };
  const Expr fits =
      planner.target().architecture == "sm_90a" ? WhenFitForTma(planner, sides) : Expr();
  if (!fits) return emit(TensorCore::kMma);
  const Stmt by_wgmma = emit(TensorCore::kWgmma);
  return fits.Is<Constant>() ? by_wgmma : MakeIf(fits, by_wgmma, emit(TensorCore::kMma, true));
}

}  // namespace kiln
