// What an expression of a script stands for while the script is read. Python's own values exist
// only then; the rest are IR, or say what a statement is to make.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "core/formats/script/syntax.h"
#include "core/formats/spellings.h"
#include "core/ir/nodes.h"

namespace kiln::script {

class Arguments;
class Context;
struct Operand;

// Also the stand-in after a mistake.
struct None {};

// A tuple, a list, or a dict as keys and values in turn. The Context owns the items.
struct List {
  std::span<const Operand> items() const;

  const Operand* first = nullptr;
  uint32_t size = 0;
  // Constants may nest and double without end, so the Context bounds these.
  uint32_t tree_size = 1;
  uint16_t depth = 0;
  bool is_dict = false;
};

enum class Namespace : uint8_t {
  kPython,
  kPackages,
  kTvm,
  kScript,
  kTyping,
  kT,
  kAxis,
  kI,
  kR,
  kBuffer
};

// A function of the table in builders.h.
struct Builder;

// Something real that Kiln does not read. Using it is a mistake; importing it is not.
struct Unsupported {
  std::string_view what;
};

// @T.prim_func and @I.ir_module.
struct FunctionDecorator {
  bool is_private = false;
};
struct ModuleDecorator {};

// The annotations T.handle, and T.let or T.let[type].
struct HandleType {};
struct LetType {
  Type type = Type::kVoid;
};

// A parameter that T.match_buffer is to give a shape.
struct Handle {
  size_t parameter;
};

// A mutable local: reading its name loads the buffer's one element.
struct Local {
  Buffer buffer;
};

// Nodes are immutable and have names, so these wait for the statement that names them.
struct NewSymbol {
  Type type;
};
struct NewBuffer {
  enum Storage : uint8_t { kArgument, kMatch, kBlock, kSuite };

  Buffer unnamed;
  Storage storage;
  // The handle of a kMatch.
  size_t parameter = 0;
};
struct NewAxis {
  BlockAxis unbound;
  Type type;
};

// These wait for their suite. Each lacks its body, and a loop its variable.
struct NewLoop {
  For header;
};
struct NewBlock {
  std::string_view name;
};
struct NewInit {};
struct NewAnnotated {
  Annotated header;
};

// A Node is an expression, a buffer or a region.
using Meaning =
    std::variant<None, bool, WideInt, double, std::string_view, List, Node, Type, Namespace,
                 const Builder*, const Spelling*, Unsupported, FunctionDecorator, ModuleDecorator,
                 HandleType, LetType, Handle, Local, NewSymbol, NewBuffer, NewAxis, NewLoop,
                 NewBlock, NewInit, NewAnnotated>;

// A meaning, and where to point if it does not suit.
struct Operand {
  template <typename T>
  const T* As() const {
    return std::get_if<T>(&meaning);
  }
  template <typename T>
  bool Is() const {
    return std::holds_alternative<T>(meaning);
  }
  // Null unless this is a node of that kind.
  template <typename View>
  Node NodeOf() const {
    return Is<Node>() && As<Node>()->Is<View>() ? *As<Node>() : Node();
  }
  bool IsBareNumber() const { return Is<bool>() || Is<WideInt>() || Is<double>(); }

  Meaning meaning;
  const Syntax* at = nullptr;
};

inline std::span<const Operand> List::items() const { return {first, size}; }

// For messages: "a string", "a float32 value".
std::string Describe(const Operand& operand);

}  // namespace kiln::script
