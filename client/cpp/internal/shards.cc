#include "client/cpp/internal/shards.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace kiln::client {
namespace {

// A shard's bytes, as equal runs of the whole tensor's.
struct Runs {
  std::vector<size_t> starts;
  size_t size = 0;
};

Runs RunsOf(const Layout& layout, uint32_t member) {
  const std::vector<int64_t>& shape = layout.type.shape;
  const auto spans = mesh::ShardOf(shape, layout.placement, layout.grid, member);
  if (std::ranges::count(spans, 0, &mesh::Span::extent) != 0) return {};
  size_t stride = Info(layout.type.dtype).bytes;
  Runs runs = {{0}, stride};
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    const auto [begin, extent] = spans[axis];
    if (runs.size == stride) {
      runs = {{begin * stride}, extent * stride};
      continue;
    }
    std::vector<size_t> starts;
    for (int64_t index = begin; index < begin + extent; ++index) {
      for (const size_t start : runs.starts) starts.push_back(index * stride + start);
    }
    runs.starts = std::move(starts);
  }
  return runs;
}

}  // namespace

absl::StatusOr<mesh::Placement> ReadPlacement(std::string_view text, const mesh::Grid& grid,
                                              size_t tensor_rank) {
  if (text.empty()) return mesh::Placement(grid.rank());
  KILN_ASSIGN_OR_RETURN(mesh::Placement placement, mesh::ParsePlacement(text));
  KILN_RETURN_IF_ERROR(mesh::CheckPlacement(placement, grid, tensor_rank));
  return placement;
}

Layout Layout::Of(const mesh::Grid& grid, mesh::Placement placement,
                  const std::vector<Array>& shards) {
  Layout layout = {grid, std::move(placement), shards.front().type};
  for (size_t dimension = 0; dimension < layout.type.shape.size(); ++dimension) {
    int64_t extent = 0;
    for (const Array& shard : shards) extent += shard.type.shape.at(dimension);
    for (size_t axis = 0; axis < grid.rank(); ++axis) {
      if (layout.placement[axis] != mesh::Spread::Split(dimension)) extent /= grid.shape()[axis];
    }
    layout.type.shape[dimension] = extent;
  }
  return layout;
}

Layout Layout::Reduced() const {
  Layout reduced = *this;
  std::ranges::replace_if(reduced.placement, &mesh::Spread::is_partial, mesh::Spread());
  return reduced;
}

TensorType Layout::ShardType(uint32_t member) const {
  TensorType shard = {type.dtype};
  for (const mesh::Span span : mesh::ShardOf(type.shape, placement, grid, member)) {
    shard.shape.push_back(span.extent);
  }
  return shard;
}

uint32_t Layout::FirstHolder(uint32_t member) const {
  const std::vector<int64_t> coordinates = grid.CoordinatesOf(member);
  uint32_t first = 0;
  for (size_t axis = 0; axis < grid.rank(); ++axis) {
    first = first * grid.shape()[axis] + (placement[axis].is_split() ? coordinates[axis] : 0);
  }
  return first;
}

ArrayView Layout::Cut(const ArrayView& whole, uint32_t member, Array& storage) const {
  const auto [starts, size] = RunsOf(*this, member);
  if (starts.size() == 1) return {ShardType(member), whole.bytes().subspan(starts.front(), size)};
  storage = {ShardType(member)};
  storage.bytes.reserve(starts.size() * size);
  for (const size_t start : starts) {
    const std::byte* run = whole.bytes().data() + start;
    storage.bytes.insert(storage.bytes.end(), run, run + size);
  }
  return storage;
}

absl::StatusOr<Array> Layout::Join(std::vector<Array> shards) const {
  if (shards.front().type == type) return std::move(shards.front());
  KILN_ASSIGN_OR_RETURN(const size_t bytes, type.ByteSize());
  Array whole = {type, std::vector<std::byte>(bytes)};
  for (uint32_t member = 0; member < grid.size(); ++member) {
    if (FirstHolder(member) != member) continue;
    const Array shard = std::move(shards[member]);
    const auto [starts, size] = RunsOf(*this, member);
    if (shard.bytes.size() != starts.size() * size) {
      return absl::InternalError(absl::StrCat("member ", member, " sent ", shard.type.ToString(),
                                              " for its shard ", ShardType(member).ToString()));
    }
    for (size_t i = 0; i < starts.size(); ++i) {
      std::copy_n(&shard.bytes[i * size], size, &whole.bytes[starts[i]]);
    }
  }
  return whole;
}

}  // namespace kiln::client
