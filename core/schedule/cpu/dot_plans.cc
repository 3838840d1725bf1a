// Chooses a dot product's plans: blocks, on vectors or on AMX, and for few rows a reduction along
// the words of B.
#include <algorithm>

#include "core/analysis/cost.h"
#include "core/schedule/cpu/dot_tiling.h"
#include "core/schedule/cpu/panels.h"
#include "core/schedule/cpu/templates.h"

namespace kiln {
namespace {

// A reduction reads this many columns side by side.
constexpr int64_t kStreams = 4;
// With shorter runs of A, the micro-kernel would spend its time starting loops.
constexpr int64_t kLeastWordsInPlace = 8;
// A shorter row of A is quicker to copy with its sign flipped than to add up.
constexpr double kLeastStepsWorthSumming = 256;

class DotPlanner {
 public:
  DotPlanner(CpuPlanner& planner, const Stage& stage, DotProduct product, Threads threads)
      : p_(planner),
        stage_(stage),
        threads_(threads),
        lanes_(planner.Lanes(kWordType)),
        product_(Oriented(std::move(product))),
        steps_(stage.reduce.back()),
        words_(planner.NewAxis("word", FloorDiv(steps_.extent, product_.steps_per_word()))),
        is_whole_(planner.Index(FloorMod(steps_.extent, product_.steps_per_word())) == 0),
        b_(planner, product_.b, steps_, words_) {}

  Stmt Emit() {
    const Expr rows = p_.Count(product_.rows);
    const Interval bounds = p_.Bounds(rows);
    const auto split = [&](int64_t least, absl::FunctionRef<Stmt()> few) {
      if (bounds.high < least) return few();
      const Stmt many = Blocks(product_);
      return bounds.low >= least ? many : MakeIf(Ge(rows, least), many, few());
    };
    if (StreamsB()) return split(RowsWorthPacking(), [&] { return AlongWords(); });
    if (p_.Points(product_.columns) < kMinReuse) return {};
    if (LiesInPanels(product_)) return split(2, [&] { return OneRow(); });
    // Interleaving B's steps costs as much as one row's arithmetic without dot products.
    if (bounds.high < kMinReuse) return {};
    if (ArithmeticCost(product_.a) > 0) return Blocks(product_);
    return split(kMinReuse, [&] { return EmitReduction(p_, stage_, threads_); });
  }

 private:
  // Vectors run along the columns, so those should be long enough.
  DotProduct Oriented(DotProduct product) {
    const double rows = p_.Points(product.rows), columns = p_.Points(product.columns);
    if (columns < static_cast<double>(lanes_) && rows >= 2 * columns) product.SwapFactors();
    return product;
  }

  bool StreamsB() {
    if (p_.Estimate(words_.extent) < lanes_ || (!is_whole_ && stage_.reduce.size() > 1) ||
        !b_.AreDenseAlong(p_, words_)) {
      return false;
    }
    return !product_.columns.empty() ||
           Words(p_, product_.a, steps_, words_).AreDenseAlong(p_, words_);
  }

  // Whether the micro-kernel reads A as fast where it is.
  bool StreamsA(const DotProduct& product) {
    const Axis words = p_.NewAxis("word", FloorDiv(steps_.extent, product.steps_per_word()));
    return product.a.Is<Load>() && p_.Estimate(words.extent) >= kLeastWordsInPlace &&
           p_.Index(FloorMod(steps_.extent, product.steps_per_word())) == 0 &&
           Words(p_, product.a, steps_, words).AreDenseAlong(p_, words);
  }

  bool LiesInPanels(const DotProduct& product) {
    const Axis& across = product.columns.back();
    const bool must_widen = Bytes(product.b.type()) == 1 && !p_.target().dots_bytes;
    return is_whole_ && !must_widen && p_.Index(FloorMod(across.extent, lanes_)) == 0 &&
           b_.AreDenseAlong(p_, across);
  }

