// The automatic CPU schedule: find stages, fuse them, and give each the template that suits it.
#include <algorithm>

#include "core/passes/passes.h"
#include "core/schedule/combiner.h"
#include "core/schedule/cpu/tasks.h"
#include "core/schedule/cpu/templates.h"
#include "core/schedule/cpu/window.h"
#include "core/schedule/fusion.h"
#include "core/schedule/selection.h"
#include "core/schedule/softmax.h"

namespace kiln {
namespace {

bool HasSchedule(Stmt nest) {
  return std::ranges::any_of(Collect<For>(nest), [](For loop) {
    return loop.loop_kind() != LoopKind::kSerial && !IsTasks(loop);
  });
}

class Scheduler {
 public:
  Scheduler(Function function, const PassOptions& options) : planner_(function, options.target) {
    planner_.Follow(options.decisions);
  }

  Stmt Schedule(Stmt body) {
    Sequence sequence = ReadSequence(
        StatementsOf(body),
        [&](Stmt statement, const NodeSet& unwritten) { return Recognize(statement, unwritten); });
    Nodes statements;
    if (sequence.steps.size() <= kMaxFusedSteps) {
      FoldInitializers(planner_, sequence.steps);
      CheapenSoftmaxes(planner_, sequence.steps);
      FuseStages(planner_, sequence);
      ExpandSelections(planner_, sequence, [&](const Stage& s) { return RunsAlongMemory(s); });
      TabulateRepeatedWork(planner_, sequence.steps);
      statements = EmitSteps(planner_, sequence, threads_);
    } else {
      for (const Step& step : sequence.steps) {
        statements.push_back(step.stage ? EmitStage(planner_, *step.stage, threads_)
                                        : step.statement);
      }
    }
    return WithoutUnusedBuffers(planner_.store(), std::move(statements));
  }

 private:
  Step Recognize(Stmt statement, const NodeSet& unwritten) {
    const For loop = statement.As<For>();
    if (loop && IsTasks(loop)) return {.statement = ScheduleTasks(loop)};
    if (loop && HasSchedule(loop)) return {.statement = statement};
    if (loop || statement.Is<Assign>()) {
      if (std::optional<Stage> stage = ExtractStage(statement, planner_, unwritten)) {
        return {.stage = std::move(stage)};
      }
    }
    // A loop that must keep its order may still hold nests that need not.
    if (loop) planner_.SetRange(loop.var(), loop.extent());
    return {.statement = MapChildren(statement, [&](Node child) {
              const bool has_loops = child.Is<AnyStmt>() && child.Contains(Kind::kFor);
              return has_loops ? Schedule(child) : child;
            })};
  }

  // Whether its vectors would best follow its steps.
  bool RunsAlongMemory(const Stage& stage) {
    return planner_.Points(stage.reduce) >= kLeastSelectionSteps &&
           HasAxis(stage.reduce, planner_.ChooseVectorAxis(stage, true).var);
  }

  Stmt ScheduleTasks(For loop) {
    planner_.SetRange(loop.var(), loop.extent());
    For::Fields fields = loop.fields();
    const Threads outer = std::exchange(threads_, Threads::kOne);
    fields.body = Schedule(fields.body);
    threads_ = outer;
    return loop.With(fields);
  }

  CpuPlanner planner_;
  Threads threads_ = Threads::kMany;
};

}  // namespace

Stmt EmitStage(CpuPlanner& planner, Stage stage, Threads threads) {
  if (stage.IsPointwise()) return EmitPointwise(planner, std::move(stage), threads);
  WidenAccumulators(stage);
  planner.NormalizeAxes(stage);
  if (const Stmt contraction = EmitContraction(planner, stage, threads)) return contraction;
  if (const auto window = FindWindow(planner, stage)) return EmitWindow(planner, *window, threads);
  return EmitReduction(planner, std::move(stage), threads);
}

Function ScheduleLoops(Function function, const PassOptions& options) {
  if (!options.schedule) return function;
  const Stmt scheduled = HoistAllocations(Scheduler(function, options).Schedule(function.body()));
  if (scheduled == function.body() || !ParametersMayOverlap(function)) {
    return WithBody(function, scheduled);
  }
  const Expr overlap = Apply(function.store(), Op::kTensorsOverlap);
  return WithBody(function, MakeIf(overlap, Instantiate(function.body()), scheduled));
}

}  // namespace kiln
