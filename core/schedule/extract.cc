// Recognises a stage by its loops and accesses. A block's axis labels are neither needed nor
// trusted.
#include <algorithm>
#include <cstdlib>

#include "core/schedule/digits.h"
#include "core/schedule/stage.h"

namespace kiln {
namespace {

// Later steps recurse on expressions, and do work for each pair of loops.
constexpr uint32_t kMaxDepth = 512;
constexpr size_t kMaxLoops = 16;
constexpr size_t kMaxOutputs = 16;

class Extractor {
 public:
  Extractor(Simplifier& simplifier, const NodeSet& unwritten)
      : store_(simplifier.store()), simplifier_(simplifier), unwritten_(unwritten) {}

  std::optional<Stage> Extract(Stmt nest) {
    if (nest.depth() > kMaxDepth || nest.has_effect()) return std::nullopt;
    body_ = StatementsOf(PeelLoops(nest));
    // As people write a reduction: `sum = 0`, a loop that adds to it, and then `C[i] = sum`.
    const Axes outer = loops_;
    const auto inner = std::ranges::find_if(body_, &Node::Is<For>);
    const bool is_imperfect = inner != body_.end();
    if (is_imperfect) {
      before_.assign(body_.begin(), inner);
      after_.assign(inner + 1, body_.end());
      body_ = StatementsOf(PeelLoops(*inner));
    }
    if (loops_.size() > kMaxLoops || !FindOutputs(nest) || !ClassifyLoops()) return std::nullopt;
    if (is_imperfect) {
      const auto is_spatial = [&](const Axis& axis) { return IsSpatial(axis); };
      if (stage_.spatial.size() != outer.size() || !std::ranges::all_of(outer, is_spatial) ||
          std::ranges::any_of(stage_.reduce, [&](const Axis& a) { return UsesLet(a.extent); })) {
        return std::nullopt;
      }
    } else if (!stage_.IsPointwise() && !body_.empty() && IsInit(body_[0])) {
      before_ = StatementsOf(If(body_[0]).then_body());
      init_needs_a_step_ = true;
      body_.erase(body_.begin());
    }
    if (!Run(before_)) return std::nullopt;
    const std::vector<Output*> summed = StartAccumulators();
    if (!Run(body_)) return std::nullopt;
    for (size_t i = 0; i < summed.size(); ++i) {
      Accumulator& accumulator = stage_.accumulators[i];
      accumulator.next = std::exchange(summed[i]->value, accumulator.var);
    }
    if (!Run(after_)) return std::nullopt;
    const auto outlives_nest = [&](const Output& local) { return stage_.Reads(local.buffer); };
    if (stage_.Expressions().depth() > kMaxDepth || std::ranges::any_of(locals_, outlives_nest) ||
        stage_.IsPointwise() != stage_.accumulators.empty()) {
      return std::nullopt;
    }
    return stage_;
  }

 private:
  Stmt PeelLoops(Stmt statement) {
    while (const For loop = statement.As<For>()) {
      loops_.push_back({loop.var(), simplifier_.SimplifyIndex(Max(loop.extent(), 0))});
      simplifier_.SetRange(loop.var(), loop.extent());
      statement = loop.body();
    }
    return statement;
  }

  Output* OutputTo(Buffer buffer) {
    for (std::vector<Output>* outputs : {&stage_.outputs, &locals_}) {
      const auto found = std::ranges::find(*outputs, buffer, &Output::buffer);
      if (found != outputs->end()) return &*found;
    }
    return nullptr;
  }

  bool FindOutputs(Stmt nest) {
    NodeSet allocated;
    for (const Allocate allocate : Collect<Allocate>(nest)) allocated.insert(allocate.buffer());
    for (const Let let : Collect<Let>(nest)) let_variables_.insert(let.var());
    for (const Assign assign : Collect<Assign>(nest)) {
      const Expr element = MakeLoad(assign.buffer(), assign.fields().indices);
      if (const Output* known = OutputTo(assign.buffer())) {
        if (known->Element() != element) return false;
        continue;
      }
      if (stage_.origin == 0) stage_.origin = assign.origin();
      const bool is_local = allocated.erase(assign.buffer()) != 0;
      if (is_local && !std::ranges::all_of(assign.indices(), &Node::Is<Constant>)) return false;
      if (stage_.outputs.size() + locals_.size() == kMaxOutputs) return false;
      (is_local ? locals_ : stage_.outputs)
          .push_back({assign.buffer(), assign.fields().indices, element});
    }
    return !stage_.outputs.empty() && allocated.empty();
  }

  // A variable that the nest binds to loaded data could be anything.
  bool UsesLet(Expr expr) const {
    return std::ranges::any_of(Collect<Var>(expr),
                               [&](Var var) { return let_variables_.contains(var); });
  }

  bool IsSpatial(const Axis& axis) const { return Mentions(stage_.outputs[0].Element(), axis.var); }

