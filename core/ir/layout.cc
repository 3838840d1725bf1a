#include "core/ir/layout.h"

#include <algorithm>
#include <ranges>

#include "base/status_macros.h"
#include "core/ir/builder.h"
#include "core/ir/refuse.h"

namespace kiln::tiles {
namespace {

constexpr int kMaxAddressBits = 40;
constexpr int64_t kMaxSize = int64_t{1} << kMaxAddressBits;
constexpr size_t kMaxTerms = 64;
// A store writes each of them.
constexpr int64_t kMaxCopies = 64;
constexpr LayoutAxis kMemory = LayoutAxis::kMemory;

int64_t Mask(const Swizzle& swizzle) { return ((int64_t{1} << swizzle.bits) - 1) << swizzle.base; }

std::optional<int64_t> CountOf(const Terms& terms) {
  std::vector<int64_t> extents;
  for (const Term& term : terms) extents.push_back(term.extent);
  return Count(extents);
}

Terms TermsOf(std::span<const Node> nodes) {
  Terms terms;
  for (const LayoutTerm term : nodes) terms.push_back({term.extent(), term.stride(), term.axis()});
  return terms;
}

Nodes NodesOf(Store& store, const Terms& terms) {
  Nodes nodes;
  for (const auto [extent, stride, axis] : terms) {
    nodes.push_back(LayoutTerm::Make(store, {.extent = extent, .stride = stride, .axis = axis}));
  }
  return nodes;
}

// Whether it is row-major before any swizzle. It is canonical.
bool IsDense(const Layout& layout) {
  return layout.replicas.empty() && layout.offset == Point() &&
         (layout.shard.empty() || layout.shard == Terms{{Size(layout), 1}});
}

}  // namespace

std::optional<LayoutAxis> FindAxis(std::string_view name) {
  const auto* found = std::ranges::find(kAxisNames, name);
  if (found == kAxisNames.end()) return std::nullopt;
  return static_cast<LayoutAxis>(found - kAxisNames.begin());
}

std::optional<int64_t> Count(Shape shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 1 || extent > kMaxSize / count) return std::nullopt;
    count *= extent;
  }
  return count;
}

absl::Status Check(const Layout& layout) {
  if (layout.shard.size() + layout.replicas.size() > kMaxTerms) {
    return Refuse("a layout exceeds the limit of ", kMaxTerms, " terms");
  }
  const auto is_position = [](WideInt n) { return n >= 0 && n <= kMaxSize; };
  bool fits = CountOf(layout.shard) && CountOf(layout.replicas) &&
              std::ranges::all_of(layout.offset.on, is_position);
  for (const Terms* terms : {&layout.shard, &layout.replicas}) {
    for (const Term& term : *terms) fits &= is_position(WideInt{term.stride} * term.extent);
  }
  if (!fits) {
    return Refuse("a layout needs positive extents, no negative stride or offset, and at most 2^",
                  kMaxAddressBits, " positions");
  }
  if (*CountOf(InMemory(layout).replicas) > kMaxCopies) {
    return Refuse("a layout exceeds the limit of ", kMaxCopies, " copies in memory");
  }
  const auto [base, bits, distance, outer] = layout.swizzle;
  if (base < 0 || bits < 0 || distance < bits ||
      int64_t{base} + bits + distance > kMaxAddressBits) {
    return Refuse("a swizzle's two fields must lie apart, within ", kMaxAddressBits, " bits");
  }
  return {};
}

Layout RowMajor(Shape shape) {
  Layout layout;
  int64_t stride = 1;
  for (const int64_t extent : std::views::reverse(shape)) {
    layout.shard.insert(layout.shard.begin(), {extent, stride});
    stride *= extent;
  }
  return layout;
}

int64_t Size(const Layout& layout) { return *CountOf(layout.shard); }

int64_t Span(const Layout& layout, LayoutAxis axis) {
  int64_t last = layout.offset[axis];
  for (const Terms* terms : {&layout.shard, &layout.replicas}) {
    for (const Term& term : *terms) last += term.axis == axis ? (term.extent - 1) * term.stride : 0;
  }
  const auto [base, bits, distance, outer] = layout.swizzle;
  if (axis != kMemory || bits == 0) return last + 1;
  return (last | ((int64_t{1} << (base + bits + (outer ? distance : 0))) - 1)) + 1;
}

bool IsSpread(Buffer buffer) {
  return buffer.layout() && std::ranges::any_of(buffer.layout().shard(), [](LayoutTerm term) {
           return term.axis() != kMemory && term.extent() != 1;
         });
}

Point Place(const Layout& layout, int64_t index) {
  Point point = layout.offset;
  for (const Term& term : std::views::reverse(layout.shard)) {
    point[term.axis] += (index % term.extent + term.extent) % term.extent * term.stride;
    index /= term.extent;
  }
  const Swizzle& swizzle = layout.swizzle;
  int64_t& address = point[kMemory];
  address ^= swizzle.outer ? (address & Mask(swizzle)) << swizzle.distance
                           : address >> swizzle.distance & Mask(swizzle);
  return point;
}

