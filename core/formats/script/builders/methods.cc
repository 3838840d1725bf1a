// The methods of buffers: views, pointers and vectors.
#include <algorithm>

#include "core/formats/script/assignments.h"
#include "core/formats/script/builders/builders.h"
#include "core/formats/script/builders/layouts.h"
#include "core/formats/script/builders/strides.h"
#include "core/formats/script/calls.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/subscripts.h"
#include "core/formats/script/suite.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::script {
namespace {

using Method = Meaning (*)(Context& context, Buffer buffer, const Arguments& arguments);

template <Method kBuild>
Meaning OnBuffer(Context& context, const Arguments& arguments) {
  const Operand& object = arguments.positional()[0];
  // A mutable local stands for its buffer.
  const Load element = object.NodeOf<Load>();
  const bool is_lone = element && ElementIfLone(element.buffer()).Is<Load>();
  const Buffer buffer = is_lone ? element.buffer() : Buffer(object.NodeOf<Buffer>());
  return buffer ? kBuild(context, buffer, arguments) : context.FailExpecting("a buffer", object);
}

// ---- Views

// A matched buffer that declares none has those of the buffer that it is part of.
Nodes StridesOf(Context& context, const Syntax& at, Buffer buffer) {
  const size_t rank = buffer.shape().size();
  const NodeMap<Buffer>& wholes = context.place.function->wholes;
  while (buffer.strides().empty() && wholes.contains(buffer) && context.Spend(at, 1)) {
    buffer = wholes.at(buffer);
  }
  if (buffer.layout()) {
    context.Fail(at, kUnsupported, "a part of '", buffer.name(),
                 "' cannot be viewed, since it has a layout");
  }
  context.viewed.insert(buffer);
  Nodes strides =
      buffer.strides().empty() ? RowMajorStrides(buffer.shape()) : buffer.fields().strides;
  strides.erase(strides.begin(), strides.end() - static_cast<ptrdiff_t>(rank));
  return strides;
}

Expr AddressOfFirst(Buffer buffer) {
  return MakeAddress(buffer,
                     Nodes(buffer.shape().size(), MakeInt(buffer.store(), 0, Type::kInt32)));
}

// Declares a buffer that starts where `source` does.
Meaning ViewOf(Context& context, const Arguments& arguments, Buffer source, Buffer::Fields fields) {
  if (context.failed()) return Poison();
  const bool keeps_offset = !context.place.function->wholes.contains(source) &&
                            (!source.offset() || Bytes(fields.type) == Bytes(source.type()));
  fields.name = context.NameFor(arguments.call(), source.name());
  fields.offset = keeps_offset ? source.offset() : Expr();
  fields.scope = source.scope();
  fields.align = source.align();
  const Buffer view = Buffer::Make(context.store, fields, arguments.call().location.line);
  context.place.suite->Emit<View>(
      {.pointer = keeps_offset ? MakeStorage(source) : AddressOfFirst(source), .buffer = view});
  return view;
}

// The last extent takes up the change of width.
Nodes ShapeInType(Context& context, const Syntax& at, Buffer buffer, Type type) {
  Nodes shape = buffer.fields().shape;
  if (Bytes(type) == Bytes(buffer.type())) return shape;
  const Expr bytes =
      shape.empty() ? Expr() : Times(shape.back(), MakeInt(context.store, Bytes(buffer.type())));
  if (!bytes || ConstantInt(bytes).value_or(0) % Bytes(type) != 0) {
    context.Fail(at, kBadShape, "a row of '", buffer.name(), "' is not a whole number of ",
                 Name(type));
    return shape;
  }
  shape.back() = Quotient(bytes, MakeInt(context.store, Bytes(type)));
  return shape;
}

// One extent may be -1, for whatever is left. Without one, the view may be of the first elements,
// or of any number in the shared.dyn arena, whose buffers need not declare its size.
Nodes Reshape(Context& context, const Operand& sizes, Buffer buffer) {
  Nodes shape = ToSizes(context, sizes);
  const Expr count = ElementCount(context.store, buffer.shape());
  const auto rest = std::ranges::find(shape, -1, ConstantInt);
  if (rest != shape.end()) {
    *rest = MakeInt(context.store, 1);
    *rest = Quotient(count, ElementCount(context.store, shape));
  }
  const std::optional<int64_t> before = ConstantInt(count);
  const std::optional<int64_t> after = ConstantInt(ElementCount(context.store, shape));
  const bool fits =
      rest != shape.end() ? after == before : after <= before || buffer.scope() == "shared.dyn";
  if (before && after && !fits) {
    context.Fail(*sizes.at, kBadShape, "'", buffer.name(), "' has ", *before,
                 " elements, and this view ", *after);
  }
  return shape;
}

// The same bytes of a buffer with a layout or constant strides, as elements of any width.
std::optional<tiles::Layout> LayoutInType(Buffer buffer, Type type) {
  const int from = Bytes(buffer.type()), to = Bytes(type);
  std::optional<tiles::Layout> layout = tiles::LayoutOf(buffer);
  if (!layout || from == to) return layout;
  // The view would start at the first element, which must then be where the layout does.
  if (buffer.offset() && (layout->offset != tiles::Point() || tiles::IsSpread(buffer))) return {};
  if (std::max(from, to) % std::min(from, to) != 0) return {};
  return to > from ? tiles::Pack(*layout, to / from) : tiles::Unpack(*layout, from / to);
}

Meaning BuildView(Context& context, Buffer buffer, const Arguments& arguments) {
  const Syntax& call = arguments.call();
  const Operand layout = arguments.BindNamed({"layout"})[0];
  const Operand sizes = OneOrTuple(context, call, arguments.positional().subspan(1));
  Buffer::Fields fields = {.type = buffer.type()};
  if (!layout.Is<None>()) {
    if (!buffer.layout()) StridesOf(context, call, buffer);
    fields.shape = ToSizes(context, sizes);
    ApplyLayout(context, layout, fields);
    return ViewOf(context, arguments, buffer, std::move(fields));
  }
  if (sizes.MayNameType()) {
    fields.type = ToType(context, sizes);
    if (fields.type.is_pointer()) return context.FailExpecting("the type of a number", sizes);
    fields.shape = ShapeInType(context, call, buffer, fields.type);
  } else {
    fields.shape = Reshape(context, sizes, buffer);
  }
  if (!buffer.layout()) {
    const Nodes strides = StridesOf(context, call, buffer);
    const bool is_dense = IsRowMajor(buffer.shape(), strides);
    if (is_dense || (sizes.MayNameType() && Bytes(fields.type) == Bytes(buffer.type()))) {
      if (!is_dense) fields.strides = strides;
      return ViewOf(context, arguments, buffer, std::move(fields));
    }
    if (!tiles::LayoutOf(buffer) || context.place.function->wholes.contains(buffer)) {
      return context.Fail(call, kUnsupported, "the elements of '", buffer.name(),
                          "' are not in one run: declare the view with T.decl_buffer and strides");
    }
  }
  const std::optional<tiles::Layout> kept = LayoutInType(buffer, fields.type);
  if (!kept) {
    return context.Fail(call, kBadShape, "the layout of '", buffer.name(), "' has no runs of ",
                        Name(fields.type));
  }
  ApplyLayout(context, call, *kept, fields);
  return ViewOf(context, arguments, buffer, std::move(fields));
}

// This thread's share, in the order of its memory unless there is a `layout`.
Meaning BuildLocal(Context& context, Buffer buffer, const Arguments& arguments) {
  const Syntax& call = arguments.call();
  const Operand layout = arguments.BindNamed({"layout"})[0];
  const std::optional<tiles::Layout> whole = tiles::LayoutOf(buffer);
  if (!whole)
    return context.Fail(call, kNotConstant, "'", buffer.name(), "' needs constant sizes for this");
  const int64_t count =
      layout.Is<None>() ? tiles::Span(*whole) : tiles::Size(tiles::InMemory(*whole));
  const Buffer share =
      MakeBuffer(context.store, buffer.name(), buffer.type(), {MakeInt(context.store, count)});
  const std::span<const Operand> given = arguments.positional().subspan(1);
  Buffer::Fields fields = share.fields();
  if (!given.empty()) {
    const Operand sizes = OneOrTuple(context, call, given);
    fields.shape = layout.Is<None>() ? Reshape(context, sizes, share) : ToSizes(context, sizes);
  }
  ApplyLayout(context, layout, fields);
  return ViewOf(context, arguments, buffer, std::move(fields));
}

Meaning BuildPermute(Context& context, Buffer buffer, const Arguments& arguments) {
  std::span<const Operand> axes = arguments.Variadic().subspan(1);
  if (axes.size() == 1) axes = ItemsOf(axes[0]);
  const int64_t rank = std::ssize(buffer.shape());
  Nodes unused =
      buffer.layout() ? buffer.fields().shape : StridesOf(context, arguments.call(), buffer);
  std::vector<int64_t> order;
  Buffer::Fields fields = {.type = buffer.type()};
  for (const Operand& operand : axes) {
    const int64_t given = ToCount(context, operand), axis = given < 0 ? given + rank : given;
    if (axis < 0 || axis >= rank || !unused[axis]) break;
    order.push_back(axis);
    fields.shape.push_back(buffer.shape()[axis]);
    fields.strides.push_back(std::exchange(unused[axis], {}));
  }
  if (std::ssize(fields.shape) != rank || std::ssize(axes) != rank) {
    return context.Fail(arguments.call(), kBadArgument, "permute takes each of the ", rank,
                        " axes of '", buffer.name(), "' once");
  }
  if (buffer.layout()) {
    const std::optional<tiles::Layout> permuted =
        tiles::Permute(tiles::FromNode(buffer.layout()), *tiles::ShapeOf(buffer.shape()), order);
    if (!permuted) {
      return context.Fail(arguments.call(), kBadShape, "the layout of '", buffer.name(),
                          "' does not split where its dimensions do");
    }
    fields.strides.clear();
    ApplyLayout(context, arguments.call(), *permuted, fields);
  }
  return ViewOf(context, arguments, buffer, std::move(fields));
}

// ---- Pointers

Meaning BuildPointerTo(Context& context, Buffer buffer, const Arguments& arguments) {
  const Operand indices = arguments.Bind({"self", "indices"}, 2)[1];
  const Operand element = {LoadAt(context, arguments.call(), buffer, ItemsOf(indices)), indices.at};
  return ApplyOperator(context, arguments.call(), Op::kAddressOf, {&element, 1});
}

Meaning BuildAccessPointer(Context& context, Buffer buffer, const Arguments& arguments) {
  const auto [self, mask, type, lanes, offset, extent] =
      arguments.Bind({"self", "access_mask", "ptr_type", "content_lanes", "offset", "extent"}, 2);
  const Syntax* at = &arguments.call();
  const bool starts_storage = !buffer.offset() && !context.place.function->wholes.contains(buffer);
  if (starts_storage) context.viewed.insert(buffer);
  const Operand zero = {WideInt{0}, at};
  return ApplyOperator(context, *at, Op::kAccessPointer,
                       {{{buffer.type(), at},
                         {starts_storage ? MakeStorage(buffer) : AddressOfFirst(buffer), at},
                         offset.Is<None>() ? zero : offset,
                         zero,
                         zero}});
}

// ---- Vectors

// The elements from `begin` on that fill `lanes`. Null after a mistake.
Load VectorAt(Context& context, Buffer buffer, const Operand& begin, int lanes) {
  const Syntax* at = begin.at;
  if (lanes % buffer.type().lanes() != 0 && lanes != 1) {
    context.Fail(*at, kTypeMismatch, lanes, " lanes are not a whole number of ",
                 Name(buffer.type()));
  }
  if (!context.Spend(*at, ItemsOf(begin).size())) return {};
  Operands indices(ItemsOf(begin).begin(), ItemsOf(begin).end());
  if (const WideInt count = lanes / buffer.type().lanes(); count > 1 && !indices.empty()) {
    const Expr base = ToInteger(context, indices.back(), "an index");
    indices.back().meaning =
        ApplyOperator(context, *at, Op::kRamp, {{{base, at}, {Like(base, 1), at}, {count, at}}});
  }
  const Operand load = {LoadAt(context, *at, buffer, indices)};
  return context.failed() ? Node() : load.NodeOf<Load>();
}

// T.masked_load or T.masked_store, whose `operands` end with the indices and the mask.
Meaning ApplyMasked(Context& context, const Syntax& at, Op op, Operands operands, Load place,
                    const Operand& mask) {
  for (const Expr index : place.indices()) operands.push_back({index, &at});
  operands.push_back(mask);
  return ApplyOperator(context, at, op, operands);
}

Meaning BuildVectorLoad(Context& context, Buffer buffer, const Arguments& arguments) {
  const auto [self, begin, dtype, predicate] =
      arguments.Bind({"self", "begin", "dtype", "predicate"}, 2);
  const Type type = dtype.Is<None>() ? buffer.type() : ToType(context, dtype);
  const Load load = VectorAt(context, buffer, begin, type.lanes());
  if (!load) return Poison();
  if (load.type() != type) {
    return context.Fail(*dtype.at, kTypeMismatch, "'", buffer.name(), "' holds ",
                        Name(buffer.type()), ", so it cannot load ", Name(type));
  }
  if (predicate.Is<None>()) return load;
  return ApplyMasked(context, arguments.call(), Op::kMaskedLoad, {self}, load, predicate);
}

Meaning BuildVectorStore(Context& context, Buffer buffer, const Arguments& arguments) {
  const auto [self, begin, value, predicate] =
      arguments.Bind({"self", "begin", "value", "predicate"}, 3);
  const Load place = VectorAt(context, buffer, begin, ToExpr(context, value).type().lanes());
  if (!place) return Poison();
  if (!predicate.Is<None>()) {
    return ApplyMasked(context, arguments.call(), Op::kMaskedStore, {self, value}, place,
                       predicate);
  }
  EmitStore(context, {place, self.at}, value);
  return None();
}

Meaning BuildStore(Context& context, const Arguments& arguments) {
  const auto [target, value, indices] = arguments.Bind({"buffer", "value", "indices"}, 3);
  const Buffer buffer = target.NodeOf<Buffer>();
  if (!buffer) return context.FailExpecting("a buffer", target);
  EmitStore(context, {LoadAt(context, arguments.call(), buffer, ItemsOf(indices)), target.at},
            value);
  return None();
}

Meaning BuildScope(Context& /*context*/, Buffer buffer, const Arguments& /*arguments*/) {
  return buffer.scope();
}

using enum Namespace;
using enum Builder::Needs;

constexpr Builder kBuilders[] = {
    {kMethod, "view", OnBuffer<BuildView>, kSuite},
    {kMethod, "permute", OnBuffer<BuildPermute>, kSuite},
    {kMethod, "local", OnBuffer<BuildLocal>, kSuite},
    {kMethod, "ptr_to", OnBuffer<BuildPointerTo>},
    {kMethod, "access_ptr", OnBuffer<BuildAccessPointer>},
    {kMethod, "vload", OnBuffer<BuildVectorLoad>},
    {kMethod, "vstore", OnBuffer<BuildVectorStore>, kSuite},
    {kMethod, "scope", OnBuffer<BuildScope>},
    {kT, "buffer_store", BuildStore, kSuite},
};

}  // namespace

