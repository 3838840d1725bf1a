// The state in which a syntax tree is elaborated into IR: names in scope, and what is being built.
//
// Nothing unwinds at a mistake. The expression or the statement that has it is marked as failed,
// and goes on with a harmless stand-in. Only its first mistake is reported, and none at all if one
// of its parts has failed.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/formats/script/meaning.h"
#include "core/formats/script/options.h"
#include "core/formats/script/scopes.h"
#include "core/ir/traversal.h"

namespace kiln {
class ProgramDraft;
}

namespace kiln::script {

class Suite;

struct FunctionDraft {
  Nodes parameters;
  Nodes annotations;
  // Without an annotation, the first `return` decides.
  std::optional<Type> result;
  // Each pointer parameter, with the buffer that T.match_buffer has made of it, or null.
  NodeMap<Buffer> handles;
  // The symbols that parameters define, and the first use of each of the others.
  NodeSet bound_symbols;
  NodeMap<const Syntax*> free_symbols;
  // The range of each loop's variable, for T.axis.remap.
  NodeMap<Range> loop_ranges;
  // The buffer of which a matched buffer is a part.
  NodeMap<Buffer> wholes;
  uint32_t call_depth = 0;
  // Silent ones too.
  size_t failures = 0;
};

// A macro whose body is being read.
struct Expansion {
  // Where its own statements go.
  Suite* suite;
  uint32_t depth;
  // Set by its `return`.
  std::optional<Meaning> result;
};

// Where the reader is. A call sets it aside to read the callee.
struct Place {
  // Whether the text here may be read many times.
  bool IsRepeated() const { return expansion != nullptr || in_comprehension || is_unrolled; }

  // Outside functions, one that is thrown away.
  FunctionDraft* function = nullptr;
  // Null outside a graph function.
  ProgramDraft* program = nullptr;
  // Null outside a kernel's body.
  Suite* suite = nullptr;
  Expansion* expansion = nullptr;
  // While this is set, a name that is not defined becomes a symbol, of that type.
  bool in_quoted_size = false;
  Type quoted_type = Type::kInt64;
  bool in_comprehension = false;
  // In a loop of a graph function, or in one that is being inlined.
  bool is_unrolled = false;
  // The expression that is being assigned to a name, and that name.
  const Syntax* assigned = nullptr;
  std::string_view assignee;
};

class Context {
 public:
  Context(Store& store, SyntaxArena& arena, Reporter& reporter, Dialect dialect)
      : store(store), arena(arena), reporter(reporter), dialect(dialect) {}

  // Out of line, to keep the frames of recursive callers small.
  [[gnu::cold, gnu::noinline]] Poison Fail(const Syntax& at, ErrorCode code, const auto&... words) {
    if (code == kLimit || Wants(at)) reporter.Report(at.location, code, absl::StrCat(words...));
    return FailSilently();
  }
  [[gnu::cold]] Poison FailExpecting(std::string_view what, const Operand& found,
                                     ErrorCode code = kTypeMismatch);
  [[gnu::cold]] Poison FailAtRank(const Syntax& at, Buffer buffer, size_t indices);
  [[gnu::cold]] void FailTooDeep(const Syntax& at);
  Poison FailSilently();
  // The node, or else a failure with the status's message.
  Meaning Checked(const Syntax& at, ErrorCode code, const absl::StatusOr<Node>& result);
  // The node if it passes VerifyNode and nothing has failed, or else null.
  Node Verified(const Syntax& at, Node node);
  // Whether a failure there would be reported, and so is worth the search for a suggestion.
  bool Wants(const Syntax& at) const { return !failed_ && reporter.Wants(at.location); }
  bool failed() const { return failed_ || stopped(); }
  bool stopped() const { return reporter.stopped(); }

  // These copy into the arena.
  Meaning MakeList(const Syntax& at, std::span<const Operand> items, bool is_dict = false);
  std::string_view MakeText(const Syntax& at, std::string_view text);
  Alias MakeAlias(const Operand& operand) { return {Keep<Operand>({&operand, 1})}; }
  template <typename T>
  T* Keep(std::span<const T> items) {
    static_assert(std::is_trivially_destructible_v<T>);
    T* copy = std::pmr::polymorphic_allocator<T>(&arena.memory).allocate(items.size());
    std::uninitialized_copy(items.begin(), items.end(), copy);
    return copy;
  }

  // A variable that waits for a parameter or a region to give it a value.
  Var MakeSymbol(std::string_view name, Type type);
  // Whether this is one, and nothing has given it a value yet.
  bool IsFreeSymbol(Node node) const;
  // The variable for a statement to bind in place of a free symbol, whose name it takes over.
  Var Claim(Var symbol, uint32_t line);

  // What to call the thing that `call` declares.
  std::string_view NameFor(const Syntax& call, std::string_view otherwise) const {
    return place.assigned == &call ? place.assignee : otherwise;
  }

  // Constants and macros let a short script stand for much work, so that is counted too. False once
  // there has been too much.
  bool Spend(const Syntax& at, size_t steps);

  Store& store;
  SyntaxArena& arena;
  Reporter& reporter;
  const Dialect dialect;

  Scopes scopes;
  Place place;
  // The buffers, parameters among them, whose declared layout some view relies on.
  NodeSet viewed;
  // Those that a Meaning points to.
  std::deque<GraphType> graph_types;
  // The lists of I.module_global_infos, by the class around the call and by their keys.
  absl::flat_hash_map<std::pair<const Syntax*, std::string_view>, std::span<const Operand>>
      global_infos;
  // Every function of the file, in order.
  std::vector<Definition*> definitions;
  // The functions that are being read, each for a call in the one before.
  std::vector<const Definition*> callers;

 private:
  friend class Attempt;

  NodeSet symbols_;
  bool failed_ = false;
  uint32_t depth_ = 0;
  size_t spent_ = 0;
};

// One expression or statement, which starts with no failure. Every recursion goes through one, and
// must end at once if the context has stopped.
class Attempt {
 public:
  // An expression fails what it is part of, and a statement does not.
  enum Kind : uint8_t { kExpression, kStatement };

  Attempt(Context& context, const Syntax& at, Kind kind)
      : context_(context), kind_(kind), had_failed_(std::exchange(context.failed_, false)) {
    if (++context.depth_ > kMaxDepth) context.FailTooDeep(at);
    if (context.place.IsRepeated()) context.Spend(at, 1 + at.text.size() / 32);
  }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt() {
    --context_.depth_;
    context_.failed_ = had_failed_ || (kind_ == kExpression && context_.failed_);
  }

 private:
  Context& context_;
  const Kind kind_;
  const bool had_failed_;
};

// Gives a variable another value for as long as it lives.
template <typename T>
class Override {
 public:
  Override(T& variable, std::type_identity_t<T> value)
      : variable_(variable), old_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(old_); }

 private:
  T& variable_;
  T old_;
};

}  // namespace kiln::script
