#include "core/ir/builder.h"
#include "core/passes/index_guard.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

Stmt Check(Stmt statement, IndexGuard& guard) {
  const auto check = [&](Node access) {
    if (!access.Is<Load>() && !access.Is<Assign>()) return access;
    Nodes children(access.children().begin(), access.children().end());
    const Buffer buffer = children[0];
    for (int64_t d = 0; d < std::ssize(buffer.shape()); ++d) {
      children[1 + d] = guard.Guard(children[1 + d], buffer.shape()[d], buffer, d);
    }
    return access.WithChildren(children);
  };
  guard.Enter(statement);
  // A statement's own expressions come before the statements in it.
  return check(MapChildren(statement, [&](Node child) {
    if (child.Is<AnyStmt>()) return Check(child, guard);
    return child.has_load() ? Rewrite(child, check) : child;
  }));
}

}  // namespace

Function CheckBounds(Function function, const PassOptions& options) {
  if (options.checked == CheckedIndices::kNone) return function;
  IndexGuard guard(options.checked);
  return WithBody(function, Check(function.body(), guard));
}

}  // namespace kiln