  // Whether the index tells the values of all loops in it, as a number tells its digits.
  bool IsMixedRadix(Expr index) {
    if (index.has_load() || UsesLet(index)) return false;
    std::vector<Digit> digits;
    const Polynomial form = simplifier_.Index(index);
    for (const Axis& loop : loops_) {
      if (!Mentions(index, loop.var)) continue;
      const int64_t step = form.Slope(loop.var).value_or(0).AsConstant().value_or(0);
      if (step == 0 || step < INT32_MIN || step > INT32_MAX) return false;
      digits.push_back({std::abs(step), simplifier_.Bounds(loop.extent).high});
    }
    return AreApart(std::move(digits));
  }

  bool HasElementForEachPoint(const Output& output) {
    if (OverlapsItself(output.buffer)) return false;
    if (std::ranges::all_of(output.indices, [&](Expr i) { return IsMixedRadix(i); })) return true;
    // As in `out[i // 5, i % 5]`, the indices may tell the loops only together.
    const Expr offset = simplifier_.Offset(output.buffer, output.indices).ToExpr(store_);
    return IsMixedRadix(offset) && std::ranges::all_of(loops_, [&](const Axis& loop) {
             return Mentions(offset, loop.var) == Mentions(output.Element(), loop.var);
           });
  }

  // A stage stores at every point, even one with no steps. But a loop's extent may be all that
  // keeps the element within bounds, as in `for k in range(n - i): C[i] += ...`.
  bool NeedsAStepToExist(const Output& output) {
    const auto uses = [&](Stmt statement) { return Mentions(statement, output.buffer); };
    if (std::ranges::any_of(before_, uses) || std::ranges::any_of(after_, uses)) return false;
    const auto places = [&](Var var) {
      for (size_t d = 0; d < output.indices.size(); ++d) {
        const bool moves =
            Mentions(output.indices[d], var) || Mentions(output.buffer.shape()[d], var);
        if (moves && !IsInBounds(output, d)) return true;
      }
      return false;
    };
    // With a spatial axis of the same extent, there is no point that has no steps.
    const auto guards = [&](const Axis& axis) {
      return simplifier_.Bounds(axis.extent).low < 1 &&
             std::ranges::count(stage_.spatial, axis.extent, &Axis::extent) == 0 &&
             std::ranges::any_of(Collect<Var>(axis.extent), places);
    };
    return std::ranges::any_of(stage_.reduce, guards);
  }

  // The last dimension in which `axis` moves the first output, and how fast.
  std::pair<size_t, int64_t> PlaceInOutput(const Axis& axis) {
    const Nodes& indices = stage_.outputs[0].indices;
    size_t d = indices.size() - 1;
    while (!Mentions(indices[d], axis.var)) --d;
    const Polynomial step = simplifier_.Index(indices[d]).Slope(axis.var).value_or(0);
    return {d, -std::abs(step.AsConstant().value_or(0))};
  }

  bool ClassifyLoops() {
    for (const Axis& loop : loops_) {
      (IsSpatial(loop) ? stage_.spatial : stage_.reduce).push_back(loop);
    }
    for (const Output& output : stage_.outputs) {
      if (!HasElementForEachPoint(output) || NeedsAStepToExist(output)) return false;
      for (const Axis& loop : loops_) {
        if (Mentions(output.Element(), loop.var) != IsSpatial(loop)) return false;
      }
    }
    for (const Axis& loop : loops_) {
      if (MentionsAny(loop.extent, IsSpatial(loop) ? loops_ : stage_.reduce)) return false;
    }
    std::ranges::stable_sort(stage_.spatial, {}, [&](const Axis& a) { return PlaceInOutput(a); });
    return true;
  }

  // Whether it runs when every reduce loop is at 0, and only then.
  bool IsInit(Stmt statement) {
    const If branch = statement.As<If>();
    if (!branch || branch.else_body()) return false;
    NodeSet at_zero;
    for (Nodes pending = {branch.condition()}; !pending.empty();) {
      const Expr part = pending.back();
      pending.pop_back();
      if (AsCall(part, Op::kAnd)) {
        pending.insert(pending.end(), part.children().begin(), part.children().end());
        continue;
      }
      const Call equality = AsCall(part, Op::kEq);
      if (!equality || !IsSigned(equality.args()[0].type())) return false;
      const Expr gap = simplifier_.SimplifyIndex(equality.args()[0] - equality.args()[1]);
      if (!HasAxis(stage_.reduce, gap)) return false;
      at_zero.insert(gap);
    }
    return at_zero.size() == stage_.reduce.size();
  }

