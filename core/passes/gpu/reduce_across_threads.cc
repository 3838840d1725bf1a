// Each thread reduces its own steps into a local, and then the threads combine those.
#include <algorithm>
#include <optional>
#include <ranges>

#include "core/ir/calls.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/instructions.h"
#include "core/passes/gpu/invert_indices.h"
#include "core/passes/gpu/nests.h"
#include "core/passes/gpu/reduction_step.h"
#include "core/passes/passes.h"
#include "core/schedule/gpu/all_reduce.h"

namespace kiln {
namespace {

constexpr size_t kAxes = kThreadTags.size() - kFirstThreadAxis;
// A deeper definition would deepen its users without bound.
constexpr uint32_t kMaxInlinedDepth = 32;

// 0, 1 or 2 for a loop over threadIdx.x, y or z.
std::optional<size_t> ThreadAxisOf(Node loop) {
  const auto tag = IsThreadBound(loop) ? FindThreadTag(For(loop).thread()) : std::nullopt;
  return tag >= kFirstThreadAxis ? std::optional(*tag - kFirstThreadAxis) : std::nullopt;
}

bool Holds(Stmt outer, Stmt inner) {
  return Any(outer, [&](Node node) { return node == inner; });
}

class Lowerer {
 public:
  Lowerer(Function function, const PassOptions& options)
      : store_(function.store()), simplifier_(function), options_(options) {}

  Stmt Lower(Stmt statement) {
    if (const Let let = statement.As<Let>(); let && nest_) Define(let.var(), let.value());
    if (!statement.Contains(Kind::kBlock)) return statement;
    const bool starts_nest = !nest_ && IsThreadBound(statement);
    if (starts_nest) nest_ = statement;
    Stmt lowered = nest_ && statement.Is<Block>() ? LowerBlock(statement) : Stmt();
    if (!lowered) {
      if (const Block block = statement.As<Block>(); block && nest_) {
        for (const BlockAxis axis : block.axes()) Define(axis.var(), axis.value());
      }
      const bool encloses = nest_ && !statement.Is<Seq>();
      if (encloses) around_.push_back(statement);
      lowered = MapChildren(statement, [&](Node c) { return c.Is<AnyStmt>() ? Lower(c) : c; });
      if (encloses) around_.pop_back();
    }
    if (starts_nest) nest_ = {};
    const auto frame = frames_.extract(statement);
    if (!frame) return lowered;
    const auto& [before, after] = frame.mapped();
    return MakeSeq(store_, {MakeSeq(store_, before), lowered, MakeSeq(store_, after)});
  }

 private:
  // What a block is, with its axes' values in place.
  struct Step {
    Block block;
    Reduction reduction;
    Stmt init;
    Expr is_first;
    NodeSet reduce_vars;
    // Of the block, and of the branches and blocks that its partial result lasts through.
    Nodes conditions;
  };
  struct Frame {
    Nodes before, after;
  };

  Stmt Refuse(Block block, std::string_view why) {
    options_.refusals->push_back({block.origin(), std::string(why)});
    return block;
  }

  // An axis may reach a loop through the axes of outer blocks, or through named values.
  void Define(Var var, Expr value) {
    value = Substitute(Convert(var.type(), value), definitions_);
    sources_[var] = Substitute(value, sources_);
    if (!IsFloat(var.type().element()) && !var.type().is_pointer() && !value.has_load() &&
        !value.has_effect() && value.depth() <= kMaxInlinedDepth) {
      definitions_[var] = value;
    }
  }

  Expr SourceOf(Expr value) const { return Substitute(value, sources_); }

  // What a branch or a block asks before it runs `inner`. Null if nothing.
  Expr ConditionOf(Stmt statement, Stmt inner) const {
    Expr condition = statement.Is<Block>() ? Block(statement).predicate() : Expr();
    if (const If branch = statement.As<If>()) {
      condition = branch.condition();
      if (!Holds(branch.then_body(), inner)) condition = Apply(Op::kNot, {condition});
    }
    return condition ? Expr(Substitute(condition, definitions_)) : condition;
  }

