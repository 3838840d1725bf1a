#include "core/schedule/cpu/panels.h"

#include <algorithm>

#include "core/schedule/combiner.h"
#include "core/schedule/cpu/dot_product.h"
#include "core/schedule/cpu/tiling.h"
#include "core/schedule/fusion.h"

namespace kiln {
namespace {

// A smaller factor is packed in no time, and stays in the cache.
constexpr double kMinConstantElements = 8192;
// Vectors that run across the output must be turned. That costs about as much as this padding.
constexpr double kPaddingWorthTurning = 1.05;

// Whether it may be computed for the columns that only pad its last panel.
bool IsUnconditional(Expr factor) { return !factor.may_fault() && !Branches(factor); }

std::vector<Load> LoadsAlong(Expr factor, const Axes& axes) {
  std::vector<Load> loads = Collect<Load>(factor);
  std::erase_if(loads, [&](Load load) { return !MentionsAny(load, axes); });
  return loads;
}

// 0 unless B lies in panels.
int64_t WidthOfPanels(CpuPlanner& planner, const Contraction& c, const Axes& reduce) {
  const std::vector<Load> loads = LoadsAlong(c.b, c.columns);
  if (loads.empty() || !IsUnconditional(c.b)) return 0;
  const int64_t width = ConstantInt(loads[0].buffer().shape().back()).value_or(0);
  if (width <= 0 || width > WidestPanel(planner.target(), c.b.type()) ||
      width * Bytes(c.b.type()) % planner.target().vector_bytes != 0) {
    return 0;
  }
  const Axis panel = planner.NewAxis("panel", CeilDiv(planner.Count(c.columns), width));
  const Axis column = planner.NewAxis("column", planner.Int(width));
  const Point point = PointAt(c.columns, panel.var * width + column.var);
  for (const Load written : loads) {
    const Load load = planner.Simplify(Substitute(written, point));
    if (ConstantInt(load.buffer().shape().back()) != width || !load.buffer().strides().empty() ||
        load.indices().back() != column.var) {
      return 0;
    }
    bool is_in_panel = false;
    for (const Expr index : load.indices().first(load.indices().size() - 1)) {
      is_in_panel |= MentionsAny(index, reduce);
      if (Mentions(index, column.var) || (is_in_panel && Mentions(index, panel.var))) return 0;
    }
  }
  return width;
}

// Whether B's columns should be the vectors, though the output runs along the rows.
bool IsWorthTurning(CpuPlanner& planner, const Contraction& c, const Stage& stage) {
  // A window is then read in place, which saves the im2col.
  if (StreamsAlongDepth(planner, c.a, stage.reduce)) return true;
  // One that must be copied goes faster along the image than along its own short sides.
  if (stage.reduce.size() > 1) return false;
  if (!StreamsAlongDepth(planner, c.b, stage.reduce)) return true;
  const auto rows = static_cast<int64_t>(std::min<double>(planner.Points(c.rows), INT32_MAX));
  const int64_t width = ChoosePanelWidth(planner.target(), c.a.type(), rows);
  return static_cast<double>(RoundUp(rows, width)) >
         kPaddingWorthTurning * static_cast<double>(rows);
}

class LayoutChooser {
 public:
  LayoutChooser(Function function, const NodeSet& constants, const CpuTarget& target)
      : function_(function),
        constants_(constants),
        planner_(function, target),
        sequence_(FusedSequenceOf(planner_, function).value_or(Sequence())) {}

  std::vector<PanelLayout> Choose() {
    std::vector<PanelLayout> layouts;
    for (const Step& step : sequence_.steps) {
      if (step.stage) std::ranges::move(ForStage(*step.stage), std::back_inserter(layouts));
    }
    return layouts;
  }

 private:
  std::vector<PanelLayout> ForStage(Stage stage) {
    WidenAccumulators(stage);
    planner_.SplitDividedAxes(stage, stage.spatial);
    std::optional<Contraction> c = FindProduct(stage);
    if (!c || FindPanelProduct(planner_, stage)) return {};
    const std::optional<DotProduct> dots = FindDotProduct(planner_.target(), stage);
    if (dots && dots->b.Is<Load>()) {
      if (std::optional<PanelLayout> layout = InWords(stage, *dots)) return {*std::move(layout)};
      // Panels of single steps rule dot products out, and only a float's few rows gain from them.
      if (!dots->is_float() || stage.reduce.size() > 1) return {};
    }
    if (std::vector<PanelLayout> layouts = ForFactor(stage, *c); !layouts.empty()) return layouts;
    c->Transpose();
    return IsWorthTurning(planner_, *c, stage) ? ForFactor(stage, *c) : std::vector<PanelLayout>();
  }

