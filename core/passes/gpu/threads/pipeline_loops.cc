// A pipeline keeps the order of any two statements that touch one element, but for the buffers that
// each step fills anew: those get a ring of copies. A loop for which that cannot be shown stays as
// it is.
#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

#include "core/gpu_code.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/instructions.h"
#include "core/passes/gpu/nests.h"
#include "core/passes/gpu/threads/software_pipelines.h"

namespace kiln {
namespace {

// Registers have no computed index, so the loop is unrolled until each ring of them has turned.
constexpr int64_t kMaxUnrolledTimes = 4;
constexpr int64_t kMaxStagedBytes = 512;
constexpr int64_t kMaxCopiedNodes = 400'000;

// The prologue, the steady loop and the epilogue.
using Phases = std::array<Stmt, 3>;

struct Use {
  bool reads = false, writes = false;
  // Of the first index, by which the phases of an inner pipeline tell their copies apart.
  Interval span = {Interval::kInfinity, -Interval::kInfinity};
};

using BufferUse = std::pair<Buffer, Use>;

struct Task {
  Stmt body;
  Timing timing;
  bool doubles = false;
  // In order of first use. The null buffer stands for all tensors, if they may overlap.
  std::vector<BufferUse> uses;

  const Use* UseOf(Buffer buffer) const {
    const auto found = std::ranges::find(uses, buffer, &BufferUse::first);
    return found == uses.end() ? nullptr : &found->second;
  }
};

// What holds throughout a launch.
struct Kernel {
  Simplifier& simplifier;
  const NodeSet& threads;
  bool tensors_may_overlap;
  NodeSet& rounds;
  Stmt body;
  NodeSet names = BoundIn(body);
  // What the pipelines allocate, for the whole launch.
  Nodes storage;
  int64_t budget = kMaxCopiedNodes;

  Stmt Copy(Stmt statement, Var counter = {}, Expr value = {}) {
    const Stmt copy = Instantiate(statement, counter, value);
    const std::vector<For> before = Collect<For>(statement), after = Collect<For>(copy);
    for (size_t i = 0; i < before.size(); ++i) {
      if (rounds.contains(before[i].var())) rounds.insert(after[i].var());
    }
    SetRanges(simplifier, copy);
    budget -= statement.tree_size();
    return copy;
  }
};

Stmt Overlap(Kernel& kernel, Stmt statement);

bool IsPlain(Buffer buffer) {
  return buffer.strides().empty() && !buffer.offset() && ConstantBytes(buffer);
}

// Whether all that it does is in plain sight, as loads and stores.
bool IsMovable(Stmt statement) {
  const NodeSet own = BoundIn(statement);
  return !Any(statement, [&](Node node) {
    if (node.Is<Address>() || node.Is<Storage>()) return !own.contains(node.children()[0]);
    if (const Call call = node.As<Call>(); call && Info(call.op()).effect == Effect::kOpaque) {
      return call.op() != Op::kLoadRows && call.op() != Op::kPipelinePart && !IsMma(call);
    }
    return node.Is<Jump>() || node.Is<Return>() || node.Is<View>() || node.Is<Assert>();
  });
}

// Whether it only copies from tensors to shared memory, or stores zeros there.
bool IsFetch(Stmt statement) {
  return !statement.has_effect() && !Any(statement, [](Node node) {
    if (node.Is<Load>()) return Load(node).buffer().scope() != kGlobalScope;
    return node.Is<Assign>() &&
           (!IsSharedScope(Assign(node).buffer().scope()) || !FetchOf(Assign(node).value()).source);
  });
}

class LoopPipeliner {
 public:
  LoopPipeliner(Kernel& kernel, For loop)
      : store_(loop.store()), kernel_(kernel), simplifier_(kernel.simplifier), loop_(loop) {}

  std::optional<Phases> Run() {
    const Expr extent = loop_.extent();
    if (extent.has_load() || MentionsOneOf(extent, kernel_.threads) || !Split())
      return std::nullopt;
    for (const bool nests : {true, false}) {
      MakeTasks(nests);
      if (Plan()) return Emit();
    }
    return std::nullopt;
  }

