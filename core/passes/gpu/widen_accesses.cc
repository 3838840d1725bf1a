// A GPU has no vector arithmetic, only wide loads and stores. So a vectorized loop loads into
// locals, runs its steps unrolled, and stores from locals.
#include <algorithm>
#include <bit>

#include "core/ir/statements.h"
#include "core/passes/gpu/nests.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

constexpr int64_t kMaxLanesWidened = 64;

bool IsLocal(Buffer buffer) { return buffer.scope() == kLocalScope; }

// What holds throughout a function.
struct Memory {
  Simplifier simplifier;
  NodeSet parameters;
  bool may_overlap;
  // In bytes, of views and pointer variables. Other storage is aligned for any access.
  NodeMap<int64_t> alignments;

  int64_t AlignmentOf(Node name) const {
    return alignments.contains(name) ? alignments.at(name) : kMaxAccessBytes;
  }

  int64_t AlignmentAt(Expr pointer) {
    const std::span<const Node> parts = pointer.children();
    if (pointer.Is<Var>()) return AlignmentOf(pointer);
    if (pointer.Is<Storage>()) return AlignmentOf(parts[0]);
    if (pointer.Is<Address>()) {
      return KnownFactor(simplifier.Index(parts[1]) * Bytes(parts[0].type()),
                         AlignmentOf(parts[0]));
    }
    if (AsCall(pointer, Op::kAddBytes)) {
      return KnownFactor(simplifier.Index(parts[1]), AlignmentAt(parts[0]));
    }
    return AsCall(pointer, Op::kReinterpret) && parts[0].type().is_pointer() ? AlignmentAt(parts[0])
                                                                             : 1;
  }

  bool MayAlias(Node a, Node b) const {
    return a == b || alignments.contains(a) || alignments.contains(b) ||
           (may_overlap && parameters.contains(a) && parameters.contains(b));
  }
};

class LoopWidener {
 public:
  LoopWidener(Memory& memory, For loop)
      : store_(loop.store()),
        memory_(memory),
        simplifier_(memory.simplifier),
        loop_(loop),
        lane_(loop.var()),
        lanes_(*ConstantInt(loop.extent())),
        inner_(BoundIn(loop.body())) {}

  Stmt Run() {
    const Stmt body = WithUniformConditions(loop_.body());
    Survey(body, {});
    NodeMap<Node> staged;
    Nodes before, after;
    for (size_t i = 0; i < accesses_.size(); ++i) {
      const Access& access = accesses_[i];
      if (staged.contains(access.node) || !CanMove(i)) continue;
      if (const Buffer stage = Stage(access, before, after)) staged[access.node] = stage;
    }
    if (staged.empty()) return Unrolled(loop_.body());
    const auto restage = [&](auto& self, Node root) -> Node {
      return Rewrite(
          root,
          [&](Node node) -> Node {
            const auto stage = staged.find(node);
            if (stage == staged.end()) return {};
            if (node.Is<Load>()) return MakeLoad(stage->second, {lane_});
            return MakeAssign(stage->second, {lane_}, self(self, Assign(node).value()),
                              node.origin());
          },
          [](Node node) { return node; });
    };
    before.push_back(Unrolled(restage(restage, body)));
    before.insert(before.end(), after.begin(), after.end());
    const Stmt wide = MakeSeq(store_, before);
    if (!is_regular_) return wide;
    const auto indexes_local = [&](Node node) {
      return IsAccess(node) && IsLocal(node.children()[0]) && Mentions(node.children()[1], lane_);
    };
    const Stmt narrow = Any(loop_, indexes_local)
                            ? Unrolled(loop_.body())
                            : Annotate(MakeFor(lane_, loop_.extent(), loop_.body()), kRolledKey,
                                       MakeBool(store_, true));
    return MakeIf(is_regular_, wide, Instantiate(narrow));
  }

 private:
  struct Access {
    Node node;
    // When it happens, if not always.
    Expr condition;
    uint32_t origin;
  };

  Stmt Unrolled(Stmt body) const {
    // Around an invariant guard, NVRTC unrolls too late to keep the locals in registers.
    if (const If guard = body.As<If>(); guard && !guard.else_body() &&
                                        !guard.condition().has_load() &&
                                        IsInvariant(guard.condition())) {
      return MakeIf(guard.condition(), Unrolled(guard.then_body()));
    }
    return MakeFor(lane_, loop_.extent(), body, LoopKind::kUnrolled);
  }
  Expr AtLane(Expr expr, int64_t lane) const {
    return Substitute(expr, lane_, MakeInt(store_, lane));
  }
  bool IsInvariant(Expr expr) const {
    return !Mentions(expr, lane_) && !MentionsOneOf(expr, inner_);
  }

