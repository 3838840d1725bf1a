// Divides a sequence into loop nests: bands, padded windows, rows, and stages that are alone.
#include "core/schedule/cpu/nests.h"

#include <algorithm>
#include <variant>

#include "core/schedule/cpu/bands.h"
#include "core/schedule/cpu/rows.h"
#include "core/schedule/cpu/templates.h"
#include "core/schedule/cpu/window.h"
#include "core/schedule/fusion.h"

namespace kiln {
namespace {

// Threads share a contraction out along its larger factor. If they share the stage that makes that
// factor in the same way, as when it pads an image, each finds its part in its own cache.
// Between factors of about one size, TasksOver goes by a plan that is not chosen yet.
void FollowReader(CpuPlanner& planner, Stage& maker, const Stage& reader) {
  const std::optional<Contraction> c = FindContraction(planner, reader);
  if (!c || !maker.IsPointwise() || planner.Points(c->batch) > 1) return;
  const Axes& larger = planner.Points(c->rows) > planner.Points(c->columns) ? c->rows : c->columns;
  const auto shared = std::ranges::find_if(
      larger, [&](const Axis& axis) { return planner.Estimate(axis.extent) > 1; });
  if (shared == larger.end()) return;
  const Output& made = maker.outputs[0];
  for (const Load load : reader.LoadsOf(made.buffer)) {
    const auto index = std::ranges::find_if(
        load.indices(), [&](Expr candidate) { return Mentions(candidate, shared->var); });
    if (index == load.indices().end()) continue;
    const auto axis =
        std::ranges::find(maker.spatial, made.indices[index - load.indices().begin()], &Axis::var);
    // The innermost has the vectors.
    if (maker.spatial.end() - axis > 1) std::rotate(maker.spatial.begin(), axis, axis + 1);
    return;
  }
}

struct Nest {
  size_t steps;
  std::variant<Band, Window, Rows> form;
};

// That which starts at this step, which is a stage.
Nest FindNest(CpuPlanner& planner, const Sequence& sequence, size_t first, Threads threads,
              Bands bands) {
  std::optional<Band> band;
  if (bands == Bands::kWhereTheyPay) band = FindBand(planner, sequence, first, threads);
  if (band) return {band->stages.size(), *std::move(band)};
  if (std::optional<Window> window = FindPaddedWindow(planner, sequence, first)) {
    return {2, *std::move(window)};
  }
  Rows rows = FindRows(planner, sequence, first, threads);
  return {rows.stages.size(), std::move(rows)};
}

}  // namespace

Nodes EmitSteps(CpuPlanner& planner, const Sequence& sequence, Threads threads, Bands bands) {
  Nodes statements;
  for (size_t next = 0; next < sequence.steps.size();) {
    const size_t first = next;
    if (!sequence.steps[first].stage) {
      statements.push_back(sequence.steps[next++].statement);
      continue;
    }
    Nest nest = FindNest(planner, sequence, first, threads, bands);
    next += nest.steps;
    if (Band* const band = std::get_if<Band>(&nest.form)) {
      statements.push_back(EmitBand(planner, std::move(*band), threads));
    } else if (const Window* const window = std::get_if<Window>(&nest.form)) {
      statements.push_back(EmitWindow(planner, *window, threads));
    } else {
      Rows& rows = std::get<Rows>(nest.form);
      const auto reader =
          std::find_if(sequence.steps.begin() + static_cast<ptrdiff_t>(next), sequence.steps.end(),
                       [](const Step& step) { return step.stage.has_value(); });
      if (threads == Threads::kMany && rows.stages.size() == 1 && reader != sequence.steps.end()) {
        FollowReader(planner, rows.stages[0], *reader->stage);
      }
      statements.push_back(EmitRows(planner, sequence, first, std::move(rows), threads));
    }
  }
  return statements;
}

std::optional<size_t> CountNests(Function function, const CpuTarget& target) {
  CpuPlanner planner(function, target);
  const std::optional<Sequence> sequence = FusedSequenceOf(planner, function);
  if (!sequence) return std::nullopt;
  size_t nests = 0;
  for (size_t next = 0; next < sequence->steps.size();) {
    if (!sequence->steps[next].stage) {
      if (!sequence->steps[next++].statement.Is<Allocate>()) return std::nullopt;
      continue;
    }
    next += FindNest(planner, *sequence, next, Threads::kMany, Bands::kWhereTheyPay).steps;
    ++nests;
  }
  return nests;
}

}  // namespace kiln
