#include "core/formats/script/builders/layouts.h"

#include <algorithm>
#include <vector>

#include "core/formats/script/builders/builders.h"
#include "core/formats/script/builders/strides.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/constants.h"
#include "core/formats/script/expressions.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::script {
namespace {

using tiles::Term;

LayoutAxis ToAxis(Context& context, const Operand& axis) {
  if (axis.Is<None>()) return LayoutAxis::kMemory;
  if (axis.Is<Term>()) return axis.As<Term>()->axis;
  const std::optional<LayoutAxis> found = tiles::FindAxis(ToString(context, axis));
  if (!found)
    context.Fail(*axis.at, kUnsupported, "a layout has no axis '", ToString(context, axis), "'");
  return found.value_or(LayoutAxis::kMemory);
}

// A stride or an offset: a number, `4 @ laneid`, or the name of an axis for one step on it.
Term ToStep(Context& context, const Operand& step) {
  if (step.Is<Term>()) return *step.As<Term>();
  if (step.Is<std::string_view>()) return {1, 1, ToAxis(context, step)};
  return {1, ToCount(context, step)};
}

std::vector<int64_t> ToCounts(Context& context, const Operand& list) {
  std::vector<int64_t> counts;
  if (!context.Spend(*list.at, ItemsOf(list).size())) return counts;
  for (const Operand& item : ItemsOf(list)) counts.push_back(ToCount(context, item));
  return counts;
}

std::vector<int64_t> ToShape(Context& context, const Operand& list) {
  std::vector<int64_t> shape = ToCounts(context, list);
  if (shape.size() <= kMaxRank && tiles::Count(shape)) return shape;
  context.Fail(*list.at, kBadShape, "no layout has this shape");
  return {};
}

bool IsSymbolic(Context& context, const Operand& sizes) {
  return std::ranges::any_of(ItemsOf(sizes), [&](const Operand& size) {
    const auto* quoted = size.As<std::string_view>();
    return quoted != nullptr ? !tiles::FindAxis(*quoted)
                             : bool(Folded(context, size).NodeOf<AnyExpr>());
  });
}

// An offset is a layout that has no terms.
tiles::Layout ToSummand(Context& context, const Operand& operand) {
  if (operand.Is<Layout>()) return ToLayout(context, operand);
  const Term step = ToStep(context, operand);
  tiles::Layout offset;
  offset.offset[step.axis] = step.stride;
  return ToLayout(context, {FromLayout(context, *operand.at, offset), operand.at});
}

Meaning Required(Context& context, const Arguments& arguments,
                 const std::optional<tiles::Layout>& layout) {
  if (layout) return FromLayout(context, arguments.call(), layout);
  return context.Fail(arguments.call(), kBadShape, "no layout is the result of this ",
                      arguments.name(),
                      ": the shapes must fit the layouts, and split their extents evenly");
}

// ---- Constructors

Meaning BuildTileLayout(Context& context, const Arguments& arguments) {
  const Operand spec = arguments.Bind({"spec"}, 1)[0];
  return spec.Is<Layout>() || spec.Is<Strided>()
             ? spec.meaning
             : context.FailExpecting("S[extents : strides]", spec);
}

Meaning NeedsBrackets(Context& context, const Arguments& arguments) {
  return context.Fail(arguments.call(), kTypeMismatch, "write ", arguments.name(),
                      "[extents : strides]");
}

// A list of an extent, a stride and an axis.
Meaning BuildIter(Context& context, const Arguments& arguments) {
  return context.MakeList(arguments.call(), arguments.Bind({"extent", "stride", "axis"}, 3));
}

Meaning BuildFromIters(Context& context, const Arguments& arguments) {
  const auto [shard, replica, offset] = arguments.Bind({"shard", "replica", "offset"}, 0);
  Operands extents, strides;
  tiles::Layout layout;
  for (const auto& [list, terms] :
       {std::pair(&shard, &layout.shard), std::pair(&replica, &layout.replicas)}) {
    for (const Operand& iter : list->Is<None>() ? Operands() : Iterate(context, *list)) {
      const std::span<const Operand> parts = ItemsOf(iter);
      if (parts.size() != 3) return context.FailExpecting("a T.Iter", iter);
      extents.push_back(parts[0]);
      strides.push_back(parts[1]);
      terms->push_back({.axis = ToAxis(context, parts[2])});
    }
  }
  const Operand all_extents = {context.MakeList(arguments.call(), extents), shard.at};
  const Operand all_strides = {context.MakeList(arguments.call(), strides), shard.at};
  if (tiles::InMemory(layout).shard.size() == extents.size() && TruthOf(offset) == false &&
      (IsSymbolic(context, all_extents) || IsSymbolic(context, all_strides))) {
    return Strided{Tuple::Make(context.store, {.items = ToSizes(context, all_extents)}),
                   Tuple::Make(context.store, {.items = ToSizes(context, all_strides)})};
  }
  for (size_t i = 0; i < extents.size(); ++i) {
    Term& term =
        i < layout.shard.size() ? layout.shard[i] : layout.replicas[i - layout.shard.size()];
    term = {ToCount(context, extents[i]), ToCount(context, strides[i]), term.axis};
  }
  if (!offset.Is<None>() && !offset.IsDict()) return context.FailExpecting("a dict", offset);
  for (size_t i = 0; offset.IsDict() && i < offset.As<List>()->size; i += 2) {
    const std::span<const Operand> items = offset.As<List>()->items();
    layout.offset[ToAxis(context, items[i])] = ToCount(context, items[i + 1]);
  }
  return FromLayout(context, arguments.call(), layout);
}

Meaning Swizzled(Context& context, const Syntax& at, tiles::Layout layout,
                 std::span<const Operand> fields, const Operand& inner) {
  const auto field = [&](size_t i) {
    return static_cast<int>(std::clamp<int64_t>(ToCount(context, fields[i]), -1, 64));
  };
  if (layout.swizzle.bits != 0) return context.Fail(at, kBadShape, "a layout has only one swizzle");
  layout.swizzle = {field(0), field(1), field(2), !inner.Is<None>() && !ToBool(context, inner)};
  return FromLayout(context, at, layout);
}

Meaning BuildSwizzle(Context& context, const Arguments& arguments) {
  const auto given = arguments.Bind({"per_element", "swizzle_len", "atom_len", "swizzle_inner"}, 3);
  return Swizzled(context, arguments.call(), {}, given, given[3]);
}

Meaning BuildCompose(Context& context, const Arguments& arguments) {
  // TVM 0.25 takes a SwizzleLayout and a TileLayout.
  if (const std::span<const Operand> two = arguments.positional();
      two.size() == 2 && two[0].Is<Layout>()) {
    tiles::Layout layout = ToLayout(context, two[1]);
    layout.swizzle = ToLayout(context, two[0]).swizzle;
    return FromLayout(context, arguments.call(), layout);
  }
  const auto given =
      arguments.Bind({"per_element", "swizzle_len", "atom_len", "tile_layout", "swizzle_inner"}, 4);
  return Swizzled(context, arguments.call(), ToLayout(context, given[3]), given, given[4]);
}

Meaning BuildWarpgroupRows(Context& context, const Arguments& arguments) {
  const auto [columns, rows] = arguments.Bind({"cols", "rows"}, 1);
  const Term by_thread = {rows.Is<None>() ? 128 : ToCount(context, rows), 1,
                          LayoutAxis::kThreadInWarpgroup};
  return FromLayout(context, arguments.call(),
                    tiles::Layout{{by_thread, {ToCount(context, columns), 1}}});
}

// ---- Methods

template <tiles::Layout (*kChange)(tiles::Layout)>
Meaning BuildChanged(Context& context, const Arguments& arguments) {
  return FromLayout(context, arguments.call(),
                    kChange(ToLayout(context, arguments.Bind({"self"}, 1)[0])));
}

Meaning BuildSize(Context& context, const Arguments& arguments) {
  const auto [self, axis] = arguments.Bind({"self", "axis_name"}, 1);
  tiles::Layout layout = ToLayout(context, self);
  if (!axis.Is<None>())
    std::erase_if(layout.shard,
                  [&](const Term& term) { return term.axis != ToAxis(context, axis); });
  return WideInt{tiles::Size(layout)};
}

Meaning BuildSpan(Context& context, const Arguments& arguments) {
  const auto [self, axis] = arguments.Bind({"self", "axis_name"}, 1);
  return WideInt{tiles::Span(ToLayout(context, self), ToAxis(context, axis))};
}

// Takes a row-major index, or one for each extent of the shard or of `shape`. Gives a dict by axis.
Meaning BuildApply(Context& context, const Arguments& arguments) {
  const Syntax& call = arguments.call();
  const Operand given = arguments.BindNamed({"shape"})[0];
  const tiles::Layout layout = ToLayout(context, arguments.positional()[0]);
  const std::span<const Operand> indices = arguments.positional().subspan(1);
  std::vector<int64_t> shape = {1};
  if (!given.Is<None>()) {
    shape = ToShape(context, given);
  } else if (indices.size() != 1) {
    shape.clear();
    for (const Term& term : layout.shard) shape.push_back(term.extent);
  }
  if (indices.size() != shape.size()) {
    return context.Fail(call, kIndexCount, "apply takes one index, or ", shape.size());
  }
  Expr index = MakeInt(context.store, 0);
  for (size_t d = 0; d < shape.size(); ++d) {
    index = index * shape[d] + Convert(Type::kInt64, ToInteger(context, indices[d], "an index"));
  }
  if (index.has_effect())
    return context.Fail(call, kMisplacedEffect, "give the index a name first");
  Operands places;
  for (size_t i = 0; i < tiles::kAxisNames.size(); ++i) {
    const auto axis = static_cast<LayoutAxis>(i);
    if (axis != LayoutAxis::kMemory && tiles::Span(layout, axis) == 1) continue;
    places.insert(places.end(), {{tiles::kAxisNames[i], &call},
                                 Folded(context, {tiles::Place(layout, index, axis), &call})});
  }
  return context.MakeList(call, places, /*is_dict=*/true);
}

// As in TVM, the object is the inner layout.
template <auto kCombine>
Meaning BuildCombined(Context& context, const Arguments& arguments) {
  const auto [self, outer, outer_shape, inner_shape] =
      arguments.Bind({"self", "outer", "outer_shape", "inner_shape"}, 4);
  return Required(context, arguments,
                  kCombine(ToLayout(context, outer), ToShape(context, outer_shape),
                           ToLayout(context, self), ToShape(context, inner_shape)));
}

Meaning BuildTileTo(Context& context, const Arguments& arguments) {
  const auto [self, to, current] = arguments.Bind({"self", "to_shape", "current_shape"}, 3);
  std::vector<int64_t> blocks = ToShape(context, to);
  const std::vector<int64_t> block = ToShape(context, current);
  if (!std::ranges::equal(blocks, block, [](int64_t a, int64_t b) { return a % b == 0; })) {
    return Required(context, arguments, std::nullopt);
  }
  for (size_t d = 0; d < block.size(); ++d) blocks[d] /= block[d];
  return Required(context, arguments,
                  tiles::Tile(tiles::RowMajor(blocks), blocks, ToLayout(context, self), block));
}

Meaning BuildUntile(Context& context, const Arguments& arguments) {
  const auto [self, tiled, shape, inner_shape] =
      arguments.Bind({"self", "tile_layout", "tiled_shape", "inner_shape"}, 4);
  return FromLayout(context, arguments.call(),
                    tiles::Untile(ToLayout(context, tiled), ToShape(context, shape),
                                  ToLayout(context, self), ToShape(context, inner_shape)));
}

Meaning BuildSlice(Context& context, const Arguments& arguments) {
  const auto [self, shape, region] = arguments.Bind({"self", "shape", "region"}, 3);
  std::vector<int64_t> begin, extents;
  for (const Operand& range : Iterate(context, region)) {
    const std::vector<int64_t> ends = ToCounts(context, range);
    if (ends.size() != 2 || ends[0] < 0 || ends[1] < 0)
      return context.FailExpecting("(start, stop)", range);
    begin.push_back(ends[0]);
    extents.push_back(ends[1] - ends[0]);
  }
  return FromLayout(context, arguments.call(),
                    tiles::Slice(ToLayout(context, self), ToShape(context, shape), begin, extents));
}

// Gives the layout, and where the terms of each dimension begin and end.
Meaning BuildGroup(Context& context, const Arguments& arguments) {
  const Syntax& call = arguments.call();
  const auto [self, shape] = arguments.Bind({"self", "shape"}, 2);
  tiles::Layout layout = ToLayout(context, self);
  const std::optional<std::vector<tiles::Terms>> groups =
      tiles::Group(layout, ToShape(context, shape));
  if (!groups) return Required(context, arguments, std::nullopt);
  layout.shard.clear();
  Operands ends = {{WideInt{0}, &call}};
  for (const tiles::Terms& terms : *groups) {
    layout.shard.insert(layout.shard.end(), terms.begin(), terms.end());
    ends.push_back({WideInt{std::ssize(layout.shard)}, &call});
  }
  return context.MakeList(
      call, {{{FromLayout(context, call, layout), &call}, {context.MakeList(call, ends), &call}}});
}

Meaning BuildPermuteTerms(Context& context, const Arguments& arguments) {
  const auto [self, order] = arguments.Bind({"self", "perm"}, 2);
  const tiles::Layout layout = ToLayout(context, self);
  std::vector<int64_t> shape;
  for (const Term& term : layout.shard) shape.push_back(term.extent);
  return Required(context, arguments, tiles::Permute(layout, shape, ToCounts(context, order)));
}

template <auto kRepack>
Meaning BuildRepacked(Context& context, const Arguments& arguments) {
  const auto [self, count] = arguments.Bind({"self", "num"}, 2);
  return Required(context, arguments, kRepack(ToLayout(context, self), ToCount(context, count)));
}

using enum Namespace;
using enum Builder::Needs;

constexpr Builder kBuilders[] = {
    {kLayout, "TileLayout", BuildTileLayout},
    {kLayout, "S", NeedsBrackets},
    {kLayout, "R", NeedsBrackets},
    {kLayout, "Iter", BuildIter},
    {kLayout, "ComposeLayout", BuildCompose},
    {kLayout, "SwizzleLayout", BuildSwizzle},
    {kLayout, "wg_local_layout", BuildWarpgroupRows},
    {kT, "TileLayout.from_iters", BuildFromIters},

    {kLayoutMethod, "canonicalize", BuildChanged<tiles::Canonical>},
    {kLayoutMethod, "storage", BuildChanged<tiles::InMemory>},
    {kLayoutMethod, "size", BuildSize},
    {kLayoutMethod, "span", BuildSpan},
    {kLayoutMethod, "apply", BuildApply},
    {kLayoutMethod, "tile", BuildCombined<tiles::Tile>},
    {kLayoutMethod, "direct_sum", BuildCombined<tiles::DirectSum>},
    {kLayoutMethod, "tile_to", BuildTileTo},
    {kLayoutMethod, "is_tile_inner", BuildUntile},
    {kLayoutMethod, "slice", BuildSlice},
    {kLayoutMethod, "group", BuildGroup},
    {kLayoutMethod, "permute_dims", BuildPermuteTerms},
    {kLayoutMethod, "pack", BuildRepacked<tiles::Pack>},
    {kLayoutMethod, "unpack", BuildRepacked<tiles::Unpack>},
};

}  // namespace