 private:
  bool Split() {
    Nodes leading;
    for (const Stmt statement : StatementsOf(loop_.body())) {
      if (std::optional<PipelinePart> part = PartOf(statement, loop_)) {
        parts_.emplace_back(*std::move(part), Nodes());
      } else {
        (parts_.empty() ? leading : parts_.back().second).push_back(statement);
      }
    }
    if (parts_.empty() || parts_[0].first.count != std::ssize(parts_)) return false;
    // Each part must stand alone, so what it declares for later ones is allocated outside.
    const auto hoist = [&](Stmt declaration) {
      const Allocate allocate = declaration.As<Allocate>();
      if (!allocate || !IsPlain(allocate.buffer())) return false;
      fresh_.push_back(allocate.buffer());
      return true;
    };
    if (!std::ranges::all_of(leading, hoist)) return false;
    for (size_t i = 0; i < parts_.size(); ++i) {
      Nodes kept;
      for (const Stmt statement : parts_[i].second) {
        const auto uses = [&](const auto& later) {
          return Mentions(MakeSeq(store_, later.second), statement.children().back());
        };
        if (!statement.Is<AnyDeclaration>() ||
            std::ranges::none_of(std::span(parts_).subspan(i + 1), uses)) {
          kept.push_back(statement);
        } else if (!hoist(statement)) {
          return false;
        }
      }
      parts_[i].second = kept;
      if (!IsMovable(MakeSeq(store_, kept))) return false;
    }
    return true;
  }

  // A part that cannot be cut up, as its timings expect, keeps the second of them.
  void MakeTasks(bool nests) {
    tasks_.clear();
    for (const auto& [part, statements] : parts_) {
      const Stmt body = MakeSeq(store_, statements);
      Nodes pieces;
      if (part.timings.size() == 2) pieces = ThroughRegisters(body);
      if (part.timings.size() == 3 && nests && body.Is<For>()) {
        if (const auto phases = LoopPipeliner(kernel_, body).Run())
          pieces.assign(phases->begin(), phases->end());
      }
      if (pieces.empty())
        AddTask(Overlap(kernel_, body), part.timings[part.timings.size() > 1], part.doubles);
      for (size_t i = 0; i < pieces.size(); ++i) AddTask(pieces[i], part.timings[i], part.doubles);
    }
  }

  // A nest around one store, as one that fills a local and one that stores from there.
  Nodes ThroughRegisters(Stmt nest) {
    Nodes counters, extents;
    Stmt inner = nest;
    for (;;) {
      if (const For loop = inner.As<For>(); loop && ConstantInt(loop.extent())) {
        counters.push_back(loop.var());
        extents.push_back(loop.extent());
        inner = loop.body();
      } else if (const If guard = inner.As<If>();
                 guard && !guard.else_body() && !guard.condition().has_load()) {
        inner = guard.then_body();
      } else {
        break;
      }
    }
    const Assign assign = inner.As<Assign>();
    if (!assign || Mentions(assign.value(), assign.buffer()) ||
        std::ranges::any_of(assign.indices(), &Node::has_load)) {
      return {};
    }
    const Buffer stage =
        MakeBuffer(store_, assign.buffer().name(), assign.buffer().type(), extents, kLocalScope);
    if (ConstantBytes(stage).value_or(INT64_MAX) > kMaxStagedBytes) return {};
    fresh_.push_back(stage);
    const auto with = [&](Stmt store) {
      return Rewrite(
          nest, [&](Node node) { return node == assign ? store : Node(); },
          [](Node node) { return node; });
    };
    return {with(MakeAssign(stage, counters, assign.value(), assign.origin())),
            kernel_.Copy(with(AssignElement(assign, MakeLoad(stage, counters), assign.origin())))};
  }

  void AddTask(Stmt body, Timing timing, bool doubles) {
    timing.is_async &= IsFetch(body);
    Task& task = tasks_.emplace_back(Task{body, timing, doubles});
    const NodeSet own = BoundIn(body);
    Walk(body, [&](Node node) {
      if (!IsAccess(node) || own.contains(node.children()[0])) return true;
      Buffer buffer = node.children()[0];
      const bool is_tensor = buffer.scope() == kGlobalScope;
      if (is_tensor && kernel_.tensors_may_overlap) buffer = {};
      if (task.UseOf(buffer) == nullptr) task.uses.emplace_back(buffer, Use());
      Use& use = std::ranges::find(task.uses, buffer, &BufferUse::first)->second;
      (node.Is<Load>() ? use.reads : use.writes) = true;
      const Interval span =
          is_tensor || buffer.shape().empty() ? Interval() : simplifier_.Bounds(node.children()[1]);
      use.span = {std::min(use.span.low, span.low), std::max(use.span.high, span.high)};
      return true;
    });
  }

  bool Plan() {
    copies_.clear();
    lead_ = last_stage_ = 0;
    period_ = 1;
    const int64_t first =
        std::ranges::min(tasks_, {}, [](const Task& t) { return t.timing.stage; }).timing.stage;
    for (Task& task : tasks_) last_stage_ = std::max(last_stage_, task.timing.stage -= first);
    for (size_t i = 0; i < tasks_.size(); ++i) {
      if (!PlanTask(i)) return false;
    }
    for (const auto& [buffer, count] : copies_) {
      if (Buffer(buffer).scope() == kLocalScope) period_ = std::lcm(period_, count);
    }
    return period_ <= kMaxUnrolledTimes && kernel_.budget > 0;
  }

