// Chooses a contraction's plans: which factor has the vectors, what is computed ahead, and what
// runs if a symbolic number of rows or columns turns out small.
#include <algorithm>
#include <variant>

#include "core/analysis/cost.h"
#include "core/schedule/cpu/panels.h"
#include "core/schedule/cpu/templates.h"
#include "core/schedule/cpu/tiling.h"

namespace kiln {
namespace {

// With more columns, several tasks would each pack the same rows of A.
constexpr int64_t kMostColumnsOfOneTask = 128;
constexpr size_t kPlansToTune = 8;
// B is written out in panels only for so many rows.
constexpr int64_t kRowsWorthPanels = 96;
// A shorter sum, such as that of attention's scores, does not repay compiling a plan for one
// column.
constexpr int64_t kStepsWorthOneColumn = 192;

Stmt EmitFromPanels(CpuPlanner& planner, const Stage& stage, Contraction c, int64_t width,
                    Threads threads) {
  const bool would_repeat =
      threads == Threads::kMany && stage.reduce.size() == 1 &&
      planner.Bounds(c.columns[0].extent).low > kMostColumnsOfOneTask &&
      planner.Points(c.rows) >= kMinReuse && !StreamsAlongDepth(planner, c.a, stage.reduce) &&
      planner.CanAffordCopy(c.a, Joined(Joined(c.batch, c.rows), stage.reduce), c.a);
  const auto multiply = [&] {
    Tiling tiling = ChoosePanelTiling(planner, c, stage.reduce, width, threads);
    tiling.is_direct = SuitsDirectOutput(planner, stage, c, tiling.tile_columns());
    VaryBlocks(planner, c, stage.reduce, tiling);
    return EmitBlocks(planner, stage, c, tiling, threads);
  };
  return would_repeat ? WithAAhead(planner, c, stage.reduce, threads, multiply) : multiply();
}

Stmt EmitPanelProduct(CpuPlanner& planner, Stage stage, PanelProduct product, Threads threads) {
  Contraction& c = product.contraction;
  const auto replace = [&](const Point& point) {
    stage.Substitute(point);
    for (Expr* factor : {&c.a, &c.b}) *factor = planner.Simplify(Substitute(*factor, point));
  };
  // Blocks must start with a panel, so the columns become one axis.
  const Axis column = planner.NewAxis("column", planner.Count(c.columns));
  replace(PointAt(std::exchange(c.columns, {column}), column.var));
  const Stmt general = EmitFromPanels(planner, stage, c, product.width, threads);
  const Expr rows = planner.Count(c.rows);
  const auto may_be_one = [&](const Axis& axis) { return planner.Bounds(axis.extent).low <= 1; };
  if (rows.Is<Constant>() || !std::ranges::all_of(c.rows, may_be_one)) return general;
  for (const Axis& axis : std::exchange(c.rows, {})) replace({{axis.var, planner.Int(0)}});
  return MakeIf(Ne(rows, 1), general, EmitFromPanels(planner, stage, c, product.width, threads));
}

// No block spans an axis outside a symbolic one, as the heads that share their keys are.
Expr RowsOfOneBlock(CpuPlanner& planner, const Axes& rows) {
  auto first = rows.end() - 1;
  while (first != rows.begin() && first->extent.Is<Constant>()) --first;
  return planner.Count({first, rows.end()});
}

Stmt EmitReductionWithAAhead(CpuPlanner& planner, Stage stage, Contraction c, Threads threads) {
  return WithAAhead(planner, c, stage.reduce, threads, [&] {
    Accumulator& sum = stage.accumulators[0];
    sum.next = sum.var + c.a * c.b;
    return EmitReduction(planner, stage, threads);
  });
}

// Fusion counts on A being packed, so a plain reduction would compute it anew for each column.
Stmt EmitFewRows(CpuPlanner& planner, const Stage& stage, const Contraction& c, Threads threads) {
  return ArithmeticCost(c.a) == 0 ? EmitReduction(planner, stage, threads)
                                  : EmitReductionWithAAhead(planner, stage, c, threads);
}

// A symbolic B may be a vector, which would fill one lane of a tile. It is copied, since its stride
// is symbolic too.
Stmt OrOneColumn(CpuPlanner& planner, Stage stage, Contraction c, Stmt planned, Threads threads) {
  if (threads == Threads::kOne || c.columns.size() != 1 || stage.reduce.size() != 1 ||
      planner.Bounds(c.columns[0].extent).low > 1 ||
      planner.Points(stage.reduce) < kStepsWorthOneColumn) {
    return planned;
  }
  const Axis column = std::exchange(c.columns, {})[0];
  stage.spatial = Without(stage.spatial, column.var);
  stage.Substitute({{column.var, planner.Int(0)}});
  c.b = planner.Simplify(Substitute(c.b, column.var, planner.Int(0)));
  c.Transpose();
  return MakeIf(Ne(column.extent, 1), planned, EmitReductionWithAAhead(planner, stage, c, threads));
}

// All of B is first written out in panels, which every task then reads in place.
struct PanelsAhead {
  Buffer panels;
  // Whether the sizes suit it.
  Expr applies;
  double cost;
};

Contraction ReadingPanels(Contraction c, const Axes& reduce, Buffer panels) {
  const Expr column = c.columns[0].var, width = panels.shape().back();
  Nodes element;
  for (const Axis& axis : c.batch) element.push_back(axis.var);
  element.insert(element.end(), {FloorDiv(column, width), reduce[0].var, FloorMod(column, width)});
  c.b = MakeLoad(panels, element);
  return c;
}

std::optional<PanelsAhead> FindPanelsAhead(CpuPlanner& planner, const Contraction& c,
                                           const Axes& reduce, Threads threads) {
  if (c.columns.size() != 1 || reduce.size() != 1 || planner.Points(c.rows) < kRowsWorthPanels) {
    return std::nullopt;
  }
  const Expr columns = c.columns[0].extent;
  const int64_t width = ChoosePanelWidth(planner.target(), c.b.type(), planner.Estimate(columns));
  Nodes shape;
  for (const Axis& axis : c.batch) shape.push_back(axis.extent);
  shape.insert(shape.end(), {planner.SimplifyIndex(CeilDiv(columns, width)), reduce[0].extent,
                             planner.Int(width)});
  const Expr applies = planner.Simplify(
      Apply(Op::kAnd, {Ge(planner.Count(c.rows), kRowsWorthPanels),
                       Le(Product(planner.store(), shape), kMostBytesOfCopy / Bytes(c.b.type()))}));
  if (ConstantInt(applies) == 0) return std::nullopt;
  const Buffer panels = MakeBuffer(planner.store(), "whole_b", c.b.type(), shape);
  const Tiling tiling =
      ChoosePanelTiling(planner, ReadingPanels(c, reduce, panels), reduce, width, threads);
  return PanelsAhead{panels, applies, tiling.cost + CostOfPanels(planner, c, reduce)};
}

Stmt EmitWithPanelsAhead(CpuPlanner& planner, const Stage& stage, const Contraction& c,
                         Buffer panels, Threads threads) {
  const Contraction reading = ReadingPanels(c, stage.reduce, panels);
  const Load element = reading.b;
  const Axis& column = c.columns[0];
  const int64_t width = *ConstantInt(panels.shape().back());
  const auto fill = [&](const Axis& across, Expr place, Expr value) {
    Stage copy = {.spatial = Joined(c.batch, {stage.reduce[0], across}),
                  .outputs = {Output::To(element, value)}};
    copy.Substitute({{column.var, place}});
    return EmitPointwise(planner, std::move(copy), threads);
  };
  // As with a packed block, the whole last panel is cleared first.
  const Expr last = planner.SimplifyIndex(FloorDiv(column.extent, width) * width);
  const Axis padded = planner.NewAxis("column", planner.Int(width));
  return MakeSeq(
      planner.store(),
      {MakeAllocate(panels),
       MakeIf(Lt(last, column.extent), fill(padded, last + padded.var, Like(c.b, 0))),
       fill(column, column.var, c.b), EmitFromPanels(planner, stage, reading, width, threads)});
}

struct Plan {
  double cost() const {
    return std::visit([](const auto& how) { return how.cost; }, tiles);
  }

