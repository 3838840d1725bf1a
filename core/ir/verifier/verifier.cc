#include "core/ir/verifier.h"

#include "core/ir/traversal.h"
#include "core/ir/verifier/verdict.h"

namespace kiln {
namespace {

// A bracket holds up to one operator of each precedence, and a statement up to three nodes.
constexpr uint32_t kMaxNesting = 2 * kMaxBracketNesting + 3 * kMaxStatementNesting;

// A program holds each of its kernels once, however often it calls them.
uint64_t SizeWithKernels(Node root) {
  uint64_t size = root.tree_size();
  Walk(root, [&](Node function) {
    if (size > kMaxNodes || !function.Contains(Kind::kKernelCall)) return false;
    if (!function.Is<Function>()) return true;
    Walk(function, [&](Node node) {
      const bool is_callee = node.Is<Function>() && node != function;
      if (is_callee) size += node.tree_size();
      return !is_callee && node.Contains(Kind::kFunction);
    });
    return true;
  });
  return size;
}

void VerifyLimits(Node root, Verdict& verdict) {
  const std::string_view counted = root.Contains(Kind::kInvoke) ? ", counting calls in full" : "";
  verdict.Require(SizeWithKernels(root) <= kMaxNodes, ErrorCode::kLimit,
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
    if (!node.Is<Function>()) return verdict.ok() && node.Contains(Kind::kFunction);
    if (verdict.ok()) VerifyProgram(node, verdict);
    if (verdict.ok()) VerifyScopes(node, verdict);
    return verdict.ok() && (node.Contains(Kind::kInvoke) || node.Contains(Kind::kKernelCall));
  });
  return verdict.violation();
}

}  // namespace kiln
