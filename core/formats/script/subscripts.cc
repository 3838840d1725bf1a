#include "core/formats/script/subscripts.h"

#include <algorithm>

#include "core/formats/script/builders/builders.h"
#include "core/formats/script/builders/layouts.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/constants.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/graph_values.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::script {
namespace {

// A Range or, with a step, a vector of indices.
[[gnu::noinline]] Meaning ElaborateSlice(Context& context, const Syntax& slice, Expr extent) {
  const auto part = [&](size_t i, const Meaning& if_absent) {
    return slice.children[i] != nullptr ? Elaborate(context, slice[i]) : Operand{if_absent, &slice};
  };
  const Operand start = part(0, None()), stop = part(1, extent);
  const WideInt step = ToCount(context, part(2, WideInt{1}));
  const Range range = ToRange(context, start, stop);
  if (step == 1) return range;
  if (step < 1) return context.Fail(slice, kIndexType, "the step of a slice must be positive");
  const WideInt lanes = (ToCount(context, {range.extent(), &slice}) + step - 1) / step;
  const Expr begin = range.begin();
  return context.Checked(slice, kIndexType,
                         BuildCall(context.store, Op::kRamp,
                                   {begin, MakeNumber(context.store, step, begin.type()),
                                    MakeNumber(context.store, lanes, Type::kInt64)}));
}

Operands ElaborateIndices(Context& context, const Syntax& subscript, std::span<const Node> shape) {
  Operands indices;
  for (const Syntax* const& index : subscript.children.subspan(1)) {
    if (index->form == Form::kSlice) {
      const bool is_extra = indices.size() >= shape.size();
      indices.push_back(
          {is_extra ? None() : ElaborateSlice(context, *index, shape[indices.size()]), index});
      continue;
    }
    ElaborateItems(context, {&index, 1}, indices);
    if (indices.empty() || !indices.back().IsSequence()) continue;
    const Operands items = Iterate(context, indices.back());
    indices.pop_back();
    indices.insert(indices.end(), items.begin(), items.end());
  }
  return indices;
}

bool HasSlice(const Operands& indices) {
  return std::ranges::any_of(indices, [](const Operand& i) { return bool(i.NodeOf<Range>()); });
}

// With the whole of each dimension that has no index.
Nodes RangesOf(Context& context, const Syntax& subscript, const Operands& indices,
               std::span<const Node> shape) {
  Nodes ranges;
  for (const Operand& index : indices) {
    const Node range = index.NodeOf<Range>();
    if (!range && index.at->form == Form::kSlice) {
      context.Fail(*index.at, kIndexType, "a region cannot have a step");
    }
    ranges.push_back(range ? range : PointRange(ToInteger(context, index, "an index of a region")));
  }
  for (const Expr extent : shape.subspan(indices.size()))
    ranges.push_back(ToRange(context, {}, {extent, &subscript}));
  return ranges;
}

Meaning SubscriptBuffer(Context& context, const Syntax& subscript, Buffer buffer) {
  const std::span<const Node> shape = buffer.shape();
  const Operands indices = ElaborateIndices(context, subscript, shape);
  const bool is_short = !indices.empty() && indices.size() < shape.size();
  if (!is_short && !HasSlice(indices)) return LoadAt(context, subscript, buffer, indices);
  if (indices.size() > shape.size()) return context.FailAtRank(subscript, buffer, indices.size());
  const Region region = Region::Make(
      context.store, {.buffer = buffer, .ranges = RangesOf(context, subscript, indices, shape)});
  return is_short ? Meaning(ShortSubscript{region, &subscript, indices.size()}) : region;
}

// The indices count from the region's start.
[[gnu::noinline]] Meaning SubscriptRegion(Context& context, const Syntax& subscript, Region whole) {
  Nodes shape, begins;
  for (const Range range : whole.ranges()) shape.push_back(range.extent());
  const Operands indices = ElaborateIndices(context, subscript, shape);
  if (indices.size() > shape.size()) {
    return context.FailAtRank(subscript, whole.buffer(), indices.size());
  }
  Nodes ranges = RangesOf(context, subscript, indices, shape);
  if (context.failed()) return Poison();
  for (size_t d = 0; d < ranges.size(); ++d) {
    const Expr start = Range(whole.ranges()[d]).begin();
    const Range part = ranges[d];
    const Type type = Promote(start.type(), part.begin().type());
    const Expr begin = Convert(type, start) + Convert(type, part.begin());
    if (!context.Spend(subscript, begin.tree_size())) return Poison();
    begins.push_back(FoldedIfConstant(begin));
    ranges[d] = Range::Make(context.store,
                            {.begin = begins.back(), .extent = Convert(type, part.extent())});
  }
  if (indices.size() == shape.size() && !HasSlice(indices)) return MakeLoad(whole.buffer(), begins);
  return Region::Make(context.store, {.buffer = whole.buffer(), .ranges = std::move(ranges)});
}

// T.let[T.int32], T.float32[4], and the old T.Ptr["float32"] and T.Buffer[(4,), "float32"].
[[gnu::noinline]] Meaning SubscriptType(Context& context, const Syntax& subscript,
                                        const Operand& object) {
  const auto* builder = object.As<const Builder*>();
  // Without its import, R is Relax.
  const bool is_relax = object.Is<Namespace>() && *object.As<Namespace>() == Namespace::kR;
  const std::string_view name =
      builder != nullptr && (*builder)->space == Namespace::kLayout ? (*builder)->name : "";
  if (is_relax || name == "S" || name == "R")
    return DescribeLayout(context, subscript, name != "S");
  if (object.Is<Op>() && *object.As<Op>() == Op::kPtx && subscript.children.size() == 2) {
    return Instruction{ToString(context, Elaborate(context, subscript[1]))};
  }
  const bool is_buffer_type = builder != nullptr && (*builder)->name == "Buffer";
  if (!is_buffer_type && !object.Is<LetType>() && !object.Is<Type>()) {
    return context.Fail(subscript, kTypeMismatch, Describe(object), " cannot be indexed");
  }
  Operands items;
  ElaborateItems(context, subscript.children.subspan(1), items);
  const Operand all = {context.MakeList(subscript, items), &subscript};
  if (context.failed() || items.empty()) return context.FailExpecting("an index", all);
  if (object.Is<LetType>()) return LetType{ToType(context, items.size() == 1 ? items[0] : all)};
  if (is_buffer_type) {
    if (items.size() > 1 && !items[1].MayNameType()) items = {all};
    return (*builder)->build(context, Arguments(context, subscript, items, items.size()));
  }
  const Type type = *object.As<Type>();
  if (type.is_pointer()) return ToType(context, items[0]).Pointer();
  return BufferType{MakeBuffer(context.store, "", type, ToSizes(context, all), "local")};
}

}  // namespace

