// A task owns a block of C, and goes through the sum a block of steps at a time. The micro-kernel
// reads each factor in place if it can (tiling.h), and else from a dense buffer that is padded to
// whole register tiles. Packing those, and the epilogue that writes C out, are ordinary pointwise
// stages. Packing a convolution's input is the im2col.
#include <algorithm>

#include "core/analysis/cost.h"
#include "core/schedule/combiner.h"
#include "core/schedule/cpu/box.h"
#include "core/schedule/cpu/register_tile.h"
#include "core/schedule/cpu/templates.h"
#include "core/schedule/cpu/tiling.h"

namespace kiln {
namespace {

constexpr int64_t kDepthUnroll = 4;
// The values in one word of a quantised weight, whose shifts are then constants.
constexpr int64_t kDecodingUnroll = 8;
// An axis of up to this many steps is taken for the side of a window.
constexpr int64_t kMostWindowSteps = 7;
// The tiles that share the prefetching of a panel, if their number is symbolic.
constexpr int64_t kTypicalShares = 4;

class BlockEmitter {
 public:
  BlockEmitter(CpuPlanner& planner, const Stage& stage, const Contraction& contraction,
               const Tiling& tiling)
      : p_(planner),
        stage_(stage),
        contraction_(contraction),
        tiling_(tiling),
        combiner_(FindCombiners(stage)->front()),
        type_(contraction.a.type()),
        lanes_(planner.Lanes(type_)),
        width_(tiling.panel_width),
        m_(planner, contraction.rows, tiling.rows, false),
        n_(planner, contraction.columns, tiling.columns, false),
        // An empty sum still has to set C.
        k_(planner, stage.reduce, tiling.depth, true),
        steps_(k_.inner),
        step_(k_.position) {
    const int64_t rows = RoundUp(m_.capacity, tiling.tile_rows);
    const int64_t columns = RoundUp(n_.capacity, tiling.tile_columns());
    if (tiling.b == Supply::kMatrix && p_.Index(FloorMod(n_.size, width_)) != 0) margin_ = width_;
    if (!tiling.is_direct) c_ = p_.Scratch("block_c", type_, rows, margin_ + columns);
    if (tiling.a != Supply::kInPlace) a_ = p_.Scratch("packed_a", type_, rows, k_.capacity);
    if (tiling.b == Supply::kPackedBlock) b_ = p_.Scratch("packed_b", type_, k_.capacity, columns);
    if (tiling.b == Supply::kByPanel) {
      b_ = MakeBuffer(p_.store(), "panel", type_, {p_.Int(k_.capacity), p_.Int(width_)}, "local");
    }
    if (a_ && b_) {
      steps_ = {p_.NewAxis("k", k_.size)};
      step_ = steps_[0].var;
    }
  }

  Stmt Emit(Threads threads) {
    Nodes task, block;
    for (const Buffer buffer : {a_, b_, c_}) {
      if (buffer) task.push_back(MakeAllocate(buffer));
    }
    if (a_) {
      task.push_back(ClearPaddingOfA());
      block.push_back(
          EmitOverBoxes(p_, m_, k_, {{a_, {m_.position, k_.position}, contraction_.a}}));
    }
    if (tiling_.b == Supply::kPackedBlock) {
      task.push_back(ClearPaddingOfB());
      block.push_back(
          EmitOverBoxes(p_, k_, n_, {{b_, {k_.position, n_.position}, contraction_.b}}));
    }
    block.push_back(Multiply());
    task.push_back(p_.Nest(k_.outer, MakeSeq(p_.store(), block)));
    if (c_) {
      task.push_back(EmitEpilogue(p_, stage_, contraction_, m_, n_,
                                  MakeLoad(c_, {m_.position, n_.position + margin_})));
    }
    return p_.Nest(TasksOver(p_, contraction_.batch, m_, n_), MakeSeq(p_.store(), task), threads);
  }

 private:
  // The padding's products are thrown away, but stray subnormal numbers would slow them.
  Stmt ClearPaddingOfA() {
    const Expr missing = CeilDiv(m_.size, tiling_.tile_rows) * tiling_.tile_rows - m_.size;
    return p_.Loop("m", missing, [&](Expr m) {
      return p_.Vectorized(p_.Int(k_.capacity), lanes_, [&](Expr k) {
        return MakeAssign(a_, {m_.size + m, k}, Like(contraction_.a, 0));
      });
    });
  }

