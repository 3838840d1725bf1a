// A task owns a strip of columns, and goes down it a box of rows at a time. Unless they are read in
// place, A's block is copied with the steps innermost, and B's becomes a matrix of words. Rows and
// columns that only pad a tile hold anything, since no value slows a dot product.
#include <algorithm>
#include <optional>

#include "core/schedule/cpu/box.h"
#include "core/schedule/cpu/dot_tiling.h"
#include "core/schedule/cpu/register_tile.h"
#include "core/schedule/cpu/templates.h"

namespace kiln {
namespace {

class DotBlockEmitter {
 public:
  DotBlockEmitter(CpuPlanner& planner, const Stage& stage, const DotProduct& product,
                  const DotTiling& tiling)
      : p_(planner),
        stage_(stage),
        product_(product),
        tiling_(tiling),
        lanes_(planner.Lanes(kWordType)),
        per_word_(product.steps_per_word()),
        m_(planner, product.rows, tiling.rows, false),
        n_(planner, product.columns, tiling.columns, false),
        // An empty sum still has to set C.
        k_(planner, stage.reduce, tiling.depth, true),
        unit_(DepthUnit(product, tiling.kernel)),
        most_rows_(RoundUp(m_.capacity, tiling.tile_rows)),
        most_columns_(RoundUp(n_.capacity, tiling.tile_columns)),
        most_steps_(RoundUp(k_.capacity, unit_)),
        words_(planner.SimplifyIndex(CeilDiv(k_.size, unit_) * (unit_ / per_word_))) {
    c_ = Scratch("block_c", product.Zero().type(), most_rows_, most_columns_);
    if (!tiling.kernel.a_in_place)
      a_ = Scratch("packed_a", product.a.type(), most_rows_, most_steps_);
    if (!tiling.kernel.b_in_place) {
      b_ = Scratch("packed_b", kWordType, most_steps_ / per_word_, most_columns_);
    }
    if (product.b_offset) sums_a_ = Scratch("sums_a", Type::kInt32, 1, most_rows_);
    if (product.a_offset) sums_b_ = Scratch("sums_b", Type::kInt32, 1, most_columns_);
    if (p_.Index(FloorMod(stage.reduce.back().extent, per_word_)) == 0) CutWords();
  }

  Stmt Emit(Threads threads) {
    const int64_t share = tiling_.row_boxes_per_task;
    const Expr row_boxes = p_.Count(m_.outer);
    const Axis group = p_.NewAxis("group", CeilDiv(row_boxes, share));
    const Axis turn = p_.NewAxis("turn", Min(p_.Int(share), row_boxes - group.var * share));

    Stmt take_b = MakeSeq(p_.store(), {PackB(), SumColumns()});
    if (share > 1) take_b = MakeIf(Eq(turn.var, 0) | Gt(p_.Count(k_.outer), 1), take_b);
    const Stmt block =
        MakeSeq(p_.store(), {take_b, a_ ? PackAlongDepth(a_, m_, product_.a) : Stmt(), SumRows(),
                             tiling_.kernel.is_amx ? MultiplyOnAmx() : Multiply()});
    const Stmt box = MakeSeq(p_.store(), {p_.Nest(k_.outer, block), Epilogue()});
    Nodes task = allocations_;
    task.push_back(
        p_.Nest({turn}, Substitute(box, PointAt(m_.outer, group.var * share + turn.var))));

    Axes tasks = Joined(product_.batch, n_.outer);
    tasks.push_back(group);
    return p_.Nest(tasks, MakeSeq(p_.store(), task), threads);
  }

 private:
  Buffer Scratch(std::string_view name, Type type, int64_t rows, int64_t columns) {
    const Buffer buffer = p_.Scratch(name, type, rows, columns);
    allocations_.push_back(MakeAllocate(buffer));
    return buffer;
  }

  // No word straddles the end of the innermost axis, so a box of steps is also one of words.
  void CutWords() {
    word_axis_ = p_.NewAxis("word", FloorDiv(stage_.reduce.back().extent, per_word_));
    const int64_t chunk = k_.chunks.back() / per_word_;
    Box& box = word_box_.emplace(k_);
    const Axis steps = std::exchange(
        box.inner.back(), p_.NewAxis("word", FloorDiv(k_.inner.back().extent, per_word_)));
    box.point.erase(stage_.reduce.back().var);
    box.point[word_axis_.var] = k_.outer.back().var * chunk + box.inner.back().var;
    box.position =
        FloorDiv(Substitute(k_.position, steps.var, box.inner.back().var * per_word_), per_word_);
    box.size = FloorDiv(k_.size, per_word_);
    box.chunks.back() = chunk;
    box.capacity /= per_word_;
  }

