// Prints meshes, and gathers those that a module declares.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/ir/nodes.h"

namespace kiln {

bool IsMeshPart(Node node);
// Takes a DeviceMesh or a Placement, or gives both of a DistributionAttrs as arguments.
std::string PrintMeshPart(Node part);

class GlobalInfos {
 public:
  // The arguments for a mesh and a placement, which cite the first as "mesh[0]".
  std::string Cite(DistributionAttrs attrs);
  // The line that declares what is cited, or nothing.
  std::string Declaration() const;

 private:
  std::vector<std::string> meshes_;
  absl::flat_hash_map<std::string, size_t> positions_;
};

}  // namespace kiln
