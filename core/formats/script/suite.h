// The IR of one suite, as its statements are elaborated.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <string_view>
#include <utility>
#include <vector>

#include "core/formats/common/launch_draft.h"
#include "core/formats/script/context.h"

namespace kiln::script {

// While it lives, it is the context's current suite.
class Suite {
 public:
  explicit Suite(Context& context, Block::Fields* block = nullptr);

  template <typename View>
  void Emit(const View::Fields& fields) {
    Append(View::Make(store_, fields, line));
  }
  void Append(Stmt statement);
  // Emits a Let.
  Var Bind(std::string_view name, Expr value);
  // The same, ahead of the statements from `first` on.
  Var BindBefore(size_t first, std::string_view name, Expr value);
  // Emits a mutable local, and gives its one element.
  Load AllocateCell(std::string_view name, Type type, std::string_view scope = "local");
  // Takes a For or an Annotated with no body, and gives it the rest of the suite.
  void Open(Stmt header);

  // Gives the rest of the suite to a grid of threads.
  LaunchDraft& OpenLaunch(const Syntax& at);

  size_t size() const { return built_.size(); }
  // Makes the statements from `first` on run only if `condition` is `when`. Gives what to use for
  // the condition afterwards, since they may change what it reads.
  Expr Guard(size_t first, Expr condition, bool when);
  // Of a block's suite: whether its statements have declared a name, which its header cannot see.
  bool declares() const { return !declared_.empty(); }
  // One such name that `node` uses, or null.
  Node FindDeclared(Node node) const;

  Stmt Finish();

  // Null unless this is the suite of a block.
  Block::Fields* const block;
  bool in_loop;
  // Null outside a device entry.
  LaunchDraft* launch;
  // Null unless an attribute has given a Reducer's parts.
  const Operand* reducer;
  // Of the current statement.
  uint32_t line;

 private:
  Stmt FinishLaunch(Stmt body, uint32_t origin);

  Context& context_;
  Store& store_;
  const Override<Suite*> current_;
  Nodes built_;
  // Each with the position in `built_` of the first statement that it covers.
  std::vector<std::pair<size_t, Stmt>> open_headers_;
  NodeSet declared_;
  // The launches among those headers, each with its T.device_entry.
  std::list<std::pair<LaunchDraft, const Syntax*>> launches_;
};

}  // namespace kiln::script
