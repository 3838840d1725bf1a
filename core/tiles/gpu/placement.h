// Where the elements of a buffer lie, in the terms that copy engines and tensor cores need.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/tiles/gpu/site.h"

namespace kiln::tiles {

class Placement {
 public:
  // The buffer must not be spread.
  Placement(Kernel& kernel, Buffer buffer);

  // From its storage, in elements: before any swizzle, and after it.
  Polynomial OffsetOf(std::span<const Node> indices) const;
  Polynomial SwizzledOffsetOf(std::span<const Node> indices) const;
  // Whether a store must write several places.
  bool HasCopies() const;

  // The conditions under which the steps of `lane`, a counter up to a power of two, are neighbours
  // from an aligned address. Nothing if they never are.
  std::optional<Nodes> WhenRun(std::span<const Node> indices, Var lane, int64_t lanes) const;

  // The row of shared memory that TMA's and wgmma's swizzle permutes, in bytes; 0 for no swizzle.
  absl::StatusOr<int64_t> SwizzleBytes() const;
  // Appends a Let of its storage's uint32 address in shared memory.
  Expr SharedAddress(Nodes& statements) const;

 private:
  Polynomial OffsetIn(const Layout& layout, std::span<const Node> indices) const;

  Kernel& kernel_;
  const Buffer buffer_;
  std::optional<Layout> layout_;
};

// The two ends of a copy's step.
struct CopyEnds {
  explicit CopyEnds(const TileStep& step);

  Load to, from;
  // When `from` is inside its tensor. Null if it must be.
  Expr is_inside;
};

// What one step of `var` adds, if that is a constant.
std::optional<int64_t> StrideAlong(const Polynomial& offset, Var var);

inline bool IsCertain(const std::optional<Nodes>& conditions) {
  return conditions && conditions->empty();
}

}  // namespace kiln::tiles
