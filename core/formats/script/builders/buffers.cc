// The builders that describe, allocate, view and match buffers.
#include <algorithm>

#include "core/formats/script/assignments.h"
#include "core/formats/script/builders/builders.h"
#include "core/formats/script/builders/layouts.h"
#include "core/formats/script/builders/strides.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/constants.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/suite.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::script {
namespace {

BufferArguments BindBuffer(const Arguments& arguments) {
  const auto given = arguments.Bind(
      {"shape", "dtype", "data", "strides", "elem_offset", "scope", "align", "offset_factor",
       "layout", "byte_offset", "annotations", "axis_separators", "allocated_addr"},
      1);
  return {given[0], given[1], given[2], given[3], given[4],
          given[5], given[6], given[7], given[8], given[9]};
}

Type ToElementType(Context& context, const Operand& dtype) {
  const Type type = dtype.Is<None>() ? Type::kFloat32 : ToType(context, dtype);
  if (!type.is_pointer()) return type;
  context.Fail(*dtype.at, kUnsupported, "a buffer cannot hold pointers");
  return Type::kFloat32;
}

Buffer NameAfterCall(Context& context, const Arguments& arguments, const BufferType& type) {
  return NameBuffer(context, type, context.NameFor(arguments.call(), "buffer"),
                    arguments.call().location.line);
}

// A header allocates before it matches, and before the block's statements run.
bool FitsHeader(Context& context, const Syntax& at, Buffer buffer) {
  const Suite& suite = *context.place.suite;
  const Nodes& matches = suite.block->matches;
  if (!suite.declares() && matches.empty()) return true;
  if (!context.Spend(at, buffer.tree_size() * (1 + matches.size()))) return false;
  const auto defines_size = [&](Match match) {
    return std::ranges::any_of(match.symbols(),
                               [&](Var symbol) { return Mentions(buffer, symbol); });
  };
  return !suite.FindDeclared(buffer) && std::ranges::none_of(matches, defines_size);
}

// A view of `data`, or new storage if that is None.
Buffer Declare(Context& context, const Arguments& arguments, const BufferType& type,
               const Operand& data, bool belongs_to_block = false) {
  Suite& suite = *context.place.suite;
  const Buffer buffer = NameAfterCall(context, arguments, {type.unnamed});
  if (!data.Is<None>()) {
    suite.Emit<View>({.pointer = ToPointer(context, data), .buffer = buffer});
  } else if (belongs_to_block && suite.block != nullptr &&
             FitsHeader(context, arguments.call(), buffer)) {
    suite.block->allocations.push_back(buffer);
  } else {
    suite.Emit<Allocate>({.buffer = buffer});
  }
  return buffer;
}

// With `data`, as TVM prints a flattened function, it is a view.
Meaning BuildType(Context& context, const Arguments& arguments) {
  const BufferArguments given = BindBuffer(arguments);
  const BufferType type = DescribeBuffer(context, given);
  if (given.data.Is<None>()) return type;
  if (context.place.suite == nullptr) {
    return context.Fail(*given.data.at, kMisplacedStatement,
                        "a view must be in the body of a function");
  }
  return Declare(context, arguments, type, given.data);
}

Meaning BuildDeclaration(Context& context, const Arguments& arguments) {
  const BufferArguments given = BindBuffer(arguments);
  return Declare(context, arguments, DescribeBuffer(context, given), given.data);
}

Meaning BuildBlockAllocation(Context& context, const Arguments& arguments) {
  const BufferArguments given = BindBuffer(arguments);
  return Declare(context, arguments, DescribeBuffer(context, given), given.data, true);
}

Meaning BuildAllocation(Context& context, const Arguments& arguments) {
  return (context.dialect == Dialect::kClassic ? BuildBlockAllocation : BuildDeclaration)(
      context, arguments);
}

constexpr std::string_view kLocal = "local", kShared = "shared";

template <const std::string_view& kScope>
Meaning BuildAllocationIn(Context& context, const Arguments& arguments) {
  BufferArguments given = BindBuffer(arguments);
  given.scope.meaning = kScope;
  return Declare(context, arguments, DescribeBuffer(context, given), given.data);
}

template <const std::string_view& kScope>
Meaning BuildScalarIn(Context& context, const Arguments& arguments) {
  const auto [dtype, scope] = arguments.Bind({"dtype", "scope"}, 0);
  const Load cell = context.place.suite->AllocateCell(
      context.NameFor(arguments.call(), "scalar"), ToElementType(context, dtype),
      scope.Is<None>() ? kScope : ToString(context, scope));
  return context.MakeAlias({cell, &arguments.call()});
}

Meaning BuildScalarView(Context& context, const Arguments& arguments) {
  const auto [dtype, data, scope, offset, bytes] =
      arguments.Bind({"dtype", "data", "scope", "elem_offset", "byte_offset"}, 2);
  const BufferType type = DescribeBuffer(context, {.shape = {WideInt{1}, dtype.at},
                                                   .dtype = dtype,
                                                   .elem_offset = offset,
                                                   .scope = scope,
                                                   .byte_offset = bytes});
  return Declare(context, arguments, type, {ToPointer(context, data), data.at});
}

// A row for each thread of a warpgroup.
Meaning BuildRegisterTile(Context& context, const Arguments& arguments) {
  constexpr int64_t kThreads = 128;
  const auto [columns, dtype] = arguments.Bind({"elem_per_thread", "dtype"}, 1);
  const tiles::Layout rows = {
      {{kThreads, 1, LayoutAxis::kThreadInWarpgroup}, {ToCount(context, columns), 1}}};
  const Syntax& at = arguments.call();
  const BufferArguments given = {
      .shape = {context.MakeList(at, {{{WideInt{kThreads}, &at}, columns}}), &at},
      .dtype = dtype,
      .scope = {kLocal, &at},
      .layout = {FromLayout(context, at, rows), &at}};
  return Declare(context, arguments, DescribeBuffer(context, given), {});
}

// The fork's `ty_args=[T.Tensor(...)]`.
Meaning DeclareTensor(Context& context, const Arguments& arguments, const Operand& types,
                      const Operand& data) {
  if (ItemsOf(types).size() != 1 || !ItemsOf(types)[0].Is<BufferType>()) {
    return context.FailExpecting("[T.Tensor(shape, dtype)]", types);
  }
  return Declare(context, arguments, *ItemsOf(types)[0].As<BufferType>(), data);
}

Meaning BuildTensorAllocation(Context& context, const Arguments& arguments) {
  return DeclareTensor(context, arguments, arguments.Bind({"ty_args", "annotations"}, 1)[0], {});
}

Meaning BuildTensorView(Context& context, const Arguments& arguments) {
  const auto [pointer, types] = arguments.Bind({"pointer", "ty_args"}, 2);
  return DeclareTensor(context, arguments, types, {ToPointer(context, pointer), pointer.at});
}

// ---- Storage that a script knows by its pointer

Buffer AllocateStorage(Context& context, const Arguments& arguments, const Operand& extents,
                       const Operand& dtype, const Operand& scope = {}) {
  return Declare(context, arguments,
                 DescribeBuffer(context, {.shape = extents, .dtype = dtype, .scope = scope}), {});
}

Meaning BuildAllocate(Context& context, const Arguments& arguments) {
  const auto [extents, dtype, scope, condition, annotations] =
      arguments.Bind({"extents", "dtype", "scope", "condition", "annotations"}, 2);
  const Buffer buffer = AllocateStorage(context, arguments, extents, dtype, scope);
  return context.MakeAlias({MakeStorage(buffer), &arguments.call()});
}

Meaning BuildAllocateConstant(Context& context, const Arguments& arguments) {
  const auto [data, dtype, extents, annotations] =
      arguments.Bind({"data", "dtype", "extents", "annotations"}, 3);
  const Operands values = Iterate(context, data);
  // Each thread of a launch fills its own.
  const Operand scope = {context.place.suite->launch != nullptr ? Meaning(kLocal) : None(),
                         data.at};
  const Buffer buffer =
      AllocateStorage(context, arguments, {WideInt{std::ssize(values)}, data.at}, dtype, scope);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    EmitStore(context, {MakeLoad(buffer, {MakeInt(context.store, i)}), data.at}, values[i]);
  }
  return context.MakeAlias({MakeStorage(buffer), &arguments.call()});
}

