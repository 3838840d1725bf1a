// The automatic GPU schedule: find stages, fuse them, and give each the template that suits it. Any
// other nest gets threads for the loops that can have them.
#include <algorithm>

#include "core/ir/statements.h"
#include "core/passes/passes.h"
#include "core/schedule/combiner.h"
#include "core/schedule/fusion.h"
#include "core/schedule/gpu/in_place.h"
#include "core/schedule/gpu/nests.h"
#include "core/schedule/gpu/rewrites.h"
#include "core/schedule/gpu/templates.h"
#include "core/schedule/selection.h"
#include "core/schedule/softmax.h"

namespace kiln {
namespace {

// Estimates are rough, so more launches must promise to be this many times as fast.
constexpr double kMinGain = 1.5;
// Atomics may queue at one address, and make a float's rounding vary from run to run.
constexpr double kMinGainOfAtomics = 4;

bool HasPointers(Node node) {
  return node.Contains(Kind::kView) || node.Contains(Kind::kAddress) ||
         node.Contains(Kind::kStorage);
}

// What the schedule may do. Each allows what those before it do.
enum class Freedom : uint8_t { kMarkedLoops, kIndependentLoops, kStages, kFusion };

class Scheduler {
 public:
  Scheduler(Function function, const PassOptions& options, Freedom freedom)
      : function_(function), planner_(function, options.gpu), freedom_(freedom) {
    planner_.Follow(options.decisions);
    for (const View view : Collect<View>(function)) views_.insert(view.buffer());
  }

  Stmt Schedule(Stmt body) { return Emit(Read(body)); }

  // Whether the function's schedule, once made, holds if its output is also an input.
  bool HoldsInPlace() {
    return !HasPointers(function_) && WorksInPlace(planner_, function_, last_emitted_);
  }

 private:
  Sequence Read(Stmt body) {
    Nodes statements = StatementsOf(body);
    if (MayFuse(statements.size())) statements = SinkTemporaries(planner_, std::move(statements));
    return ReadSequence(statements, [&](Stmt statement, const NodeSet& unwritten) {
      // A pointer may have written a buffer that no statement names.
      return freedom_ == Freedom::kFusion ? Recognize(statement, unwritten)
                                          : Recognize(statement, {});
    });
  }

  Step Recognize(Stmt statement, const NodeSet& unwritten) {
    if ((statement.Is<For>() || statement.Is<Assign>()) && freedom_ >= Freedom::kStages &&
        IsTransparent(statement)) {
      std::optional<Stage> stage = ExtractStage(statement, planner_, unwritten);
      if (!stage && statement.Is<For>()) {
        const Stmt fused = std::exchange(statement, UnfuseLoops(planner_, statement));
        if (statement != fused) stage = ExtractStage(statement, planner_, unwritten);
      }
      if (stage) return {.stage = std::move(stage)};
    }
    return {.statement = ScheduleOther(statement)};
  }

  bool MayFuse(size_t steps) const {
    return freedom_ == Freedom::kFusion && steps <= kMaxFusedSteps;
  }

  // Whether its accesses show all the memory that it touches.
  bool IsTransparent(Stmt statement) const {
    return !statement.Contains(Kind::kLaunch) && !HasPointers(statement) &&
           !MentionsOneOf(statement, views_);
  }

  // ---- Statements that are no stage.

  Stmt ScheduleOther(Stmt statement) {
    if (statement.Is<Launch>() || !statement.Contains(Kind::kFor)) return statement;
    if (statement.Is<If>() || statement.Contains(Kind::kLaunch)) return ScheduleInside(statement);
    For loop = statement.As<For>();
    const bool is_transparent =
        loop && freedom_ >= Freedom::kIndependentLoops && IsTransparent(loop);
    const bool may_rewrite = is_transparent && freedom_ >= Freedom::kStages;
    // TVM marks an accumulating scatter parallel, though its indices may repeat.
    if (loop && loop.loop_kind() == LoopKind::kParallel) {
      loop = WithAtomicSums(loop, Sums::kScattered);
    }
    const auto bind = [&](For nest) {
      return BindIndependentLoops(
          planner_,
          SortLoops(planner_, nest, is_transparent ? Evidence::kAccesses : Evidence::kMarks));
    };

    Stmt best = loop ? bind(loop) : Stmt();
    double time =
        best ? EstimateTime(planner_, best) : kLaunchTime + EstimateTime(planner_, statement);
    if (!best) best = statement;
    // The other ways take a launch for each piece, or for each step.
    if (time <= 2 * kLaunchTime) return best;
    const auto consider = [&](Stmt other, double gain) {
      const bool wins =
          other && other.Contains(Kind::kLaunch) && gain * EstimateTime(planner_, other) < time;
      if (wins) time = EstimateTime(planner_, best = other);
      return wins;
    };
    const Stmt pieces = may_rewrite ? Distribute(loop) : Stmt();
    if (consider(pieces ? Schedule(pieces) : ScheduleInside(statement), kMinGain) && pieces) {
      return best;
    }
    if (may_rewrite) consider(bind(WithAtomicSums(loop, Sums::kAll)), kMinGainOfAtomics);
    return best;
  }