  void Require(Expr condition) {
    condition = simplifier_.Simplify(condition);
    if (ConstantInt(condition) != 1 && required_.insert(condition).second) {
      is_regular_ = Both(is_regular_, condition);
    }
  }

  bool MovesSteadily(Expr index) {
    return !index.has_load() && Mentions(index, lane_) && !MentionsOneOf(index, inner_) &&
           simplifier_.Index(index).Slope(lane_).value_or(0).AsConstant().value_or(0) != 0;
  }

  // In the wide form, each bound on an access holds in all lanes or in none, and checks pass.
  Stmt WithUniformConditions(Stmt body) {
    NodeSet guards;
    Walk(body, [&](Node node) {
      if (!node.Is<If>() && !(IsLazy(node) && node.has_load())) return true;
      Walk(node.children()[0],
           [&](Node part) { return guards.insert(part), IsLazy(part) || AsCall(part, Op::kNot); });
      return true;
    });
    return Rewrite(body, [&](Node node) -> Node {
      const std::span<const Node> args = node.children();
      if (AsCall(node, Op::kCheckedIndex) && MovesSteadily(args[0]) && IsInvariant(args[1]) &&
          !args[1].has_load()) {
        for (const int64_t lane : {int64_t{0}, lanes_ - 1}) {
          Require(Ge(AtLane(args[0], lane), 0));
          Require(Lt(AtLane(args[0], lane), args[1]));
        }
        return args[0];
      }
      const bool is_below = AsCall(node, Op::kLt) || AsCall(node, Op::kGe);
      if ((!is_below && !AsCall(node, Op::kGt) && !AsCall(node, Op::kLe)) ||
          !guards.contains(node)) {
        return node;
      }
      const std::optional<Polynomial> gap = simplifier_.Difference(args[!is_below], args[is_below]);
      const Expr distance = gap                            ? gap->ToExpr(store_)
                            : args[0].type() == kIndexType ? args[!is_below] - args[is_below]
                                                           : Expr();
      if (!distance || !MovesSteadily(distance)) return node;
      if (Mentions(simplifier_.SimplifyIndex(FloorDiv(distance, lanes_)), lane_)) {
        Require(Eq(AtLane(node, 0), AtLane(node, lanes_ - 1)));
      }
      return AtLane(node, 0);
    });
  }

  // Lists accesses in the order in which a step makes them.
  void Survey(Node node, Expr condition) {
    if (!node || (!node.has_load() && !node.Is<AnyStmt>()) || node.Is<Buffer>() ||
        !surveyed_.insert({node, condition}).second) {
      return;
    }
    if (node.Is<AnyStmt>()) origin_ = node.origin();
    const std::span<const Node> parts = node.children();
    for (size_t i = 0; i < parts.size(); ++i) {
      Expr inner = condition;
      if (i > 0 && (node.Is<If>() || IsLazy(node))) {
        const bool if_true = i == 1 && !AsCall(node, Op::kOr);
        inner = Both(condition, if_true ? parts[0] : Apply(Op::kNot, {parts[0]}));
      }
      Survey(parts[i], inner);
    }
    if (IsAccess(node)) accesses_.push_back({node, condition, origin_});
  }

  // A load moves before the loop, and a store after it.
  bool CanMove(size_t i) const {
    const auto& [node, condition, origin] = accesses_[i];
    if (IsLocal(node.children()[0]) || MentionsOneOf(node.children()[1], inner_) ||
        (condition && (condition.has_load() || !IsInvariant(condition)))) {
      return false;
    }
    for (size_t j = 0; j < accesses_.size(); ++j) {
      const Node other = accesses_[j].node;
      const bool aliases = memory_.MayAlias(node.children()[0], other.children()[0]);
      if (other == node && j != i && (condition || node.Is<Assign>())) return false;
      if (other == node && j > i &&
          std::ranges::any_of(std::span(accesses_).subspan(i, j - i), [&](const Access& between) {
            return between.node.Is<Assign>() &&
                   memory_.MayAlias(node.children()[0], between.node.children()[0]);
          })) {
        return false;
      }
      if (node.Is<Load>() ? aliases && j < i && other.Is<Assign>() : aliases && j > i) return false;
      if (other.Is<Assign>() && Mentions(node.children()[1], other.children()[0])) return false;
    }
    return true;
  }

