#include "core/schedule/cpu/bands.h"

#include <algorithm>

#include "core/schedule/combiner.h"
#include "core/schedule/cpu/templates.h"

namespace kiln {
namespace {

constexpr size_t kMostStages = 16;
// Elements of a band's temporaries, and of a factor, that leave room in L2 for each other.
constexpr double kBandElements = 65536;
constexpr double kSmallFactor = 32768;
// Each band packs or reads the other factors anew, which a low one has too little work to pay for.
constexpr int64_t kLeastHeight = 32;
constexpr int64_t kHeightOfLongRows = 64;
constexpr int64_t kMostHeight = 128;
// With fewer tasks, threads are better used inside each stage, unless the stages are this small.
constexpr double kLeastTasks = 4;
constexpr double kEnoughTasks = 8;
constexpr double kSmallStage = 262144;

std::optional<Contraction> AsContraction(CpuPlanner& planner, Stage stage) {
  if (stage.IsPointwise()) return std::nullopt;
  WidenAccumulators(stage);
  return FindContraction(planner, stage);
}

bool IsPassedOn(const Group& stages, Buffer buffer) {
  return std::ranges::count_if(stages, [&](const Stage& s) { return s.Uses(buffer); }) > 1;
}

// Grows a band a stage at a time. Axes are matched by the elements that pass between stages, so
// their order in each is free.
class BandFinder {
 public:
  BandFinder(CpuPlanner& planner, const Sequence& sequence, size_t first, Threads threads)
      : p_(planner), sequence_(sequence), first_(first), threads_(threads) {}

  std::optional<Band> Find() {
    const Steps& steps = sequence_.steps;
    size_t end = first_;
    while (end < steps.size() && end < first_ + kMostStages && steps[end].stage) ++end;
    if (end < first_ + 2) return std::nullopt;
    for (size_t i = first_; i < end; ++i) products_.push_back(AsContraction(p_, *steps[i].stage));
    if (std::ranges::none_of(products_, [](const auto& c) { return c.has_value(); })) return {};

    std::optional<Band> best;
    for (size_t i = first_; i < end && Add(*steps[i].stage); ++i) {
      // To give up an axis would multiply the temporaries that the band already has.
      if (best && band_.shared.size() < best->shared.size()) break;
      if (Pays()) best = band_;
    }
    return best;
  }

 private:
  // False if no axis is left to share.
  bool Add(Stage stage) {
    Axes shared;
    if (band_.stages.empty()) {
      for (Axis& own : stage.spatial) {
        shared.push_back(p_.NewAxis(own.var.name(), own.extent));
        Rename(stage, own, shared.back().var);
      }
    }
    for (const Axis& axis : band_.shared) {
      if (Axis* own = Counterpart(stage, axis)) {
        Rename(stage, *own, axis.var);
        shared.push_back(axis);
      }
    }
    if (std::optional<Contraction>& product = products_[band_.stages.size()]) {
      product = AsContraction(p_, stage);
      if (product) shared = Without(shared, stage.spatial.back().var);
    }
    band_.stages.push_back(std::move(stage));
    for (const Buffer buffer : Written(band_.stages)) {
      if (!band_.stages.back().Uses(buffer) || !IsPassedOn(band_.stages, buffer)) continue;
      std::erase_if(shared,
                    [&](const Axis& a) { return !SlicedDimension(band_.stages, buffer, a.var); });
    }
    band_.shared = std::move(shared);
    return !band_.shared.empty();
  }

  // The stage's axis that reads what a step of the band's has written, or null.
  Axis* Counterpart(Stage& stage, const Axis& axis) {
    const std::vector<Buffer> written = Written(band_.stages);
    for (const Load load : stage.Loads()) {
      if (std::ranges::count(written, load.buffer()) == 0) continue;
      const std::optional<size_t> d = SlicedDimension(band_.stages, load.buffer(), axis.var);
      if (!d || HasAxis(band_.shared, load.indices()[*d])) break;
      const auto own = std::ranges::find(stage.spatial, load.indices()[*d], &Axis::var);
      if (own != stage.spatial.end() && p_.ProveEqual(own->extent, axis.extent)) return &*own;
    }
    return nullptr;
  }