  // The nest in simpler pieces, or null. A piece is cut again if that leaves only stages, which
  // may then fuse with their neighbours.
  Stmt Distribute(For loop) {
    const For sunk = SinkBranches(loop);
    const Stmt pieces = DistributeLoops(planner_, sunk);
    if (!pieces) return sunk == loop ? For() : sunk;
    const auto is_done = [&](Stmt piece) {
      return piece.Is<Allocate>() || ExtractStage(piece, planner_, {});
    };
    Nodes statements;
    for (const Stmt piece : StatementsOf(pieces)) {
      const Stmt finer = is_done(piece) || !piece.Is<For>() ? Stmt() : Distribute(piece);
      statements.push_back(finer && std::ranges::all_of(StatementsOf(finer), is_done) ? finer
                                                                                      : piece);
    }
    return MakeSeq(planner_.store(), statements);
  }

  // Leaves the loop or branch to the host.
  Stmt ScheduleInside(Stmt statement) {
    if (const For loop = statement.As<For>()) planner_.SetRange(loop.var(), loop.extent());
    return MapChildren(statement, [&](Node child) {
      return child.Is<AnyStmt>() && child.Contains(Kind::kFor) ? Schedule(child) : child;
    });
  }

  // ---- Stages.

  Stmt Emit(Sequence sequence) {
    const bool fuses = MayFuse(sequence.steps.size());
    if (fuses) {
      FoldInitializers(planner_, sequence.steps);
      CheapenSoftmaxes(planner_, sequence.steps);
      FuseStages(planner_, sequence);
      ExpandSelections(planner_, sequence, [&](const Stage& stage) {
        return planner_.Size(stage.reduce) >= kLeastSelectionSteps &&
               planner_.Size(stage.spatial) < kBusyThreads;
      });
    }
    const Steps& steps = sequence.steps;
    Nodes statements;
    // Pointwise stages wait from here on, since a reduction after them may take them in.
    size_t waiting = 0;
    const auto emit_until = [&](size_t end) {
      for (; waiting < end; ++waiting) statements.push_back(EmitAlone(steps[waiting]));
    };
    for (size_t i = 0; i < steps.size(); i = std::max(i + 1, waiting)) {
      const std::optional<Stage>& stage = steps[i].stage;
      if (stage && stage->IsPointwise()) continue;
      if (!stage || !fuses || IsWorthTiling(planner_, Normalized(*stage))) {
        emit_until(i + 1);
        continue;
      }
      const auto [first, end, group] = GroupRows(planner_, sequence, waiting, i);
      emit_until(first);
      last_emitted_ = group.AsOneStage();
      statements.push_back(EmitTeams(planner_, group));
      waiting = end;
    }
    emit_until(steps.size());
    return WithoutUnusedBuffers(planner_.store(), std::move(statements));
  }

  Stage Normalized(Stage stage) {
    WidenAccumulators(stage);
    planner_.NormalizeAxes(stage);
    return stage;
  }

  Stmt EmitAlone(const Step& step) {
    if (!step.stage) return step.statement;
    last_emitted_ = step.stage;
    const Stage stage = Normalized(*step.stage);
    if (IsWorthTiling(planner_, stage)) return EmitContraction(planner_, stage);
    if (!stage.IsPointwise()) return EmitTeams(planner_, RowGroup::Of(stage));
    const Stmt transposing = EmitTransposing(planner_, stage);
    return transposing ? transposing : EmitPointwise(planner_, stage);
  }

  const Function function_;
  GpuPlanner planner_;
  const Freedom freedom_;
  NodeSet views_;
  // All that the latest launch of stages computes.
  std::optional<Stage> last_emitted_;
};

}  // namespace

Function ScheduleForGpu(Function function, const PassOptions& options) {
  Freedom freedom = HasPointers(function) ? Freedom::kStages : Freedom::kFusion;
  if (!options.schedule) freedom = Freedom::kIndependentLoops;
  Scheduler scheduler(function, options, freedom);
  const Stmt scheduled = scheduler.Schedule(function.body());
  if (Collect<Launch>(scheduled) == Collect<Launch>(function)) return function;
  if (!ParametersMayOverlap(function)) return WithBody(function, scheduled);
  const Expr overlap = Apply(
      function.store(), scheduler.HoldsInPlace() ? Op::kTensorsOverlapPartly : Op::kTensorsOverlap);
  const Stmt as_written =
      Scheduler(function, options, Freedom::kMarkedLoops).Schedule(function.body());
  return WithBody(function, MakeIf(overlap, Instantiate(as_written), scheduled));
}

}  // namespace kiln
