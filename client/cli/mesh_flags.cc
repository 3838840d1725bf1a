#include "client/cli/mesh_flags.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/mesh.h"
#include "base/status_context.h"
#include "base/status_macros.h"
#include "client/cli/assignments.h"

namespace kiln::client {

absl::StatusOr<MeshFlags> MeshFlags::Parse(const Invocation& invocation) {
  MeshFlags flags = {.addresses = invocation.mesh_addresses};
  if (invocation.mesh) {
    for (const std::string_view extent : absl::StrSplit(*invocation.mesh, 'x')) {
      if (!absl::SimpleAtoi(extent, &flags.shape.emplace_back())) {
        return absl::InvalidArgumentError("--mesh takes a shape such as 4 or 2x2, not '" +
                                          *invocation.mesh + "'");
      }
    }
    KILN_RETURN_IF_ERROR(mesh::Grid::Make(flags.shape).status());
  }
  KILN_ASSIGN_OR_RETURN(flags.placements,
                        ParseAssignments(invocation.placements, "--place NAME=PLACEMENT"));
  for (const auto& [name, placement] : flags.placements) {
    if (const absl::Status status = mesh::ParsePlacement(placement).status(); !status.ok()) {
      return WithContext(status, "'" + name + "'");
    }
  }
  return flags;
}

absl::StatusOr<std::optional<Mesh>> MeshFlags::Start(const Client& client,
                                                     const Module& compiled) const {
  if (shape.empty()) return std::nullopt;
  return client.MakeMesh(shape, {.target = compiled.target(), .addresses = addresses});
}

absl::Status MeshFlags::CheckUsedBy(const std::vector<Entry>& entries) const {
  for (const auto& [name, text] : placements) {
    KILN_ASSIGN_OR_RETURN(const mesh::Grid grid, mesh::Grid::Make(shape));
    KILN_ASSIGN_OR_RETURN(const mesh::Placement placement, mesh::ParsePlacement(text));
    bool is_used = false;
    for (const Entry& entry : entries) {
      const auto found = std::ranges::find(entry.parameters(), name, &Parameter::name);
      if (found == entry.parameters().end() || !found->tensor) continue;
      is_used = true;
      const absl::Status status = mesh::CheckPlacement(placement, grid, found->shape.size());
      if (!status.ok()) return WithContext(status, "'" + name + "'");
    }
    if (!is_used) {
      return absl::InvalidArgumentError("--place: no parameter is a tensor named '" + name + "'");
    }
  }
  return absl::OkStatus();
}

}  // namespace kiln::client