  // Whether each step of `loop` starts the block's locals anew, so that their results stay apart.
  // TVM's own lowering leaves such a block before its allreduce.
  static bool Restarts(For loop, Block block) {
    NodeSet fresh;
    bool is_reached = false;
    Walk(loop, [&](Node node) {
      const bool is_guarded = node.Is<If>() || (node.Is<Block>() && Block(node).predicate());
      is_reached |= node == block;
      if (is_reached || (is_guarded && !Holds(node, block))) return false;
      if (const Assign store = node.As<Assign>();
          store && !Mentions(store.value(), store.buffer())) {
        fresh.insert(store.buffer());
      }
      return node.Is<AnyStmt>();
    });
    return !block.init() && std::ranges::all_of(Collect<Assign>(block), [&](Assign store) {
      return store.buffer().scope() == kLocalScope && fresh.contains(store.buffer());
    });
  }

  // Null if no reduce axis of it crosses threads.
  Stmt LowerBlock(Block block) {
    NodeMap<Node> axes = definitions_;
    Step step = {.block = block};
    for (const BlockAxis axis : block.axes()) {
      const Expr value = axes[axis.var()] =
          Substitute(Convert(axis.var().type(), axis.value()), definitions_);
      if (axis.axis_kind() != AxisKind::kReduce) continue;
      const Expr begin = Convert(value.type(), Substitute(axis.domain().begin(), axes));
      const Expr position = begin.Is<Constant>() ? value : simplifier_.SimplifyIndex(value - begin);
      for (const Var var : Collect<Var>(SourceOf(position))) step.reduce_vars.insert(var);
      step.is_first = Both(step.is_first, Eq(value, begin));
    }
    bool crosses_threads = false;
    for (const Stmt loop : around_) {
      if (!IsThreadBound(loop) || IsVirtualThread(loop) || IsOneStep(loop) ||
          !step.reduce_vars.contains(For(loop).var())) {
        continue;
      }
      if (Restarts(loop, block) || HasOwnElements(loop, Substitute(block.body(), axes))) {
        step.reduce_vars.erase(For(loop).var());
        continue;
      }
      // Steps that meet in atomics need no help.
      if (block.body().has_effect() && !block.init()) return {};
      if (!ThreadAxisOf(loop)) {
        return Refuse(block,
                      "a reduce axis is bound to blocks, which cannot combine their results; "
                      "bind it to threadIdx, or factor the reduction");
      }
      crosses_threads = true;
    }
    if (!crosses_threads) return {};

    step.init = block.init() ? Substitute(block.init(), axes) : Stmt();
    const std::optional<Stores> stores = ReadStores(Substitute(block.body(), axes));
    std::optional<Reduction> reduction;
    if (stores && !stores->elements.empty() && block.allocations().empty() &&
        block.matches().empty()) {
      reduction = Reduction::Of(*stores, step.init ? ReadStores(step.init) : std::nullopt);
    }
    if (!reduction) {
      return Refuse(block,
                    "a reduce axis is bound to threads, so the block must be a sum, product, "
                    "minimum, maximum, bitwise reduction or choice such as an argmax");
    }
    step.reduction = *std::move(reduction);
    if (!FindBlockShape()) {
      return Refuse(block, "a reduction across threads needs constant extents for threadIdx");
    }
    if (!SetAsideSpatialLoops(step)) {
      return Refuse(block,
                    "one loop over threads feeds both a reduce axis and the element that it "
                    "reduces to; split it, and bind each part to an axis of threadIdx");
    }
    if (step.init && !StartsAtFirstStep(block)) {
      return Refuse(block,
                    "a reduce axis is bound to threads, so it must be at the start of its domain "
                    "in the first step of its loops, where init runs");
    }
    return Split(step);
  }

