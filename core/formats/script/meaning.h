// What an expression of a script stands for while the script is read. Python's own values exist
// only then; the rest are IR, or say what a statement is to make.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "core/formats/graph/types.h"
#include "core/formats/script/syntax/tree.h"
#include "core/ir/layout.h"
#include "core/ir/nodes.h"

namespace kiln::script {

struct Operand;

struct None {};

// Stands for whatever had a mistake. What uses it fails too, but in silence.
struct Poison {};

// A tuple, a list, or a dict as keys and values in turn. The Context owns the items.
struct List {
  std::span<const Operand> items() const;

  const Operand* first = nullptr;
  // Constants may nest and double without end, so the Context bounds these.
  uint32_t size = 0;
  uint32_t tree_size = 1;
  uint16_t depth = 0;
  bool is_dict = false;
};

// kMethod holds what can be called on a buffer or a value, and the three after it on a layout, a
// pool and a pipeline. kTiles is Tx, and the rest are its scopes, in the order of TileScope.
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
  kDist,
  kLayout,
  kMethod,
  kLayoutMethod,
  kPoolMethod,
  kPipelineMethod,
  kTiles,
  kThreadTiles,
  kWarpTiles,
  kWarpgroupTiles,
  kCtaTiles,
  kClusterTiles
};

// Of builders/builders.h, macros.h and functions.h.
struct Builder;
struct Macro;
struct Definition;

// An @I.ir_module.
struct Class {
  const Syntax* definition;
};

// One of ReadOptions::constants, which is evaluated when it is first used.
struct GivenConstant;

// Something real that Kiln does not read. Using it is a mistake; importing it is not.
struct Unsupported {
  std::string_view what;
};

struct Decorator {
  enum Target : uint8_t { kFunction, kProgram, kMacro, kModule };

  Target target;
  bool is_private = false;
  bool is_hygienic = true;
};

// The annotation T.let or T.let[type].
struct LetType {
  Type type = Type::kVoid;
};

// T.Buffer(...) or T.Tensor(...), which describes a buffer and declares none.
struct BufferType {
  Buffer unnamed;
  // Whether an argument or a region is to give it an offset.
  bool has_free_offset = false;
  // Whether any strides that it has stand for a layout.
  bool has_layout = false;
};

// A layout, or a sum of some of its parts. An axis, or steps on one, is a tiles::Term.
struct Layout {
  TileLayout node;
};

// T.S[extents : strides], on memory alone, whose sizes may be symbolic.
struct Strided {
  Tuple extents, strides;
};

// The start of some dotted names in T, as T.cuda is.
struct Prefix {
  std::string_view path;
};

// T.ptx.a.b or T.ptx["a.b"].
struct Instruction {
  std::string_view name;
};

// T.SMEMPool(), in bytes.
struct Pool {
  Expr start;
  int64_t position = 0, end = 0;
  // Whether its size is the launch's to provide.
  bool is_arena = false;
};

// T.comm_reducer: its lambda, and then its identities.
struct Reducer {
  const Operand* parts;
};

// What T.env_thread gives, and T.launch_thread binds.
struct ThreadTag {
  std::string_view tag;
};

// `A[i]` where A has more dimensions. Only a tile call takes it, with the whole of each of those.
struct ShortSubscript {
  Region region;
  const Syntax* subscript;
  size_t indices;
};

// Tx.cta.copy, or a step of a pipeline.
struct Primitive {
  Op op;
  TileScope scope = TileScope::kThread;
};

// What a call of one gives, so that a use of it as a value can be explained.
struct TileStatement {
  Op op;
};

// What Tx.alloc_pipeline and Tx.alloc_copy_pipeline give.
struct PipelineName {
  Stmt declaration;
};

// Of a graph function: a Buffer, or a Weight that is declared where it is used.
struct Tensor {
  Node node;
  // Where such a weight is to lie, if its type says.
  DistributionAttrs distribution;
};

struct Mesh {
  DeviceMesh node;
};

// R.nn, or another family of graph operators.
struct GraphModule {
  std::string_view name;
};

// A builder's way to set Operand::is_alias.
struct Alias {
  const Operand* operand;
};

// Nodes are immutable and have names, so these wait for the statement that names them.
struct NewSymbol {
  Type type;
};
struct NewAxis {
  BlockAxis unbound;
  Type type;
};

// These wait for their suite. A loop lacks its variable and its body.
struct NewLoop {
  For header;
};
struct NewBlock {
  std::string_view name;
};
struct NewInit {};
struct NewCompose {
  Compose header;
};

// A Node is an expression, a buffer or a region. A mutable local is the Load of its one element.
using Meaning =
    std::variant<None, Poison, bool, WideInt, double, std::string_view, List, Node, Type, Namespace,
                 const Builder*, Op, const Macro*, Definition*, Class, GivenConstant*, Unsupported,
                 Decorator, LetType, BufferType, Layout, Strided, tiles::Term, Prefix, Instruction,
                 Pool*, Reducer, ThreadTag, ShortSubscript, Primitive, TileStatement, PipelineName,
                 Alias, NewSymbol, NewAxis, NewLoop, NewBlock, NewInit, NewCompose, Tensor,
                 const GraphType*, GraphModule, Mesh>;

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
  bool IsSequence() const { return Is<List>() && !As<List>()->is_dict; }
  bool IsDict() const { return Is<List>() && As<List>()->is_dict; }
  bool MayNameType() const { return Is<Type>() || Is<std::string_view>(); }

  Meaning meaning;
  const Syntax* at = nullptr;
  // Whether `name = this` only names it, and declares no variable: T.meta_var.
  bool is_alias = false;
};

using Operands = absl::InlinedVector<Operand, 4>;

inline std::span<const Operand> List::items() const { return {first, size}; }

// The items of a tuple, or else the operand alone.
inline std::span<const Operand> ItemsOf(const Operand& operand) {
  return operand.IsSequence() ? operand.As<List>()->items() : std::span(&operand, 1);
}

// For messages: "a string", "the buffer 'A'".
std::string Describe(const Operand& operand);

}  // namespace kiln::script
