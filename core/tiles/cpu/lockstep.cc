// A crew takes one statement at a time, so barriers cost nothing. Threads that would compute the
// same values share one run of the statement, and one copy of what it writes.
//
// A branch on the thread's number alone just narrows the set of threads that the statements in it
// run for. Any other branch or loop that threads disagree on runs for one group after another.
#include "core/tiles/cpu/lockstep.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/ir/builder.h"
#include "core/ir/tile.h"
#include "core/tiles/cpu/interleave.h"
#include "core/tiles/cpu/variance.h"

namespace kiln::tiles {
namespace {

class Lockstep {
 public:
  Lockstep(Stmt body, Crew& crew)
      : store_(crew.store()), crew_(crew), variance_(body, crew), body_(body) {}

  Stmt Run() {
    return Lower(body_, {.active = crew_.all(), .size = crew_.TeamSize(TileScope::kCluster)});
  }
  const std::optional<Refusal>& refusal() const { return refusal_; }

 private:
  // Those that run a statement: the `active` threads or, unless `first` is null, a whole group.
  struct Group {
    Threads active;
    Expr first;
    int64_t size;
  };

  // Storage with a copy for each `unit` threads. `copy` says which a thread has.
  struct Copies {
    Buffer buffer;
    Expr copy;
    int64_t unit;
  };

  Expr Int(int64_t number) const { return MakeInt(store_, number); }
  Stmt Nothing() const { return MakeSeq(store_, {}); }
  Expr LeaderOf(const Group& group) const {
    return group.first ? group.first : Int(crew_.First(group.active));
  }

  void Refuse(Stmt where, std::string_view why) {
    if (!refusal_) refusal_ = {where.origin(), absl::StrCat(why, "; ", kUseSimulator)};
  }

  // As that thread sees it.
  Node At(Node root, Expr thread) const {
    const Node widened = Rewrite(root, [&](Node node) -> Node {
      const bool is_access = node.Is<Load>() || node.Is<Assign>();
      const auto found = copies_.find(is_access ? node.children()[0] : node);
      if (found == copies_.end() || node.Is<Buffer>()) return node;
      Nodes indices = {found->second.copy};
      if (is_access) std::ranges::copy(node.ChildrenOf(1), std::back_inserter(indices));
      if (!node.Is<Assign>()) return MakeLoad(found->second.buffer, indices);
      return MakeAssign(found->second.buffer, indices, Assign(node).value(), node.origin());
    });
    return Substitute(widened, crew_.thread(), thread);
  }

  // `body` for the first of the group's threads in each aligned run of `unit`.
  Stmt ForEach(const Group& group, int64_t unit, absl::FunctionRef<Stmt(Expr thread)> body) {
    if (unit >= group.size) return body(LeaderOf(group));
    const auto loop = [&](Expr first, int64_t count, int64_t step) {
      if (count == 1) return Instantiate(body(first));
      const Var team = MakeVar(store_, "team");
      const Expr thread = first + team * step;
      Stmt one = Instantiate(MakeSeq(store_, {body(thread)}));
      if (group.first && crew_.block_threads() % group.size != 0) {
        one = MakeIf(At(Lt(crew_.RankInBlock(), crew_.block_threads()), thread), one);
      }
      return MakeFor(team, Int(count), one);
    };
    if (group.first) return loop(group.first, group.size / unit, unit);
    const std::vector<int64_t> leaders = crew_.Leaders(group.active, unit);
    Nodes loops;
    for (size_t first = 0, end = 1; first < leaders.size(); first = end++) {
      const int64_t step = end < leaders.size() ? leaders[end] - leaders[first] : 0;
      while (end < leaders.size() && leaders[end] - leaders[end - 1] == step) ++end;
      loops.push_back(loop(Int(leaders[first]), static_cast<int64_t>(end - first), step));
    }
    return MakeSeq(store_, loops);
  }

