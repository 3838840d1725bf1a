#include "core/schedule/fusion.h"

#include <algorithm>

#include "core/analysis/cost.h"
#include "core/schedule/contraction.h"

namespace kiln {
namespace {

// Operations an element that are cheaper to repeat than to store and load back.
constexpr double kRepeatedWorkAllowed = 3;
// Keeps a long chain of stages from becoming one expression that nothing can analyse.
constexpr uint32_t kMaxFusedDepth = 100;
constexpr size_t kMaxFusedLoads = 32;

class Fuser {
 public:
  Fuser(Planner& planner, Steps& steps, const NodeSet& temporaries)
      : planner_(planner), steps_(steps), temporaries_(temporaries) {}

  void Run() {
    for (size_t i = steps_.size(); i-- > 0;) DropUnread(i);
    for (size_t i = 0; i < steps_.size(); ++i) Inline(i);
    for (size_t i = 0; i < steps_.size(); ++i) MergeIntoReader(i);
    std::erase_if(steps_, [](const Step& step) { return !step.stage && !step.statement; });
  }

 private:
  std::vector<size_t> UsersAfter(size_t producer, Buffer buffer) const {
    std::vector<size_t> users;
    for (size_t i = producer + 1; i < steps_.size(); ++i) {
      if (steps_[i].Uses(buffer)) users.push_back(i);
    }
    return users;
  }

  void DropUnread(size_t i) {
    if (!steps_[i].stage) return;
    std::erase_if(steps_[i].stage->outputs, [&](const Output& output) {
      return temporaries_.contains(output.buffer) && UsersAfter(i, output.buffer).empty();
    });
    if (steps_[i].stage->outputs.empty()) steps_[i] = {};
  }

  // The stages that read what step `i` makes, if it could as well run as late as the last of them.
  std::vector<size_t> ReadersThatCanWait(size_t i) {
    const std::optional<Stage>& stage = steps_[i].stage;
    if (stage->outputs.size() != 1) return {};
    const Buffer made = stage->outputs[0].buffer;
    if (!temporaries_.contains(made) || stage->Reads(made) || !FillsItsOutput(planner_, *stage))
      return {};
    std::vector<size_t> readers = UsersAfter(i, made);
    const Node expressions = stage->Expressions();
    const std::vector<Buffer> touched = Collect<Buffer>(expressions);
    for (const size_t reader : readers) {
      if (!steps_[reader].stage) return {};
      const Node joined =
          Bundle(planner_.store(), {expressions, steps_[reader].stage->Expressions()});
      if (expressions.depth() + joined.depth() > kMaxFusedDepth) return {};
      if (stage->Loads().size() * steps_[reader].stage->LoadsOf(made).size() +
              steps_[reader].stage->Loads().size() >
          kMaxFusedLoads) {
        return {};
      }
    }
    for (size_t later = i + 1; !readers.empty() && later <= readers.back(); ++later) {
      if (std::ranges::any_of(touched, [&](Buffer b) { return steps_[later].MayWrite(b); })) {
        return {};
      }
    }
    return readers;
  }

  // How many times over `readers` would compute the producer's elements.
  double Repetition(const Stage& producer, const std::vector<size_t>& readers) {
    double evaluations = 0;
    for (const size_t i : readers) {
      const Stage& reader = *steps_[i].stage;
      const bool packs = FindContraction(planner_, reader).has_value();
      for (const Load load : reader.LoadsOf(producer.outputs[0].buffer)) {
        Axes axes = reader.spatial;
        if (MentionsAny(load, reader.reduce)) {
          axes = Joined(axes, reader.reduce);
          if (packs) axes = AxesOf(load, axes);
        }
        evaluations += planner_.Points(axes);
      }
    }
    return evaluations / planner_.Points(producer.spatial);
  }

  void Inline(size_t i) {
    if (!steps_[i].stage || !steps_[i].stage->IsPointwise()) return;
    const std::vector<size_t> readers = ReadersThatCanWait(i);
    if (readers.empty()) return;
    const Output output = steps_[i].stage->outputs[0];
    const double repeats = Repetition(*steps_[i].stage, readers) - 1;
    const auto cost = static_cast<double>(ArithmeticCost(output.value));
    const bool is_free = cost == 0 && Collect<Load>(output.value).size() <= 1;
    if (!is_free && repeats > 0.25 &&
        (Branches(output.value) || cost * repeats > kRepeatedWorkAllowed)) {
      return;
    }
    // A check of an index belongs to the buffer that it names, and would be lost with it.
    for (const size_t reader : readers) {
      if (std::ranges::any_of(steps_[reader].stage->LoadsOf(output.buffer), &Node::may_fault)) {
        return;
      }
    }
    const auto replace = [&](Node node) {
      const Load load = node.As<Load>();
      return load && load.buffer() == output.buffer
                 ? Substitute(output.value, PointOf(output, load))
                 : node;
    };
    for (const size_t reader : readers) {
      steps_[reader].stage->Transform(
          [&](Expr expr) { return planner_.Simplify(Rewrite(expr, replace)); });
    }
    steps_[i] = {};
  }

