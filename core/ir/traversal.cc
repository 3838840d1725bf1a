#include "core/ir/traversal.h"

#include <algorithm>
#include <ranges>

#include "absl/container/inlined_vector.h"

namespace kiln {

void Walk(Node root, absl::FunctionRef<bool(Node)> visit) {
  NodeSet seen;
  absl::InlinedVector<Node, 32> pending = {root};
  while (!pending.empty()) {
    const Node node = pending.back();
    pending.pop_back();
    if (!node || !seen.insert(node).second || !visit(node)) continue;
    pending.insert(pending.end(), node.children().rbegin(), node.children().rend());
  }
}

void WalkBottomUp(Node root, absl::FunctionRef<void(Node)> visit) {
  Rewrite(root, [&](Node node) {
    visit(node);
    return node;
  });
}

Node Rewrite(Node root, absl::FunctionRef<Node(Node)> before, absl::FunctionRef<Node(Node)> after) {
  struct Frame {
    Node node;
    size_t next_child;
  };
  NodeMap<Node> done;
  absl::InlinedVector<Frame, 16> frames;
  absl::InlinedVector<Node, 32> results;
  const auto enter = [&](Node node) {
    if (!node) {
      results.push_back(node);
    } else if (const auto found = done.find(node); found != done.end()) {
      results.push_back(found->second);
    } else if (const Node replacement = before(node)) {
      results.push_back(done[node] = replacement);
    } else {
      frames.push_back({node, 0});
    }
  };
  enter(root);
  while (!frames.empty()) {
    const Node node = frames.back().node;
    const size_t count = node.children().size();
    if (frames.back().next_child < count) {
      enter(node.children()[frames.back().next_child++]);
      continue;
    }
    frames.pop_back();
    const Node result = after(node.WithChildren(std::span(results).last(count)));
    results.resize(results.size() - count);
    results.push_back(done[node] = result);
  }
  return results.back();
}

Node Rewrite(Node root, absl::FunctionRef<Node(Node)> after) {
  return Rewrite(root, [](Node) { return Node(); }, after);
}

Node MapChildren(Node node, absl::FunctionRef<Node(Node)> transform) {
  absl::InlinedVector<Node, 8> children;
  for (const Node child : node.children()) children.push_back(child ? transform(child) : child);
  return node.WithChildren(children);
}

Node Substitute(Node root, const NodeMap<Node>& replacements) {
  return Rewrite(
      root,
      [&](Node node) {
        const auto found = replacements.find(node);
        return found == replacements.end() ? Node() : found->second;
      },
      [](Node node) { return node; });
}

Node Substitute(Node root, Node name, Node replacement) {
  return Rewrite(
      root,
      [&](Node node) {
        if (node == name) return replacement;
        return node.MayMention(name) ? Node() : node;
      },
      [](Node node) { return node; });
}

Stmt Instantiate(Stmt statement, Var var, Expr value) {
  NodeSet bound;
  Walk(statement, [&](Node node) {
    const std::span<const FieldInfo> fields = Info(node.kind()).fields;
    for (size_t i = 0; i < fields.size(); ++i) {
      if (fields[i].role != Role::kBinder) continue;
      bound.insert(node.ChildrenOf(i).begin(), node.ChildrenOf(i).end());
    }
    return !node.Is<AnyExpr>();
  });
  return Rewrite(
      statement,
      [&](Node node) { return node.Is<Function>() && node != statement ? node : Node(); },
      [&](Node node) -> Node {
        if (!bound.contains(node)) return node == var ? value : node;
        if (const Var name = node.As<Var>()) return name.With(name.fields());
        return Buffer(node).With(Buffer(node).fields());
      });
}

bool Mentions(Node root, Node name) {
  if (!root || !root.MayMention(name)) return false;
  bool found = false;
  Walk(root, [&](Node node) {
    found |= node == name;
    return !found && node.MayMention(name);
  });
  return found;
}

Nodes StatementsOf(Stmt statement) {
  if (const Seq seq = statement.As<Seq>()) return seq.fields().statements;
  return statement ? Nodes{statement} : Nodes{};
}

std::vector<Call> SpineOf(Expr expr) {
  std::vector<Call> spine;
  while (expr.Is<Call>() && expr.children().size() == 2 && Info(Call(expr).op()).infer == nullptr) {
    spine.emplace_back(expr);
    expr = expr.children()[0];
  }
  std::ranges::reverse(spine);
  return spine;
}

bool JumpsOut(Stmt body, JumpKind kind) {
  bool found = false;
  Walk(body, [&](Node node) {
    found |= node.Is<Jump>() && Jump(node).jump_kind() == kind;
    return node.Contains(Kind::kJump) && node.Is<AnyStmt>() && !node.Is<For>() && !node.Is<While>();
  });
  return found;
}

}  // namespace kiln
