// The host cannot see a kernel jump. So a jump sets a cell and ends its kernel, and what it would
// have skipped tests that cell.
#include "core/passes/gpu/host_jumps.h"

#include <algorithm>

#include "core/ir/builder.h"
#include "core/ir/launch.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/nests.h"

namespace kiln {
namespace {

// In order of how much each leaves.
enum Flow : uint8_t { kGoesOn, kContinues, kBreaks, kReturns };

bool Returns(Stmt statement) {
  bool found = false;
  Walk(statement, [&](Node node) {
    found |= node.Is<Return>();
    return node.Contains(Kind::kReturn) && !node.Is<Launch>();
  });
  return found;
}

bool Leaves(Stmt statement) { return Returns(statement) || LeavesStep(statement); }

class JumpRemover {
 public:
  JumpRemover(Function function, NeedsHost needs_host)
      : store_(function.store()),
        result_(function.type()),
        needs_host_(needs_host),
        flow_(MakeBuffer(store_, "flow", kIndexType, {MakeInt(store_, 1)})) {}

  Stmt Run(Stmt body) {
    const Stmt lowered = Lower(body, /*is_last=*/true);
    return Mentions(lowered, flow_) ? MakeSeq(store_, {MakeAllocate(flow_), Set(kGoesOn), lowered})
                                    : body;
  }

 private:
  Expr Current() const { return MakeLoad(flow_, {MakeInt(store_, 0)}); }
  Stmt Set(Flow flow) const {
    return MakeAssign(flow_, {MakeInt(store_, 0)}, MakeInt(store_, flow));
  }
  Stmt Forget(Flow flow) const { return MakeIf(Eq(Current(), int{flow}), Set(kGoesOn)); }

  // If nothing follows it in the function, it can return by ending its kernel.
  Stmt Lower(Stmt statement, bool is_last) {
    if (!statement.Contains(Kind::kJump) && !statement.Contains(Kind::kReturn)) return statement;
    if (statement.Is<Launch>()) return statement;
    if (!needs_host_(statement)) {
      return is_last || !Leaves(statement) ? statement : MakeLaunch({}, Exits(statement, false));
    }
    if (statement.Is<Seq>()) return LowerSequence(statement.children(), is_last);
    if (!statement.Is<If>() && Leaves(statement.children().back())) return LowerLoop(statement);
    return MapStatements(statement,
                         [&](Stmt inner) { return Lower(inner, is_last && statement.Is<If>()); });
  }

  Stmt LowerSequence(std::span<const Node> parts, bool is_last) {
    size_t hosted = parts.size();
    while (hosted > 0 && !needs_host_(parts[hosted - 1])) --hosted;
    Nodes statements;
    for (size_t i = 0; i < parts.size(); ++i) {
      const bool ends = is_last && (i >= hosted || i + 1 == parts.size());
      statements.push_back(Lower(parts[i], ends));
      if (ends || i + 1 == parts.size() || !Leaves(parts[i])) continue;
      statements.push_back(
          MakeIf(Eq(Current(), int{kGoesOn}), LowerSequence(parts.subspan(i + 1), is_last)));
      break;
    }
    return MakeSeq(store_, statements);
  }

  Stmt LowerLoop(Stmt loop) {
    Nodes statements, body;
    Expr condition;
    if (const For counted = loop.As<For>()) {
      const Expr zero = MakeInt(store_, 0);
      const Buffer counter = MakeBuffer(store_, "counter", kIndexType, {MakeInt(store_, 1)});
      statements = {MakeAllocate(counter), MakeAssign(counter, {zero}, zero)};
      condition = Lt(MakeLoad(counter, {zero}), counted.extent());
      body = {MakeLet(counted.var(), MakeLoad(counter, {zero})),
              MakeAssign(counter, {zero}, counted.var() + 1)};
    } else {
      condition = While(loop).condition();
    }
    body.insert(body.end(), {Lower(loop.children().back(), false), Forget(kContinues)});
    statements.push_back(
        While::Make(store_, {Both(Eq(Current(), int{kGoesOn}), condition), MakeSeq(store_, body)},
                    loop.origin()));
    statements.push_back(Forget(kBreaks));
    return MakeSeq(store_, statements);
  }

  Stmt Exits(Stmt statement, bool in_loop) {
    if (statement.Is<Return>()) return MakeSeq(store_, {Set(kReturns), statement});
    if (const Jump jump = statement.As<Jump>(); jump && !in_loop) {
      // A later return replaces this result.
      const Expr result = result_ == Type::kVoid ? Expr() : MakeNumber(store_, 0, result_);
      return MakeSeq(store_, {Set(jump.jump_kind() == JumpKind::kBreak ? kBreaks : kContinues),
                              Return::Make(store_, {result})});
    }
    in_loop |= statement.Is<For>() || statement.Is<While>();
    return MapStatements(statement, [&](Stmt inner) { return Exits(inner, in_loop); });
  }

  Store& store_;
  const Type result_;
  const NeedsHost needs_host_;
  const Buffer flow_;
};

}  // namespace

Stmt WithoutHostJumps(Function function, NeedsHost needs_host) {
  return JumpRemover(function, needs_host).Run(function.body());
}

}  // namespace kiln
