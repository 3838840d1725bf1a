#include "core/schedule/cpu/rows.h"

#include <algorithm>

#include "core/analysis/cost.h"
#include "core/schedule/combiner.h"
#include "core/schedule/cpu/templates.h"

namespace kiln {
namespace {

// With fewer rows, threads are better used inside each stage, unless the stages are this small.
constexpr double kEnoughRows = 8;
constexpr double kSmallStage = 16384;
// A stage this many times smaller than its neighbours may lose its vectors for their sake.
constexpr double kNegligible = 16;

// In elements: a row that still fits L1 beside the one in hand, of tensors that outgrow L2.
constexpr double kMaxPrefetchedRow = 4096;
constexpr double kMinPrefetchedPoints = 65536;

// In elements.
constexpr double kShortRow = 256;
constexpr int64_t kLongRow = 1024;

class RowEmitter {
 public:
  RowEmitter(CpuPlanner& planner, const Sequence& sequence, Threads threads)
      : planner_(planner), sequence_(sequence), steps_(sequence.steps), threads_(threads) {}

  Rows Find(size_t first) {
    Rows rows = {{*steps_[first].stage}};
    for (size_t i = first + 1; i < steps_.size() && Feeds(rows.stages, steps_[i]); ++i) {
      rows.stages.push_back(*steps_[i].stage);
      const size_t shared = SharedDepth(rows.stages);
      if (shared == 0) {
        rows.stages.pop_back();
        break;
      }
      rows.depth = shared;
    }
    return rows;
  }

  Stmt Emit(size_t first, Rows rows) {
    const size_t end = first + rows.stages.size();
    return rows.depth == 0 ? EmitStage(planner_, rows.stages[0], threads_)
                           : EmitGroup(std::move(rows.stages), rows.depth, first, end);
  }

 private:
  // Whether the step reads something of a size that the group has just had in the cache.
  static bool Feeds(const Group& group, const Step& step) {
    return step.stage && std::ranges::any_of(step.stage->Loads(), [&](Load load) {
             return std::ranges::any_of(
                 group, [&](const Stage& stage) { return stage.Uses(load.buffer()); });
           });
  }

  // How many of its leading axes the stage can give up and still run as well.
  size_t SpareAxes(const Stage& stage) {
    if (FindContraction(planner_, stage)) return 0;
    Axis needed;
    if (!stage.IsPointwise()) {
      needed = planner_.ChooseVectorAxis(stage, FindCombiners(stage).has_value());
    } else if (!stage.spatial.empty()) {
      needed = FindCrossAxis(planner_, stage);
      if (!needed.var) needed = stage.spatial.back();
    }
    return std::ranges::find(stage.spatial, needed.var, &Axis::var) - stage.spatial.begin();
  }

  // Whether all stages may share their axis number `level`: each step of it touches its own slice
  // of whatever the group writes.
  bool CanShare(const Group& group, size_t level) {
    for (const Stage& stage : group) {
      if (!planner_.ProveEqual(stage.spatial[level].extent, group[0].spatial[level].extent)) {
        return false;
      }
    }
    const auto own = [&](const Stage& stage) { return stage.spatial[level].var; };
    return std::ranges::all_of(Written(group), [&](Buffer buffer) {
      return SlicedDimension(group, buffer, own).has_value();
    });
  }

  size_t SharedDepth(const Group& group) {
    double most_work = 0;
    for (const Stage& stage : group) most_work = std::max(most_work, planner_.Work(stage));
    size_t limit = SIZE_MAX, depth = 0;
    for (const Stage& stage : group) {
      const bool is_negligible =
          stage.IsPointwise() && planner_.Work(stage) * kNegligible <= most_work;
      limit = std::min(limit, is_negligible ? stage.spatial.size() : SpareAxes(stage));
    }
    while (depth < limit && CanShare(group, depth)) ++depth;
    const double rows = planner_.Points(Leading(group[0].spatial, depth));
    return threads_ == Threads::kOne || rows >= kEnoughRows || most_work <= kSmallStage ? depth : 0;
  }

  static Axes Leading(const Axes& axes, size_t count) {
    return {axes.begin(), axes.begin() + static_cast<ptrdiff_t>(count)};
  }