  // The whole last tile is cleared, and packing overwrites the part of it that is used.
  Stmt ClearPaddingOfB() {
    const Expr last = FloorDiv(n_.size, width_) * width_;
    return MakeIf(Lt(last, n_.size), p_.Loop("k", p_.Int(k_.capacity), [&](Expr k) {
      return p_.Vectorized(p_.Int(width_), lanes_, [&](Expr n) {
        return MakeAssign(b_, {k, last + n}, Like(contraction_.b, 0));
      });
    }));
  }

  // A matrix has no padding, so its last panel moves back over the one before.
  Expr StartOf(Expr panel) const {
    return margin_ == 0 ? panel * width_ : Min(panel * width_, n_.size - width_);
  }

  // Until they are complete, the sums of a panel that has moved back stay apart from the others.
  Expr StartInC(Expr panel) const {
    const Expr own = panel * width_;
    if (margin_ == 0) return own;
    Expr boxes_after = p_.Int(0);
    for (const Axis& box : k_.outer) boxes_after = boxes_after + (box.extent - 1 - box.var);
    return StartOf(panel) + (own - StartOf(panel)) * Min(boxes_after, 1);
  }

  // Sets `ahead_`. After a block's last panel comes the first one's next block of steps, if there
  // is one.
  Stmt LookAhead(Expr panel) {
    if (tiling_.b != Supply::kInPlace) return {};
    const Expr length = p_.Count(stage_.reduce);
    ahead_ = length * width_;
    if (tiling_.depth.boxes == 1) return {};
    Expr done = p_.Int(0);
    for (const Axis& axis : stage_.reduce) done = done * axis.extent + k_.At(axis.var, p_.Int(0));
    const Expr onward = Select(Lt(done + k_.size, length), k_.size - panel * length, length - done);
    const Expr steps = Select(Lt((panel + 1) * width_, n_.size), length, onward);
    ahead_ = MakeVar(p_.store(), "ahead");
    return MakeLet(ahead_, steps * width_);
  }

  // At the step in hand, and at a column of the block or of one beside it.
  Expr InMatrix(Expr value, Expr column) const {
    return Substitute(Substitute(Substitute(value, k_.point), n_.point), n_.inner[0].var, column);
  }

  // The next three are at the step in hand. Past the edge, the last row or panel is read again.
  Expr ElementOfA(Expr row) {
    if (a_) return MakeLoad(a_, {row, step_});
    return m_.At(Substitute(contraction_.a, k_.point), Min(row, m_.size - 1));
  }

  Expr ElementOfPanel(Expr panel, Expr column) {
    if (tiling_.b == Supply::kMatrix) return InMatrix(contraction_.b, StartOf(panel) + column);
    if (tiling_.panels > 1) panel = Min(panel, CeilDiv(n_.size, width_) - 1);
    return n_.At(Substitute(contraction_.b, k_.point), panel * width_ + column);
  }

  Expr ElementOfB(Expr panel, Expr column) {
    if (!b_) return ElementOfPanel(panel, column);
    return MakeLoad(b_, {step_, tiling_.b == Supply::kByPanel ? column : panel * width_ + column});
  }

  // The loops over a block's steps, in unrolled groups. `hint` gets the number of steps before a
  // group, and of those in it.
  Stmt Sweep(Axes axes, int64_t unroll, absl::FunctionRef<Stmt()> step,
             absl::FunctionRef<Stmt(Expr, int64_t)> hint) {
    const auto is_short = [](const Axis& axis) {
      return ConstantInt(axis.extent).value_or(INT64_MAX) <= kMostWindowSteps;
    };
    // Neighbouring rows meet the same elements as a window slides. If it were unrolled that way,
    // LLVM would keep them for later, and spill.
    Axes slide;
    if (axes.size() > 1 && is_short(axes.back())) slide = {axes.back()};
    axes.resize(axes.size() - slide.size());
    const Axis last = axes.back();
    axes.pop_back();
    if (is_short(last)) unroll = p_.Estimate(last.extent);
    const Expr groups = FloorDiv(last.extent, unroll);
    const Stmt main = p_.Loop("k", groups, [&](Expr k) {
      Expr before = Substitute(k_.position, last.var, k * unroll);
      for (const Axis& axis : slide) before = Substitute(before, axis.var, axis.var * unroll);
      const Stmt group =
          p_.Unrolled(unroll, [&](Expr u) { return Substitute(step(), last.var, k * unroll + u); });
      return p_.Nest(slide, MakeSeq(p_.store(), {hint(before, unroll), group}));
    });
    const Stmt rest = p_.Loop("k", FloorMod(last.extent, unroll), [&](Expr k) {
      return p_.Nest(slide, Substitute(step(), last.var, groups * unroll + k));
    });
    return p_.Nest(axes, MakeSeq(p_.store(), {main, rest}));
  }