  Stmt Lower(Stmt statement, const Group& group) {
    if (!statement || group.active.none()) return Nothing();
    if (statement.Is<Seq>()) {
      Nodes statements;
      for (const Stmt child : statement.children()) statements.push_back(Lower(child, group));
      return MakeSeq(store_, statements);
    }
    if (const std::optional<Mark> mark = Mark::Of(statement)) {
      return LowerMark(statement, *mark, group);
    }
    if (statement.Is<Allocate>()) {
      const Buffer buffer = Allocate(statement).buffer();
      return MakeAllocate(Multiply(buffer, buffer, group));
    }
    if (statement.Is<Let>()) return LowerLet(statement, group);
    if (statement.Is<If>() || statement.Is<For>() || statement.Is<While>()) {
      return LowerControl(statement, group);
    }
    if (statement.Is<Assign>() && IsPerThread(statement, group)) {
      Refuse(statement,
             "a store outside a tile call that differs between a warp's threads is per-thread "
             "code, which a CPU does not run");
    }
    return LowerLeaf(statement, statement, TileScope::kThread, group);
  }

  // A thread may still have scalars of its own, with which to pick regions.
  bool IsPerThread(Assign store, const Group& group) const {
    const Buffer buffer = store.buffer();
    const bool is_own = variance_.IsAllocated(buffer) && HolderOf(buffer) == TileScope::kThread;
    const auto is_one = [](Expr extent) { return ConstantInt(extent) == 1; };
    if (is_own && std::ranges::all_of(buffer.shape(), is_one)) return false;
    return crew_.UnitOf(variance_.Of(store)) == 1 || (!is_own && group.first && group.size == 1);
  }

  // The storage for `name`, which is like `one` if the group agrees on its contents.
  Buffer Multiply(Node name, Buffer one, const Group& group) {
    const int64_t unit = crew_.UnitOf(variance_.Of(name));
    copies_.erase(name);
    if (unit >= group.size) return one;
    const std::vector<int64_t> leaders = crew_.Leaders(group.active, unit);
    const int64_t first = leaders.front() / unit;
    const int64_t count = group.first ? group.size / unit : leaders.back() / unit - first + 1;
    Buffer::Fields fields = one.fields();
    if (!fields.strides.empty()) {
      Expr span = Int(1);
      for (size_t d = 0; d < fields.shape.size(); ++d) {
        span = span + Convert(kIndexType, fields.shape[d]) * Convert(kIndexType, fields.strides[d]);
      }
      fields.strides.insert(fields.strides.begin(), span);
    }
    fields.shape.insert(fields.shape.begin(), Int(count));
    const Expr copy = group.first ? FloorDiv(FloorMod(crew_.thread(), group.size), unit)
                                  : FloorDiv(crew_.thread(), unit) - first;
    return (copies_[name] = {one.With(fields), copy, unit}).buffer;
  }

  Stmt LowerLet(Let let, const Group& group) {
    const Var var = let.var();
    const Buffer cell = MakeBuffer(store_, var.name(), var.type(), {}, kLocalScope);
    const Buffer cells = Multiply(var, cell, group);
    if (cells == cell) return let.With({At(let.value(), LeaderOf(group)), var});
    const Stmt set = MakeAssign(cells, {copies_.at(var).copy}, let.value(), let.origin());
    return MakeSeq(store_, {MakeAllocate(cells), ForEach(group, copies_.at(var).unit,
                                                         [&](Expr t) { return At(set, t); })});
  }

  // Each team of the scope runs `body`, and so does each holder of a copy that it writes.
  Stmt LowerLeaf(Stmt statement, Stmt body, TileScope scope, const Group& group) {
    int64_t unit = std::max(crew_.TeamSize(scope), crew_.UnitOf(variance_.Of(statement)));
    for (const Assign assign : Collect<Assign>(body)) {
      const auto found = copies_.find(assign.buffer());
      if (found != copies_.end()) unit = std::min(unit, found->second.unit);
    }
    // A nest whose indices load is no stage.
    Nodes statements;
    for (const Var var : Collect<Var>(body)) {
      if (!copies_.contains(var)) continue;
      const Var loaded = var.With(var.fields());
      statements.push_back(MakeLet(loaded, var));
      body = Substitute(body, var, loaded);
    }
    statements.push_back(body);
    body = MakeSeq(store_, statements);
    return ForEach(group, unit, [&](Expr thread) { return At(body, thread); });
  }

