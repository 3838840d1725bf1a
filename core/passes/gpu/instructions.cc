#include "core/passes/gpu/instructions.h"

#include <algorithm>

#include "core/gpu_code.h"
#include "core/gpu_target.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/statements.h"

namespace kiln {

bool IsWarpOperator(Node node) {
  constexpr Op kAll[] = {Op::kFillFragment, Op::kLoadMatrix, Op::kStoreMatrix, Op::kMmaSync,
                         Op::kMmaFill,      Op::kMmaStore,   Op::kLegacyMma,   Op::kLegacyLdmatrix};
  return node.Is<Call>() && std::ranges::count(kAll, Call(node).op()) != 0;
}

bool IsMma(Node node) { return InstructionOf(node).starts_with("mma."); }

Stmt OverThreads(std::string_view tag, Var var, Expr extent, Stmt body) {
  For::Fields fields = For(MakeFor(var, extent, body, LoopKind::kThreadBound)).fields();
  fields.thread = tag;
  return For::Make(var.store(), fields);
}

Stmt AlignRows(Buffer buffer, int64_t factor, int64_t offset) {
  if (!IsSharedScope(buffer.scope()) || buffer.shape().size() < 2) return {};
  Store& store = buffer.store();
  const Expr element = MakeLoad(buffer, Nodes(buffer.shape().size(), MakeInt(store, 0)));
  return MakeEvaluate(
      Apply(Op::kAlignRows, {element, MakeInt(store, factor), MakeInt(store, offset)}));
}

bool IsWholeVectors(Simplifier& simplifier, Expr count, Type type) {
  return simplifier.Index(WithoutChecks(count)).Divide({{}, kMaxAccessBytes / Bytes(type)}).rest ==
         0;
}

Fetch FetchOf(Expr value) {
  if (!AsCall(value, Op::kIfThenElse) && !AsCall(value, Op::kSelect)) return {value.As<Load>()};
  const std::span<const Node> args = value.children();
  if (!args[2].Is<Constant>() || Constant(args[2]).bits() != 0) return {};
  const Fetch inner = FetchOf(args[1]);
  return {inner.source, Both(args[0], inner.condition)};
}

Stmt CommitCopies(Store& store) { return MakeEvaluate(*BuildCall(store, Op::kCopyCommit, {})); }

Stmt WaitForCopies(Store& store, int64_t groups) {
  return MakeEvaluate(*BuildCall(store, Op::kCopyWait, {MakeInt(store, groups, Type::kInt32)}));
}

bool IsWaitForCopies(Stmt statement) {
  return statement.Is<Evaluate>() &&
         InstructionOf(Evaluate(statement).value()).starts_with("cp.async.wait_");
}

std::vector<int64_t> IntegersOf(Node datum) {
  std::vector<int64_t> numbers;
  for (const Node item : datum.Is<Tuple>() ? Tuple(datum).items() : std::span<const Node>()) {
    if (!ConstantInt(item)) return {};
    numbers.push_back(*ConstantInt(item));
  }
  return numbers;
}

}  // namespace kiln
