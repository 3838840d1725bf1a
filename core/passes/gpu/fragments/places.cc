#include "core/passes/gpu/fragments/places.h"

#include "core/ir/builder.h"

namespace kiln {
namespace {

bool IsDense(Buffer buffer) {
  return buffer.strides().empty() && !buffer.layout() && !buffer.shape().empty();
}

Nodes BeginsOf(Match match) {
  Nodes begins;
  for (const Range range : match.source().ranges()) {
    begins.push_back(Convert(kIndexType, range.begin()));
  }
  return begins;
}

}  // namespace

Nodes Delinearize(Simplifier& simplifier, Expr number, std::span<const Node> extents) {
  Nodes digits(extents.size());
  for (size_t d = extents.size(); d-- > 1;) {
    const Expr extent = Convert(kIndexType, extents[d]);
    digits[d] = simplifier.SimplifyIndex(FloorMod(number, extent));
    number = simplifier.SimplifyIndex(FloorDiv(number, extent));
  }
  digits[0] = number;
  return digits;
}

Places::Places(Simplifier& simplifier, Stmt body) : store_(body.store()), simplifier_(simplifier) {
  Walk(body, [&](Node node) {
    if (const Match match = node.As<Match>()) matches_[match.buffer()] = match;
    if (const View view = node.As<View>()) {
      const Buffer buffer = view.buffer();
      std::optional<Place> start = Of(view.pointer());
      if (start && start->buffer.type() == buffer.type() && !buffer.layout() &&
          IsDense(RootOf(start->buffer))) {
        if (buffer.offset()) start->offset = start->offset + simplifier_.Index(buffer.offset());
        views_.emplace(buffer, *std::move(start));
      }
    }
    return node.Is<AnyStmt>();
  });
}

std::optional<Place> Places::Of(Expr pointer) {
  Polynomial bytes;
  for (; pointer.Is<Call>(); pointer = pointer.children()[0]) {
    if (AsCall(pointer, Op::kAddBytes)) {
      bytes = bytes + simplifier_.Index(pointer.children()[1]);
    } else if (!AsCall(pointer, Op::kReinterpret)) {
      return std::nullopt;
    }
  }
  if (!pointer.Is<Storage>() && !pointer.Is<Address>()) return std::nullopt;
  const Buffer buffer = pointer.children()[0];
  auto [offset, rest] = bytes.Divide({{}, Bytes(buffer.type())});
  if (rest != 0 || buffer.layout()) return std::nullopt;
  if (pointer.Is<Address>()) {
    offset = offset + OffsetOf(buffer, Address(pointer).indices());
  } else if (buffer.offset()) {
    offset = offset - simplifier_.Index(buffer.offset());
  }
  return Place{buffer, offset};
}

Place Places::Open(Expr pointer, Type type, std::string_view scope, Nodes& statements) {
  if (const std::optional<Place> place = Of(pointer)) {
    const Buffer root = RootOf(place->buffer);
    if (root.type() == type && IsDense(root)) return *place;
    scope = root.scope();
  }
  const Buffer view = MakeBuffer(store_, "elements", type, {MakeInt(store_, INT32_MAX)}, scope);
  statements.push_back(View::Make(store_, {pointer, view}));
  return {view, 0};
}

Buffer Places::RootOf(Buffer buffer) const {
  for (;;) {
    if (const Match match = MatchOf(buffer)) {
      buffer = match.source().buffer();
    } else if (const auto view = views_.find(buffer); view != views_.end()) {
      buffer = view->second.buffer;
    } else {
      return buffer;
    }
  }
}

Match Places::MatchOf(Buffer buffer) const {
  const auto found = matches_.find(buffer);
  return found == matches_.end() ? Match() : found->second;
}

Load Places::InRoot(Buffer buffer, Nodes indices) {
  while (const Match match = MatchOf(buffer)) {
    Nodes moved = BeginsOf(match);
    for (size_t d = 0, dropped = moved.size() - indices.size(); d < indices.size(); ++d) {
      moved[dropped + d] = moved[dropped + d] + Convert(kIndexType, indices[d]);
    }
    buffer = match.source().buffer();
    indices = std::move(moved);
  }
  if (views_.contains(buffer)) return At(buffer, OffsetOf(buffer, indices));
  for (Expr& index : indices) index = simplifier_.SimplifyIndex(index);
  return MakeLoad(buffer, std::move(indices));
}

Load Places::At(Buffer buffer, const Polynomial& offset) {
  if (const Match match = MatchOf(buffer)) {
    if (std::optional<Nodes> indices = WithinRegion(match, offset)) {
      return InRoot(buffer, *std::move(indices));
    }
    const Buffer source = match.source().buffer();
    return At(source, OffsetOf(source, BeginsOf(match)) + offset);
  }
  if (const auto view = views_.find(buffer); view != views_.end()) {
    return At(view->second.buffer, view->second.offset + offset);
  }
  return MakeLoad(buffer, Delinearize(simplifier_, offset.ToExpr(store_), buffer.shape()));
}

// This needs no division by the root's extents, which may be symbolic.
std::optional<Nodes> Places::WithinRegion(Match match, Polynomial offset) {
  const Nodes strides = StridesOf(match.buffer());
  const std::span<const Node> ranges = match.source().ranges().last(strides.size());
  const bool is_contiguous = !views_.contains(match.source().buffer()) &&
                             RootOf(match.buffer()) == match.source().buffer();
  Nodes indices;
  for (size_t d = 0; d < strides.size(); ++d) {
    const Polynomial stride =
        is_contiguous && d + 1 == strides.size() ? 1 : simplifier_.Index(strides[d]);
    if (stride.terms().size() != 1 || stride.terms()[0].coefficient <= 0) return std::nullopt;
    const Polynomial steps =
        stride.AsConstant()
            ? simplifier_.Index(FloorDiv(offset.ToExpr(store_), stride.ToExpr(store_)))
            : offset.Divide(stride.terms()[0]).quotient;
    const Expr index = indices.emplace_back(steps.ToExpr(store_));
    if (simplifier_.Bounds(index).low < 0 ||
        !simplifier_.ProveAtMost(index + 1, Range(ranges[d]).extent())) {
      return std::nullopt;
    }
    offset = offset - steps * stride;
  }
  return offset == 0 ? std::optional(indices) : std::nullopt;
}

Nodes Places::StridesOf(Buffer buffer) {
  Nodes strides;
  for (const Expr stride : buffer.strides()) strides.push_back(Convert(kIndexType, stride));
  if (!strides.empty()) return strides;
  if (const Match match = MatchOf(buffer)) {
    strides = StridesOf(match.source().buffer());
    return {strides.end() - std::ssize(buffer.shape()), strides.end()};
  }
  Expr stride = MakeInt(store_, 1);
  for (size_t d = buffer.shape().size(); d-- > 0;) {
    strides.insert(strides.begin(), stride);
    stride = stride * Convert(kIndexType, buffer.shape()[d]);
  }
  return strides;
}

Polynomial Places::OffsetOf(Buffer buffer, std::span<const Node> indices) {
  const Nodes strides = StridesOf(buffer);
  Polynomial offset;
  for (size_t d = 0; d < indices.size(); ++d) {
    offset = offset + simplifier_.Index(Convert(kIndexType, indices[d]) * strides[d]);
  }
  return offset;
}

Stmt Places::Definitions(Match match) {
  const Buffer buffer = match.buffer(), source = match.source().buffer();
  const size_t rank = buffer.shape().size();
  const std::span<const Node> ranges = match.source().ranges().last(rank);
  const Nodes strides = StridesOf(source);
  Nodes lets;
  const auto define = [&](Node size, Expr value) {
    if (size.Is<Var>()) lets.push_back(MakeLet(size, Convert(size.type(), value)));
  };
  for (size_t d = 0; d < rank; ++d) {
    define(buffer.shape()[d], Range(ranges[d]).extent());
    if (!buffer.strides().empty()) define(buffer.strides()[d], strides[strides.size() - rank + d]);
  }
  const Polynomial start = source.offset() ? simplifier_.Index(source.offset()) : 0;
  define(buffer.offset(), (start + OffsetOf(source, BeginsOf(match))).ToExpr(store_));
  return MakeSeq(store_, lets);
}

}  // namespace kiln