  Contraction contraction;
  std::variant<Tiling, InnerTile, PanelsAhead> tiles;
};

// Either factor may be the one whose columns are vectors. The best comes first.
std::vector<Plan> ListPlans(CpuPlanner& planner, const Stage& stage, Contraction c,
                            Threads threads) {
  // The rows that are symbolic must stay rows, since they get a second plan.
  const bool may_turn =
      planner.Count(c.rows).Is<Constant>() ||
      planner.Points(c.columns) * Bytes(c.a.type()) < planner.target().vector_bytes;
  std::vector<Plan> plans;
  for (int side = 0; side < (may_turn ? 2 : 1); ++side, c.Transpose()) {
    for (Tiling& tiling : ListTilings(planner, stage, c, threads)) {
      plans.push_back({c, std::move(tiling)});
    }
    if (const auto tile = FindInnerTile(planner, c, stage.reduce)) plans.push_back({c, *tile});
    if (const auto ahead = FindPanelsAhead(planner, c, stage.reduce, threads))
      plans.push_back({c, *ahead});
  }
  std::ranges::stable_sort(plans, {}, &Plan::cost);
  return plans;
}

Stmt EmitPlan(CpuPlanner& planner, const Stage& stage, Plan plan, Threads threads) {
  Contraction& c = plan.contraction;
  if (Tiling* const tiling = std::get_if<Tiling>(&plan.tiles)) {
    VaryBlocks(planner, c, stage.reduce, *tiling);
    return EmitBlocks(planner, stage, c, *tiling, threads);
  }
  const InnerTile& tile = std::get<InnerTile>(plan.tiles);
  const auto multiply = [&] { return EmitInnerProducts(planner, stage, c, tile, threads); };
  const bool streams_a = ArithmeticCost(c.a) == 0 && RunsAlongDepth(planner, c.a, stage.reduce);
  return streams_a ? multiply() : WithAAhead(planner, c, stage.reduce, threads, multiply);
}

// A symbolic number of rows is often 1, as when a language model decodes, and gets a second plan.
Stmt EmitPlanOrFewRows(CpuPlanner& planner, const Stage& stage, const Plan& plan, Threads threads) {
  const Stmt planned = EmitPlan(planner, stage, plan, threads);
  const Expr rows = RowsOfOneBlock(planner, plan.contraction.rows);
  if (planner.Bounds(rows).low >= kMinReuse) return planned;
  return MakeIf(Ge(rows, kMinReuse), planned,
                EmitFewRows(planner, stage, plan.contraction, threads));
}

// Where the sizes do not suit panels, the best of the other plans stands in.
Stmt EmitChosen(CpuPlanner& planner, const Stage& stage, const Plan& chosen,
                const std::vector<Plan>& plans, Threads threads) {
  const auto* const ahead = std::get_if<PanelsAhead>(&chosen.tiles);
  if (ahead == nullptr) return EmitPlanOrFewRows(planner, stage, chosen, threads);
  const Stmt large =
      EmitWithPanelsAhead(planner, stage, chosen.contraction, ahead->panels, threads);
  if (ahead->applies.Is<Constant>()) return large;
  const Plan& other = *std::ranges::find_if(
      plans, [](const Plan& plan) { return !std::holds_alternative<PanelsAhead>(plan.tiles); });
  return MakeIf(ahead->applies, large, EmitPlanOrFewRows(planner, stage, other, threads));
}

}  // namespace

Stmt WithAAhead(CpuPlanner& planner, Contraction& c, const Axes& reduce, Threads threads,
                absl::FunctionRef<Stmt()> multiply) {
  const Axes axes = Joined(Joined(c.batch, c.rows), reduce);
  const Load element = NewTensorOver(axes, planner.store(), "whole_a", c.a.type());
  const Stage copy = {.spatial = axes,
                      .outputs = {Output::To(element, std::exchange(c.a, element))}};
  const Stmt both = MakeSeq(planner.store(), {MakeAllocate(element.buffer()),
                                              EmitPointwise(planner, copy, threads), multiply()});
  return MakeIf(Gt(planner.Count(c.columns), 0), both);
}

Stmt EmitContraction(CpuPlanner& planner, const Stage& stage, Threads threads) {
  if (const Stmt dots = EmitDotProduct(planner, stage, threads)) return dots;
  if (std::optional<PanelProduct> product = FindPanelProduct(planner, stage)) {
    return EmitPanelProduct(planner, stage, *std::move(product), threads);
  }
  const std::optional<Contraction> found = FindContraction(planner, stage);
  if (!found) return {};
  const std::vector<Plan> plans = ListPlans(planner, stage, *found, threads);
  const Plan& chosen = plans[planner.Choose(std::min(plans.size(), kPlansToTune))];
  const Stmt planned = EmitChosen(planner, stage, chosen, plans, threads);
  return OrOneColumn(planner, stage, chosen.contraction, planned, threads);
}

}  // namespace kiln