  // Turning a vector of B takes about 7 cycles. In a reduction each row takes half a cycle more
  // for it than in a tile, and 10 to join its lanes at the end.
  int64_t RowsWorthPacking() {
    if (p_.Points(product_.columns) < kMinReuse) return INT64_MAX;
    const double vectors =
        p_.Points(stage_.reduce) / static_cast<double>(product_.steps_per_word() * lanes_);
    return std::max<int64_t>(static_cast<int64_t>(7 / (0.5 + 10 / vectors)), kMinReuse);
  }

  // vpdpbusd takes one factor of each sign.
  bool MustMixSigns(const DotProduct& product) const {
    return p_.target().dots_bytes && Bytes(product.a.type()) == 1 &&
           product.a.type() == product.b.type();
  }

  bool SuitsAmx(const DotProduct& product) {
    const double least =
        std::min({p_.Points(product.rows), p_.Points(product.columns),
                  2 * p_.Points(stage_.reduce) / static_cast<double>(product.steps_per_word())});
    return p_.target().has_amx && product.a.type() != Type::kInt16 && least >= kAmxSide;
  }

  Stmt Blocks(DotProduct product) { return Blocks(stage_, std::move(product)); }

  Stmt Blocks(const Stage& stage, DotProduct product) {
    DotKernel kernel = {.is_amx = SuitsAmx(product)};
    if (!kernel.is_amx) {
      if (Bytes(product.a.type()) == 1 && !p_.target().dots_bytes) product.Widen();
      kernel.b_in_place = LiesInPanels(product);
      const bool flips_copy = MustMixSigns(product) && !kernel.b_in_place &&
                              p_.Points(stage.reduce) < kLeastStepsWorthSumming;
      kernel.a_in_place = !flips_copy && StreamsA(product) && p_.Choose(2) == 0;
    }
    if (!kernel.is_amx && MustMixSigns(product)) {
      // The other factor must then be summed, which is quickest for a copy of B.
      if (kernel.a_in_place || kernel.b_in_place) {
        FlipSign(product.b, product.b_offset);
      } else {
        FlipSign(product.a, product.a_offset);
      }
    }
    for (Expr* offset : {&product.a_offset, &product.b_offset}) {
      if (*offset && ConstantInt(p_.Simplify(*offset)) == 0) *offset = {};
    }
    const DotTiling tiling = ChooseDotTiling(p_, product, stage.reduce, kernel, threads_);
    return EmitDotBlocks(p_, stage, product, tiling, threads_);
  }

  Stmt OneRow() {
    Stage stage = stage_;
    DotProduct product = product_;
    Point origin;
    for (const Axis& axis : std::exchange(product.rows, {})) origin[axis.var] = p_.Int(0);
    stage.Substitute(origin);
    for (Expr* part : {&product.a, &product.a_offset}) {
      if (*part) *part = Substitute(*part, origin);
    }
    return MakeIf(Eq(p_.Count(product_.rows), 1), Blocks(stage, std::move(product)));
  }

  // The sum of the steps after the last whole word.
  Expr Tail(const DotProduct& product) {
    const Expr zero = product.Zero();
    const auto wide = [&](Expr narrow, Expr offset) {
      return offset ? Convert(zero.type(), narrow) + offset : Convert(zero.type(), narrow);
    };
    const Expr term = wide(product.a, product.a_offset) * wide(product.b, product.b_offset);
    Expr tail = zero;
    for (int64_t i = 0; i + 1 < product_.steps_per_word(); ++i) {
      const Expr step = words_.extent * product_.steps_per_word() + i;
      tail = tail + Select(Lt(step, steps_.extent), Substitute(term, steps_.var, step), zero);
    }
    return p_.Simplify(tail);
  }

  // Puts the rows inside a few columns, so that they find B in L1.
  void PutRowsInside(Stage& stage) {
    if (product_.rows.empty() || product_.columns.empty()) return;
    stage.spatial = Joined(product_.batch, product_.columns);
    const Axis across = stage.spatial.back();
    const bool splits = p_.Index(FloorMod(across.extent, kStreams)) == 0;
    const Axis outer = p_.NewAxis("columns", FloorDiv(across.extent, kStreams));
    if (splits) stage.spatial.back() = outer;
    stage.spatial = Joined(stage.spatial, product_.rows);
    if (!splits) return;
    stage.spatial.push_back(p_.NewAxis("column", p_.Int(kStreams)));
    stage.Substitute({{across.var, outer.var * kStreams + stage.spatial.back().var}});
  }