  // Orders a task before those that follow it in the loop, and after theirs of an earlier step.
  bool PlanTask(size_t i) {
    Task& task = tasks_[i];
    const Timing& early = task.timing;
    int64_t lead = INT64_MAX;
    for (const auto& [buffer, use] : task.uses) {
      int64_t copies = 1;
      bool is_read = false;
      for (size_t j = 0; j < tasks_.size(); ++j) {
        const Use* other = j == i ? nullptr : tasks_[j].UseOf(buffer);
        if (other == nullptr || (!use.writes && !other->writes)) continue;
        // A copy under way allows nothing but a later read of what it stores.
        if (j < i || other->writes) lead = 0;
        if (j < i || use.span.high < other->span.low || other->span.high < use.span.low) continue;
        const Timing& late = tasks_[j].timing;
        if (std::tie(late.stage, late.order) < std::tie(early.stage, early.order)) return false;
        copies = std::max(copies, late.stage - early.stage + (late.order > early.order));
        lead = std::min(lead, late.stage - early.stage);
        is_read = true;
      }
      const bool is_renewed = use.writes && IsRenewed(buffer);
      if (use.writes && (!is_read || !is_renewed)) lead = 0;
      if (task.doubles && is_renewed && IsSharedScope(buffer.scope()))
        copies = std::max<int64_t>(copies, 2);
      if (copies == 1) continue;
      if (!is_renewed) return false;
      copies_[buffer] = std::max(copies_[buffer], copies);
    }
    task.timing.is_async &= lead > 0 && lead != INT64_MAX;
    if (early.is_async) lead_ = lead_ == 0 ? lead : std::min(lead_, lead);
    return true;
  }

  // Whether no step reads what another stored. That is so if every step stores to the same
  // elements, before it reads any.
  bool IsRenewed(Buffer buffer) const {
    if (std::ranges::count(fresh_, buffer) != 0) return true;
    if (!buffer || !kernel_.names.contains(buffer) || !IsPlain(buffer)) return false;
    bool is_outside = false, was_read = false;
    Walk(kernel_.body, [&](Node node) {
      is_outside |= node == buffer;
      return node != loop_ && !node.Is<Allocate>();
    });
    return !is_outside && std::ranges::all_of(tasks_, [&](const Task& task) {
      const Use* use = task.UseOf(buffer);
      was_read |= use != nullptr && use->reads;
      return use == nullptr || !use->writes || (!was_read && StoresAlike(task.body, buffer));
    });
  }

  bool StoresAlike(Stmt body, Buffer buffer) const {
    NodeSet varying = kernel_.names;
    varying.merge(BoundIn(body));
    for (const For inner : Collect<For>(body)) varying.erase(inner.var());
    const auto varies = [&](Expr value) {
      return value.has_load() || MentionsOneOf(value, varying);
    };
    return !Any(body, [&](Node node) {
      if (!node.Is<AnyStmt>() || !Mentions(node, buffer)) return false;
      if (node.Is<Assign>()) return std::ranges::any_of(IndicesOf(node), varies);
      return node.Is<While>() || (node.Is<For>() && varies(For(node).extent())) ||
             (node.Is<If>() && varies(If(node).condition()));
    });
  }

  Phases Emit() {
    for (const Buffer buffer : fresh_) kernel_.storage.push_back(MakeAllocate(buffer));
    for (Task& task : tasks_) task.body = WithRings(task);
    std::ranges::sort(tasks_, {}, [](const Task& task) { return task.timing.order; });
    const Expr start = Int(last_stage_), count = loop_.extent();
    const Expr turns = simplifier_.SimplifyIndex(FloorDiv(Max(count - start, 0), period_));
    const Var turn = NewRound(turns);
    const Stmt steady = MakeFor(
        turn, turns, Times(start + turn * period_, period_, /*is_steady=*/true), loop_.loop_kind());
    // What is left of the last turn counts as steady if that is known.
    const Expr rest = start + turns * period_;
    const int64_t left =
        std::max<int64_t>(simplifier_.Index(count - rest).AsConstant().value_or(0), 0);
    return {Times(Int(0), last_stage_),
            MakeSeq(store_, {ConstantInt(turns) == 0 ? Stmt() : steady, Times(rest, left)}),
            Times(rest + left, last_stage_ + (ConstantInt(count) ? 0 : period_ - 1))};
  }

