// Copies between shared memory and a tensor core's fragment, four blocks at a time.
#include <set>
#include <vector>

#include "base/status_macros.h"
#include "core/gpu_code.h"
#include "core/ir/statements.h"
#include "core/tiles/gpu/fragment.h"
#include "core/tiles/gpu/placement.h"
#include "core/tiles/gpu/variants.h"

namespace kiln::tiles {
namespace {

constexpr int kFirstWithStmatrix = 90;

struct MatrixCopy {
  Fragment fragment;
  BlockMover mover;
  std::vector<Cell> blocks;
};

// The parameters name the side in registers, and the other.
absl::StatusOr<MatrixCopy> Plan(const Site& site, std::string_view near, std::string_view far) {
  const Region held = OperandOf(site.call, near), stored = OperandOf(site.call, far);
  if (!IsSpread(held.buffer()) || site.SpaceOf(stored.buffer()) != Space::kShared) {
    return Because("it needs ", near, " spread over registers, and ", far, " in shared memory");
  }
  const TileStep& step = site.steps[0];
  if (Bits(held.buffer().type()) != 16 || step.spatial.size() != 2) {
    return Because("it moves only matrices of 16-bit elements");
  }
  if (site.call.op() == Op::kPipelineCopy || step.guard || CopyEnds(step).is_inside ||
      !step.requirements.empty()) {
    return Because("it serves only a plain copy of constant extents");
  }
  KILN_ASSIGN_OR_RETURN(const Fragment fragment, Fragment::Of(site, TileMatrix::Of(held), near));
  MatrixCopy copy = {fragment, {site, TileMatrix::Of(stored), fragment.lines_are_columns}};
  KILN_RETURN_IF_ERROR(copy.mover.obstacle());
  for (const auto& [block, slots] : fragment.blocks) copy.blocks.push_back(block);
  return copy;
}

}  // namespace

Lowered CopyByLdmatrix(Site& site) {
  KILN_ASSIGN_OR_RETURN(const MatrixCopy copy, Plan(site, "dst", "src"));
  const auto& [fragment, mover, blocks] = copy;
  Nodes statements;
  const Nodes pairs = mover.Load(fragment.Origin(site), blocks, statements);
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (const int half : {0, 1}) {
      const Load to = fragment.Register(blocks[i], half);

      statements.push_back(
          AssignElement(to, UnpackRegister(pairs[i], to.type(), site.Int(half)), site.origin()));
    }
  }
  return MakeSeq(site.store(), statements);
}

Lowered CopyByStmatrix(Site& site) {
  KILN_ASSIGN_OR_RETURN(const MatrixCopy copy, Plan(site, "src", "dst"));
  const auto& [fragment, mover, blocks] = copy;
  const GpuTarget& target = site.kernel.options.gpu;
  if (target.capability < kFirstWithStmatrix) return Because(target.architecture, " lacks it");
  std::set<Cell> stored;
  Nodes pairs, statements;
  for (const Cell block : blocks) {
    pairs.push_back(fragment.Packed(block));
    for (const Cell origin : fragment.origins) {
      if (!stored.insert(origin + block).second) return Because("several warps hold each element");
    }
  }
  if (Placement(site.kernel, site.steps[0].target.buffer()).HasCopies()) {
    return Because("the layout of dst has replicas");
  }
  mover.Store(fragment.Origin(site), blocks, pairs, statements);
  return MakeSeq(site.store(), statements);
}

}  // namespace kiln::tiles
