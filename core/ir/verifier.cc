#include "core/ir/verifier.h"

#include "core/ir/traversal.h"
#include "core/ir/verdict.h"

namespace kiln {
namespace {

// A bracket holds up to one operator of each precedence, and a statement up to three nodes.
constexpr uint32_t kMaxNesting = 2 * kMaxBracketNesting + 3 * kMaxStatementNesting;

void VerifyLimits(Node root, Verdict& verdict) {
  const std::string_view counted = root.Contains(Kind::kInvoke) ? ", counting calls in full" : "";
  verdict.Require(root.tree_size() <= kMaxNodes, ErrorCode::kLimit,
                  "the source exceeds the limit of ", kMaxNodes, " nodes", counted);
  verdict.Require(root.nesting() <= kMaxNesting, ErrorCode::kLimit,
                  "the source exceeds the limit of ", kMaxBracketNesting, " nested brackets or ",
                  kMaxStatementNesting, " nested statements", counted);
}

void VerifyNames(Module module, Verdict& verdict) {
  absl::flat_hash_set<std::string_view> names;
  for (const Function function : module.functions()) {
    verdict.Locate(function);
    verdict.Require(names.insert(function.name()).second, ErrorCode::kRedefinition,
                    "two functions are named '", function.name(), "'");
  }
}

}  // namespace

std::optional<Violation> Verify(Node root, Provenance provenance) {
  Verdict verdict(provenance);
  verdict.Locate(root);
  verdict.Require(root.Is<Module>() || root.Is<Function>(), ErrorCode::kMalformed,
                  "expected a module or a function");
  if (verdict.is_input()) VerifyLimits(root, verdict);
  VerifyNodes(root, verdict);
  if (verdict.ok() && root.Is<Module>()) VerifyNames(root, verdict);
  Walk(root, [&](Node node) {
    if (node.Is<Function>() && verdict.ok()) VerifyScopes(node, verdict);
    return verdict.ok() && node.Contains(node.Is<Function>() ? Kind::kInvoke : Kind::kFunction);
  });
  return verdict.violation();
}

}  // namespace kiln
