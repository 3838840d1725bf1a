// The automatic CPU schedule: find stages, fuse them, and give each the template that suits it.
#include <algorithm>

#include "core/passes/passes.h"
#include "core/schedule/combiner.h"
#include "core/schedule/fusion.h"
#include "core/schedule/templates.h"

namespace kiln {
namespace {

// Fusion weighs every pair of steps.
constexpr size_t kMaxFusedSteps = 256;

bool HasSchedule(Stmt nest) {
  return std::ranges::any_of(Collect<For>(nest),
                             [](For loop) { return loop.loop_kind() != LoopKind::kSerial; });
}

class Scheduler {
 public:
  Scheduler(Function function, const CpuTarget& target) : planner_(function, target) {}

  Stmt Schedule(Stmt sequence) {
    NodeSet temporaries, unwritten;
    Steps steps;
    for (const Stmt statement : StatementsOf(sequence)) {
      if (const Allocate allocate = statement.As<Allocate>()) {
        temporaries.insert(allocate.buffer());
        unwritten.insert(allocate.buffer());
        // Ahead of the stages before it, so that it does not part them from those after.
        auto place = steps.end();
        while (place != steps.begin() && (place - 1)->stage) --place;
        steps.insert(place, {.statement = statement});
        continue;
      }
      steps.push_back(Recognize(statement, unwritten));
      for (const Buffer buffer : Collect<Buffer>(statement)) unwritten.erase(buffer);
    }
    Nodes statements;
    if (steps.size() <= kMaxFusedSteps) {
      FuseStages(planner_, steps, temporaries);
      TabulateRepeatedWork(planner_, steps);
      statements = EmitSteps(planner_, steps, temporaries, Threads::kMany);
    } else {
      for (const Step& step : steps) {
        statements.push_back(step.stage ? EmitStage(planner_, *step.stage, Threads::kMany)
                                        : step.statement);
      }
    }
    return WithoutUnusedBuffers(std::move(statements));
  }

 private:
  Step Recognize(Stmt statement, const NodeSet& unwritten) {
    const For loop = statement.As<For>();
    if (loop && HasSchedule(loop)) return {.statement = statement};
    if (loop || statement.Is<Assign>()) {
      if (std::optional<Stage> stage = ExtractStage(statement, planner_, unwritten)) {
        return {.stage = std::move(stage)};
      }
    }
    // A loop that must keep its order may still hold nests that need not.
    if (loop) planner_.SetRange(loop.var(), loop.extent());
    return {.statement = MapChildren(statement, [&](Node child) {
              const bool has_loops = child.Is<AnyStmt>() && !Collect<For>(child).empty();
              return has_loops ? Schedule(child) : child;
            })};
  }

  Stmt WithoutUnusedBuffers(Nodes statements) {
    NodeSet used;
    for (const Stmt statement : statements) {
      if (statement.Is<Allocate>()) continue;
      for (const Buffer buffer : Collect<Buffer>(statement)) used.insert(buffer);
    }
    std::erase_if(statements, [&](Stmt statement) {
      return statement.Is<Allocate>() && !used.contains(Allocate(statement).buffer());
    });
    return MakeSeq(planner_.store(), statements);
  }

  Planner planner_;
};

}  // namespace

Stmt EmitStage(Planner& planner, Stage stage, Threads threads) {
  if (stage.IsPointwise()) return EmitPointwise(planner, std::move(stage), threads);
  WidenAccumulators(stage);
  planner.NormalizeAxes(stage);
  if (IsContraction(planner, stage)) return EmitContraction(planner, stage, threads);
  return EmitReduction(planner, std::move(stage), threads);
}

Function ScheduleLoops(Function function, const PassOptions& options) {
  if (!options.schedule) return function;
  const Stmt scheduled = Scheduler(function, options.target).Schedule(function.body());
  if (IsNoalias(function) || scheduled == function.body() ||
      std::ranges::count_if(function.parameters(), &Node::Is<Buffer>) < 2) {
    return WithBody(function, scheduled);
  }
  // Reordering is sound only for tensors that are apart, so the loops as written stay for the rest.
  const Expr overlap =
      Call::Make(function.store(), {.op = Op::kTensorsOverlap, .type = Type::kBool});
  return WithBody(function, MakeIf(overlap, Instantiate(function.body()), scheduled));
}

}  // namespace kiln