  // Adds up the words of each row of A into a new tensor, and gives its element.
  Expr SumRowsAhead(Expr word, Type part, const Axes& reduce, Nodes& statements) {
    const Axes rows = Joined(product_.batch, product_.rows);
    const Var sum = MakeVar(p_.store(), "sum", Type::kInt32);
    const Load total = NewTensorOver(rows, p_.store(), "sums_a", sum.type());
    const Stage stage = {.spatial = rows,
                         .reduce = reduce,
                         .accumulators = {{sum, Like(sum, 0), sum + SumOfWord(word, part)}},
                         .outputs = {Output::To(total, sum)}};
    statements.insert(statements.end(),
                      {MakeAllocate(total.buffer()), EmitReduction(p_, stage, threads_)});
    return total;
  }

  Stmt AlongWords() {
    DotProduct product = product_;
    const auto multiply = [&] { return ReduceAlongWords(product); };
    if (!Words(p_, product.a, steps_, words_).AreDenseAlong(p_, words_)) {
      return WithAAhead(p_, product, stage_.reduce, threads_, multiply);
    }
    // A's rows may be summed ahead.
    return MakeIf(Gt(p_.Count(product.columns), 0), multiply());
  }

  // The words of both factors lie along the sum.
  Stmt ReduceAlongWords(DotProduct product) {
    Nodes statements;
    // Otherwise each instruction makes up for equal signs, which only memory's pace can hide.
    const bool reuses_b = !product.rows.empty() && p_.Points(product.columns) >= kMinReuse;
    if (reuses_b && MustMixSigns(product)) FlipSign(product.b, product.b_offset);
    const Expr a = Words(p_, product.a, steps_, words_).value;
    const Expr b = Words(p_, product.b, steps_, words_).value;

    Stage stage = stage_;
    stage.reduce.back() = words_;
    const Expr zero = product.Zero();
    Accumulator& sum = stage.accumulators[0];
    const auto start_with = [&](Expr part) { sum.init = sum.init + Convert(sum.var.type(), part); };
    if (!is_whole_) start_with(Tail(product));
    if (product.b_offset) {
      const Expr sum_a = SumRowsAhead(a, product.a.type(), stage.reduce, statements);
      const Expr steps = p_.Count(stage.reduce) * product.steps_per_word();
      start_with(product.WithOffsets(zero, sum_a, zero, steps));
    }
    Expr term = product.Dot(zero, a, b);
    if (product.a_offset) term = term + product.a_offset * SumOfWord(b, product.b.type());
    sum.next = sum.var + Convert(sum.var.type(), term);
    PutRowsInside(stage);
    statements.push_back(EmitReduction(p_, stage, threads_));
    return MakeSeq(p_.store(), statements);
  }

  CpuPlanner& p_;
  const Stage& stage_;
  const Threads threads_;
  const int64_t lanes_;
  const DotProduct product_;
  // The innermost reduce axis, its whole words, and whether those are all of it.
  const Axis steps_, words_;
  const bool is_whole_;
  const Words b_;
};

}  // namespace

Stmt EmitDotProduct(CpuPlanner& planner, const Stage& stage, Threads threads) {
  std::optional<DotProduct> product = FindDotProduct(planner.target(), stage);
  if (!product || planner.Points(stage.reduce) < kMinReuse) return {};
  // A weight in panels of single steps, such as a quantised one, was laid out for the other plans.
  const std::optional<PanelProduct> panels = FindPanelProduct(planner, stage);
  if (panels && planner.Points(panels->contraction.columns) > static_cast<double>(panels->width)) {
    return {};
  }
  return DotPlanner(planner, stage, *std::move(product), threads).Emit();
}

}  // namespace kiln