  Stmt ComputePanel(Expr panel) {
    const auto step = [&] {
      return p_.Vectorized(p_.Int(width_), lanes_, [&](Expr j) {
        return MakeAssign(b_, {k_.position, j}, ElementOfPanel(panel, j));
      });
    };
    return Sweep(k_.inner, kDecodingUnroll, step, [](Expr, int64_t) { return Stmt(); });
  }

  int64_t Shares() {
    const bool knows_tiles = p_.Count(contraction_.rows).Is<Constant>();
    return knows_tiles ? CeilDiv(m_.capacity, tiling_.tile_rows) : kTypicalShares;
  }

  // A weight comes from memory, and the first tile to meet a panel would wait for all of it. So the
  // tiles that work on one panel each ask for a share of the next, a little with each group of
  // steps.
  Stmt PrefetchNextPanel(Expr panel, Expr tile, Expr before, int64_t steps) {
    if (tiling_.b != Supply::kInPlace || tiling_.panels > 1 || ArithmeticCost(contraction_.b) > 0) {
      return {};
    }
    const int64_t shares = Shares(), pace = CeilDiv(width_, shares);
    const Load start = n_.At(k_.At(Collect<Load>(contraction_.b)[0], p_.Int(0)), panel * width_);
    const int64_t line = kCacheLine / Bytes(start.type());
    return p_.Unrolled(CeilDiv(steps * pace, line), [&](Expr i) {
      Nodes indices = start.fields().indices;
      indices.back() = ahead_ + (Min(tile, shares - 1) * k_.size + before) * pace + i * line;
      return Prefetch(MakeLoad(start.buffer(), indices));
    });
  }

  // Likewise for a large matrix, whose rows are too many for the hardware to follow.
  Stmt PrefetchAlongRow(Expr panel, Expr tile) {
    if (tiling_.b != Supply::kMatrix || !tiling_.prefetches) return {};
    const Load load = Collect<Load>(contraction_.b)[0];
    const int64_t line = kCacheLine / Bytes(load.type());
    const int64_t lines = CeilDiv(width_, line), pace = CeilDiv(lines, Shares());
    return p_.Unrolled(pace, [&](Expr i) {
      return Prefetch(
          InMatrix(load, StartOf(panel) + width_ + Min(tile * pace + i, lines - 1) * line));
    });
  }

  // The epilogue only moves memory, and would wait for it. So each tile asks for its part while it
  // multiplies.
  Stmt PrefetchForEpilogue(int64_t height, Expr first_row, Expr panel) {
    if (RowsAreInner(stage_, contraction_) || RunsAlongOutput() || tiling_.depth.boxes > 1 ||
        height < kMinReuse) {
      return {};
    }
    Nodes hints;
    for (const Load access : Collect<Load>(stage_.Expressions())) {
      if (MentionsAny(access, stage_.reduce) || !MentionsAny(access, contraction_.rows) ||
          !MentionsAny(access, contraction_.columns) || access.may_fault() ||
          std::ranges::any_of(access.indices(), &Node::has_load)) {
        continue;
      }
      const int64_t line = kCacheLine / Bytes(access.type());
      hints.push_back(p_.Loop("row", p_.Int(height), [&](Expr i) {
        return p_.Unrolled(CeilDiv(width_, line), [&](Expr j) {
          return Prefetch(m_.At(n_.At(access, panel * width_ + j * line), first_row + i));
        });
      }));
    }
    return MakeSeq(p_.store(), hints);
  }

  Stmt Multiply() {
    const int64_t tall = tiling_.tile_rows, low = tiling_.short_rows;
    const Expr tiles = p_.SimplifyIndex(CeilDiv(m_.size, tall));
    const Expr short_tiles =
        low == 0 ? p_.Int(0) : Min(FloorDiv(tiles * tall - m_.size, tall - low), tiles);
    const Expr tall_tiles = tiles - short_tiles;
    const auto over_rows = [&](absl::FunctionRef<Stmt(int64_t, Expr, Expr)> body) {
      const auto run = [&](int64_t height, Expr count, Expr before) {
        return p_.Loop("tile_m", count, [&](Expr m) {
          return body(height, before + m, before * tall + m * height);
        });
      };
      return MakeSeq(p_.store(),
                     {run(tall, tall_tiles, p_.Int(0)), run(low, short_tiles, tall_tiles)});
    };
    const auto over_columns = [&](absl::FunctionRef<Stmt(Expr)> body) {
      return p_.Loop("tile_n", CeilDiv(n_.size, tiling_.tile_columns()), [&](Expr n) {
        const Expr panel = n * tiling_.panels;
        return MakeSeq(
            p_.store(),
            {tiling_.b == Supply::kByPanel ? ComputePanel(panel) : LookAhead(panel), body(panel)});
      });
    };
    if (!RunsAlongOutput()) {
      return over_columns([&](Expr panel) {
        return over_rows([&](int64_t height, Expr tile, Expr row) {
          return MicroKernel(height, tile, row, panel);
        });
      });
    }
    return over_rows([&](int64_t height, Expr tile, Expr row) {
      return over_columns([&](Expr panel) { return MicroKernel(height, tile, row, panel); });
    });
  }