  Words WordsOf(Expr factor) { return {p_, factor, stage_.reduce.back(), word_axis_}; }

  // buffer[point, step] = factor
  Stmt PackAlongDepth(Buffer buffer, const Box& box, Expr factor) {
    const Expr missing = p_.SimplifyIndex(words_ * per_word_ - k_.size);
    const Stmt padding = p_.Loop("row", box.size, [&](Expr row) {
      return p_.Vectorized(missing, per_word_ * lanes_, [&](Expr k) {
        return MakeAssign(buffer, {row, k_.size + k}, Like(factor, 0));
      });
    });
    return MakeSeq(p_.store(),
                   {EmitOverBoxes(p_, box, k_, {{buffer, {box.position, k_.position}, factor}}),
                    MakeIf(Gt(missing, 0), padding)});
  }

  // Zeroes the rows of a matrix of B from `first` to `end`.
  Stmt ClearRows(Buffer buffer, Expr first, Expr end) {
    return p_.Loop("k", end - first, [&](Expr k) {
      return p_.Vectorized(p_.Int(most_columns_), p_.Lanes(buffer.type()), [&](Expr n) {
        return MakeAssign(buffer, {first + k, n}, MakeNumber(p_.store(), 0, buffer.type()));
      });
    });
  }

  double CostOfReadingB(const Axis& axis) {
    double cost = 0;
    for (const Load load : Collect<Load>(product_.b)) cost += p_.AccessCost(load, axis, lanes_);
    return cost / static_cast<double>(std::min(p_.Estimate(axis.extent), lanes_));
  }

  // Words are made straight from B if they can be. Otherwise a plain copy comes first, along
  // whichever axis B runs. For a convolution's input, that is the im2col.
  Stmt PackB() {
    if (!b_) return {};
    const Expr b = product_.b;
    const bool runs_along_depth =
        CostOfReadingB(stage_.reduce.back()) < CostOfReadingB(product_.columns.back());
    if (word_box_) {
      const Words words = WordsOf(b);
      if (words.first || !runs_along_depth) {
        const Output output = {b_, {word_box_->position, n_.position}, words.value};
        return MakeSeq(p_.store(), {EmitOverBoxes(p_, *word_box_, n_, {output}),
                                    ClearRows(b_, word_box_->size, words_)});
      }
    }
    const Axis word = p_.NewAxis("word", words_), column = p_.NewAxis("column", n_.size);
    const Expr step = word.var * per_word_;
    Stmt copying;
    Expr value;
    if (runs_along_depth) {
      const Buffer copy = Scratch("copy_b", b.type(), most_columns_, most_steps_);
      copying = PackAlongDepth(copy, n_, b);
      value = Apply(Op::kWordAt, {MakeLoad(copy, {column.var, step})});
    } else {
      const Buffer copy = Scratch("copy_b", b.type(), most_steps_, most_columns_);
      copying =
          MakeSeq(p_.store(), {EmitOverBoxes(p_, k_, n_, {{copy, {k_.position, n_.position}, b}}),
                               ClearRows(copy, k_.size, words_ * per_word_)});
      value =
          JoinSteps(per_word_, [&](int64_t i) { return MakeLoad(copy, {step + i, column.var}); });
    }
    const Stage joining = {.spatial = {word, column},
                           .outputs = {{b_, {word.var, column.var}, value}}};
    return MakeSeq(p_.store(), {copying, EmitPointwise(p_, joining, Threads::kOne)});
  }

  // The loops over a block's words, and a word's position in the block.
  struct Sweep {
    Axes axes;
    Expr position;
  };
  Sweep NewSweep() {
    if (!a_ || !b_) return {word_box_->inner, word_box_->position};
    const Axis word = p_.NewAxis("word", words_);
    return {{word}, word.var};
  }

  // Past the edge, the last row is read again.
  Expr WordOfA(const Sweep& sweep, Expr row) {
    if (a_) return Apply(Op::kWordAt, {MakeLoad(a_, {row, sweep.position * per_word_})});
    return m_.At(Substitute(WordsOf(product_.a).value, word_box_->point), Min(row, m_.size - 1));
  }

  Expr WordOfB(const Sweep& sweep, Expr column) {
    if (b_) return MakeLoad(b_, {sweep.position, column});
    return n_.At(Substitute(WordsOf(product_.b).value, word_box_->point), column);
  }

  // Adds the block's part to a factor's sum at each step of `axis`.
  Stmt AddUp(Buffer sums, const Axis& axis, Axes reduce, Expr term) {
    const Var sum = MakeVar(p_.store(), "sum", Type::kInt32);
    const Output output = {sums, {p_.Int(0), axis.var}, sum};
    const Expr before = p_.Simplify(Select(k_.IsFirst(), Like(sum, 0), output.Element()));
    const Stage stage = {.spatial = {axis},
                         .reduce = std::move(reduce),
                         .accumulators = {{sum, before, sum + term}},
                         .outputs = {output}};
    return EmitReduction(p_, stage, Threads::kOne);
  }