  // For all the tensors of B, or for none.
  std::vector<PanelLayout> ForFactor(const Stage& stage, const Contraction& c) {
    const double depth = planner_.Points(stage.reduce);
    if (c.columns.empty() || !c.columns.back().extent.Is<Constant>() || !IsUnconditional(c.b) ||
        depth < kMinReuse ||
        planner_.Points(c.batch) * planner_.Points(c.columns) * depth < kMinConstantElements) {
      return {};
    }
    const Axis& across = c.columns.back();
    const int64_t columns = *ConstantInt(across.extent);
    const int64_t width = ChoosePanelWidth(planner_.target(), c.b.type(), columns);
    // Only the last panel may be padded, and by no more than half.
    if (columns < width || (columns % width != 0 && c.columns.size() > 1)) return {};
    std::vector<PanelLayout> layouts;
    for (const Load load : LoadsAlong(c.b, c.columns)) {
      std::optional<PanelLayout> layout = IsReadOnlyBy(load, stage)
                                              ? LayoutOf(load, across.var, width, stage.reduce)
                                              : std::nullopt;
      if (!layout) return {};
      layouts.push_back(*std::move(layout));
    }
    return layouts;
  }

  // Whole panels of whole words, which the micro-kernel reads in place.
  std::optional<PanelLayout> InWords(const Stage& stage, const DotProduct& product) {
    const CpuTarget& target = planner_.target();
    const Load load = product.b;
    if (product.columns.empty() || load.may_fault() || !IsReadOnlyBy(load, stage) ||
        (Bytes(load.type()) == 1 && !target.dots_bytes) ||
        planner_.Points(product.columns) * planner_.Points(stage.reduce) < kMinConstantElements) {
      return std::nullopt;
    }
    const Axis& across = product.columns.back();
    const int64_t lanes = planner_.Lanes(kWordType),
                  columns = ConstantInt(across.extent).value_or(1);
    int64_t width = MostTileVectors(target) * lanes;
    while (width > 0 && columns % width != 0) width -= lanes;
    std::optional<PanelLayout> layout =
        width > 0 ? LayoutOf(load, across.var, width, stage.reduce) : std::nullopt;
    if (!layout) return std::nullopt;
    const Axis& steps = stage.reduce.back();
    const auto is_steps = [&](size_t d) { return load.indices()[d] == steps.var; };
    const auto last = std::ranges::find_if(layout->inner, is_steps);
    layout->steps_per_word = product.steps_per_word();
    if (last == layout->inner.end() ||
        !planner_.ProveEqual(steps.extent, load.buffer().shape()[*last]) ||
        planner_.Index(FloorMod(steps.extent, layout->steps_per_word)) != 0) {
      return std::nullopt;
    }
    std::rotate(last, last + 1, layout->inner.end());
    return layout;
  }

  // Whether its buffer is a constant that the function reads nowhere else.
  bool IsReadOnlyBy(Load load, const Stage& stage) const {
    const Buffer buffer = load.buffer();
    return constants_.contains(buffer) &&
           std::ranges::count_if(sequence_.steps, [&](auto& s) { return s.Uses(buffer); }) == 1 &&
           stage.LoadsOf(buffer).size() == 1;
  }

  std::optional<PanelLayout> LayoutOf(Load load, Var across, int64_t width, const Axes& reduce) {
    const std::span<const Node> parameters = function_.parameters(), indices = load.indices();
    PanelLayout layout = {
        static_cast<size_t>(std::ranges::find(parameters, load.buffer()) - parameters.begin()),
        indices.size(), width};
    for (size_t d = 0; d < indices.size(); ++d) {
      const bool is_step = MentionsAny(indices[d], reduce);
      if (!Mentions(indices[d], across)) {
        (is_step ? layout.inner : layout.outer).push_back(d);
        continue;
      }
      const Polynomial start = planner_.Index(indices[d] - across);
      if (is_step || layout.split != indices.size() || start.Mentions(across) ||
          start.Divide({{}, width}).rest != 0) {
        return std::nullopt;
      }
      layout.split = d;
    }
    return layout.split != indices.size() ? std::optional(layout) : std::nullopt;
  }

  const Function function_;
  const NodeSet& constants_;
  CpuPlanner planner_;
  const Sequence sequence_;
};

}  // namespace

std::optional<PanelProduct> FindPanelProduct(CpuPlanner& planner, const Stage& stage) {
  std::optional<Contraction> c = FindProduct(stage);
  if (!c || planner.Points(stage.reduce) < kMinReuse) return std::nullopt;
  for (int side = 0; side < 2; ++side, c->Transpose()) {
    const int64_t width = WidthOfPanels(planner, *c, stage.reduce);
    if (width == 0) continue;
    // One panel alone is any narrow matrix, which the other templates may suit better.
    if (planner.Points(c->columns) > static_cast<double>(width) ||
        (planner.Points(c->rows) >= kMinReuse && StreamsAlongDepth(planner, c->a, stage.reduce))) {
      return PanelProduct{*c, width};
    }
  }
  return std::nullopt;
}

std::vector<PanelLayout> ChoosePanelLayouts(Function function, const NodeSet& constants,
                                            const CpuTarget& target) {
  return LayoutChooser(function, constants, target).Choose();
}

}  // namespace kiln
