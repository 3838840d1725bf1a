// Small questions about statements and their accesses, and small changes to them, for passes.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "core/ir/nodes.h"
#include "core/ir/traversal.h"

namespace kiln {

// Whether it holds of `root`, or of a node below it.
bool Any(Node root, absl::FunctionRef<bool(Node)> holds);
bool MentionsOneOf(Node root, const NodeSet& names);
// The counters of its loops, and the names that it declares.
NodeSet BoundIn(Stmt statement);

// MapChildren, for the children that are statements. If that changes a Seq, it is spliced anew.
Stmt MapStatements(Stmt statement, absl::FunctionRef<Stmt(Stmt)> transform);
// `root` less those statements.
Stmt Without(Stmt root, absl::FunctionRef<bool(Stmt)> is_dropped);

// Null unless the statement only applies `op`.
inline Call AsEvaluated(Node statement, Op op) {
  return statement.Is<Evaluate>() ? AsCall(Evaluate(statement).value(), op) : Call();
}

// ---- Conditions.

// Whether it applies an operator whose first operand decides which others are evaluated.
inline bool IsLazy(Node node) {
  return node.Is<Call>() && Info(Call(node).op()).effect == Effect::kLazy;
}
// `a and b`, where null stands for true.
Expr Both(Expr a, Expr b);
Nodes Conjuncts(Expr condition);

// ---- Accesses.

inline bool IsAccess(Node node) { return node.Is<Load>() || node.Is<Assign>(); }
// These take a load or a store.
Nodes IndicesOf(Node access);
Expr AddressOfElement(Node access);
Stmt AssignElement(Node access, Expr value, uint32_t origin = 0);
// The same load or store, of another element.
Node Redirected(Node access, Buffer buffer, Nodes indices);

Expr WithoutChecks(Expr index);

}  // namespace kiln
