// Walking and rewriting. Both keep their own stack, and meet a shared node once.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "core/ir/nodes.h"

namespace kiln {

// Their order of iteration varies between runs, so it must never reach the output.
using NodeSet = absl::flat_hash_set<Node>;
template <typename T>
using NodeMap = absl::flat_hash_map<Node, T>;

// Visits parents first, and children in order. Skips what is below a node if `visit` says false.
void Walk(Node root, absl::FunctionRef<bool(Node)> visit);

// Visits children first, in order.
void WalkBottomUp(Node root, absl::FunctionRef<void(Node)> visit);

// Rebuilds bottom-up. `before` may give a node's replacement outright, or null to go on; `after`
// gets each other node with its children already rewritten.
Node Rewrite(Node root, absl::FunctionRef<Node(Node)> before, absl::FunctionRef<Node(Node)> after);
Node Rewrite(Node root, absl::FunctionRef<Node(Node)> after);

// `node` around the result of `transform` on each of its children. For passes that carry context
// down through statements, whose nesting is bounded.
Node MapChildren(Node node, absl::FunctionRef<Node(Node)> transform);

// Replaces variables or buffers, and does not look inside the replacements.
Node Substitute(Node root, const NodeMap<Node>& replacements);
Node Substitute(Node root, Node name, Node replacement);

// A copy of a statement or a function with `value` for `var`, and new names for all that it binds.
// Callees stay as they are.
Stmt Instantiate(Stmt statement, Var var = {}, Expr value = {});

// Whether the variable or buffer occurs in `root`.
bool Mentions(Node root, Node name);

// The distinct nodes of one kind, parents first.
template <typename Typed>
std::vector<Typed> Collect(Node root) {
  std::vector<Typed> found;
  Walk(root, [&](Node node) {
    if (node.Is<Typed>()) found.push_back(node);
    return true;
  });
  return found;
}

// The statements of a Seq, or else the statement alone.
Nodes StatementsOf(Stmt statement);

// The binary calls that lead down through first operands from `expr`, deepest first. Code that
// recurses on operands loops over these instead, since a flat sum is as deep as it is long.
std::vector<Call> SpineOf(Expr expr);
// No chain that is this deep or less needs it.
inline constexpr uint32_t kMaxRecursedSpine = 32;

// Whether `body` holds a jump of that kind that belongs to the loop around it.
bool JumpsOut(Stmt body, JumpKind kind);

}  // namespace kiln
