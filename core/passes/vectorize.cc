#include <algorithm>

#include "core/analysis/cost.h"
#include "core/analysis/simplifier.h"
#include "core/ir/builder.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

// Lanes run in lockstep, and cannot share a place to store to.
bool CanRunAsLanes(Stmt body, Var var) {
  bool can = !body.has_effect();
  Walk(body, [&](Node node) {
    if (const Assign assign = node.As<Assign>()) {
      can &= std::ranges::any_of(assign.indices(), [&](Expr i) { return Mentions(i, var); });
    } else if (node.Is<AnyStmt>()) {
      can &= node.Is<Seq>() || node.Is<Let>() || node.Is<If>() || node.Is<Evaluate>();
    }
    return can && node.Is<AnyStmt>();
  });
  return can;
}

class Vectorizer {
 public:
  Vectorizer(Function function, const CpuTarget& target)
      : store_(function.store()), simplifier_(function), target_(target) {}

  Stmt Run(Stmt statement) {
    const For loop = statement.As<For>();
    if (loop) simplifier_.SetRange(loop.var(), loop.extent());
    statement = MapChildren(statement,
                            [&](Node child) { return child.Is<AnyStmt>() ? Run(child) : child; });
    return loop && loop.loop_kind() == LoopKind::kVectorized ? Vectorize(statement) : statement;
  }

 private:
  Stmt Vectorize(For loop) {
    const Stmt body = loop.body();
    const int64_t lanes = ConstantInt(FindAnnotation(loop.annotations(), kLanesKey))
                              .value_or(NaturalLanes(body, target_.vector_bytes));
    if (!CanRunAsLanes(body, loop.var())) return MakeFor(loop.var(), loop.extent(), body);

    const std::vector<Buffer> buffers = Collect<Buffer>(body);
    const bool in_registers = std::ranges::any_of(
        buffers, [](Buffer buffer) { return buffer.scope() == kRegisterScope; });
    const bool can_mask = std::ranges::all_of(
        buffers, [&](Buffer buffer) { return Bytes(buffer.type()) >= target_.min_masked_bytes; });

    const Expr extent = Max(loop.extent(), 0);
    const Expr whole = simplifier_.SimplifyIndex(FloorDiv(extent, lanes));
    const Expr rest = simplifier_.SimplifyIndex(FloorMod(extent, lanes));
    const auto steps = [&](Expr first, Expr count, LoopKind kind, Expr limit = {}) {
      const Var lane = MakeVar(store_, "lane");
      const Stmt step = Instantiate(body, loop.var(), first + lane);
      return MakeFor(lane, count, limit ? MakeIf(Lt(lane, limit), step) : step, kind);
    };

    Nodes parts;
    if (ConstantInt(whole) != 0) {
      const Var vector = MakeVar(store_, loop.var().name());
      parts.push_back(MakeFor(vector, whole,
                              steps(vector * lanes, Like(rest, lanes), LoopKind::kLanes),
                              in_registers ? LoopKind::kUnrolled : LoopKind::kSerial));
    }
    if (rest.Is<Constant>()) {
      if (ConstantInt(rest) != 0) parts.push_back(steps(whole * lanes, rest, LoopKind::kLanes));
    } else if (can_mask || in_registers) {
      parts.push_back(
          MakeIf(Gt(rest, 0), steps(whole * lanes, Like(rest, lanes), LoopKind::kLanes, rest)));
    } else {
      parts.push_back(steps(whole * lanes, rest, LoopKind::kSerial));
    }
    return MakeSeq(store_, parts);
  }

  Store& store_;
  Simplifier simplifier_;
  const CpuTarget& target_;
};

}  // namespace

Function VectorizeLoops(Function function, const PassOptions& options) {
  return WithBody(function, Vectorizer(function, options.target).Run(function.body()));
}

}  // namespace kiln
