// The state in which a syntax tree is elaborated into IR: names in scope, and what is being built.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/formats/script/meaning.h"
#include "core/formats/script/reporter.h"
#include "core/ir/traversal.h"

namespace kiln::script {

// They differ in what `x = e` and T.alloc_buffer make.
enum class Dialect : uint8_t { kClassic, kCurrent };

struct FunctionDraft {
  // A handle that is not matched yet is null.
  Nodes parameters;
  Nodes annotations;
  // The range of each loop's variable, for T.axis.remap.
  NodeMap<Range> loop_ranges;
};

class Context {
 public:
  Context(Store& store, SyntaxArena& arena, Reporter& reporter, Dialect dialect)
      : store(store), arena(arena), reporter(reporter), dialect(dialect) {}

  None Fail(const Syntax& at, const auto&... words) {
    reporter.Report(at.location, words...);
    return {};
  }
  [[gnu::cold]] None FailExpecting(std::string_view what, const Operand& found);
  bool failed() const { return reporter.failed(); }

  // Null if no scope has the name. The pointer is valid until the next definition.
  const Meaning* Find(std::string_view name) const;
  const Meaning* FindInInnermostScope(std::string_view name) const;
  void Define(std::string_view name, const Meaning& meaning);

  // These copy into the arena.
  Meaning MakeList(const Syntax& at, std::span<const Operand> items, bool is_dict = false);
  std::string_view Keep(std::string_view text);

  // Constants and unpacking let a short script stand for much work, so that is counted too.
  void Spend(const Syntax& at, size_t steps);

  Store& store;
  SyntaxArena& arena;
  Reporter& reporter;
  const Dialect dialect;

  // Null outside a function.
  FunctionDraft* function = nullptr;
  // Null unless the current statement is directly in a block.
  Block::Fields* block = nullptr;
  // While this is set, a name that is not defined becomes a symbol.
  bool in_quoted_size = false;

 private:
  friend class Scope;

  struct Binding {
    std::string_view name;
    Meaning meaning;
    // The position of the binding that this one hides.
    size_t hidden;
  };

  // Position 0 stands for no binding.
  std::vector<Binding> bindings_ = {Binding{}};
  absl::flat_hash_map<std::string_view, size_t> visible_;
  size_t scope_start_ = 1;
  size_t spent_ = 0;
};

// Names that are defined while it lives end with it.
class Scope {
 public:
  explicit Scope(Context& context);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  Context& context_;
  const size_t outer_start_;
};

}  // namespace kiln::script