  // Stands a counter with a known range for the variable of each loop around.
  NodeMap<Node> Counters() {
    NodeMap<Node> values;
    for (const Stmt statement : around_) {
      const For loop = statement.As<For>();
      if (!loop) continue;
      const Var counter = simplifier_.NewCounter("step", Substitute(loop.extent(), values));
      const Expr begin = Substitute(loop.begin(), values);
      values[loop.var()] = begin + Convert(begin.type(), counter);
    }
    return values;
  }

  static Var CounterIn(Expr value) { return Collect<Var>(value.children()[1])[0]; }

  // Whether no two steps of `loop` store to one element, as in a sum for each segment.
  bool HasOwnElements(For loop, Stmt body) {
    const NodeMap<Node> counters = Counters();
    NodeSet unknown = BoundIn(body);
    for (const auto& [var, value] : counters) unknown.insert(CounterIn(value));
    return !body.has_effect() && std::ranges::all_of(Collect<Assign>(body), [&](Assign store) {
      Nodes indices = IndicesOf(store);
      for (Expr& index : indices) index = Substitute(SourceOf(index), counters);
      return NamesToldBy(simplifier_, indices, {}, unknown)
          .contains(CounterIn(counters.at(loop.var())));
    });
  }

  // A loop that also picks the element is no reduce loop. False if it is one over threads.
  bool SetAsideSpatialLoops(Step& step) {
    const NodeMap<Node> counters = Counters();
    for (const Stmt statement : around_) {
      const For loop = statement.As<For>();
      if (!loop || !step.reduce_vars.contains(loop.var())) continue;
      const auto moves = [&](Expr index) {
        index = SourceOf(index);
        const Expr at_start = Substitute(index, loop.var(), loop.begin());
        return !simplifier_.ProveEqual(Substitute(index, counters), Substitute(at_start, counters));
      };
      for (const Expr element : step.reduction.elements) {
        if (std::ranges::none_of(IndicesOf(element), moves)) continue;
        if (ThreadAxisOf(loop)) return false;
        step.reduce_vars.erase(loop.var());
      }
    }
    return true;
  }

  // Steps that are combined ask only the first of them whether to run `init`. That is right if the
  // reduce axes start there, or only grow from there.
  bool StartsAtFirstStep(Block block) {
    const NodeMap<Node> counters = Counters();
    NodeMap<Node> starts;
    for (const Stmt statement : around_) {
      const For loop = statement.As<For>();
      if (!loop) continue;
      const Expr begin = Substitute(loop.begin(), starts);
      starts[loop.var()] = begin;
    }
    // The simplifier leaves 0 // n, for an n that may be 0.
    const auto without_zero_quotients = [&](Node node) -> Node {
      const bool divides = AsCall(node, Op::kFloorDiv) || AsCall(node, Op::kFloorMod);
      return divides && simplifier_.Index(node.children()[0]) == 0 ? Like(node, 0) : node;
    };
    return std::ranges::all_of(block.axes(), [&](BlockAxis axis) {
      const Expr value = SourceOf(axis.value());
      const Expr begin = Substitute(SourceOf(axis.domain().begin()), starts);
      const Expr first = Rewrite(Substitute(value, starts), without_zero_quotients);
      return axis.axis_kind() != AxisKind::kReduce || simplifier_.ProveEqual(first, begin) ||
             (simplifier_.ProveAtMost(first, Substitute(value, counters)) &&
              !simplifier_.ProveAtMost(first + 1, begin));
    });
  }

  static bool IsOneStep(For loop) { return ConstantInt(FoldToConstant(loop.extent())) == 1; }

  bool FindBlockShape() {
    shape_.fill(1);
    for (const For loop : Collect<For>(nest_)) {
      const std::optional<size_t> axis = ThreadAxisOf(loop);
      if (!axis) continue;
      const std::optional<int64_t> extent = ConstantInt(FoldToConstant(loop.extent()));
      if (!extent || loop.step()) return false;
      shape_[*axis] = std::clamp<int64_t>(*extent, shape_[*axis], kMaxBlockThreads + 1);
    }
    return true;
  }