std::span<const Builder> LayoutBuilders() { return kBuilders; }

Meaning DescribeLayout(Context& context, const Syntax& subscript, bool is_replica) {
  const Syntax& slice = subscript[1];
  Operand extents, strides;
  if (subscript.children.size() == 2 && slice.form == Form::kSlice) {
    if (slice.children[0] == nullptr || slice.children[1] == nullptr ||
        slice.children[2] != nullptr) {
      return context.Fail(subscript, kSyntax, "expected [extents : strides]");
    }
    extents = Elaborate(context, slice[0]);
    strides = Elaborate(context, slice[1]);
  } else {
    Operands items;
    ElaborateItems(context, subscript.children.subspan(1), items);
    extents = OneOrTuple(context, subscript, items);
    strides = {ToTuple(context, subscript, RowMajorStrides(ToSizes(context, extents))), &subscript};
  }
  if (ItemsOf(extents).size() != ItemsOf(strides).size()) {
    return context.Fail(subscript, kBadShape, "a layout needs one stride for each extent");
  }
  const auto is_plain = [](const Operand& stride) { return !stride.Is<Term>(); };
  const bool is_empty =
      std::ranges::any_of(ItemsOf(extents), [](const Operand& e) { return TruthOf(e) == false; });
  if (!is_replica && std::ranges::all_of(ItemsOf(strides), is_plain) &&
      (is_empty || IsSymbolic(context, extents) || IsSymbolic(context, strides))) {
    return Strided{Tuple::Make(context.store, {.items = ToSizes(context, extents)}),
                   Tuple::Make(context.store, {.items = ToSizes(context, strides)})};
  }
  tiles::Layout layout;
  tiles::Terms& terms = is_replica ? layout.replicas : layout.shard;
  for (const int64_t extent : ToCounts(context, extents)) {
    terms.push_back(ToStep(context, ItemsOf(strides)[terms.size()]));
    terms.back().extent = extent;
  }
  return FromLayout(context, subscript, layout);
}

