// The names that a script defines, and which of them each place can see.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "core/formats/script/meaning.h"

namespace kiln::script {

// What a function or a macro sees from where it is defined, whenever its body is read.
struct Closure {
  // The scope's position on the stack, and its serial number. Both are 0 outside functions.
  uint32_t scope = 0, serial = 0;
  // The class around it, if any.
  const Syntax* owner = nullptr;
  // It sees this many of the definitions outside functions.
  uint32_t globals = UINT32_MAX;
};

// A pointer to a meaning is valid until the next definition.
class Scopes {
 public:
  // Outside functions, a given constant keeps its name.
  void Define(std::string_view name, uint32_t line, const Meaning& meaning);
  void Define(const Syntax& name, const Meaning& meaning) {
    Define(name.text, name.location.line, meaning);
  }

  // Null unless Python would see the name from here.
  const Meaning* Find(std::string_view name) const;
  const Meaning* FindInInnermost(std::string_view name) const;
  // The last definition anywhere in a class or, for null, in the file.
  const Meaning* FindMember(const Syntax* owner, std::string_view name) const;

  // For messages. The line of the name's last definition in this function, or 0.
  uint32_t LastDefinitionOf(std::string_view name) const;
  // Whether the name belongs to some caller of this macro or function.
  bool IsOnStack(std::string_view name) const;
  // Perhaps with repeats, and in no fixed order.
  void ForEachVisible(absl::FunctionRef<void(std::string_view)> visit) const;
  void ForEachMember(const Syntax* owner, absl::FunctionRef<void(std::string_view)> visit) const;

  Closure Here() const;
  // Whether its scope has yet to end.
  bool IsLive(const Closure& closure) const;
  const Syntax* owner() const { return frames_.back().parent.owner; }
  // Later definitions outside functions belong to this class or, for null, to the file.
  void SetOwner(const Syntax* owner) { frames_[0].parent.owner = owner; }

 private:
  friend class Scope;

  struct Frame {
    Closure parent;
    uint32_t serial;
    size_t first_binding;
  };
  struct Binding {
    std::string_view name;
    Meaning meaning;
    uint32_t scope;
    // The position of the binding that this one hides.
    uint32_t hidden;
  };
  struct Local {
    // Position 0 stands for no binding.
    uint32_t binding = 0;
    uint32_t line = 0;
    // Tells the function or the macro that defined it from others.
    uint32_t globals = 0;
  };
  struct Global {
    uint32_t number;
    Meaning meaning;
  };

  const Meaning* FindGlobal(const Syntax* owner, std::string_view name) const;

  std::vector<Frame> frames_ = {Frame{}};
  std::vector<Binding> bindings_ = {Binding{}};
  absl::flat_hash_map<std::string_view, Local> locals_;
  // Functions are read after the whole file, so every version of a name is kept.
  absl::flat_hash_map<std::pair<const Syntax*, std::string_view>, std::vector<Global>> globals_;
  uint32_t global_count_ = 0, serial_ = 0;
};

// Names that are defined while it lives end with it.
class Scope {
 public:
  explicit Scope(Scopes& scopes) : Scope(scopes, scopes.Here()) {}
  // It sees the names of `parent`, and not those of the scopes between.
  Scope(Scopes& scopes, const Closure& parent);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  Scopes& scopes_;
};

}  // namespace kiln::script