  // The outermost statement that a thread's partial result can last through. The loops from there
  // down that are not over threads go in `first_steps`.
  Stmt FindAnchor(Step& step, NodeMap<Node>& first_steps) {
    Stmt anchor = step.block;
    NodeMap<Node> passed;
    Nodes conditions;
    const auto extend_to = [&](Stmt statement) {
      anchor = statement;
      first_steps = passed;
      step.conditions = conditions;
    };
    const auto pass = [&](Stmt statement) {
      const Expr condition = ConditionOf(statement, step.block);
      for (const Expr part : condition ? Conjuncts(condition) : Nodes()) conditions.push_back(part);
      if (statement == step.block || PicksThreads(step, statement)) extend_to(statement);
    };
    pass(step.block);
    for (const Stmt statement : std::views::reverse(around_)) {
      const For loop = statement.As<For>();
      if (ThreadAxisOf(loop)) continue;
      if (IsThreadBound(statement) || !CanWaitFor(step, conditions, statement)) break;
      if (!loop) {
        if (ConditionOf(statement, step.block) && !PicksThreads(step, statement)) break;
        pass(statement);
        continue;
      }
      const bool reduces = step.reduce_vars.contains(loop.var());
      if (!reduces && !IsOneStep(loop)) break;
      passed[loop.var()] = loop.begin();
      if (reduces) extend_to(loop);
    }
    return anchor;
  }

  // Whether it lets only some of the reducing threads through.
  bool PicksThreads(const Step& step, Stmt statement) const {
    const Expr condition = ConditionOf(statement, step.block);
    return condition && std::ranges::any_of(around_, [&](Stmt loop) {
             return ThreadAxisOf(loop) && !IsOneStep(loop) &&
                    step.reduce_vars.contains(For(loop).var()) &&
                    Mentions(SourceOf(condition), For(loop).var());
           });
  }

  // Whether the result can be stored after `statement`: it needs no name from in there, and nothing
  // else in there uses it.
  bool CanWaitFor(const Step& step, Nodes users, Stmt statement) const {
    if (const Block outer = statement.As<Block>()) {
      if (outer.init() || !outer.matches().empty()) return false;
    } else if (!statement.Is<For>() && !statement.Is<If>()) {
      return false;
    }
    NodeSet outputs;
    for (const Load element : step.reduction.elements) outputs.insert(element.buffer());
    users.push_back(step.block);
    bool can_wait = true;
    Walk(statement, [&](Node node) {
      if (node == step.block) return false;
      Nodes names;
      if (node.Is<Let>() || node.Is<Allocate>()) names = {node.children().back()};
      if (const Block outer = node.As<Block>()) {
        names = outer.fields().allocations;
        for (const BlockAxis axis : outer.axes()) names.push_back(axis.var());
      }
      for (const Node name : names) {
        const bool is_needed =
            name.Is<Var>() ? !definitions_.contains(name) : outputs.contains(name);
        can_wait &= !is_needed ||
                    std::ranges::none_of(users, [&](Node user) { return Mentions(user, name); });
      }
      can_wait &= statement.Is<For>() || !IsAccess(node) || !outputs.contains(node.children()[0]);
      return can_wait;
    });
    return can_wait;
  }

  // Every thread of the block runs `body`, whatever the loops around it say.
  Stmt OnAllThreads(const std::array<Var, kAxes>& ids, Stmt body) {
    for (size_t i = 0; i < kAxes; ++i) {
      body =
          OverThreads(kThreadTags[kFirstThreadAxis + i], ids[i], MakeInt(store_, shape_[i]), body);
    }
    return body;
  }

  std::array<Var, kAxes> NewIds() {
    return {MakeVar(store_, "tx"), MakeVar(store_, "ty"), MakeVar(store_, "tz")};
  }

