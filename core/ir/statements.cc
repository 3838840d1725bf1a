#include "core/ir/statements.h"

#include <span>
#include <utility>

#include "core/ir/builder.h"

namespace kiln {

bool Any(Node root, absl::FunctionRef<bool(Node)> holds) {
  bool found = false;
  Walk(root, [&](Node node) { return !(found = found || holds(node)); });
  return found;
}

bool MentionsOneOf(Node root, const NodeSet& names) {
  return Any(root, [&](Node node) { return names.contains(node); });
}

NodeSet BoundIn(Stmt statement) {
  NodeSet names;
  Walk(statement, [&](Node node) {
    if (node.Is<For>()) names.insert(For(node).var());
    if (node.Is<AnyDeclaration>()) names.insert(node.children().back());
    return node.Is<AnyStmt>();
  });
  return names;
}

Stmt MapStatements(Stmt statement, absl::FunctionRef<Stmt(Stmt)> transform) {
  const Stmt result = MapChildren(
      statement, [&](Node child) { return child.Is<AnyStmt>() ? transform(child) : child; });
  return result != statement && result.Is<Seq>() ? MakeSeq(result.store(), result.children())
                                                 : result;
}

Stmt Without(Stmt root, absl::FunctionRef<bool(Stmt)> is_dropped) {
  if (is_dropped(root)) return MakeSeq(root.store(), {});
  return MapStatements(root, [&](Stmt inner) { return Without(inner, is_dropped); });
}

Expr Both(Expr a, Expr b) { return a && b ? Apply(Op::kAnd, {a, b}) : a ? a : b; }

Nodes Conjuncts(Expr condition) {
  Nodes parts;
  Walk(condition, [&](Node node) {
    if (AsCall(node, Op::kAnd)) return true;
    parts.push_back(node);
    return false;
  });
  return parts;
}

Nodes IndicesOf(Node access) {
  const std::span<const Node> indices = access.ChildrenOf(1);
  return {indices.begin(), indices.end()};
}

Expr AddressOfElement(Node access) { return MakeAddress(access.children()[0], IndicesOf(access)); }

Stmt AssignElement(Node access, Expr value, uint32_t origin) {
  return MakeAssign(access.children()[0], IndicesOf(access), value, origin);
}

Node Redirected(Node access, Buffer buffer, Nodes indices) {
  if (access.Is<Load>()) return MakeLoad(buffer, std::move(indices));
  return MakeAssign(buffer, std::move(indices), Assign(access).value(), access.origin());
}

Expr WithoutChecks(Expr index) {
  if (!index.may_fault()) return index;
  return Rewrite(index, [](Node n) { return AsCall(n, Op::kCheckedIndex) ? n.children()[0] : n; });
}

}  // namespace kiln
