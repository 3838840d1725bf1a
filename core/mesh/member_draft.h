// One member's part of a program, as it is being written.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/mesh.h"
#include "core/analysis/simplifier.h"
#include "core/ir/builder.h"

namespace kiln::mesh {

// The indices of one dimension that a member holds, over the program's sizes.
struct Share {
  Expr begin, extent;

  bool operator==(const Share&) const = default;
};
using Box = std::vector<Share>;

// A buffer that holds that box of a tensor.
struct Piece {
  Buffer buffer;
  Box box;
};

class MemberDraft {
 public:
  MemberDraft(Function program, const Grid& grid, uint32_t member, Simplifier& simplifier)
      : program_(program), grid_(grid), member_(member), simplifier_(simplifier) {}

  Store& store() const { return program_.store(); }
  Function program() const { return program_; }
  const Grid& grid() const { return grid_; }
  uint32_t member() const { return member_; }
  Simplifier& simplifier() const { return simplifier_; }

  // What is left to a member when those axes of the mesh cut an extent.
  Share ShareOf(Expr extent, const std::vector<size_t>& axes, uint32_t member) const;
  Box BoxOf(Buffer tensor, const Placement& placement, uint32_t member) const;

  // Kernels get what differs between members as scalars, so that members can share a binary. This
  // gives a new variable for such a value.
  Var StandIn(std::string_view name, Expr value);
  // Likewise, but constants and variables stay, and equal extents get one variable.
  Expr Extent(Expr extent);

  // Its buffer is not yet declared. Errors cite that as `tensor`.
  Piece MakePiece(Buffer tensor, Box box);
  // This member's.
  Piece MakeShard(Buffer tensor, const Placement& placement) {
    return MakePiece(tensor, BoxOf(tensor, placement, member_));
  }

  void Add(Stmt statement) { statements_.push_back(statement); }
  // Declares `view` as another shape of `source`.
  void AddReshape(Buffer source, Buffer view);
  // Runs the statements as a new kernel, which is named after `cited`. They may mention the
  // program's tensors and variables, of which `results` are new.
  void AddKernel(Stmt body, Nodes results, Function cited, std::string_view suffix);
  bool ShareStorage(Buffer a, Buffer b) const { return RootOf(a) == RootOf(b); }

  Function Finish(Nodes parameters, Node result) &&;

  // Of the statements that are made next.
  uint32_t origin = 0;

 private:
  Buffer RootOf(Buffer buffer) const;

  const Function program_;
  const Grid& grid_;
  const uint32_t member_;
  Simplifier& simplifier_;
  NodeMap<Node> stand_ins_, extents_;
  NodeMap<Buffer> roots_;
  Nodes statements_;
};

}  // namespace kiln::mesh
