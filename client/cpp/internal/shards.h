// Cuts arrays into a mesh's shards, and joins them again.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mesh.h"
#include "client/cpp/array.h"

namespace kiln::client {

// An empty text replicates.
absl::StatusOr<mesh::Placement> ReadPlacement(std::string_view text, const mesh::Grid& grid,
                                              size_t tensor_rank);

// How one tensor lies on a mesh. It borrows the grid, which the placement must suit.
struct Layout {
  const mesh::Grid& grid;
  mesh::Placement placement;
  TensorType type;

  // With `type` worked out from the members' shards.
  static Layout Of(const mesh::Grid& grid, mesh::Placement placement,
                   const std::vector<Array>& shards);

  // The same, with every partial axis replicated.
  Layout Reduced() const;
  TensorType ShardType(uint32_t member) const;
  // The first member that holds the same part of the tensor.
  uint32_t FirstHolder(uint32_t member) const;

  // A view of `whole` if the shard is one run of it, or else of a copy in `storage`.
  ArrayView Cut(const ArrayView& whole, uint32_t member, Array& storage) const;
  // Only the first holders' shards count.
  absl::StatusOr<Array> Join(std::vector<Array> shards) const;
};

}  // namespace kiln::client