std::span<const Builder> MethodBuilders() { return kBuilders; }

Node PassToView(Context& context, const Operand& argument, Buffer parameter) {
  const Region region = ToRegion(context, argument);
  if (!region || !CheckMatch(parameter, region).ok()) return region;
  const Buffer source = region.buffer();
  Buffer::Fields fields = {.name = source.name(),
                           .strides = StridesOf(context, *argument.at, source),
                           .scope = source.scope(),
                           .type = source.type()};
  if (argument.NodeOf<Buffer>() && source.strides().empty() && !source.offset() &&
      !context.place.function->wholes.contains(source)) {
    return source;
  }
  Nodes first;
  for (const Range range : region.ranges()) {
    first.push_back(range.begin());
    fields.shape.push_back(range.extent());
  }
  if (parameter.strides().empty()) {
    if (!IsRowMajor(fields.shape, fields.strides)) {
      context.Fail(*argument.at, kBadMatch, "the callee views '", parameter.name(),
                   "', so it needs elements in one run: declare the parameter's strides");
    }
    fields.strides.clear();
  }
  const Buffer view = Buffer::Make(context.store, fields, argument.at->location.line);
  context.place.suite->Emit<View>(
      {.pointer = MakeAddress(source, std::move(first)), .buffer = view});
  return view;
}

}  // namespace kiln::script
