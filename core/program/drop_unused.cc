#include <algorithm>
#include <vector>

#include "core/program/rewrites.h"
#include "core/program/storages.h"

namespace kiln {

Function DropUnused(Function program, const PassOptions& /*options*/) {
  const Storages storages(program);
  // What the statements that stay mention. A Reshaped that stays mentions its source.
  NodeSet used(program.parameters().begin(), program.parameters().end());
  const auto is_used = [&](Node name) { return used.contains(name); };
  const auto stays = [&](size_t index) {
    const Stmt statement = storages.statements()[index];
    if (const KernelCall call = statement.As<KernelCall>()) {
      const std::vector<Buffer>& written = storages.WrittenBy(index);
      const bool only_checks = call.results().empty() && written.empty();
      return only_checks || std::ranges::any_of(call.results(), is_used) ||
             std::ranges::any_of(written, is_used);
    }
    if (statement.Is<Exchange>()) return true;
    return !statement.Is<AnyDeclaration>() || is_used(statement.children().back());
  };

  Nodes kept;
  for (size_t index = storages.statements().size(); index-- > 0;) {
    if (!stays(index)) continue;
    Walk(kept.emplace_back(storages.statements()[index]), [&](Node node) {
      if (node.Is<AnyParameter>()) used.insert(node);
      if (node.Is<Buffer>()) used.insert(storages.RootOf(node));
      return !node.Is<Function>();
    });
  }
  std::ranges::reverse(kept);
  return WithStatements(program, kept);
}

}  // namespace kiln
