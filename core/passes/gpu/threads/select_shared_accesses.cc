// Picks cp.async and ldmatrix, which need the final place of each element in shared memory.
#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "core/gpu_code.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/instructions.h"
#include "core/passes/gpu/nests.h"
#include "core/passes/gpu/threads/steps.h"

namespace kiln {
namespace {

// A vectorized loop around an asynchronous store, or such a store alone.
class AsyncCopy {
 public:
  AsyncCopy(Simplifier& simplifier, const NodeSet& views, Stmt statement)
      : store_(statement.store()), simplifier_(simplifier), views_(views), body_(statement) {
    if (const For loop = statement.As<For>()) {
      lane_ = loop.var();
      lanes_ = ConstantInt(loop.extent()).value_or(0);
      body_ = loop.body();
    }
  }

  // Null unless the lanes provably are aligned neighbours, for which each condition is the same.
  Stmt AsInstructions() {
    Expr guard;
    for (If branch; (branch = body_.As<If>()) && !branch.else_body(); body_ = branch.then_body()) {
      guard = Both(guard, branch.condition());
    }
    const Assign assign = body_.As<Assign>();
    if (!assign || !AsCall(assign.value(), Op::kAsyncValue) || assign.may_fault() || lanes_ < 1 ||
        lanes_ > kMaxAccessBytes) {
      return {};
    }
    const auto [source, condition] = FetchOf(assign.value().children()[0]);
    if (!source || source.buffer().scope() != kGlobalScope ||
        !IsSharedScope(assign.buffer().scope()) || !IsUniform(guard) || !IsUniform(condition)) {
      return {};
    }
    const int64_t width =
        WidthOf(source, WidthOf(assign, std::gcd(lanes_, kMaxAccessBytes / Bytes(source.type()))));
    const int64_t bytes = width * Bytes(source.type());
    if (bytes < kMinAsyncBytes) return {};
    Nodes copies;
    for (int64_t first = 0; first < lanes_; first += width) {
      Nodes operands = {At(AddressOfElement(assign), first), At(AddressOfElement(source), first),
                        MakeInt(store_, bytes, Type::kInt32)};
      if (condition) {
        operands.push_back(Select(At(condition, 0), MakeInt(store_, bytes, Type::kUInt32),
                                  MakeInt(store_, 0, Type::kUInt32)));
      }
      copies.push_back(MakePtx(store_, AsyncCopyInstruction(bytes), operands, assign.origin()));
    }
    return guard ? MakeIf(At(guard, 0), MakeSeq(store_, copies)) : MakeSeq(store_, copies);
  }

 private:
  Expr At(Expr value, int64_t lane) const {
    return lane_ ? Substitute(value, lane_, MakeInt(store_, lane)) : value;
  }

  bool IsUniform(Expr condition) {
    if (!condition || !lane_) return true;
    return std::ranges::all_of(Conjuncts(condition), [&](Expr part) {
      if (!Mentions(part, lane_)) return true;
      const bool is_below = AsCall(part, Op::kLt) || AsCall(part, Op::kGe);
      if (!is_below && !AsCall(part, Op::kGt) && !AsCall(part, Op::kLe)) return false;
      const auto gap =
          simplifier_.Difference(part.children()[!is_below], part.children()[is_below]);
      return gap &&
             !Mentions(simplifier_.SimplifyIndex(FloorDiv(gap->ToExpr(store_), lanes_)), lane_);
    });
  }

  // How many elements, up to `most`, one instruction may move.
  int64_t WidthOf(Node access, int64_t most) {
    if (views_.contains(access.children()[0])) return 1;
    Polynomial start = simplifier_.Offset(access.children()[0], IndicesOf(access));
    if (lane_ && start.Slope(lane_) != Polynomial(1)) return 1;
    return KnownFactor(lane_ ? start - Polynomial(lane_) : start, most);
  }

  Store& store_;
  Simplifier& simplifier_;
  const NodeSet& views_;
  Stmt body_;
  Var lane_;
  int64_t lanes_ = 1;
};

Stmt Ldmatrix(Evaluate statement, const NodeSet& views, const PassOptions& options) {
  const std::span<const Node> args = statement.value().children(), registers = args.subspan(3);
  const Load first = args[1];
  if (!IsSharedScope(first.buffer().scope()) && !views.contains(first.buffer())) {
    options.refusals->push_back(
        {statement.origin(),
         "ldmatrix reads shared memory, which its own launch must have filled"});
  }
  const std::string name = absl::StrCat("ldmatrix.sync.aligned.m8n8.x", registers.size(),
                                        ConstantInt(args[0]) != 0 ? ".trans" : "", ".shared.b16");
  Nodes operands(registers.begin(), registers.end());
  operands.push_back(AddressOfElement(first));
  const Expr end = Load(args[2]).indices().back();
  return MakeSeq(first.store(), {end.may_fault() ? MakeEvaluate(end, statement.origin()) : Stmt(),
                                 MakePtx(first.store(), name, operands, statement.origin())});
}

}  // namespace

Stmt SelectSharedAccesses(Simplifier& simplifier, const NodeSet& views, Stmt body,
                          const PassOptions& options) {
  const auto is_async = [](Node node) { return static_cast<bool>(AsCall(node, Op::kAsyncValue)); };
  if (!Any(body, [&](Node node) { return is_async(node) || AsCall(node, Op::kLoadRows); }))
    return body;
  SetRanges(simplifier, body);
  return Rewrite(
      body,
      [&](Node node) -> Node {
        if (AsEvaluated(node, Op::kLoadRows)) return Ldmatrix(node, views, options);
        const bool is_vector = node.Is<For>() && For(node).loop_kind() == LoopKind::kVectorized;
        if (!is_vector && !node.Is<Assign>()) return {};
        if (const Stmt copy = AsyncCopy(simplifier, views, node).AsInstructions()) return copy;
        if (node.has_effect()) return {};
        // A copy that is done at once is also done by its wait.
        return Rewrite(node, [&](Node part) { return is_async(part) ? part.children()[0] : part; });
      },
      [&](Node node) -> Node {
        if (is_async(node)) return node.children()[0];
        return node.Is<Seq>() ? MakeSeq(node.store(), node.children()) : node;
      });
}

}  // namespace kiln
