#include "core/tiles/gpu/placement.h"

#include <bit>

namespace kiln::tiles {
namespace {

// Then it makes no difference whether the offset is added before the swizzle or after it.
bool StartsAtPeriod(Buffer buffer, const Swizzle& swizzle) {
  const int64_t period = int64_t{1} << (swizzle.base + swizzle.bits + swizzle.distance);
  return !buffer.offset() || ConstantInt(buffer.offset()).value_or(1) % period == 0;
}

}  // namespace

Placement::Placement(Kernel& kernel, Buffer buffer) : kernel_(kernel), buffer_(buffer) {
  if (buffer.layout()) layout_ = FromNode(buffer.layout());
}

Polynomial Placement::OffsetOf(std::span<const Node> indices) const {
  if (!layout_) return kernel_.simplifier.Offset(buffer_, indices);
  Layout plain = *layout_;
  plain.swizzle = {};
  return OffsetIn(plain, indices);
}

Polynomial Placement::SwizzledOffsetOf(std::span<const Node> indices) const {
  return layout_ ? OffsetIn(*layout_, indices) : OffsetOf(indices);
}

Polynomial Placement::OffsetIn(const Layout& layout, std::span<const Node> indices) const {
  Expr index = kernel_.Int(0);
  for (size_t d = 0; d < indices.size(); ++d) {
    index = index * *ConstantInt(buffer_.shape()[d]) + Convert(kIndexType, indices[d]);
  }
  const Polynomial offset = kernel_.simplifier.Index(Place(layout, index));
  return buffer_.offset() ? offset + kernel_.simplifier.Index(buffer_.offset()) : offset;
}

bool Placement::HasCopies() const { return layout_ && Copy(*layout_, 1); }

std::optional<Nodes> Placement::WhenRun(std::span<const Node> indices, Var lane,
                                        int64_t lanes) const {
  const Polynomial offset = OffsetOf(indices);
  const bool is_swizzled = layout_ && layout_->swizzle.bits != 0;
  if (kernel_.storage.AlignmentOf(buffer_) < lanes * Bytes(buffer_.type()) ||
      (lanes > 1 && StrideAlong(offset, lane) != 1) ||
      (is_swizzled && (!StartsAtPeriod(buffer_, layout_->swizzle) ||
                       int64_t{1} << layout_->swizzle.base < lanes))) {
    return std::nullopt;
  }
  return kernel_.WhenMultiple(lanes > 1 ? offset - Polynomial(lane) : offset, lanes);
}

absl::StatusOr<int64_t> Placement::SwizzleBytes() const {
  if (!layout_ || layout_->swizzle.bits == 0) return 0;
  // It moves pieces of 16 bytes, by the three bits above a line of 128.
  const int base = 4 - std::countr_zero(static_cast<unsigned>(Bytes(buffer_.type())));
  const int bits = layout_->swizzle.bits;
  if (bits > 3 || layout_->swizzle != Swizzle{base, bits, 3}) {
    return Because("the swizzle of '", buffer_.name(), "' is not the hardware's, ComposeLayout(",
                   base, ", 1 to 3, 3, ...)");
  }
  const int64_t bytes = kMaxAccessBytes << bits;
  if (!StartsAtPeriod(buffer_, layout_->swizzle) ||
      kernel_.storage.AlignmentOf(buffer_) < 8 * bytes) {
    return Because("'", buffer_.name(), "' is swizzled, and so must start at a multiple of ",
                   8 * bytes, " bytes");
  }
  return bytes;
}

Expr Placement::SharedAddress(Nodes& statements) const {
  const Var address = MakeVar(kernel_.store(), "address", Type::kUInt32);
  statements.push_back(MakeLet(address, Apply(Op::kSharedAddress, {MakeStorage(buffer_)})));
  return address;
}

CopyEnds::CopyEnds(const TileStep& step) : to(step.target) {
  const bool is_masked = !step.value.Is<Load>();
  from = is_masked ? step.value.children()[1] : step.value;
  if (is_masked) is_inside = step.value.children()[0];
}

std::optional<int64_t> StrideAlong(const Polynomial& offset, Var var) {
  const std::optional<Polynomial> slope = offset.Slope(var);
  return slope ? slope->AsConstant() : std::nullopt;
}

}  // namespace kiln::tiles
