#include "core/passes/gpu/threads/divergence.h"

#include <algorithm>
#include <ranges>

#include "core/gpu_target.h"
#include "core/ir/builder.h"
#include "core/ir/launch.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/nests.h"

namespace kiln {
namespace {

// A shuffle that has no line is one that reduces across threads.
bool IsCollective(Stmt statement) {
  return IsBlockBarrier(statement) ||
         (statement.Is<Let>() && statement.origin() == 0 && IsGpuCall(Let(statement).value()));
}

// What stands for a loop's condition and its jumps, in each thread.
struct LoopFlags {
  Stmt WithoutJumps(Stmt statement) const {
    Store& store = statement.store();
    if (const Jump jump = statement.As<Jump>()) {
      const auto clear = [&](Load flag) { return AssignElement(flag, MakeBool(store, false)); };
      return MakeSeq(
          store, {clear(in_step), jump.jump_kind() == JumpKind::kBreak ? clear(in_loop) : Stmt()});
    }
    if (!LeavesStep(statement)) return statement;
    if (!statement.Is<Seq>()) {
      return MapStatements(statement, [&](Stmt inner) { return WithoutJumps(inner); });
    }
    Stmt rest;
    for (const Stmt part : std::views::reverse(statement.children())) {
      if (rest && LeavesStep(part)) rest = MakeIf(in_step, rest);
      rest = MakeSeq(store, {WithoutJumps(part), rest});
    }
    return rest;
  }

  Load in_loop, in_step;
};

class Converger {
 public:
  Converger(Simplifier& simplifier, Divergence& divergence)
      : store_(simplifier.store()), simplifier_(simplifier), divergence_(divergence) {}

  // From the outside in, since a guard makes the values under it differ among threads.
  Stmt Converge(Stmt statement) {
    if (!statement.has_effect() || !Any(statement, IsCollective)) return statement;
    if (IsDivergentBranch(statement)) return OpenBranch(statement);
    if ((statement.Is<For>() || statement.Is<While>()) && NeedsVote(statement)) {
      return WithVote(statement);
    }
    return MapStatements(statement, [&](Stmt inner) { return Converge(inner); });
  }

 private:
  bool IsDivergentBranch(Node node) const {
    return node.Is<If>() && divergence_.Reaches(If(node).condition());
  }

  bool NeedsVote(Stmt loop) const {
    const Stmt body = loop.children().back();
    // A continue would skip the barrier that a while's condition waits behind.
    bool needs = loop.Is<For>() ? divergence_.Reaches(For(loop).extent())
                                : divergence_.Reaches(While(loop).condition()) ||
                                      JumpsOut(body, JumpKind::kContinue);
    Walk(body, [&](Node node) {
      if (!LeavesStep(node)) return false;
      needs |= IsDivergentBranch(node);
      return true;
    });
    return needs;
  }

  // An idle thread takes no break, so it must not vote for a while that only a break ends.
  static Stmt OpenArm(Expr holds, Stmt arm) {
    arm = Rewrite(arm, [&](Node node) -> Node {
      const While loop = node.As<While>();
      if (!loop || !Any(loop, IsCollective)) return node;
      return loop.With({Both(holds, loop.condition()), loop.body()});
    });
    return GuardAround(holds, arm, IsCollective, [&](Expr) { return holds; });
  }

  Stmt OpenBranch(If branch) {
    const Var holds = MakeVar(store_, "holds", Type::kBool);
    const Stmt otherwise = branch.else_body();
    const Stmt opened =
        MakeSeq(store_, {MakeLet(holds, branch.condition(), branch.origin()),
                         OpenArm(holds, branch.then_body()),
                         otherwise ? OpenArm(Apply(Op::kNot, {holds}), otherwise) : Stmt()});
    divergence_.Learn(opened);
    return Converge(opened);
  }

