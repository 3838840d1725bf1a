#include "core/formats/script/context.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/ir/verifier.h"

namespace kiln::script {
namespace {

template <typename T>
const T* CopyInto(SyntaxArena& arena, std::span<const T> items) {
  static_assert(std::is_trivially_destructible_v<T>);
  T* copy = std::pmr::polymorphic_allocator<T>(&arena.memory).allocate(items.size());
  std::uninitialized_copy(items.begin(), items.end(), copy);
  return copy;
}

}  // namespace

None Context::FailExpecting(std::string_view what, const Operand& found) {
  return Fail(*found.at, "expected ", what, ", not ", Describe(found));
}

const Meaning* Context::Find(std::string_view name) const {
  const auto found = visible_.find(name);
  return found == visible_.end() || found->second == 0 ? nullptr
                                                       : &bindings_[found->second].meaning;
}

const Meaning* Context::FindInInnermostScope(std::string_view name) const {
  const auto found = visible_.find(name);
  return found == visible_.end() || found->second < scope_start_ ? nullptr : Find(name);
}

void Context::Define(std::string_view name, const Meaning& meaning) {
  const size_t hidden = std::exchange(visible_[name], bindings_.size());
  bindings_.push_back({name, meaning, hidden});
}

Meaning Context::MakeList(const Syntax& at, std::span<const Operand> items, bool is_dict) {
  size_t tree_size = 1, depth = 0;
  for (const Operand& item : items) {
    const List* inner = item.As<List>();
    tree_size += inner != nullptr ? inner->tree_size : 1;
    if (inner != nullptr) depth = std::max<size_t>(depth, inner->depth + 1);
  }
  if (depth > kMaxBracketNesting) {
    Fail(at, "the source exceeds the limit of ", kMaxBracketNesting, " nested brackets");
  }
  Spend(at, tree_size);
  if (failed()) return None();
  return List{CopyInto(arena, items), static_cast<uint32_t>(items.size()),
              static_cast<uint32_t>(tree_size), static_cast<uint16_t>(depth), is_dict};
}

std::string_view Context::Keep(std::string_view text) {
  return {CopyInto<char>(arena, text), text.size()};
}

void Context::Spend(const Syntax& at, size_t steps) {
  spent_ += steps;
  if (spent_ > kMaxNodes) Fail(at, "the source exceeds the limit of ", kMaxNodes, " nodes");
}

Scope::Scope(Context& context)
    : context_(context),
      outer_start_(std::exchange(context.scope_start_, context.bindings_.size())) {}

Scope::~Scope() {
  for (auto& bindings = context_.bindings_; bindings.size() > context_.scope_start_;
       bindings.pop_back()) {
    context_.visible_[bindings.back().name] = bindings.back().hidden;
  }
  context_.scope_start_ = outer_start_;
}

}  // namespace kiln::script