Meaning BuildWorkspace(Context& context, const Arguments& arguments) {
  const Operand bytes = arguments.Bind(
      {"device_type", "device_id", "bytes", "type_code", "type_bits", "dtype"}, 3)[2];
  const Buffer buffer = AllocateStorage(context, arguments, bytes, {Type(Type::kUInt8), bytes.at});
  return Reinterpret(kHandleType, MakeStorage(buffer));
}

// ---- T.match_buffer

Meaning MatchParameter(Context& context, const Arguments& arguments, const Operand& handle,
                       const BufferArguments& given) {
  FunctionDraft& function = *context.place.function;
  const Var var = handle.NodeOf<Var>();
  if (const Buffer earlier = function.handles.at(var)) {
    return context.Fail(*handle.at, kRedefinition, "the handle '", var.name(),
                        "' is matched twice: first on line ", earlier.origin());
  }
  if (given.shape.Is<None>()) {
    return context.Fail(arguments.call(), kArgumentCount,
                        "match_buffer needs the argument 'shape'");
  }
  const Buffer buffer = NameAfterCall(context, arguments, DescribeBuffer(context, given));
  if (context.failed() || !context.Spend(arguments.call(), buffer.tree_size())) return Poison();
  const auto is_local = [&](Node symbol) {
    return !context.IsFreeSymbol(symbol) && !function.bound_symbols.contains(symbol) &&
           std::ranges::count(function.parameters, symbol) == 0;
  };
  if (buffer.has_load() || std::ranges::any_of(FindSymbols({{buffer}}), is_local)) {
    return context.Fail(arguments.call(), kBadShape,
                        "a parameter's shape cannot use a local or a "
                        "buffer: define the constant outside the function, or with T.meta_var");
  }
  function.handles[var] = buffer;
  for (const Node symbol : FindSymbols({{buffer}})) function.bound_symbols.insert(symbol);
  return buffer;
}