  // If L1 holds all of B's block, tiles that write the output may follow its rows.
  bool RunsAlongOutput() const {
    return !c_ && tiling_.b != Supply::kByPanel && !tiling_.prefetches &&
           static_cast<double>(k_.capacity * n_.capacity * Bytes(type_)) <= kL1Bytes;
  }

  Stmt WriteOutput(Buffer sums, int64_t height, Expr first_row, Expr first_panel) {
    const Accumulator& total = stage_.accumulators[0];
    const auto& [buffer, indices, value] = stage_.outputs[0];
    return p_.Unrolled(height, [&](Expr i) {
      const Stmt row = p_.Vectorized(p_.Int(tiling_.tile_columns()), lanes_, [&](Expr j) {
        const Stmt store = MakeAssign(
            buffer, indices, Substitute(value, total.var, total.init + MakeLoad(sums, {i, j})));
        return m_.At(n_.At(store, first_panel * width_ + j), first_row + i);
      });
      return MakeIf(Lt(first_row + i, m_.size), row);
    });
  }

  Stmt MicroKernel(int64_t height, Expr tile, Expr first_row, Expr first_panel) {
    using Sum = RegisterTile::Sum;
    const RegisterTile sums(p_, type_, height, tiling_.panels, width_);
    const auto step = [&] {
      const Stmt products = sums.Set([&](const Sum& sum) {
        const Expr product =
            ElementOfA(first_row + sum.row) * ElementOfB(first_panel + sum.panel, sum.column);
        return combiner_.Combine(sum.element, product);
      });
      return MakeSeq(p_.store(), {PrefetchAlongRow(first_panel, tile), products});
    };
    const bool decodes = !b_ && ArithmeticCost(contraction_.b) > 0;
    const Stmt sweep = Sweep(steps_, decodes ? kDecodingUnroll : kDepthUnroll, step,
                             [&](Expr before, int64_t steps) {
                               return PrefetchNextPanel(first_panel, tile, before, steps);
                             });
    const Stmt hints = PrefetchForEpilogue(height, first_row, first_panel);
    if (!c_) {
      return MakeSeq(p_.store(), {hints, MakeAllocate(sums.buffer()),
                                  sums.Set([&](const Sum&) { return combiner_.identity; }), sweep,
                                  WriteOutput(sums.buffer(), height, first_row, first_panel)});
    }
    const auto kept = [&](const Sum& sum, Expr start) {
      return MakeLoad(c_, {first_row + sum.row, start + sum.column + margin_});
    };
    const Stmt start = sums.Start(k_.IsFirst(), combiner_.identity, [&](const Sum& sum) {
      return kept(sum, (first_panel + sum.panel) * width_);
    });
    const Stmt finish =
        sums.Keep([&](const Sum& sum) { return kept(sum, StartInC(first_panel + sum.panel)); });
    return MakeSeq(p_.store(), {hints, MakeAllocate(sums.buffer()), start, sweep, finish});
  }

  CpuPlanner& p_;
  const Stage& stage_;
  const Contraction& contraction_;
  const Tiling tiling_;
  const Combiner combiner_;
  const Type type_;
  const int64_t lanes_, width_;
  const Box m_, n_, k_;
  // The micro-kernel's loops over a block of the sum, and the position of a step in that block.
  Axes steps_;
  Expr step_;
  // Columns before the block in `c_`, for a panel that moves back.
  int64_t margin_ = 0;
  // The elements from the panel in hand to the one that is read next.
  Expr ahead_;
  // Null for a factor that is read in place, and for an output that is written so.
  Buffer a_, b_, c_;
};

}  // namespace

Stmt EmitBlocks(CpuPlanner& planner, const Stage& stage, const Contraction& contraction,
                const Tiling& tiling, Threads threads) {
  return BlockEmitter(planner, stage, contraction, tiling).Emit(threads);
}

}  // namespace kiln