  Stmt SumRows() {
    if (!sums_a_) return {};
    const Axis row = p_.NewAxis("row", m_.size);
    const Sweep sweep = NewSweep();
    return AddUp(sums_a_, row, sweep.axes, SumOfWord(WordOfA(sweep, row.var), product_.a.type()));
  }

  Stmt SumColumns() {
    if (!sums_b_) return {};
    // With the padding, their number is a constant, and the sums stay in registers.
    const Axis column = p_.NewAxis("column", b_ ? p_.Int(most_columns_) : n_.size);
    const Sweep sweep = NewSweep();
    return AddUp(sums_b_, column, sweep.axes,
                 SumOfWord(WordOfB(sweep, column.var), product_.b.type()));
  }

  Stmt Multiply() {
    return p_.Loop("tile_n", CeilDiv(n_.size, tiling_.tile_columns), [&](Expr n) {
      return p_.Loop("tile_m", CeilDiv(m_.size, tiling_.tile_rows), [&](Expr m) {
        return MicroKernel(m * tiling_.tile_rows, n * tiling_.tile_columns);
      });
    });
  }

  Stmt MicroKernel(Expr first_row, Expr first_column) {
    using Sum = RegisterTile::Sum;
    const RegisterTile sums(p_, c_.type(), tiling_.tile_rows, 1, tiling_.tile_columns);
    const auto kept = [&](const Sum& sum) {
      return MakeLoad(c_, {first_row + sum.row, first_column + sum.column});
    };
    const Sweep sweep = NewSweep();
    const Stmt step = sums.Set([&](const Sum& sum) {
      return product_.Dot(sum.element, WordOfA(sweep, first_row + sum.row),
                          WordOfB(sweep, first_column + sum.column));
    });
    return MakeSeq(p_.store(),
                   {MakeAllocate(sums.buffer()), sums.Start(k_.IsFirst(), product_.Zero(), kept),
                    p_.Nest(sweep.axes, step), sums.Keep(kept)});
  }

  Stmt MultiplyOnAmx() {
    const auto padded = [&](const char* name, Expr size) {
      return p_.NewAxis(name, CeilDiv(size, 2 * kAmxSide) * (2 * kAmxSide));
    };
    const Axis row = padded("row", m_.size), column = padded("column", n_.size);
    const Stmt clear = p_.Nest({row}, p_.Vectorized(column.extent, lanes_, [&](Expr n) {
      return MakeAssign(c_, {row.var, n}, product_.Zero());
    }));
    const Sweep sweep = NewSweep();
    const Nodes sum = {row.var, column.var};
    const Expr next =
        product_.Dot(MakeLoad(c_, sum), WordOfA(sweep, row.var), WordOfB(sweep, column.var));
    const Stmt nest = p_.Nest({row, column, sweep.axes[0]}, MakeAssign(c_, sum, next));
    return MakeSeq(p_.store(), {MakeIf(k_.IsFirst(), clear), Annotate(nest, kAmxKey, p_.Int(1))});
  }

  Stmt Epilogue() {
    const auto sum_at = [&](Buffer sums, const Box& box) {
      return sums ? MakeLoad(sums, {p_.Int(0), box.position}) : Expr();
    };
    const Expr products =
        product_.WithOffsets(MakeLoad(c_, {m_.position, n_.position}), sum_at(sums_a_, m_),
                             sum_at(sums_b_, n_), p_.Count(stage_.reduce));
    return EmitEpilogue(p_, stage_, product_, m_, n_,
                        Convert(stage_.accumulators[0].var.type(), products));
  }

  CpuPlanner& p_;
  const Stage& stage_;
  const DotProduct& product_;
  const DotTiling& tiling_;
  const int64_t lanes_, per_word_;
  const Box m_, n_, k_;
  const int64_t unit_, most_rows_, most_columns_, most_steps_;
  // Of the block in hand, with its padding.
  const Expr words_;
  // The innermost reduce axis, and `k_`, in words. Absent if a word could straddle its end.
  Axis word_axis_;
  std::optional<Box> word_box_;
  Nodes allocations_;
  // A factor is null if it is read in place, and its sums unless the other has an offset.
  Buffer a_, b_, c_, sums_a_, sums_b_;
};

}  // namespace

Stmt EmitDotBlocks(CpuPlanner& planner, const Stage& stage, const DotProduct& product,
                   const DotTiling& tiling, Threads threads) {
  return DotBlockEmitter(planner, stage, product, tiling).Emit(threads);
}

}  // namespace kiln