  Stmt LowerControl(Stmt statement, const Group& group) {
    const If branch = statement.As<If>();
    if (const auto taken =
            branch && !group.first ? crew_.Where(branch.condition()) : std::nullopt) {
      Group one = group, other = group;
      one.active &= *taken;
      other.active &= ~*taken;
      const Stmt then_body = Lower(branch.then_body(), one);
      return MakeSeq(store_, {then_body, Lower(branch.else_body(), other)});
    }
    Cuts cuts = variance_.Of(statement);
    if (crew_.UnitOf(cuts) >= group.size) return LowerAgreed(statement, group);
    if (!group.first) cuts |= crew_.Edges(group.active, crew_.all());
    const int64_t unit = crew_.UnitOf(cuts);
    return ForEach(group, unit, [&](Expr thread) {
      return LowerAgreed(statement, {group.active, thread, unit});
    });
  }

  // A branch or a loop that the whole group agrees on.
  Stmt LowerAgreed(Stmt statement, const Group& group) {
    const Stmt lowered = MapChildren(statement, [&](Node child) {
      return child.Is<AnyStmt>() ? Lower(child, group) : At(child, LeaderOf(group));
    });
    if (!lowered.Is<For>() || !For(lowered).extent().has_load()) return lowered;
    For::Fields fields = For(lowered).fields();
    const Var extent = MakeVar(store_, "extent");
    const Stmt let = MakeLet(extent, std::exchange(fields.extent, extent));
    return MakeSeq(store_, {let, For(lowered).With(fields)});
  }

  Stmt LowerMark(Stmt statement, const Mark& mark, const Group& group) {
    const int64_t team =
        std::min(crew_.TeamSize(mark.scope),
                 mark.scope == TileScope::kCluster ? INT64_MAX : crew_.block_threads());
    if (group.first && (team > group.size || mark.what == Mark::kAwait)) {
      Refuse(statement, absl::StrCat("this needs threads of the ", NameOf(mark.scope),
                                     " that may not take the same branches, which a CPU cannot "
                                     "keep in step"));
    }
    if (refusal_) return Nothing();
    switch (mark.what) {
      case Mark::kWork:
      case Mark::kStep:
        return LowerLeaf(statement, mark.body, mark.scope, group);
      case Mark::kAwait:
        return LowerAwait(mark, group);
      case Mark::kRoles:
        return LowerRoles(mark, group);
      case Mark::kBarrier:
      case Mark::kSignal:
      case Mark::kWaitForSignal:
      case Mark::kTasks:
        return Nothing();
    }
  }

  Stmt LowerAwait(const Mark& mark, const Group& group) {
    const Assert check = mark.body;
    const Load counter = check.condition().children()[0];
    const Expr value = check.condition().children()[1];
    const int64_t size = crew_.TeamSize(mark.scope);
    Expr is_ready = MakeBool(store_, true);
    for (const int64_t waiter : crew_.Leaders(group.active, size)) {
      const Threads team = crew_.TeamAround(waiter, size);
      Threads steppers = variance_.SteppersOf(counter.buffer()) & team;
      if (steppers.none()) steppers.set(waiter);
      // One for each value that the counter may have.
      const Cuts cuts = variance_.Of(counter.buffer()) | crew_.Edges(steppers, team);
      for (const int64_t stepper : crew_.Leaders(steppers & (cuts | ~crew_.Between(steppers)), 1)) {
        is_ready =
            Apply(Op::kAnd, {is_ready, Gt(At(counter, Int(stepper)), At(value, Int(waiter)))});
      }
    }
    const Stmt await = check.With({is_ready, check.message()});
    return is_in_role_ ? Mark{.what = Mark::kAwait, .body = await}.Make(store_, 0) : await;
  }

  Stmt LowerRoles(const Mark& mark, const Group& group) {
    Nodes routines;
    is_in_role_ = true;
    for (const Stmt role : StatementsOf(mark.body)) routines.push_back(Lower(role, group));
    is_in_role_ = false;
    return Interleave(store_, routines);
  }

  Store& store_;
  Crew& crew_;
  const Variance variance_;
  const Stmt body_;
  // Of allocations, and of variables, on which threads disagree.
  NodeMap<Copies> copies_;
  bool is_in_role_ = false;
  std::optional<Refusal> refusal_;
};

}  // namespace

Stmt InLockstep(Stmt body, Crew& crew, std::optional<Refusal>& refusal) {
  Lockstep lockstep(body, crew);
  const Stmt lowered = lockstep.Run();
  refusal = lockstep.refusal();
  return lowered;
}

}  // namespace kiln::tiles