Meaning ElaborateSubscript(Context& context, const Syntax& subscript) {
  const Operand object = Elaborate(context, subscript[0]);
  if (const Buffer buffer = object.NodeOf<Buffer>()) {
    return SubscriptBuffer(context, subscript, buffer);
  }
  if (const Region region = object.NodeOf<Region>()) {
    return SubscriptRegion(context, subscript, region);
  }
  if (const ShortSubscript* few = object.As<ShortSubscript>()) {
    return context.Fail(subscript, kIndexCount, "the indices of '", few->region.buffer().name(),
                        "' go in one pair of brackets: write [i, j], not [i][j]");
  }
  if (object.Is<Tensor>()) return SubscriptTensor(context, subscript, *object.As<Tensor>());
  if (object.Is<List>() || object.Is<std::string_view>()) {
    return SubscriptConstant(context, subscript, object);
  }
  return SubscriptType(context, subscript, object);
}

Meaning LoadAt(Context& context, const Syntax& at, Buffer buffer,
               std::span<const Operand> indices) {
  if (indices.size() != buffer.shape().size())
    return context.FailAtRank(at, buffer, indices.size());
  Nodes exprs;
  exprs.reserve(indices.size());
  for (const Operand& index : indices) {
    const Expr expr = ToExpr(context, index);
    const bool may_be_vector = &index == &indices.back() && IsInteger(expr.type().element());
    exprs.push_back(may_be_vector ? expr : ToInteger(context, {expr, index.at}, "an index"));
  }
  if (AccessType(buffer, exprs) == Type::kVoid) {
    return context.Fail(at, kLimit, "an access exceeds the limit of ", kMaxLanes, " lanes");
  }
  return MakeLoad(buffer, std::move(exprs));
}

}  // namespace kiln::script