  // Executes statements on symbols, leaving each output's value at what was last stored to it.
  bool Run(const Nodes& statements) {
    bool sound = true;
    const auto evaluate = [&](Expr expr) {
      return Rewrite(
          expr,
          [&](Node node) -> Node {
            if (const auto let = lets_.find(node); let != lets_.end()) return let->second;
            const Output* output = node.Is<Load>() ? OutputTo(Load(node).buffer()) : nullptr;
            if (output == nullptr) return node.Is<Buffer>() ? node : Node();
            sound &= node == output->Element();
            return output->value;
          },
          [](Node node) { return node; });
    };
    for (const Stmt statement : statements) {
      if (const Let let = statement.As<Let>()) {
        const Expr value = evaluate(let.value());
        lets_[let.var()] = value;
      } else if (const Assign assign = statement.As<Assign>()) {
        OutputTo(assign.buffer())->value = evaluate(assign.value());
      } else if (const If branch = statement.As<If>()) {
        if (!RunBoth(branch, evaluate(branch.condition()))) return false;
      } else if (!statement.Is<Allocate>()) {
        return false;
      }
    }
    return sound;
  }

  // Leaves a choice between the values that the two arms give.
  bool RunBoth(If branch, Expr condition) {
    std::vector<Output> outputs = stage_.outputs, locals = locals_;
    const auto exchange = [](std::vector<Output>& ours, std::vector<Output>& other) {
      for (size_t i = 0; i < ours.size(); ++i) std::swap(ours[i].value, other[i].value);
    };
    if (!Run(StatementsOf(branch.then_body()))) return false;
    exchange(stage_.outputs, outputs);
    exchange(locals_, locals);
    if (branch.else_body() && !Run(StatementsOf(branch.else_body()))) return false;
    outputs.insert(outputs.end(), locals.begin(), locals.end());
    for (const Output& taken : outputs) {
      Expr& value = OutputTo(taken.buffer)->value;
      if (value == taken.value) continue;
      // A stage stores at every point. That would cost a pointwise one a load, and the branch may
      // be all that keeps the element within bounds.
      const bool may_skip =
          !stage_.IsPointwise() || value == taken.Element() || taken.value == taken.Element();
      if (may_skip && stage_.Writes(taken.buffer) && (stage_.IsPointwise() || !IsInBounds(taken))) {
        return false;
      }
      value = Select(condition, taken.value, value);
    }
    return true;
  }

  bool IsInBounds(const Output& output, size_t d) {
    const Expr index = simplifier_.SimplifyIndex(output.indices[d]);
    return simplifier_.Bounds(index).low >= 0 &&
           simplifier_.ProveAtMost(index + 1, output.buffer.shape()[d]);
  }

  bool IsInBounds(const Output& output) {
    for (size_t d = 0; d < output.indices.size(); ++d) {
      if (!IsInBounds(output, d)) return false;
    }
    return true;
  }

  // One for each element that the reduce loops carry from step to step.
  std::vector<Output*> StartAccumulators() {
    if (stage_.IsPointwise()) return {};
    NodeMap<Node> first_step;
    Expr has_step = MakeBool(store_, true);
    for (const Axis& axis : stage_.reduce) {
      first_step[axis.var] = MakeInt(store_, 0);
      has_step = Apply(Op::kAnd, {has_step, Gt(axis.extent, 0)});
    }
    std::vector<Output*> summed;
    NodeSet seen;
    // An init's stores happen once, so they too are carried.
    for (const Nodes& statements : {body_, init_needs_a_step_ ? before_ : Nodes()}) {
      Walk(MakeSeq(store_, statements), [&](Node node) {
        if (node.Is<Allocate>()) seen.insert(Allocate(node).buffer());
        if (node.Is<Assign>() && seen.insert(Assign(node).buffer()).second) {
          summed.push_back(OutputTo(Assign(node).buffer()));
        }
        return node.Is<AnyStmt>();
      });
    }
    for (Output* output : summed) {
      Expr init = Substitute(output->value, first_step);
      // An empty reduction never reaches its init, and so leaves its output as it was.
      if (init_needs_a_step_ && (!unwritten_.contains(output->buffer) || init.has_load())) {
        init = simplifier_.Simplify(Select(has_step, init, output->Element()));
      }
      output->value = MakeVar(store_, "sum", output->buffer.type());
      stage_.accumulators.push_back({.var = output->value, .init = init});
    }
    return summed;
  }

  Store& store_;
  Simplifier& simplifier_;
  const NodeSet& unwritten_;
  Axes loops_;
  // What runs before the reduce loops, in them, and after them.
  Nodes before_, body_, after_;
  // Elements of buffers that the nest allocates.
  std::vector<Output> locals_;
  NodeSet let_variables_;
  bool init_needs_a_step_ = false;
  NodeMap<Expr> lets_;
  Stage stage_;
};

}  // namespace

std::optional<Stage> ExtractStage(Stmt nest, Simplifier& simplifier, const NodeSet& unwritten) {
  return Extractor(simplifier, unwritten).Extract(nest);
}

}  // namespace kiln
