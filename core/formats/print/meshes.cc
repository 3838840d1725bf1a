#include "core/formats/print/meshes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/formats/print/expressions.h"
#include "core/ir/builder.h"

namespace kiln {
namespace {

std::vector<int64_t> IntegersOf(std::span<const Node> constants) {
  std::vector<int64_t> integers;
  for (const Expr constant : constants) integers.push_back(ConstantInt(constant).value_or(-1));
  return integers;
}

std::string DevicesText(std::span<const int64_t> devices) {
  const auto has_gap = [](int64_t a, int64_t b) { return WideInt{a} + 1 != b; };
  // TVM's ranges count in 32 bits.
  const bool is_range = !devices.empty() && devices.back() < INT32_MAX &&
                        std::ranges::adjacent_find(devices, has_gap) == devices.end();
  return is_range ? absl::StrCat("I.Range(", devices.front(), ", ", devices.back() + 1, ")")
                  : absl::StrCat("[", absl::StrJoin(devices, ", "), "]");
}

}  // namespace

bool IsMeshPart(Node node) {
  return node.Is<DeviceMesh>() || node.Is<Placement>() || node.Is<DistributionAttrs>();
}

std::string PrintMeshPart(Node part) {
  if (part.Is<Placement>()) return Quote(Placement(part).spreads());
  if (const DistributionAttrs attrs = part.As<DistributionAttrs>()) {
    return absl::StrCat(PrintMeshPart(attrs.device_mesh()), ", ", PrintMeshPart(attrs.placement()));
  }
  const DeviceMesh mesh = part;
  return absl::StrCat("R.dist.device_mesh((", absl::StrJoin(IntegersOf(mesh.shape()), ", "),
                      mesh.shape().size() == 1 ? ",), " : "), ",
                      DevicesText(IntegersOf(mesh.devices())), ")");
}

std::string GlobalInfos::Cite(DistributionAttrs attrs) {
  const auto [found, is_new] =
      positions_.try_emplace(PrintMeshPart(attrs.device_mesh()), meshes_.size());
  if (is_new) meshes_.push_back(found->first);
  return absl::StrCat("\"mesh[", found->second, "]\", ", PrintMeshPart(attrs.placement()));
}

std::string GlobalInfos::Declaration() const {
  if (meshes_.empty()) return "";
  return absl::StrCat("I.module_global_infos({\"mesh\": [", absl::StrJoin(meshes_, ", "), "]})");
}

}  // namespace kiln