  void MergeIntoReader(size_t i) {
    if (!steps_[i].stage || steps_[i].stage->IsPointwise()) return;
    const std::vector<size_t> readers = ReadersThatCanWait(i);
    if (readers.size() != 1) return;
    Stage producer = *steps_[i].stage;
    Stage& reader = *steps_[readers[0]].stage;
    const std::vector<Load> loads = reader.LoadsOf(producer.outputs[0].buffer);
    if (!reader.IsPointwise() || loads.size() != 1 ||
        reader.spatial.size() != producer.spatial.size()) {
      return;
    }
    // The reader must visit each element once, though in any order.
    const NodeMap<Node> point = PointOf(producer.outputs[0], loads[0]);
    Axes unmatched = reader.spatial;
    for (const Axis& axis : producer.spatial) {
      const auto twin = std::ranges::find(unmatched, point.at(axis.var), &Axis::var);
      if (twin == unmatched.end() || !planner_.ProveEqual(twin->extent, axis.extent)) return;
      unmatched.erase(twin);
    }
    producer.Substitute(point);
    reader.Substitute({{loads[0], producer.outputs[0].value}});
    reader.reduce = producer.reduce;
    reader.accumulators = producer.accumulators;
    steps_[i] = {};
  }

  Planner& planner_;
  Steps& steps_;
  const NodeSet& temporaries_;
};

// Whether `first` sets just the elements that `stage` does in that buffer, and from no memory. If
// so, the stage gets those values in place of reading them.
bool TakeFirstValues(Planner& planner, Stage first, Stage& stage) {
  if (!first.IsPointwise() || first.outputs.size() != 1 || first.outputs[0].value.has_load() ||
      first.spatial.size() != stage.spatial.size()) {
    return false;
  }
  Point renaming;
  for (size_t i = 0; i < first.spatial.size(); ++i) {
    if (!planner.ProveEqual(first.spatial[i].extent, stage.spatial[i].extent)) return false;
    renaming[first.spatial[i].var] = stage.spatial[i].var;
  }
  first.Substitute(renaming);
  const Output& set = first.outputs[0];
  const Expr element = std::ranges::find(stage.outputs, set.buffer, &Output::buffer)->Element();
  if (planner.Simplify(set.Element()) != planner.Simplify(element)) return false;
  for (Accumulator& sum : stage.accumulators) {
    sum = {sum.var, Substitute(sum.init, {{element, set.value}}),
           Substitute(sum.next, {{element, set.value}})};
  }
  for (Output& output : stage.outputs)
    output.value = Substitute(output.value, {{element, set.value}});
  return true;
}

}  // namespace

bool FillsItsOutput(Planner& planner, const Stage& stage) {
  const Output& output = stage.outputs[0];
  size_t axes = 0;
  for (size_t d = 0; d < output.indices.size(); ++d) {
    const Expr size = Max(Convert(kIndexType, output.buffer.shape()[d]), 0);
    const auto axis = std::ranges::find(stage.spatial, output.indices[d], &Axis::var);
    const bool is_axis = axis != stage.spatial.end();
    if (!is_axis && ConstantInt(output.indices[d]) != 0) return false;
    if (!planner.ProveEqual(size, is_axis ? axis->extent : planner.Int(1))) return false;
    axes += is_axis;
  }
  return axes == stage.spatial.size();
}

Point PointOf(const Output& output, Load element) {
  Point point;
  for (size_t d = 0; d < output.indices.size(); ++d) {
    if (output.indices[d].Is<Var>()) point[output.indices[d]] = element.indices()[d];
  }
  return point;
}

void FoldInitializers(Planner& planner, Steps& steps) {
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!steps[i].stage || steps[i].stage->IsPointwise()) continue;
    for (const Output& output : std::vector(steps[i].stage->outputs)) {
      size_t user = i - 1;
      while (user < i && steps[user].stage && !steps[user].Uses(output.buffer)) --user;
      if (user < i && steps[user].stage && steps[user].stage->Writes(output.buffer) &&
          TakeFirstValues(planner, *steps[user].stage, *steps[i].stage)) {
        steps.erase(steps.begin() + static_cast<ptrdiff_t>(user));
        --i;
      }
    }
  }
}

void FuseStages(Planner& planner, Sequence& sequence) {
  Fuser(planner, sequence.steps, sequence.temporaries).Run();
}

std::optional<Sequence> FusedSequenceOf(Planner& planner, Function function) {
  Sequence sequence =
      ReadSequence(StatementsOf(function.body()), [&](Stmt statement, const NodeSet& unwritten) {
        std::optional<Stage> stage = ExtractStage(statement, planner, unwritten);
        return stage ? Step{.stage = std::move(stage)} : Step{.statement = statement};
      });
  if (sequence.steps.size() > kMaxFusedSteps) return std::nullopt;
  FoldInitializers(planner, sequence.steps);
  FuseStages(planner, sequence);
  return sequence;
}

}  // namespace kiln
