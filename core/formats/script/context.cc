#include "core/formats/script/context.h"

#include <algorithm>

#include "core/ir/builder.h"
#include "core/ir/verify_node.h"

namespace kiln::script {

Poison Context::FailExpecting(std::string_view what, const Operand& found, ErrorCode code) {
  if (const ShortSubscript* few = found.As<ShortSubscript>()) {
    return FailAtRank(*few->subscript, few->region.buffer(), few->indices);
  }
  if (found.Is<Poison>() || !Wants(*found.at)) return FailSilently();
  return Fail(*found.at, code, "expected ", what, ", not ", Describe(found));
}

Poison Context::FailAtRank(const Syntax& at, Buffer buffer, size_t indices) {
  return Fail(at, kIndexCount, "'", buffer.name(), "' has ",
              Counted(buffer.shape().size(), "dimension"), ", but ",
              Counted(indices, "index is", "indices are"), " given");
}

void Context::FailTooDeep(const Syntax& at) {
  Fail(at, kLimit, "the source exceeds the limit of ", kMaxBracketNesting, " nested brackets or ",
       kMaxStatementNesting, " nested statements, counting calls and macros in full");
}

Poison Context::FailSilently() {
  failed_ = true;
  ++place.function->failures;
  return {};
}

Meaning Context::Checked(const Syntax& at, ErrorCode code, const absl::StatusOr<Node>& result) {
  if (result.ok()) return *result;
  return Fail(at, code, result.status().message());
}

Node Context::Verified(const Syntax& at, Node node) {
  if (failed()) return {};
  const std::optional<Violation> violation = VerifyNode(node);
  if (violation) Fail(at, violation->code, violation->message);
  return violation ? Node() : node;
}

Meaning Context::MakeList(const Syntax& at, std::span<const Operand> items, bool is_dict) {
  size_t tree_size = 1, depth = 0;
  for (const Operand& item : items) {
    const List* inner = item.As<List>();
    tree_size += inner != nullptr ? inner->tree_size : 1;
    if (inner != nullptr) depth = std::max<size_t>(depth, inner->depth + 1);
  }
  if (depth > kMaxBracketNesting) {
    Fail(at, kLimit, "the source exceeds the limit of ", kMaxBracketNesting, " nested brackets");
  }
  if (!Spend(at, tree_size + items.size()) || failed()) return Poison();
  return List{Keep(items), static_cast<uint32_t>(items.size()), static_cast<uint32_t>(tree_size),
              static_cast<uint16_t>(depth), is_dict};
}

std::string_view Context::MakeText(const Syntax& at, std::string_view text) {
  if (!Spend(at, text.size() / 8)) return "";
  return {Keep<char>(text), text.size()};
}

Var Context::MakeSymbol(std::string_view name, Type type) {
  return *symbols_.insert(MakeVar(store, name, type)).first;
}

bool Context::IsFreeSymbol(Node node) const {
  return node.Is<Var>() && symbols_.contains(node) && !place.function->bound_symbols.contains(node);
}

// A new variable, since one symbol may serve several blocks and each variable is bound once.
Var Context::Claim(Var symbol, uint32_t line) {
  place.function->free_symbols.erase(symbol);
  const Meaning* named = scopes.Find(symbol.name());
  if (named == nullptr || Operand{*named}.NodeOf<Var>() != symbol) {
    place.function->bound_symbols.insert(symbol);
    return symbol;
  }
  const Var var = MakeVar(store, symbol.name(), symbol.type());
  scopes.Define(symbol.name(), line, var);
  return var;
}

bool Context::Spend(const Syntax& at, size_t steps) {
  spent_ += std::min<size_t>(steps, kMaxNodes + 1);
  if (spent_ <= kMaxNodes) return true;
  Fail(at, kLimit, "the source exceeds the limit of ", kMaxNodes,
       " nodes, counting constants and macros at each use");
  return false;
}

}  // namespace kiln::script