Meaning MatchRegion(Context& context, const Arguments& arguments, Region region,
                    BufferArguments given) {
  if (given.dtype.Is<None>()) given.dtype.meaning = region.buffer().type();
  if (given.shape.Is<None>()) {
    Nodes extents;
    for (const Range range : region.ranges()) extents.push_back(range.extent());
    given.shape.meaning = ToTuple(context, arguments.call(), extents);
  }
  // As in TVM, a quoted stride has the type of the first extent.
  const std::span<const Operand> shape = ItemsOf(given.shape);
  const bool is_typed = !shape.empty() && !shape[0].Is<std::string_view>();
  const Override quoted(context.place.quoted_type,
                        is_typed ? ToSize(context, shape[0]).type() : Type::kInt64);
  // A region is laid out as its buffer is.
  if (region.buffer().layout()) given.layout.meaning = None();
  const BufferType type = DescribeBuffer(context, given);
  Buffer buffer = NameAfterCall(context, arguments, {type.unnamed, type.has_free_offset});
  if (const absl::Status fits = CheckMatch(buffer, region); !fits.ok()) {
    return context.Fail(arguments.call(), kBadMatch, fits.message());
  }
  if (context.failed() || !context.Spend(arguments.call(), buffer.tree_size())) return Poison();

  Suite& suite = *context.place.suite;
  Nodes symbols;
  NodeMap<Node> claimed;
  for (const Node size : buffer.children()) {
    if (!context.IsFreeSymbol(size) || claimed.contains(size)) continue;
    claimed[size] = symbols.emplace_back(context.Claim(size, suite.line));
  }
  buffer = MapChildren(buffer, [&](Node size) { return SubstituteInExpression(size, claimed); });
  context.place.function->wholes[buffer] = region.buffer();
  const Match match = Match::Make(
      context.store, {.source = region, .symbols = symbols, .buffer = buffer}, suite.line);
  if (suite.block != nullptr && !suite.declares()) {
    suite.block->matches.push_back(match);
  } else {
    suite.Append(match);
  }
  return buffer;
}

