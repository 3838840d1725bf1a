// Meshes, placements, and the statements of a program that hold them.
#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "base/mesh.h"
#include "core/ir/builder.h"
#include "core/ir/verifier/verdict.h"

namespace kiln {
namespace {

using enum ErrorCode;

std::optional<std::vector<int64_t>> IntegersOf(std::span<const Node> constants, Verdict& verdict) {
  std::vector<int64_t> integers;
  for (const Expr constant : constants) {
    const std::optional<int64_t> integer = ConstantInt(constant);
    if (!integer || !IsInteger(constant.type())) {
      verdict.Require(false, kBadMesh, "a mesh's extents and devices must be integers of int64");
      return std::nullopt;
    }
    integers.push_back(*integer);
  }
  return integers;
}

std::optional<mesh::Grid> GridOf(DeviceMesh device_mesh, Verdict& verdict) {
  const std::optional<std::vector<int64_t>> shape = IntegersOf(device_mesh.shape(), verdict);
  if (!shape) return std::nullopt;
  const absl::StatusOr<mesh::Grid> grid = mesh::Grid::Make(*shape);
  return verdict.Require(grid.status(), kBadMesh) ? std::optional(*grid) : std::nullopt;
}

void CheckMesh(DeviceMesh device_mesh, Verdict& verdict) {
  const std::optional<mesh::Grid> grid = GridOf(device_mesh, verdict);
  const std::optional<std::vector<int64_t>> devices = IntegersOf(device_mesh.devices(), verdict);
  if (!grid || !devices) return;
  verdict.Require(devices->size() == grid->size(), kBadMesh, "the mesh ", grid->ToString(),
                  " has room for ", grid->size(), " devices, but lists ", devices->size());
  absl::flat_hash_set<int64_t> seen;
  for (const int64_t device : *devices) {
    verdict.Require(device >= 0, kBadMesh, "the mesh has the negative device ", device);
    verdict.Require(seen.insert(device).second, kBadMesh, "the mesh has the repeated device ",
                    device, "; each must be listed once");
  }
}

// `tensor` may be null. A parent is verified before its children, so this trusts neither.
void CheckDistribution(DistributionAttrs attrs, Buffer tensor, Verdict& verdict) {
  const std::optional<mesh::Grid> grid = GridOf(attrs.device_mesh(), verdict);
  const absl::StatusOr<mesh::Placement> placement =
      mesh::ParsePlacement(attrs.placement().spreads());
  if (!verdict.Require(placement.status(), kBadPlacement) || !grid) return;
  const size_t rank = tensor ? tensor.shape().size() : std::numeric_limits<size_t>::max();
  verdict.Require(mesh::CheckPlacement(*placement, *grid, rank), kBadPlacement);
  if (!tensor || tensor.type() != Type::kBool) return;
  verdict.Require(std::ranges::none_of(*placement, &mesh::Spread::is_partial), kBadPlacement,
                  "the placement '", mesh::ToString(*placement), "' is partial, but '",
                  tensor.name(), "' holds bool, and only numbers can be partial");
}

// A constant extent may have any width.
bool IsSameExtent(Expr a, Expr b) {
  return a == b || (ConstantInt(a) && ConstantInt(a) == ConstantInt(b));
}

void CheckPlaced(Placed placed, Verdict& verdict) {
  const Buffer from = placed.source(), to = placed.buffer();
  verdict.Require(from.type() == to.type(), kTypeMismatch, "placing '", from.name(),
                  "' on a mesh cannot make ", Name(to.type()), " of ", Name(from.type()));
  verdict.Require(std::ranges::equal(from.shape(), to.shape(), IsSameExtent), kBadShape,
                  "placing '", from.name(), "' on a mesh cannot change its shape");
  CheckDistribution(placed.attrs(), from, verdict);
}

void CheckShipments(std::span<const Node> shipments, Verdict& verdict) {
  absl::flat_hash_set<uint32_t> members;
  for (const Shipment shipment : shipments) {
    verdict.Require(members.insert(shipment.member()).second, kMalformed,
                    "an Exchange lists member ", shipment.member(), " twice");
  }
}

}  // namespace

void VerifyMeshNode(Node node, Verdict& verdict) {
  if (node.Is<DeviceMesh>()) {
    CheckMesh(node, verdict);
  } else if (node.Is<Placement>()) {
    verdict.Require(mesh::ParsePlacement(Placement(node).spreads()).status(), kBadPlacement);
  } else if (node.Is<DistributionAttrs>()) {
    CheckDistribution(node, {}, verdict);
  } else if (node.Is<Placed>()) {
    CheckPlaced(node, verdict);
  } else if (verdict.Require(!verdict.is_input(), kMisplacedStatement,
                             "only sharding makes an Exchange or a Shipment: a source moves a "
                             "tensor with R.dist.redistribute") &&
             node.Is<Exchange>()) {
    CheckShipments(Exchange(node).sends(), verdict);
    CheckShipments(Exchange(node).receives(), verdict);
  }
}

}  // namespace kiln