  // Also settles the band's height and its inner temporaries.
  bool Pays() {
    const Axis& rows = band_.shared.back();
    const Axes outer = Without(band_.shared, rows.var);
    const double row_elements = FindInnerTemporaries();
    const auto loses_vectors = [&](const Stage& stage) {
      return stage.IsPointwise() && HasAxis(outer, stage.spatial.back().var);
    };
    if (row_elements == 0 || std::ranges::any_of(band_.stages, loses_vectors)) return false;

    // The elements of the factors that all rows meet; and of the weights among them, which all
    // tasks meet.
    double common = 0, weights = 0, most_work = 0;
    for (size_t i = 0; i < band_.stages.size(); ++i) {
      const Stage& stage = band_.stages[i];
      most_work = std::max(most_work, p_.Work(stage));
      if (!products_[i]) continue;
      const Contraction& c = *products_[i];
      for (auto [factor, axes] : {std::pair(c.a, c.rows), std::pair(c.b, c.columns)}) {
        if (Mentions(factor, rows.var)) continue;
        axes = Joined(axes, stage.reduce);
        std::erase_if(axes, [&](const Axis& a) { return HasAxis(outer, a.var); });
        common += p_.Points(axes);
        if (!MentionsAny(factor, outer) && p_.Count(axes).Is<Constant>())
          weights += p_.Points(axes);
      }
    }
    // A symbolic number of rows may be 1, and threads should then share out the weights.
    if (weights > kSmallFactor && !p_.Count(band_.shared).Is<Constant>()) return false;

    // So low a band reads as much of those factors as it saves in writing and reading temporaries.
    const double break_even = common <= kSmallFactor ? 0 : common / (2 * row_elements);
    const int64_t extent = p_.Estimate(rows.extent);
    if (break_even >
        static_cast<double>(weights > 0 ? std::min(extent, kMostHeight) : kMostHeight)) {
      return false;
    }
    const auto tasks = [&] {
      return p_.Points(outer) * static_cast<double>(CeilDiv(extent, band_.height));
    };
    band_.height = common == 0 ? 1 : kMostHeight;
    while (band_.height > kLeastHeight && static_cast<double>(band_.height) >= 2 * break_even) {
      const bool is_too_large = band_.height > kHeightOfLongRows &&
                                static_cast<double>(band_.height) * row_elements > kBandElements;
      if (!is_too_large && (threads_ == Threads::kOne || tasks() >= kEnoughTasks)) break;
      band_.height /= 2;
    }
    return threads_ == Threads::kOne || tasks() >= kLeastTasks || most_work <= kSmallStage;
  }

  // Gives how many elements of them the contractions write or read for one step of the shared axes.
  double FindInnerTemporaries() {
    band_.inner.clear();
    double elements = 0;
    for (const Buffer buffer : Written(band_.stages)) {
      if (!IsPassedOn(band_.stages, buffer) ||
          !sequence_.IsPrivateTo(buffer, first_, first_ + band_.stages.size())) {
        continue;
      }
      band_.inner.push_back(buffer);
      bool is_of_product = false;
      for (size_t i = 0; i < band_.stages.size(); ++i) {
        is_of_product |= products_[i] && band_.stages[i].Uses(buffer);
      }
      double size = is_of_product ? 1 : 0;
      for (const Expr extent : buffer.shape()) size *= static_cast<double>(p_.Estimate(extent));
      elements += size / p_.Points(band_.shared);
    }
    return elements;
  }

