#include "core/mesh/member_draft.h"

#include <utility>

#include "core/ir/statements.h"
#include "core/mesh/routes.h"
#include "core/program/plain_kernels.h"
#include "core/program/storages.h"

namespace kiln::mesh {

Share MemberDraft::ShareOf(Expr extent, const std::vector<size_t>& axes, uint32_t member) const {
  const std::vector<int64_t> coordinates = grid_.CoordinatesOf(member);
  Share share = {MakeInt(store(), 0), simplifier_.SimplifyIndex(extent)};
  for (const size_t axis : axes) {
    const int64_t parts = grid_.shape()[axis], part = coordinates[axis];
    const Expr skipped =
        FloorDiv(share.extent, parts) * part + Min(FloorMod(share.extent, parts), part);
    share = {simplifier_.SimplifyIndex(share.begin + skipped),
             simplifier_.SimplifyIndex(CeilDiv(share.extent - part, parts))};
  }
  return share;
}

Box MemberDraft::BoxOf(Buffer tensor, const Placement& placement, uint32_t member) const {
  Box box;
  for (const Expr extent : tensor.shape()) {
    box.push_back(ShareOf(extent, AxesOf(placement, box.size()), member));
  }
  return box;
}

Var MemberDraft::StandIn(std::string_view name, Expr value) {
  const Var var = MakeVar(store(), name);
  stand_ins_[var] = value;
  return var;
}

Expr MemberDraft::Extent(Expr extent) {
  if (extent.Is<Constant>() || extent.Is<Var>()) return extent;
  Expr& var = extents_[extent];
  if (!var) var = StandIn("share", extent);
  return var;
}

Piece MemberDraft::MakePiece(Buffer tensor, Box box) {
  Nodes shape;
  for (const auto& [begin, extent] : box) {
    const bool is_whole = simplifier_.ProveEqual(extent, tensor.shape()[shape.size()]);
    shape.push_back(is_whole ? extent : Extent(extent));
  }
  return {TensorLike(tensor, std::move(shape)), std::move(box)};
}

void MemberDraft::AddReshape(Buffer source, Buffer view) {
  roots_.emplace(view, RootOf(source));
  Add(Reshaped::Make(store(), {.source = source, .buffer = view}, origin));
}

void MemberDraft::AddKernel(Stmt body, Nodes results, Function cited, std::string_view suffix) {
  const NodeSet bound = BoundIn(body);
  Nodes parameters, arguments;
  for (const Buffer tensor : Collect<Buffer>(body)) {
    if (bound.contains(tensor)) continue;
    parameters.push_back(tensor);
    arguments.push_back(MakeStorage(tensor));
  }
  for (const Var var : Collect<Var>(body)) {
    if (bound.contains(var)) continue;
    parameters.push_back(var);
    arguments.push_back(var);
  }
  const Function kernel = Instantiate(cited.With({.name = suffix,
                                                  .parameters = std::move(parameters),
                                                  .annotations = {MakeNoalias(store())},
                                                  .body = body}));
  Add(KernelCall::Make(
      store(), {.callee = kernel, .results = std::move(results), .args = std::move(arguments)},
      origin));
}

Function MemberDraft::Finish(Nodes parameters, Node result) && {
  Add(Yield::Make(store(), {.value = result}, origin));
  const Function part =
      program_.With({.parameters = std::move(parameters), .body = MakeSeq(store(), statements_)});
  return Substitute(part, stand_ins_);
}

Buffer MemberDraft::RootOf(Buffer buffer) const {
  const auto found = roots_.find(buffer);
  return found == roots_.end() ? buffer : found->second;
}

}  // namespace kiln::mesh
