#include "core/formats/script/suite.h"

#include <algorithm>
#include <ranges>

#include "core/ir/builder.h"

namespace kiln::script {

Suite::Suite(Context& context, Block::Fields* block)
    : block(block),
      in_loop(context.place.suite != nullptr && context.place.suite->in_loop),
      launch(context.place.suite != nullptr ? context.place.suite->launch : nullptr),
      reducer(context.place.suite != nullptr ? context.place.suite->reducer : nullptr),
      line(context.place.suite != nullptr ? context.place.suite->line : 0),
      context_(context),
      store_(context.store),
      current_(context.place.suite, this) {}

void Suite::Append(Stmt statement) {
  if (statement.Is<Seq>()) {
    for (const Stmt inner : statement.children()) Append(inner);
    return;
  }
  if (block != nullptr && statement.Is<AnyDeclaration>()) {
    const std::span<const Node> names =
        statement.Is<Match>() ? statement.children().subspan(1) : statement.children().last(1);
    declared_.insert(names.begin(), names.end());
  }
  built_.push_back(statement);
}

Var Suite::Bind(std::string_view name, Expr value) {
  const Var var = MakeVar(store_, name, value.type());
  Emit<Let>({.value = value, .var = var});
  return var;
}

Var Suite::BindBefore(size_t first, std::string_view name, Expr value) {
  const Var var = Bind(name, value);
  std::rotate(built_.begin() + static_cast<ptrdiff_t>(first), built_.end() - 1, built_.end());
  return var;
}

Load Suite::AllocateCell(std::string_view name, Type type, std::string_view scope) {
  const Buffer buffer = MakeBuffer(store_, name, type, {MakeInt(store_, 1, Type::kInt32)}, scope);
  Emit<Allocate>({.buffer = buffer});
  return MakeLoad(buffer, {MakeInt(store_, 0, Type::kInt32)});
}

void Suite::Open(Stmt header) {
  if (block != nullptr && header.Is<For>()) declared_.insert(For(header).var());
  open_headers_.emplace_back(built_.size(), header);
}

LaunchDraft& Suite::OpenLaunch(const Syntax& at) {
  if (launch != nullptr)
    context_.Fail(at, kMisplacedStatement, "a GPU thread cannot launch a kernel");
  Open(Launch::Make(store_, {}, line));
  in_loop = false;
  return *(launch = &launches_.emplace_back(store_, &at).first);
}

Stmt Suite::FinishLaunch(Stmt body, uint32_t origin) {
  const auto& [draft, at] = launches_.back();
  const absl::StatusOr<Launch> finished = draft.Finish(body, origin);
  if (!finished.ok()) context_.Fail(*at, kBadLaunch, finished.status().message());
  launches_.pop_back();
  return finished.ok() ? Stmt(*finished) : body;
}

Node Suite::FindDeclared(Node node) const {
  Node found;
  if (!declares() || !node) return found;
  Walk(node, [&](Node part) {
    if (declared_.contains(part)) found = part;
    return !found && (part == node || !part.Is<Buffer>()) && !part.Is<Function>();
  });
  return found;
}

// Declarations stay where they are, since the value that needs them comes later.
Expr Suite::Guard(size_t first, Expr condition, bool when) {
  const Nodes guarded(built_.begin() + static_cast<ptrdiff_t>(first), built_.end());
  built_.resize(first);
  if (condition.has_load()) condition = Bind("condition", condition);
  const Expr runs = when ? condition : Apply(Op::kNot, {condition});
  for (const Stmt statement : guarded) {
    const Let let = statement.As<Let>();
    if (let && !let.var().type().is_pointer()) {
      const Expr value = Apply(Op::kIfThenElse, {runs, let.value(), Like(let.value(), 0)});
      Append(let.With({.value = value, .var = let.var()}));
    } else {
      Append(statement.Is<AnyDeclaration>() ? statement : MakeIf(runs, statement));
    }
  }
  return condition;
}

Stmt Suite::Finish() {
  for (const auto& [first, header] : std::views::reverse(open_headers_)) {
    Nodes children(header.children().begin(), header.children().end());
    children.back() = MakeSeq(store_, std::span(built_).subspan(first));
    built_.resize(first);
    built_.push_back(header.Is<Launch>() ? FinishLaunch(children.back(), header.origin())
                                         : header.WithChildren(children));
  }
  return MakeSeq(store_, built_);
}

}  // namespace kiln::script
