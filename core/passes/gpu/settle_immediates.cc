#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/ptx.h"
#include "core/ir/statements.h"
#include "core/ir/traversal.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

// In all the copies that one function gets.
constexpr int64_t kMaxCopiedNodes = 200'000;

absl::Status CheckImmediates(Node node) {
  return AsCall(node, Op::kPtx) ? ptx::CheckImmediates(node, /*is_final=*/true) : absl::OkStatus();
}

bool IsUnsettled(Node root) {
  return Any(root, [](Node node) { return !CheckImmediates(node).ok(); });
}

// From the outside in, since an inner loop's extent may follow an outer loop's variable.
Stmt Unroll(Stmt node, int64_t& budget) {
  if (!node.has_effect()) return node;
  const For loop = node.As<For>();
  const bool unrolls = loop && loop.loop_kind() == LoopKind::kUnrolled && IsUnsettled(loop);
  const std::optional<int64_t> count =
      unrolls ? ConstantInt(FoldToConstant(loop.extent())) : std::nullopt;
  if (!count || *count > budget / loop.body().tree_size()) {
    return MapStatements(node, [&](Stmt inner) { return Unroll(inner, budget); });
  }
  Nodes copies;
  for (int64_t i = 0; i < *count; ++i) {
    budget -= loop.body().tree_size();
    copies.push_back(
        Unroll(Instantiate(loop.body(), loop.var(), MakeInt(node.store(), i)), budget));
  }
  return MakeSeq(node.store(), copies);
}

}  // namespace

Function SettleImmediates(Function function, const PassOptions& options) {
  if (!IsUnsettled(function)) return function;
  int64_t budget = kMaxCopiedNodes;
  function = SimplifyFunction(WithBody(function, Unroll(function.body(), budget)), options);
  for (const Evaluate statement : Collect<Evaluate>(function)) {
    const absl::Status fits = CheckImmediates(statement.value());
    if (fits.ok()) continue;
    options.refusals->push_back({statement.origin(), std::string(fits.message())});
    break;
  }
  return function;
}

}  // namespace kiln