  CpuPlanner& p_;
  const Sequence& sequence_;
  const size_t first_;
  const Threads threads_;
  Band band_;
  // One for each stage that may join.
  std::vector<std::optional<Contraction>> products_;
};

// A stage that computes `factor` over an element that it reads, if that is the last use of a
// temporary and tells all the factor's axes. It can then run while its row is in L1.
std::optional<Stage> ComputeInPlace(const Stage& product, Expr factor, const NodeSet& dying) {
  const std::vector<Load> loads = Collect<Load>(factor);
  for (const Load load : loads) {
    if (load == factor || !dying.contains(load.buffer()) || load.type() != factor.type() ||
        std::ranges::count(loads, load.buffer(), [](Load l) { return l.buffer(); }) != 1) {
      continue;
    }
    Stage stage = {.outputs = {Output::To(load, factor)}};
    Axes others = Joined(product.spatial, product.reduce);
    bool is_plain = true;
    for (const Expr index : load.indices()) {
      const auto axis = std::ranges::find(others, index, &Axis::var);
      is_plain &= axis != others.end() || index.Is<Constant>();
      if (axis == others.end()) continue;
      stage.spatial.push_back(*axis);
      others.erase(axis);
    }
    Stage rest = product;
    rest.Substitute({{factor, Like(factor, 0)}});
    if (is_plain && !MentionsAny(factor, others) && !factor.may_fault() &&
        !rest.Uses(load.buffer())) {
      return stage;
    }
  }
  return std::nullopt;
}

// Fusion has put such work as a softmax's division into a factor, which would have to be packed.
void ComputeFactorsInPlace(CpuPlanner& planner, Group& stages, NodeSet dying) {
  for (size_t i = stages.size(); i-- > 0;) {
    const Stage product = stages[i];
    const std::optional<Contraction> c =
        product.IsPointwise() ? std::nullopt : FindContraction(planner, product);
    if (std::optional<Stage> ahead = c ? ComputeInPlace(product, c->a, dying) : std::nullopt) {
      stages[i].Substitute({{c->a, ahead->outputs[0].Element()}});
      stages.insert(stages.begin() + static_cast<ptrdiff_t>(i), *std::move(ahead));
    }
    absl::erase_if(dying, [&](Node buffer) { return product.Uses(buffer); });
  }
}

// A pointwise stage that is the last to read a temporary writes its own over it.
void OverwriteDeadTemporaries(Group& stages, const NodeSet& temporaries) {
  for (auto stage = stages.begin(); stage != stages.end(); ++stage) {
    if (!stage->IsPointwise() || stage->outputs.size() != 1) continue;
    const Buffer made = stage->outputs[0].buffer;
    const std::vector<Load> loads = stage->Loads();
    const auto is_dead = [&](Load load) {
      const Buffer read = load.buffer();
      return temporaries.contains(read) && read.type() == made.type() &&
             std::ranges::equal(read.shape(), made.shape()) &&
             std::ranges::equal(load.indices(), stage->outputs[0].indices) &&
             std::ranges::count(loads, read, [](Load l) { return l.buffer(); }) == 1 &&
             std::none_of(stage + 1, stages.end(), [&](const Stage& s) { return s.Uses(read); });
    };
    const auto dead = std::ranges::find_if(loads, is_dead);
    if (dead == loads.end() || !temporaries.contains(made) || stage->Reads(made) ||
        std::any_of(stages.begin(), stage, [&](const Stage& s) { return s.Uses(made); })) {
      continue;
    }
    for (auto user = stage; user != stages.end(); ++user)
      user->Substitute({{made, dead->buffer()}});
  }
}

// How many of a product's columns some row keeps, if a causal mask drops the rest. Otherwise null.
Expr UnmaskedColumns(CpuPlanner& planner, const Stage& product) {
  const Expr value = product.outputs[0].value;
  if (product.outputs.size() != 1 || product.spatial.size() != 2 || value.may_fault() ||
      (!AsCall(value, Op::kSelect) && !AsCall(value, Op::kIfThenElse))) {
    return {};
  }
  const Call test = value.children()[0].As<Call>();
  if (!test || test.has_load() || test.args().size() != 2 || !IsSigned(test.args()[0].type())) {
    return {};
  }
  const bool keeps_if_true = value.children()[2].Is<Constant>();
  const bool is_less = test.op() == Op::kLt || test.op() == Op::kLe;
  const bool is_strict = test.op() == Op::kLt || test.op() == Op::kGt;
  if ((!keeps_if_true && !value.children()[1].Is<Constant>()) ||
      (!is_less && test.op() != Op::kGt && test.op() != Op::kGe)) {
    return {};
  }
  // The sum is kept where this is negative.
  const Polynomial excess = planner.Difference(test.args()[0], test.args()[1]).value_or(0) *
                                (is_less == keeps_if_true ? 1 : -1) -
                            (is_strict == keeps_if_true ? 0 : 1);
  const Axis &row = product.spatial[0], &column = product.spatial[1];
  const Polynomial limit = Polynomial(column.var) - excess;
  if (limit.Mentions(column.var) || limit.Slope(row.var) != Polynomial(1) ||
      limit.Mentions(product.accumulators[0].var)) {
    return {};
  }
  const Expr most = Substitute(limit.ToExpr(planner.store()), row.var, row.extent - 1);
  return planner.SimplifyIndex(Max(Min(most, column.extent), 0));
}

// The columns that a mask drops for the whole band get its constant, and no sums.
void SkipMaskedColumns(CpuPlanner& planner, Group& stages) {
  for (size_t i = stages.size(); i-- > 0;) {
    const Expr kept =
        AsContraction(planner, stages[i]) ? UnmaskedColumns(planner, stages[i]) : Expr();
    if (!kept || planner.ProveEqual(kept, stages[i].spatial[1].extent)) continue;
    const Axis all = stages[i].spatial[1];
    const Axis left = planner.NewAxis("kept", kept),
               right = planner.NewAxis("masked", all.extent - kept);
    Stage fill = {.spatial = {stages[i].spatial[0], right}, .outputs = stages[i].outputs};
    const std::span<const Node> choice = fill.outputs[0].value.children();
    fill.outputs[0].value = choice[choice[2].Is<Constant>() ? 2 : 1];
    fill.Substitute({{all.var, kept + right.var}});
    stages[i].spatial[1] = left;
    stages[i].Substitute({{all.var, left.var}});
    stages.insert(stages.begin() + static_cast<ptrdiff_t>(i), std::move(fill));
  }
}

}  // namespace

std::optional<Band> FindBand(CpuPlanner& planner, const Sequence& sequence, size_t first,
                             Threads threads) {
  std::optional<Band> band = BandFinder(planner, sequence, first, threads).Find();
  // Nor is an axis of a later band given up, as attention's heads would be for a projection.
  for (size_t i = 1; band && i + 1 < band->stages.size(); ++i) {
    if (!AsContraction(planner, band->stages[i])) continue;
    const std::optional<Band> later = BandFinder(planner, sequence, first + i, threads).Find();
    if (later && later->shared.size() > band->shared.size()) return std::nullopt;
  }
  return band;
}

Stmt EmitBand(CpuPlanner& planner, Band band, Threads threads) {
  const int64_t height =
      ChooseHeight(planner, band.shared.back().extent,
                   band.height == 1 ? std::vector<int64_t>{1}
                                    : std::vector{band.height, 2 * band.height, band.height / 2});
  const Tasks tasks =
      CutIntoTasks(planner, band.stages, band.shared, planner.Int(height), band.inner);
  Sequence task = {.temporaries = {tasks.slices.begin(), tasks.slices.end()}};
  OverwriteDeadTemporaries(band.stages, task.temporaries);
  ComputeFactorsInPlace(planner, band.stages, task.temporaries);
  SkipMaskedColumns(planner, band.stages);
  for (const Buffer slice : tasks.slices) task.steps.push_back({.statement = MakeAllocate(slice)});
  for (Stage& stage : band.stages) task.steps.push_back({.stage = std::move(stage)});
  const Nodes statements = EmitSteps(planner, task, Threads::kOne, Bands::kNone);
  return planner.Nest(tasks.loops, WithoutUnusedBuffers(planner.store(), statements), threads);
}

}  // namespace kiln
