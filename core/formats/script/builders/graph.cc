// The builders of R: its types, its constants, and the operators that a program can hold.
#include <algorithm>
#include <string>
#include <variant>

#include "core/formats/common/python.h"
#include "core/formats/graph/refusals.h"
#include "core/formats/graph/weights.h"
#include "core/formats/json/reader.h"
#include "core/formats/script/builders/builders.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/functions.h"
#include "core/formats/script/graph_values.h"
#include "core/ir/builder.h"

namespace kiln::script {
namespace {

// Of a parameter that TVM has renamed.
Operand Either(const Operand& current, const Operand& old) {
  return current.Is<None>() ? old : current;
}

// ---- Types

Meaning Keep(Context& context, GraphType type) {
  return &context.graph_types.emplace_back(std::move(type));
}

std::optional<Nodes> ToSizesOrRank(Context& context, const Operand& sizes, const Operand& ndim) {
  const int64_t rank = ndim.Is<None>() ? -1 : ToCount(context, ndim);
  if (!sizes.Is<None>()) {
    Nodes given = ToSizes(context, sizes);
    if (rank >= 0 && std::cmp_not_equal(rank, given.size())) {
      context.Fail(*ndim.at, kBadShape, "ndim is ", rank, ", but the shape has ",
                   Counted(given.size(), "extent"));
    }
    return given;
  }
  if (std::cmp_greater(rank, kMaxRank)) {
    context.Fail(*ndim.at, kLimit, "ndim exceeds the limit of ", kMaxRank, " dimensions");
  }
  return rank >= 0 && !context.failed() ? std::optional(Nodes(rank)) : std::nullopt;
}

GraphType DescribeTensor(Context& context, Operand shape, Operand dtype, const Operand& ndim) {
  if (shape.MayNameType() && dtype.Is<None>()) std::swap(shape, dtype);
  return {.form = GraphType::kTensor,
          .dtype = ToTypeOrVoid(context, dtype),
          .sizes = ToSizesOrRank(context, shape, ndim)};
}

// The request names the target, so a vdevice says nothing.
Meaning BuildTensorType(Context& context, const Arguments& arguments) {
  const auto [shape, dtype, vdevice, ndim] =
      arguments.Bind({"shape", "dtype", "vdevice", "ndim"}, 0);
  return Keep(context, DescribeTensor(context, shape, dtype, ndim));
}

Meaning BuildDistributedType(Context& context, const Arguments& arguments) {
  const auto [shape, dtype, device_mesh, placement, ndim] =
      arguments.Bind({"shape", "dtype", "device_mesh", "placement", "ndim"}, 0);
  if (device_mesh.Is<None>() || placement.Is<None>()) {
    return context.Fail(arguments.call(), kArgumentCount,
                        "DTensor needs the arguments 'device_mesh' and 'placement'");
  }
  GraphType type = DescribeTensor(context, shape, dtype, ndim);
  type.Distribute(ToDistribution(context, device_mesh, placement));
  return Keep(context, std::move(type));
}

Meaning BuildShapeType(Context& context, const Arguments& arguments) {
  const auto [values, ndim] = arguments.Bind({"values", "ndim"}, 0);
  return Keep(context, {.form = GraphType::kShape, .sizes = ToSizesOrRank(context, values, ndim)});
}

Meaning BuildScalarType(Context& context, const Arguments& arguments) {
  const auto [dtype, value] = arguments.Bind({"dtype", "value"}, 0);
  return Keep(context, {.form = GraphType::kScalar,
                        .dtype = dtype.Is<None>() ? Type::kInt64 : ToType(context, dtype),
                        .sizes = Nodes{value.Is<None>() ? Expr() : ToSize(context, value)}});
}

Meaning BuildTupleType(Context& context, const Arguments& arguments) {
  const std::span<const Operand> items = arguments.Variadic();
  return Keep(context, ToTupleType(context, items.size() == 1 ? ItemsOf(items[0]) : items));
}

Meaning BuildAnyType(Context& context, const Arguments& /*arguments*/) { return Keep(context, {}); }

// ---- Constants

// In row-major order. `shape` is what is left of the constant's.
void GatherElements(Context& context, const Operand& value, std::span<const Node> shape,
                    Operands& elements) {
  if (value.IsSequence() == shape.empty() ||
      (!shape.empty() && ConstantInt(shape[0]) != value.As<List>()->size)) {
    context.Fail(*value.at, kBadShape, "the rows of a constant must be equally long");
  } else if (!shape.empty()) {
    for (const Operand& item : ItemsOf(value)) {
      GatherElements(context, item, shape.subspan(1), elements);
    }
  } else {
    // TVM prints an infinity or a NaN as a string.
    elements.push_back(value.Is<std::string_view>() ? Operand{ToFloat(context, value), value.at}
                                                    : Folded(context, value));
    if (!elements.back().IsBareNumber()) context.FailExpecting("a constant", value, kNotConstant);
  }
}

Type DefaultTypeOf(const Operands& elements) {
  if (elements.empty() || std::ranges::any_of(elements, &Operand::Is<double>)) {
    return Type::kFloat32;
  }
  return std::ranges::all_of(elements, &Operand::Is<bool>) ? Type::kBool : Type::kInt32;
}

Meaning ToConstant(Context& context, const Operand& value, const Operand& dtype) {
  Nodes shape;
  for (const Operand* row = &value; row->IsSequence(); row = row->As<List>()->first) {
    shape.push_back(MakeInt(context.store, row->As<List>()->size));
    if (row->As<List>()->size == 0) break;
  }
  Operands elements;
  if (shape.empty() || context.Spend(*value.at, value.As<List>()->tree_size)) {
    GatherElements(context, value, shape, elements);
  }
  const Type type = dtype.Is<None>() ? DefaultTypeOf(elements) : ToType(context, dtype);
  if (!IsScalar(type)) context.FailExpecting("the dtype of a tensor", dtype);
  std::string bytes;
  for (const Operand& element : elements) {
    if (IsInteger(type) && element.Is<WideInt>() && !python::Fits(*element.As<WideInt>(), type)) {
      context.Fail(*element.at, kBadLiteral, "the integer does not fit ", Name(type));
    }
    if (context.failed()) return Poison();
    const uint64_t bits = Constant(ToExpr(context, element, type)).bits();
    for (int i = 0; i < Bytes(type); ++i) bytes += static_cast<char>(bits >> (8 * i));
  }
  if (context.failed()) return Poison();
  return Tensor{HoldWeight(context.store, type, std::move(shape), bytes)};
}

Meaning BuildConstant(Context& context, const Arguments& arguments) {
  const auto [value, dtype] = arguments.Bind({"value", "dtype"}, 1);
  return ToConstant(context, value, dtype);
}

Meaning BuildDistributedConstant(Context& context, const Arguments& arguments) {
  const auto [value, current, old] = arguments.Bind({"value", "ty", "struct_info"}, 1);
  const Operand given = Either(current, old);
  const GraphType type = ToGraphType(context, given);
  if (!type.distribution) return context.FailExpecting("an R.DTensor", given);
  Meaning constant = ToConstant(context, value, {type.dtype, given.at});
  if (auto* tensor = std::get_if<Tensor>(&constant)) tensor->distribution = type.distribution;
  return constant;
}

// A dict of lists, in which all but the tensors are None.
Meaning BuildMetadata(Context& context, const Arguments& arguments) {
  const Syntax& call = arguments.call();
  const Operand text = arguments.Bind({"json_str"}, 1)[0];
  if (!text.Is<std::string_view>()) return context.FailExpecting("a string", text);
  constexpr size_t kBytesPerStep = 64;
  if (!context.Spend(call, text.As<std::string_view>()->size() / kBytesPerStep)) return Poison();
  const absl::StatusOr<json::Metadata> metadata =
      json::ReadMetadata(context.store, *text.As<std::string_view>());
  if (!metadata.ok()) return context.Fail(call, kMalformed, metadata.status().message());
  Operands entries;
  for (const auto& [key, weights] : *metadata) {
    Operands items;
    for (const auto& [weight, distribution] : weights) {
      items.push_back({weight ? Meaning(Tensor{weight, distribution}) : None(), &call});
    }
    entries.push_back({context.MakeText(call, key), &call});
    entries.push_back({context.MakeList(call, items), &call});
  }
  return context.MakeList(call, entries, /*is_dict=*/true);
}

Meaning BuildShape(Context& context, const Arguments& arguments) {
  return ToTuple(context, arguments.call(), ToSizes(context, arguments.Bind({"value"}, 1)[0]));
}

Meaning BuildScalar(Context& context, const Arguments& arguments) {
  const auto [value, dtype] = arguments.Bind({"value", "dtype"}, 1);
  if (!value.IsBareNumber()) return ToExpr(context, value);
  const Type plain = value.Is<double>() ? Type::kFloat64
                     : value.Is<bool>() ? Type::kBool
                                        : Type::kInt64;
  return ToExpr(context, value, dtype.Is<None>() ? plain : ToType(context, dtype));
}

Meaning BuildString(Context& context, const Arguments& arguments) {
  return ToString(context, arguments.Bind({"value"}, 1)[0]);
}

Meaning BuildTuple(Context& context, const Arguments& arguments) {
  return context.MakeList(arguments.call(), arguments.Variadic());
}

Meaning BuildItem(Context& context, const Arguments& arguments) {
  const auto [tuple, index] = arguments.Bind({"tuple_value", "index"}, 2);
  if (!tuple.IsSequence()) return context.FailExpecting("a tuple", tuple);
  const int64_t i = ToCount(context, index);
  if (i >= 0 && i < std::ssize(ItemsOf(tuple))) return ItemsOf(tuple)[i].meaning;
  return context.Fail(*index.at, kBadConstant, "the index ", i, " is outside the tuple");
}

// ---- Operators

// Null after a mistake. As in TVM's virtual machine, a string may name a function of the module.
Definition* ToDefinition(Context& context, const Operand& callee) {
  if (Definition* const* definition = callee.As<Definition*>()) return *definition;
  if (!callee.Is<std::string_view>()) {
    context.FailExpecting("a @T.prim_func of the module", callee);
    return nullptr;
  }
  const std::string_view name = ToString(context, callee);
  const Meaning* member = context.scopes.FindMember(context.scopes.owner(), name);
  if (Definition* const* definition = std::get_if<Definition*>(member)) return *definition;
  context.Fail(*callee.at, kUnsupported, WhyNotPackedFunction(name));
  return nullptr;
}

Function ToKernel(Context& context, const Operand& callee) {
  Definition* const definition = ToDefinition(context, callee);
  if (definition == nullptr) return {};
  if (!definition->is_program) return ReadFunction(context, *definition);
  context.Fail(*callee.at, kBadArgument, "'", definition->syntax->text,
               "' is a graph function: call it by its name, without R.call_tir");
  return {};
}

// `indices` is null unless the call is in place.
Node CallKernel(Context& context, const Arguments& arguments, const Operand& callee,
                const Operand& inputs, const Operand& outputs, const Operand& rest,
                const Operand* indices) {
  if (outputs.Is<None>()) {
    context.Fail(arguments.call(), kArgumentCount, arguments.name(),
                 " needs the argument 'out_ty'");
  }
  // A list of one type gives a tensor, not a tuple.
  KernelUse use = {.callee = ToKernel(context, callee),
                   .inputs = ToGraphValue(context, inputs),
                   .rest = rest.Is<None>() ? Node() : ToGraphValue(context, rest),
                   .outputs = ToGraphType(
                       context, ItemsOf(outputs).size() == 1 ? ItemsOf(outputs)[0] : outputs)};
  if (indices != nullptr) {
    use.overwritten.emplace();
    for (const Operand& index : ItemsOf(*indices))
      use.overwritten->push_back(ToCount(context, index));
  }
  if (context.failed()) return {};
  return context.place.program->CallKernel(ResultName(context, arguments), use);
}

Node CallTir(Context& context, const Arguments& arguments) {
  const auto [callee, inputs, outputs, rest, old_outputs] =
      arguments.Bind({"gvar", "args", "out_ty", "tir_vars", "out_sinfo"}, 2);
  return CallKernel(context, arguments, callee, inputs, Either(outputs, old_outputs), rest,
                    nullptr);
}

Node CallDpsPacked(Context& context, const Arguments& arguments) {
  const auto [callee, inputs, outputs, old_outputs] =
      arguments.Bind({"func", "args", "out_ty", "out_sinfo"}, 2);
  return CallKernel(context, arguments, callee, inputs, Either(outputs, old_outputs), {}, nullptr);
}

// A program is not differentiated, so the gradient says nothing.
Node CallTirWithGradient(Context& context, const Arguments& arguments) {
  const auto [callee, inputs, outputs, gradient, options] =
      arguments.Bind({"gvar", "args", "out_ty", "te_grad_name", "te_grad_kwargs"}, 3);
  return CallKernel(context, arguments, callee, inputs, outputs, {}, nullptr);
}

Node CallTirInPlace(Context& context, const Arguments& arguments) {
  const auto [callee, inputs, indices, outputs, rest, old_outputs] =
      arguments.Bind({"gvar", "args", "inplace_indices", "out_ty", "tir_vars", "out_sinfo"}, 3);
  return CallKernel(context, arguments, callee, inputs, Either(outputs, old_outputs), rest,
                    &indices);
}

Node CallPacked(Context& context, const Arguments& arguments) {
  const std::span<const Operand> positional = arguments.positional();
  if (positional.empty()) {
    context.Fail(arguments.call(), kArgumentCount, arguments.name(), " needs a function's name");
    return {};
  }
  const std::string_view function = ToString(context, positional[0]);
  Nodes args;
  GraphType result;
  if (IsKnownPackedFunction(function)) {
    for (const Operand& arg : positional.subspan(1)) args.push_back(ToGraphValue(context, arg));
    const auto [types, old_types] = arguments.BindNamed({"ty_args", "sinfo_args"});
    const Operand listed = Either(types, old_types);
    if (ItemsOf(listed).size() == 1) result = ToGraphType(context, ItemsOf(listed)[0]);
  }
  if (context.failed()) return {};
  return context.place.program->CallPacked(ResultName(context, arguments), function, args, result);
}

Node RefusePacked(Context& context, const Arguments& arguments) {
  const std::span<const Operand> args = arguments.positional();
  const bool is_named = !args.empty() && args[0].Is<std::string_view>();
  context.Fail(arguments.call(), kUnsupported, "in R.", arguments.name(), ", ",
               WhyNotPackedFunction(is_named ? ToString(context, args[0]) : ""));
  return {};
}

// As in TVM, a 0 copies an extent only where the call itself spells the shape out.
Node Reshape(Context& context, const Arguments& arguments) {
  const auto [tensor, shape] = arguments.Bind({"x", "shape"}, 2);
  const Syntax& written = shape.at->form == Form::kKeyword ? (*shape.at)[0] : *shape.at;
  const bool zero_copies = (written.form == Form::kCall && written[0].text == "shape") ||
                           std::ranges::any_of(ItemsOf(shape), &Operand::Is<WideInt>);
  const Node value = ToGraphValue(context, tensor);
  const Node sizes = Tuple::Make(context.store, {.items = ToSizes(context, shape)});
  if (context.failed()) return {};
  return context.place.program->Reshape(ResultName(context, arguments), value, sizes, zero_copies);
}

Node ShapeOf(Context& context, const Arguments& arguments) {
  return context.place.program->ShapeOf(ToGraphValue(context, arguments.Bind({"expr"}, 1)[0]));
}

Node TensorToShape(Context& context, const Arguments& arguments) {
  return context.place.program->TensorToShape(
      ResultName(context, arguments), ToGraphValue(context, arguments.Bind({"expr"}, 1)[0]));
}

Node MatchCast(Context& context, const Arguments& arguments) {
  const auto [value, type, old_type] = arguments.Bind({"value", "ty", "struct_info"}, 1);
  if (Either(type, old_type).Is<None>()) {
    context.Fail(arguments.call(), kArgumentCount, "match_cast needs the argument 'ty'");
  }
  const GraphType declared = ToGraphType(context, Either(type, old_type));
  return context.place.program->MatchCast(ToGraphValue(context, value), declared);
}

using enum Namespace;
using enum Builder::Needs;

constexpr Builder kTypeBuilders[] = {
    {kR, "Tensor", BuildTensorType},
    {kR, "DTensor", BuildDistributedType},
    {kDist, "DTensor", BuildDistributedType},
    {kR, "Shape", BuildShapeType},
    {kR, "Prim", BuildScalarType},
    {kR, "Tuple", BuildTupleType},
    {kR, "Any", BuildAnyType, kNothing, "Object Callable"},
};

constexpr Builder kBuilders[] = {
    {kR, "const", BuildConstant},
    {kDist, "const", BuildDistributedConstant},
    {kI, "load_json", BuildMetadata},
    {kR, "shape", BuildShape, kNothing, "ShapeExpr"},
    {kR, "prim_value", BuildScalar},
    {kR, "str", BuildString, kNothing, "dtype"},
    {kR, "tuple", BuildTuple},
    {kR, "TupleGetItem", BuildItem},
    {kR, "call_tir", InProgram<CallTir>},
    {kDist, "call_tir", InProgram<CallTir>},
    {kR, "call_tir_with_grad", InProgram<CallTirWithGradient>},
    {kR, "call_tir_inplace", InProgram<CallTirInPlace>},
    {kR, "call_pure_packed", InProgram<CallPacked>, kNothing, "call_packed"},
    {kR, "call_dps_packed", InProgram<CallDpsPacked>},
    {kR, "call_inplace_packed", InProgram<RefusePacked>},
    {kR, "reshape", InProgram<Reshape>},
    {kR, "shape_of", InProgram<ShapeOf>},
    {kR, "tensor_to_shape", InProgram<TensorToShape>},
    {kR, "match_cast", InProgram<MatchCast>},
    {kR, "dataflow", BuildNothing, kNothing, "output func_attr func_name"},
    {kI, "vdevice", BuildNothing, kNothing, "dummy_global_info"},
};

}  // namespace

std::span<const Builder> GraphTypeBuilders() { return kTypeBuilders; }
std::span<const Builder> GraphBuilders() { return kBuilders; }

}  // namespace kiln::script