  Stmt WithRings(const Task& task) {
    for (const auto& [buffer, use] : task.uses) {
      if (!copies_.contains(buffer) || rings_.contains(buffer)) continue;
      Buffer::Fields fields = buffer.fields();
      fields.shape.insert(fields.shape.begin(), Int(copies_.at(buffer)));
      kernel_.storage.push_back(MakeAllocate(rings_[buffer] = buffer.With(fields)));
    }
    return Rewrite(task.body, [&](Node node) -> Node {
      if (node.Is<Assign>() && task.timing.is_async) {
        Assign::Fields fields = Assign(node).fields();
        fields.value = Apply(Op::kAsyncValue, {fields.value});
        node = Assign(node).With(fields);
      }
      if (!IsAccess(node) || !copies_.contains(node.children()[0])) return node;
      Nodes indices = IndicesOf(node);
      indices.insert(indices.begin(), FloorMod(loop_.var(), copies_.at(node.children()[0])));
      return Redirected(node, rings_.at(node.children()[0]), indices);
    });
  }

  Var NewRound(Expr count) {
    const Var counter = simplifier_.NewCounter(loop_.var().name(), count);
    kernel_.rounds.insert(counter);
    return counter;
  }

  // All that runs at `count` times, from `first` on.
  Stmt Times(Expr first, int64_t count, bool is_steady = false) {
    if (count > 1 && period_ == 1) {
      const Var counter = NewRound(Int(count));
      return MakeFor(counter, Int(count), Time(first + counter, is_steady));
    }
    Nodes times;
    for (int64_t i = 0; i < count; ++i) times.push_back(Time(first + i, is_steady));
    return MakeSeq(store_, times);
  }

  // Each time commits one group of copies, if only an empty one, so that a constant says how many
  // may be under way. With the wait first, its barrier also frees the buffers for the next copies.
  Stmt Time(Expr time, bool is_steady) {
    Nodes statements;
    if (lead_ > 0 && !simplifier_.ProveAtMost(time + 1, Int(lead_)))
      statements.push_back(WaitForCopies(store_, lead_ - 1));
    for (const Task& task : tasks_) {
      const Expr step = simplifier_.SimplifyIndex(time - task.timing.stage);
      const Expr runs = is_steady
                            ? MakeBool(store_, true)
                            : simplifier_.Simplify(Both(Ge(step, 0), Lt(step, loop_.extent())));
      if (ConstantInt(runs) == 0) continue;
      const Stmt body = kernel_.Copy(task.body, loop_.var(), step);
      statements.push_back(ConstantInt(runs) ? body : MakeIf(runs, body));
    }
    if (lead_ > 0) statements.push_back(CommitCopies(store_));
    return MakeSeq(store_, statements);
  }

  Expr Int(int64_t number) const { return MakeInt(store_, number); }

  Store& store_;
  Kernel& kernel_;
  Simplifier& simplifier_;
  const For loop_;
  std::vector<std::pair<PipelinePart, Nodes>> parts_;
  // The buffers that were allocated in each step.
  Nodes fresh_;
  // In the order of the loop as written, until they are emitted.
  std::vector<Task> tasks_;
  // Of each buffer that needs several, and then the buffer that holds them.
  NodeMap<int64_t> copies_;
  NodeMap<Buffer> rings_;
  int64_t last_stage_ = 0, period_ = 1;
  // The fewest times between an asynchronous copy and its first use, or 0 if there is none.
  int64_t lead_ = 0;
};

Stmt Overlap(Kernel& kernel, Stmt statement) {
  if (!statement.has_effect()) return statement;
  if (statement.Is<For>()) {
    if (const auto phases = LoopPipeliner(kernel, statement).Run())
      return MakeSeq(statement.store(), *phases);
  }
  return MapStatements(statement, [&](Stmt inner) { return Overlap(kernel, inner); });
}

}  // namespace

Stmt PipelineLoops(Simplifier& simplifier, const NodeSet& threads, bool tensors_may_overlap,
                   NodeSet& rounds, Stmt body) {
  if (body.Contains(Kind::kView)) return body;
  Kernel kernel = {simplifier, threads, tensors_may_overlap, rounds, body};
  const Stmt overlapped = Overlap(kernel, body);
  if (overlapped == body) return body;
  NodeSet used;
  Walk(overlapped, [&](Node node) { return used.insert(node), !node.Is<Allocate>(); });
  // An attempt that was given up may have asked for the same storage.
  NodeSet placed = BoundIn(overlapped);
  std::erase_if(kernel.storage, [&](Allocate a) { return !placed.insert(a.buffer()).second; });
  kernel.storage.push_back(overlapped);
  return Without(MakeSeq(body.store(), kernel.storage), [&](Stmt statement) {
    return statement.Is<Allocate>() && !used.contains(Allocate(statement).buffer());
  });
}

}  // namespace kiln