  // The loop goes on for as long as any thread has a step left.
  Stmt WithVote(Stmt loop) {
    Nodes statements;
    const auto declare = [&](std::string_view name) {
      const Buffer flag = MakeBuffer(store_, name, Type::kBool, {}, kLocalScope);
      statements.push_back(MakeAllocate(flag));
      return MakeLoad(flag, {});
    };
    const LoopFlags flags = {declare("in_loop"), declare("in_step")};
    const Expr always = MakeBool(store_, true);
    statements.push_back(AssignElement(flags.in_loop, always));
    const For counted = loop.As<For>();
    const Var count = MakeVar(store_, "count"), any = MakeVar(store_, "any");
    if (counted) statements.push_back(MakeLet(count, counted.extent(), loop.origin()));
    const Expr has_step = counted ? Lt(counted.var(), count) : While(loop).condition();
    const Stmt step = MakeSeq(
        store_, {AssignElement(flags.in_loop, Both(flags.in_loop, has_step), loop.origin()),
                 MakeLet(any, Apply(Op::kSyncOr, {flags.in_loop}), loop.origin()),
                 MakeIf(Eq(any, 0), MakeJump(store_, JumpKind::kBreak)),
                 AssignElement(flags.in_step, flags.in_loop),
                 Converge(MakeIf(flags.in_step, flags.WithoutJumps(loop.children().back())))});
    if (counted) {
      const int64_t most = std::max<int64_t>(simplifier_.Bounds(counted.extent()).high, 0);
      statements.push_back(MakeFor(counted.var(), MakeInt(store_, most), step));
    } else {
      statements.push_back(While(loop).With({always, step}));
    }
    return MakeSeq(store_, statements);
  }

  Store& store_;
  Simplifier& simplifier_;
  Divergence& divergence_;
};

}  // namespace

void Divergence::Learn(Stmt statement) {
  Walk(statement, [&](Node node) {
    if (const Let let = node.As<Let>(); let && Reaches(let.value())) names_.insert(let.var());
    if (const For loop = node.As<For>(); loop && Reaches(loop.extent())) names_.insert(loop.var());
    return node.Is<AnyStmt>();
  });
}

bool Divergence::Reaches(Expr value) const {
  return value.has_effect() || Any(value, [&](Node node) {
           return names_.contains(node) || IsGpuCall(node) ||
                  (node.Is<Buffer>() && Buffer(node).scope() == kLocalScope);
         });
}

Stmt GuardAround(Expr condition, Stmt body, absl::FunctionRef<bool(Stmt)> exempt,
                 absl::FunctionRef<Expr(Expr)> is_needed) {
  const auto holds_exempt = [&](Stmt statement) {
    return Any(statement, [&](Node node) { return node.Is<AnyStmt>() && exempt(node); });
  };
  if (!holds_exempt(body)) return MakeIf(condition, body);
  if (exempt(body)) return body;
  const auto guarded = [&](Expr value) {
    const bool is_harmless = (!value.has_load() && !value.may_fault()) || value.type().is_pointer();
    return is_harmless ? value : Select(is_needed(value), value, Like(value, 0));
  };
  if (!body.Is<Seq>()) {
    return MapChildren(body, [&](Node child) {
      return child.Is<AnyStmt>() ? GuardAround(condition, child, exempt, is_needed)
                                 : guarded(child);
    });
  }
  Nodes statements, run;
  const auto end_run = [&] {
    if (!run.empty()) statements.push_back(MakeIf(condition, MakeSeq(body.store(), run)));
    run.clear();
  };
  for (const Stmt statement : body.children()) {
    if (!statement.Is<AnyDeclaration>() && !holds_exempt(statement)) {
      run.push_back(statement);
      continue;
    }
    end_run();
    if (const Let let = statement.As<Let>(); let && !exempt(let)) {
      statements.push_back(let.With({.value = guarded(let.value()), .var = let.var()}));
    } else {
      statements.push_back(statement.Is<AnyDeclaration>()
                               ? statement
                               : GuardAround(condition, statement, exempt, is_needed));
    }
  }
  end_run();
  return MakeSeq(body.store(), statements);
}

Stmt ConvergeAtBarriers(Simplifier& simplifier, Divergence& divergence, Stmt body) {
  return Converger(simplifier, divergence).Converge(body);
}

}  // namespace kiln
