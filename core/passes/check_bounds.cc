#include "core/ir/builder.h"
#include "core/ir/traversal.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

class BoundsChecker {
 public:
  explicit BoundsChecker(CheckedIndices checked) : checks_all_(checked == CheckedIndices::kAll) {}

  Stmt Check(Stmt statement) {
    if (const Let let = statement.As<Let>(); let && DependsOnData(let.value())) {
      from_data_.insert(let.var());
    }
    if (const For loop = statement.As<For>(); loop && DependsOnData(loop.extent())) {
      from_data_.insert(loop.var());
    }
    const auto guard = [&](Node node) { return Guard(node, statement.origin()); };
    return guard(MapChildren(statement, [&](Node child) {
      if (child.Is<AnyStmt>()) return Check(child);
      return child.has_load() ? Rewrite(child, guard) : child;
    }));
  }

 private:
  bool DependsOnData(Node root) const {
    bool depends = root.has_load();
    Walk(root, [&](Node node) {
      depends |= from_data_.contains(node);
      return !depends;
    });
    return depends;
  }

  Node Guard(Node access, uint32_t statement) const {
    if (!access.Is<Load>() && !access.Is<Assign>()) return access;
    Store& store = access.store();
    Nodes children(access.children().begin(), access.children().end());
    const Buffer buffer = children[0];
    for (int64_t d = 0; d < std::ssize(buffer.shape()); ++d) {
      Expr& index = children[1 + d];
      if (!checks_all_ && !DependsOnData(index) && !DependsOnData(buffer.shape()[d])) continue;
      index =
          Apply(Op::kCheckedIndex,
                {Convert(kIndexType, index), Convert(kIndexType, buffer.shape()[d]),
                 MakeInt(store, statement), MakeInt(store, buffer.origin()), MakeInt(store, d)});
    }
    return access.WithChildren(children);
  }

  const bool checks_all_;
  NodeSet from_data_;
};

}  // namespace

Function CheckBounds(Function function, const PassOptions& options) {
  if (options.checked == CheckedIndices::kNone) return function;
  return WithBody(function, BoundsChecker(options.checked).Check(function.body()));
}

}  // namespace kiln