Meaning BuildMatch(Context& context, const Arguments& arguments) {
  const auto [source, shape, dtype, data, strides, offset, scope, align, factor, layout,
              separators] =
      arguments.Bind({"param", "shape", "dtype", "data", "strides", "elem_offset", "scope", "align",
                      "offset_factor", "layout", "axis_separators"},
                     1);
  const BufferArguments given = {shape, dtype, data, strides, offset, scope, align, factor, layout};
  if (!data.Is<None>()) {
    return context.Fail(*data.at, kUnsupported, "a matched buffer takes no 'data': use its .data");
  }
  if (context.place.function->handles.contains(source.NodeOf<Var>())) {
    return MatchParameter(context, arguments, source, given);
  }
  if (!source.Is<Node>() || !AsRegion(*source.As<Node>())) {
    return context.FailExpecting("a parameter of type T.handle, or a region", source);
  }
  const Region region = ToRegion(context, source);
  return region ? MatchRegion(context, arguments, region, given) : Poison();
}

using enum Namespace;
using enum Builder::Needs;

constexpr Builder kBuilders[] = {
    {kT, "Buffer", BuildType, kNothing, "Tensor buffer buffer_decl"},
    {kT, "match_buffer", BuildMatch, kSuite},
    {kT, "decl_buffer", BuildDeclaration, kSuite},
    {kT, "sblock_alloc_buffer", BuildBlockAllocation, kSuite},
    {kT, "alloc_buffer", BuildAllocation, kSuite},
    {kT, "alloc_local", BuildAllocationIn<kLocal>, kSuite},
    {kT, "alloc_shared", BuildAllocationIn<kShared>, kSuite},
    {kT, "local_scalar", BuildScalarIn<kLocal>, kSuite, "alloc_scalar"},
    {kT, "shared_scalar", BuildScalarIn<kShared>, kSuite},
    {kT, "decl_scalar", BuildScalarView, kSuite},
    {kT, "wg_reg_tile", BuildRegisterTile, kSuite},
    {kT, "alloc_tensor", BuildTensorAllocation, kSuite},
    {kT, "decl_tensor", BuildTensorView, kSuite},
    {kT, "allocate", BuildAllocate, kSuite},
    {kT, "allocate_const", BuildAllocateConstant, kSuite},
    {kT, "alloc_workspace", BuildWorkspace, kSuite},
};

}  // namespace

std::span<const Builder> BufferBuilders() { return kBuilders; }

BufferType DescribeBuffer(Context& context, const BufferArguments& given) {
  Buffer::Fields fields = {
      .shape = ToSizes(context, given.shape),
      .scope = given.scope.Is<None>() ? "global" : ToString(context, given.scope),
      .type = ToElementType(context, given.dtype)};
  if (!given.align.Is<None>() && fields.scope != "global") {
    fields.align = std::clamp<int64_t>(ToCount(context, given.align), 0, UINT32_MAX);
  }
  ApplyLayout(context, given.layout, fields);
  const bool declares_strides = TruthOf(given.strides) != false;
  if (declares_strides && !fields.layout) fields.strides = ToSizes(context, given.strides);
  // The verifier would refuse these too, but could not point at them.
  if (std::ranges::any_of(fields.shape, [](Expr e) { return ConstantInt(e).value_or(0) < 0; })) {
    context.Fail(*given.shape.at, kBadShape, "an extent cannot be negative");
  }
  if (!fields.strides.empty() && fields.strides.size() != fields.shape.size()) {
    context.Fail(*given.strides.at, kBadShape, "there must be one stride for each dimension");
  }
  if (!given.elem_offset.Is<None>()) {
    fields.offset = ToSize(context, given.elem_offset);
  } else if (!given.byte_offset.Is<None>()) {
    fields.offset =
        Quotient(ToSize(context, given.byte_offset), MakeInt(context.store, Bytes(fields.type)));
  }
  const bool has_free_offset = !fields.offset && !fields.type.is_vector() &&
                               !given.offset_factor.Is<None>() &&
                               ToCount(context, given.offset_factor) != 0;
  return {Buffer::Make(context.store, fields), has_free_offset, !declares_strides};
}

Buffer NameBuffer(Context& context, const BufferType& type, std::string_view name, uint32_t line) {
  Buffer::Fields fields = type.unnamed.fields();
  fields.name = name;
  if (type.has_free_offset) {
    fields.offset = context.MakeSymbol(
        "elem_offset", fields.shape.empty() ? Type::kInt32 : fields.shape[0].type());
  }
  const Buffer buffer = Buffer::Make(context.store, fields, line);
  return type.has_layout ? tiles::AsParameter(buffer) : buffer;
}

}  // namespace kiln::script