std::optional<Meaning> ComputeOnLayouts(Context& context, const Syntax& at, const Operand& left,
                                        const Operand& right) {
  if (at.text == "@") {
    if (!right.Is<Term>())
      return context.FailExpecting("an axis of a layout, such as laneid", right);
    return Term{1, ToCount(context, left), right.As<Term>()->axis};
  }
  const auto is_part = [](const Operand& x) { return x.Is<Layout>() || x.Is<Term>(); };
  if (at.text != "+" || (!is_part(left) && !is_part(right))) return std::nullopt;
  tiles::Layout sum = ToSummand(context, left);
  const tiles::Layout more = ToSummand(context, right);
  if ((!sum.shard.empty() && !more.shard.empty()) || sum.swizzle.bits + more.swizzle.bits != 0) {
    return context.Fail(at, kTypeMismatch, "'+' joins one S[...] with R[...] terms and offsets");
  }
  sum.shard.insert(sum.shard.end(), more.shard.begin(), more.shard.end());
  sum.replicas.insert(sum.replicas.end(), more.replicas.begin(), more.replicas.end());
  for (size_t i = 0; i < tiles::kAxisNames.size(); ++i) sum.offset.on[i] += more.offset.on[i];
  return FromLayout(context, at, sum);
}

tiles::Layout ToLayout(Context& context, const Operand& operand) {
  if (const Layout* layout = operand.As<Layout>()) return tiles::FromNode(layout->node);
  context.FailExpecting("a layout of constant sizes", operand);
  return {};
}

