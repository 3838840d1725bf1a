#include <algorithm>

#include "core/analysis/cost.h"
#include "core/ir/statements.h"
#include "core/schedule/cpu/group.h"
#include "core/schedule/cpu/templates.h"

namespace kiln {
namespace {

constexpr double kMinRepeats = 4;
constexpr int kMaxTables = 8;

// An epilogue runs once for each output already.
bool IsPerOutput(const Stage& stage, Expr part) {
  return !MentionsAny(part, stage.reduce) &&
         AxesOf(part, stage.spatial).size() == stage.spatial.size();
}

// The first largest one, or null.
Expr FindRepeatedPart(CpuPlanner& planner, const Stage& stage) {
  if (stage.IsRagged()) return {};
  const Axes all = Joined(stage.spatial, stage.reduce);
  // A table would be made even when an axis that it lacks is empty, and nothing may be read.
  const auto may_be_empty = [&](const Axis& axis) { return planner.Bounds(axis.extent).low < 1; };
  const Node expressions = stage.Expressions();
  Expr found;
  Walk(expressions, [&](Node node) {
    if (!node.Is<Call>()) return !node.Is<Load>();
    if (found || ArithmeticCost(node) < kPolynomialCost) return false;
    Axes lacking = all;
    std::erase_if(lacking, [&](const Axis& axis) { return Mentions(node, axis.var); });
    const bool is_safe = !node.has_load() || std::ranges::none_of(lacking, may_be_empty);
    const auto is_in_node = [&](const Accumulator& sum) { return Mentions(node, sum.var); };
    if (is_safe && planner.Points(lacking) >= kMinRepeats && !IsPerOutput(stage, node) &&
        std::ranges::none_of(stage.accumulators, is_in_node) &&
        planner.CanAffordCopy(node, all, expressions)) {
      found = node;
    }
    return !IsLazy(node);
  });
  return found;
}

// Adds the stage, after those that make its tables.
void AddWithTables(CpuPlanner& planner, Stage stage, Steps& steps) {
  for (int tables = 0; tables < kMaxTables; ++tables) {
    const Expr part = FindRepeatedPart(planner, stage);
    if (!part) break;
    Stage maker = {.spatial = AxesOf(part, Joined(stage.spatial, stage.reduce))};
    const Load entry = NewTensorOver(maker.spatial, planner.store(), "table", part.type());
    maker.outputs = {Output::To(entry, part)};
    for (Axis& axis : maker.spatial) {
      Rename(maker, axis, planner.NewCounter(axis.var.name(), axis.extent));
    }
    steps.push_back({.statement = MakeAllocate(entry.buffer())});
    AddWithTables(planner, std::move(maker), steps);
    stage.Substitute({{part, entry}});
  }
  steps.push_back({.stage = std::move(stage)});
}

}  // namespace

void TabulateRepeatedWork(CpuPlanner& planner, Steps& steps) {
  Steps result;
  for (Step& step : steps) {
    if (step.stage) {
      AddWithTables(planner, *std::move(step.stage), result);
    } else {
      result.push_back(std::move(step));
    }
  }
  steps = std::move(result);
}

}  // namespace kiln