  // While one stage computes on rows that are in the cache, memory would be idle, and the stages
  // that first touch the next rows would then wait for it. So the costliest stage asks for those.
  void PrefetchNextRows(Group& group, const Axes& shared, Expr height,
                        const std::vector<Buffer>& inner) {
    const size_t rank = shared.size() + 1;
    const auto cost = [&](const Stage& stage) {
      return stage.IsPointwise() && stage.spatial.size() == rank
                 ? ArithmeticCost(stage.outputs[0].value)
                 : -1;
    };
    Stage& busiest = *std::ranges::max_element(group, {}, cost);
    if (cost(busiest) < 0) return;
    const Axis along = busiest.spatial.back();
    const Var row = shared.back().var;
    const double length = planner_.Points({along});
    if (length > kMaxPrefetchedRow || length * planner_.Points(shared) < kMinPrefetchedPoints) {
      return;
    }
    for (const Stage& stage : group) {
      if (stage.spatial.size() + stage.reduce.size() != rank) continue;
      const Axis& own = stage.IsPointwise() ? stage.spatial.back() : stage.reduce[0];
      for (const Load access : Collect<Load>(stage.Expressions())) {
        const bool streams = Mentions(access, row) && Mentions(access, own.var) &&
                             std::ranges::none_of(access.indices(), &Node::has_load) &&
                             !access.may_fault() && access.buffer().scope() != "local" &&
                             std::ranges::count(inner, access.buffer()) == 0;
        if (!streams) continue;
        const Expr next = Substitute(access, {{own.var, along.var}, {row, row + height}});
        if (std::ranges::count(busiest.prefetches, next) == 0) busiest.prefetches.push_back(next);
      }
    }
  }

  // A short row is mostly a wait for its sums. Each stage then takes several, whose waits overlap.
  Expr Height(const Group& group, const Axes& shared) {
    double length = 0;
    Expr steps;
    for (const Stage& stage : group) {
      length = std::max(length, planner_.Work(stage) / planner_.Points(shared));
      if (!stage.IsPointwise() && stage.spatial.size() == shared.size() && !stage.IsRagged()) {
        steps = planner_.Count(stage.reduce);
      }
    }
    if (!steps || length > kLongRow) return planner_.Int(1);
    if (!steps.Is<Constant>()) {
      // 1, 4 or 8, as the launch decides.
      const Expr fours = Min(FloorDiv(planner_.Int(kLongRow), Max(steps, 1)), 2);
      return planner_.SimplifyIndex(Max(fours * 4, 1));
    }
    return planner_.Int(ChooseHeight(
        planner_, shared.back().extent,
        length <= kShortRow ? std::vector<int64_t>{8, 1, 16} : std::vector<int64_t>{4, 1}));
  }

  Stmt EmitGroup(Group group, size_t depth, size_t first, size_t end) {
    Axes shared;
    for (size_t level = 0; level < depth; ++level) {
      const Axis& own = group[0].spatial[level];
      shared.push_back(planner_.NewAxis(own.var.name(), own.extent));
      for (Stage& stage : group) Rename(stage, stage.spatial[level], shared.back().var);
    }
    std::vector<Buffer> inner;
    for (const Buffer buffer : Written(group)) {
      if (sequence_.IsPrivateTo(buffer, first, end)) inner.push_back(buffer);
    }
    const Expr height = Height(group, shared);
    PrefetchNextRows(group, shared, height, inner);
    const Tasks tasks = CutIntoTasks(planner_, group, shared, height, inner);
    Nodes task;
    for (const Buffer slice : tasks.slices) task.push_back(MakeAllocate(slice));
    for (const Stage& stage : group) task.push_back(EmitStage(planner_, stage, Threads::kOne));
    return planner_.Nest(tasks.loops, MakeSeq(planner_.store(), task), threads_);
  }

  CpuPlanner& planner_;
  const Sequence& sequence_;
  const Steps& steps_;
  const Threads threads_;
};

}  // namespace

Rows FindRows(CpuPlanner& planner, const Sequence& sequence, size_t first, Threads threads) {
  return RowEmitter(planner, sequence, threads).Find(first);
}

Stmt EmitRows(CpuPlanner& planner, const Sequence& sequence, size_t first, Rows rows,
              Threads threads) {
  return RowEmitter(planner, sequence, threads).Emit(first, std::move(rows));
}

}  // namespace kiln