// The first digit does not wrap, so that an index past the end stays past the end.
Expr Place(const Layout& layout, Expr index, LayoutAxis axis) {
  Expr sum = MakeNumber(index.store(), layout.offset[axis], index.type());
  int64_t unit = Size(layout);
  for (const Term& term : layout.shard) {
    unit /= term.extent;
    if (term.axis != axis) continue;
    const Expr digit = FloorDiv(index, unit);
    sum = sum + (&term == layout.shard.data() ? digit : FloorMod(digit, term.extent)) * term.stride;
  }
  const Swizzle& swizzle = layout.swizzle;
  if (axis != kMemory || swizzle.bits == 0) return sum;
  // In arithmetic, but for the field that changes, so that runs of addresses still show.
  const int from = swizzle.base + (swizzle.outer ? 0 : swizzle.distance);
  const int to = swizzle.base + (swizzle.outer ? swizzle.distance : 0);
  const auto field = [&](int bit) {
    return FloorMod(FloorDiv(sum, int64_t{1} << bit), int64_t{1} << swizzle.bits);
  };
  const int64_t low = int64_t{1} << to, high = low << swizzle.bits;
  return FloorDiv(sum, high) * high + (field(to) ^ field(from)) * low + FloorMod(sum, low);
}

std::optional<Layout> Copy(const Layout& layout, int64_t number) {
  Layout copy = layout;
  for (const Term& term : InMemory(layout).replicas) {
    copy.offset[kMemory] += number % term.extent * term.stride;
    number /= term.extent;
  }
  if (number != 0) return std::nullopt;
  return copy;
}

Layout FromNode(TileLayout node) {
  Layout layout = {.shard = TermsOf(node.shard()),
                   .replicas = TermsOf(node.replicas()),
                   .swizzle = {node.swizzle_base(), node.swizzle_bits(), node.swizzle_distance(),
                               node.swizzles_outer()}};
  for (const LayoutTerm offset : node.offsets()) layout.offset[offset.axis()] = offset.stride();
  return layout;
}

TileLayout ToNode(Store& store, const Layout& layout) {
  Terms offsets;
  for (size_t i = 0; i < kAxisNames.size(); ++i) {
    if (layout.offset.on[i] != 0)
      offsets.push_back({1, layout.offset.on[i], static_cast<LayoutAxis>(i)});
  }
  return TileLayout::Make(store, {.shard = NodesOf(store, layout.shard),
                                  .replicas = NodesOf(store, layout.replicas),
                                  .offsets = NodesOf(store, offsets),
                                  .swizzle_base = static_cast<uint8_t>(layout.swizzle.base),
                                  .swizzle_bits = static_cast<uint8_t>(layout.swizzle.bits),
                                  .swizzle_distance = static_cast<uint8_t>(layout.swizzle.distance),
                                  .swizzles_outer = layout.swizzle.outer});
}

std::optional<std::vector<int64_t>> ShapeOf(std::span<const Node> extents) {
  std::vector<int64_t> shape;
  for (const Expr extent : extents) shape.push_back(ConstantInt(extent).value_or(0));
  if (!Count(shape)) return std::nullopt;
  return shape;
}

absl::Status SetLayout(Store& store, Buffer::Fields& buffer, Layout layout) {
  KILN_RETURN_IF_ERROR(Check(layout));
  const Layout written = std::exchange(layout, Canonical(layout));
  buffer.layout = {};
  if (IsDense(layout) && layout.swizzle.bits == 0) return {};
  const std::optional<std::vector<int64_t>> shape = ShapeOf(buffer.shape);
  if (!shape) return Refuse("a buffer with this layout needs a constant shape, and some elements");
  // A bare swizzle goes on for as long as the buffer.
  if (IsDense(layout)) layout.shard = Canonical(RowMajor(*shape)).shard;
  // A smaller buffer takes the first places.
  if (Size(layout) < Count(*shape)) {
    return Refuse("the layout places ", Size(layout), " elements, and the buffer has ",
                  *Count(*shape));
  }
  buffer.strides.clear();
  const std::optional<std::vector<Terms>> groups = Group(layout, *shape);
  const auto is_stride = [](const Terms& terms) { return terms.size() <= 1; };
  if (!groups || !std::ranges::all_of(*groups, is_stride) ||
      Layout{.shard = InMemory(layout).shard} != layout) {
    buffer.layout = ToNode(store, layout);
    return {};
  }
  for (size_t d = 0; d < shape->size(); ++d) {
    // Any stride would do for an extent of 1.
    const int64_t spare = written.shard.size() == shape->size() ? written.shard[d].stride : 1;
    buffer.strides.push_back(MakeInt(store, (*groups)[d].empty() ? spare : (*groups)[d][0].stride));
  }
  return {};
}

Buffer AsParameter(Buffer buffer) {
  const std::optional<Layout> layout = LayoutOf(buffer);
  if (buffer.strides().empty() || buffer.offset() || buffer.type().is_vector() || !layout ||
      Span(*layout) > Size(*layout)) {
    return buffer;
  }
  Buffer::Fields fields = buffer.fields();
  fields.strides.clear();
  if (!IsDense(Canonical(*layout))) fields.layout = ToNode(buffer.store(), Canonical(*layout));
  return buffer.With(fields);
}

std::optional<Layout> LayoutOf(Buffer buffer) {
  if (buffer.layout()) return FromNode(buffer.layout());
  const std::optional<std::vector<int64_t>> shape = ShapeOf(buffer.shape());
  if (!shape) return std::nullopt;
  Layout layout = RowMajor(*shape);
  for (size_t d = 0; d < std::min(shape->size(), buffer.strides().size()); ++d) {
    layout.shard[d].stride = ConstantInt(buffer.strides()[d]).value_or(-1);
  }
  if (!Check(layout).ok()) return std::nullopt;
  return layout;
}

}  // namespace kiln::tiles