  Stmt Split(Step& step) {
    const Reduction& reduction = step.reduction;
    NodeMap<Node> first_steps;
    const Stmt anchor = FindAnchor(step, first_steps);
    if (std::any_of(around_.begin(), std::ranges::find(around_, anchor),
                    [&](Stmt statement) { return PicksThreads(step, statement); })) {
      return Refuse(step.block,
                    "only some threads of a reduce axis reach this block; "
                    "put the condition in its T.where");
    }
    Frame& frame = frames_[anchor];
    Nodes partials, starts;
    for (const Expr identity : reduction.identities) {
      const Buffer partial = MakeBuffer(store_, "partial", identity.type(), {}, kLocalScope);
      frame.before.push_back(MakeAllocate(partial));
      starts.push_back(MakeAssign(partial, {}, identity));
      partials.push_back(MakeLoad(partial, {}));
    }
    frame.before.push_back(OnAllThreads(NewIds(), MakeSeq(store_, starts)));
    frame.after.push_back(Finish(step, partials, std::move(first_steps)));
    const Stmt own = reduction.Accumulate(partials, reduction.terms, step.block.origin());
    return step.block.predicate() ? MakeIf(step.block.predicate(), own) : own;
  }

  Stmt Finish(const Step& step, Nodes totals, NodeMap<Node> values) {
    const std::array<Var, kAxes> ids = NewIds();
    std::array<For, kAxes> loops;
    for (const Stmt loop : around_) {
      const std::optional<size_t> axis = ThreadAxisOf(loop);
      if (!axis) continue;
      const Var var = For(loop).var();
      loops[*axis] = loop;
      values[var] = For(loop).begin();
      if (!step.reduce_vars.contains(var))
        values[var] = values[var] + Convert(var.type(), ids[*axis]);
    }
    // Each thread has its own copy of a local, and so each stores to it.
    const bool is_private = std::ranges::all_of(step.reduction.elements, [](Load element) {
      return element.buffer().scope() == kLocalScope;
    });
    ThreadAxes reduced;
    Expr stores;
    for (size_t i = 0; i < kAxes; ++i) {
      reduced[i] = loops[i] && step.reduce_vars.contains(loops[i].var());
      if (loops[i] && !reduced[i]) {
        stores = Both(stores, Lt(ids[i], Convert(kIndexType, loops[i].extent())));
      } else if (!is_private) {
        stores = Both(stores, Eq(ids[i], 0));
      }
    }
    for (const Expr part : step.conditions) {
      if (!MentionsOneOf(SourceOf(part), step.reduce_vars)) stores = Both(stores, part);
    }

    Nodes statements;
    const Expr thread = (ids[2] * shape_[1] + ids[1]) * shape_[0] + ids[0];
    const auto combine = [&](const Nodes& a, const Nodes& b) {
      return step.reduction.Combine(a, b);
    };
    // The barriers that a loop needs are inserted later.
    totals =
        AllReduceAlong(thread, shape_, reduced, totals, combine, /*repeated=*/false, statements);
    const Stmt update = MakeSeq(
        store_, {step.init ? MakeIf(step.is_first, step.init) : Stmt(),
                 step.reduction.Accumulate(step.reduction.elements, totals, step.block.origin())});
    // Twice, since the first step of one loop may depend on another.
    statements.push_back(
        Substitute(Substitute(stores ? MakeIf(stores, update) : update, values), values));
    return OnAllThreads(ids, MakeSeq(store_, statements));
  }

  Store& store_;
  Simplifier simplifier_;
  const PassOptions& options_;
  // The outermost thread-bound loop, and the statements from there down.
  For nest_;
  Nodes around_;
  std::array<int64_t, kAxes> shape_{};
  NodeMap<Frame> frames_;
  // Of the names whose values can be put in their place, and of all, to see what they depend on.
  NodeMap<Node> definitions_, sources_;
};

}  // namespace

Function ReduceAcrossThreads(Function function, const PassOptions& options) {
  return WithBody(function, Lowerer(function, options).Lower(function.body()));
}

}  // namespace kiln