Meaning FromLayout(Context& context, const Syntax& at, const std::optional<tiles::Layout>& layout) {
  if (!layout) return None();
  if (const absl::Status sound = tiles::Check(*layout); !sound.ok())
    return context.Fail(at, kBadShape, sound.message());
  const TileLayout node = tiles::ToNode(context.store, *layout);
  context.Spend(at, node.tree_size());
  return Layout{node};
}

void ApplyLayout(Context& context, const Operand& layout, Buffer::Fields& buffer) {
  if (layout.Is<None>() ||
      (layout.Is<std::string_view>() && ToString(context, layout) == "default"))
    return;
  const Strided* strided = layout.As<Strided>();
  if (strided == nullptr)
    return ApplyLayout(context, *layout.at, ToLayout(context, layout), buffer);
  const std::span<const Node> extents = strided->extents.items(),
                              strides = strided->strides.items();
  if (IsRowMajor(extents, strides)) return;
  if (!std::ranges::equal(extents, buffer.shape)) {
    context.Fail(*layout.at, kUnsupported,
                 "a layout of symbolic sizes must have the buffer's own extents");
  }
  buffer.strides = {strides.begin(), strides.end()};
}

void ApplyLayout(Context& context, const Syntax& at, const tiles::Layout& layout,
                 Buffer::Fields& buffer) {
  const absl::Status fits = tiles::SetLayout(context.store, buffer, layout);
  if (!fits.ok()) context.Fail(at, kBadShape, fits.message());
}

}  // namespace kiln::script