  // The local that stands for the lanes' elements, or null if they are not neighbours.
  Buffer Stage(const Access& access, Nodes& before, Nodes& after) {
    const Buffer buffer = access.node.children()[0];
    const Polynomial index = simplifier_.Index(access.node.children()[1]);
    if (index.Slope(lane_) != Polynomial(1)) return {};
    const Polynomial base = index - Polynomial(lane_);
    int64_t width = std::min(lanes_ & -lanes_, memory_.AlignmentOf(buffer) / Bytes(buffer.type()));
    if (width < 2) return {};
    // A size that comes at run time is usually round, so that is worth a test.
    Polynomial constant, symbolic;
    for (const Polynomial::Term& term : base.terms()) {
      const bool is_size = std::ranges::any_of(term.factors, [&](Expr atom) {
        return !atom.has_load() && MentionsOneOf(atom, memory_.parameters);
      });
      (is_size ? symbolic : constant) = (is_size ? symbolic : constant) + Polynomial(term);
    }
    width = KnownFactor(constant, width);
    if (width < 2) return {};
    if (KnownFactor(symbolic, width) < width) {
      const Expr rest = symbolic.ToExpr(store_);
      if (rest.has_load() || rest.may_fault()) return {};
      Require(Eq(rest & (width - 1), 0));
    }

    const Buffer stage =
        MakeBuffer(store_, buffer.name(), buffer.type(), {loop_.extent()}, kLocalScope);
    Nodes copies;
    for (int64_t first = 0; first < lanes_; first += width) {
      const Var lane = MakeVar(store_, "lane");
      const Expr far = (base + first + Polynomial(lane)).ToExpr(store_), near = lane + first;
      const Stmt copy = access.node.Is<Load>()
                            ? MakeAssign(stage, {near}, MakeLoad(buffer, {far}), access.origin)
                            : MakeAssign(buffer, {far}, MakeLoad(stage, {near}), access.origin);
      copies.push_back(MakeFor(lane, MakeInt(store_, width), copy, LoopKind::kLanes));
    }
    const Stmt all = MakeSeq(store_, copies);
    before.push_back(MakeAllocate(stage));
    (access.node.Is<Load>() ? before : after)
        .push_back(access.condition ? MakeIf(access.condition, all) : all);
    return stage;
  }

  Store& store_;
  Memory& memory_;
  Simplifier& simplifier_;
  const For loop_;
  const Var lane_;
  const int64_t lanes_;
  const NodeSet inner_;
  // When the wide form is right, if not always.
  Expr is_regular_;
  NodeSet required_;
  std::vector<Access> accesses_;
  absl::flat_hash_set<std::pair<Node, Node>> surveyed_;
  uint32_t origin_ = 0;
};

bool IsStraight(Stmt body) {
  constexpr uint32_t kMaxDepth = 256;
  return !body.has_effect() && body.depth() <= kMaxDepth && !Any(body, [](Node node) {
    return node.Is<AnyStmt>() && !node.Is<Seq>() && !node.Is<If>() && !node.Is<Assign>() &&
           !node.Is<Let>();
  });
}

Stmt Widen(Memory& memory, Stmt statement) {
  if ((statement.Is<View>() || statement.Is<Let>()) &&
      statement.children()[0].type().is_pointer()) {
    const int64_t alignment = memory.AlignmentAt(statement.children()[0]);
    memory.alignments[statement.children()[1]] = alignment;
  }
  const For loop = statement.As<For>();
  if (loop) memory.simplifier.SetRange(loop.var(), loop.extent());
  statement = MapStatements(statement, [&](Stmt inner) { return Widen(memory, inner); });
  if (!loop || loop.loop_kind() != LoopKind::kVectorized) return statement;
  const Stmt body = For(statement).body();
  const int64_t lanes = ConstantInt(loop.extent()).value_or(0);
  if (lanes < 1 || lanes > kMaxLanesWidened) return MakeFor(loop.var(), loop.extent(), body);
  if (!IsStraight(body)) return MakeFor(loop.var(), loop.extent(), body, LoopKind::kUnrolled);
  return LoopWidener(memory, statement).Run();
}

}  // namespace

Function WidenAccesses(Function function, const PassOptions& /*options*/) {
  Memory memory = {.simplifier = Simplifier(function), .may_overlap = !IsNoalias(function)};
  memory.parameters.insert(function.parameters().begin(), function.parameters().end());
  memory.parameters.insert(function.symbols().begin(), function.symbols().end());
  return WithBody(function, Widen(memory, function.body()));
}

}  // namespace kiln
