#include "core/formats/script/scopes.h"

#include <algorithm>
#include <iterator>

namespace kiln::script {

void Scopes::Define(std::string_view name, uint32_t line, const Meaning& meaning) {
  const auto scope = static_cast<uint32_t>(frames_.size() - 1);
  if (scope == 0) {
    const Meaning* earlier = FindMember(nullptr, name);
    if (earlier != nullptr && std::holds_alternative<GivenConstant*>(*earlier)) return;
    globals_[{owner(), name}].push_back({global_count_++, meaning});
    return;
  }
  Local& local = locals_[name];
  local.line = line;
  local.globals = frames_.back().parent.globals;
  if (bindings_[local.binding].scope == scope) {
    bindings_[local.binding].meaning = meaning;
  } else {
    bindings_.push_back({name, meaning, scope, local.binding});
    local.binding = bindings_.size() - 1;
  }
}

const Meaning* Scopes::Find(std::string_view name) const {
  if (const auto local = locals_.find(name); local != locals_.end()) {
    size_t scope = frames_.size() - 1;
    for (uint32_t i = local->second.binding; i != 0; i = bindings_[i].hidden) {
      while (scope > bindings_[i].scope) scope = frames_[scope].parent.scope;
      if (scope == bindings_[i].scope) return &bindings_[i].meaning;
    }
  }
  // TVM names functions "max" or "sum", and a method hides nothing from its siblings.
  const Meaning* member = owner() != nullptr ? FindGlobal(owner(), name) : nullptr;
  if (member != nullptr && !std::holds_alternative<Definition*>(*member)) return member;
  return FindGlobal(nullptr, name);
}

const Meaning* Scopes::FindGlobal(const Syntax* owner, std::string_view name) const {
  const auto found = globals_.find(std::pair(owner, name));
  if (found == globals_.end()) return nullptr;
  const auto later =
      std::ranges::lower_bound(found->second, frames_.back().parent.globals, {}, &Global::number);
  return later == found->second.begin() ? nullptr : &std::prev(later)->meaning;
}

const Meaning* Scopes::FindInInnermost(std::string_view name) const {
  const auto local = locals_.find(name);
  if (local == locals_.end() || local->second.binding == 0) return nullptr;
  const Binding& binding = bindings_[local->second.binding];
  return binding.scope == frames_.size() - 1 ? &binding.meaning : nullptr;
}

const Meaning* Scopes::FindMember(const Syntax* owner, std::string_view name) const {
  const auto found = globals_.find(std::pair(owner, name));
  return found == globals_.end() ? nullptr : &found->second.back().meaning;
}

uint32_t Scopes::LastDefinitionOf(std::string_view name) const {
  const auto local = locals_.find(name);
  const bool is_ours =
      local != locals_.end() && local->second.globals == frames_.back().parent.globals;
  return is_ours ? local->second.line : 0;
}

bool Scopes::IsOnStack(std::string_view name) const {
  const auto local = locals_.find(name);
  return local != locals_.end() && local->second.binding != 0;
}

void Scopes::ForEachVisible(absl::FunctionRef<void(std::string_view)> visit) const {
  for (size_t scope = frames_.size() - 1; scope != 0; scope = frames_[scope].parent.scope) {
    for (size_t i = frames_[scope].first_binding;
         i < bindings_.size() && bindings_[i].scope == scope; ++i) {
      if (!std::holds_alternative<Poison>(bindings_[i].meaning)) visit(bindings_[i].name);
    }
  }
  ForEachMember(owner(), visit);
  ForEachMember(nullptr, visit);
}

void Scopes::ForEachMember(const Syntax* owner,
                           absl::FunctionRef<void(std::string_view)> visit) const {
  for (const auto& [key, versions] : globals_) {
    if (key.first == owner && !std::holds_alternative<Poison>(versions.back().meaning))
      visit(key.second);
  }
}

Closure Scopes::Here() const {
  const Frame& frame = frames_.back();
  return {static_cast<uint32_t>(frames_.size() - 1), frame.serial, frame.parent.owner,
          std::min(frame.parent.globals, global_count_)};
}

bool Scopes::IsLive(const Closure& closure) const {
  return closure.scope < frames_.size() && frames_[closure.scope].serial == closure.serial;
}

Scope::Scope(Scopes& scopes, const Closure& parent) : scopes_(scopes) {
  scopes.frames_.push_back({parent, ++scopes.serial_, scopes.bindings_.size()});
}

Scope::~Scope() {
  for (auto& bindings = scopes_.bindings_; bindings.size() > scopes_.frames_.back().first_binding;
       bindings.pop_back()) {
    scopes_.locals_[bindings.back().name].binding = bindings.back().hidden;
  }
  scopes_.frames_.pop_back();
}

}  // namespace kiln::script
