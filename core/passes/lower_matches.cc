#include "core/ir/builder.h"
#include "core/passes/index_guard.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

class MatchLowerer {
 public:
  MatchLowerer(Store& store, CheckedIndices checked) : store_(store), guard_(checked) {}

  Stmt Lower(Stmt statement) {
    guard_.Enter(statement);
    if (statement.Is<Match>()) return Declare(statement);
    const auto redirect = [&](Node node) { return Redirect(node); };
    const Stmt lowered = MapChildren(statement, [&](Node child) {
      return child.Is<AnyStmt>() ? Lower(child) : Rewrite(child, redirect);
    });
    return lowered.Is<Seq>() ? MakeSeq(store_, lowered.children()) : Redirect(lowered);
  }

 private:
  struct Part {
    Buffer source;
    // One for each dimension of the source.
    Nodes begins;
    // In the storage that `origin` points to.
    Nodes strides;
    Expr offset, origin;
  };

  Expr Wide(Expr size) { return size ? Convert(kIndexType, size) : MakeInt(store_, 0); }

  Part Whole(Buffer buffer) {
    if (const auto part = parts_.find(buffer); part != parts_.end()) return part->second;
    Part whole = {.offset = Wide(buffer.offset()), .origin = MakeStorage(buffer)};
    Nodes extents;
    for (const Expr extent : buffer.shape()) extents.push_back(Wide(extent));
    for (size_t d = 0; d < extents.size(); ++d) {
      whole.strides.push_back(buffer.strides().empty()
                                  ? Product(store_, std::span(extents).subspan(d + 1))
                                  : Wide(buffer.strides()[d]));
    }
    return whole;
  }

  // After lower-blocks, the region reads no memory, and every size that is not a symbol is checked.
  Stmt Declare(Match match) {
    const Buffer buffer = match.buffer();
    const std::span<const Node> ranges = match.source().ranges();
    const size_t dropped = ranges.size() - buffer.shape().size();
    Nodes statements;
    const auto define = [&](Node size, Expr value) {
      if (size.Is<Var>()) statements.push_back(MakeLet(size, Convert(size.type(), value)));
    };
    Part part = Whole(match.source().buffer());
    part.source = match.source().buffer();
    part.begins.clear();
    for (size_t d = 0; d < ranges.size(); ++d) {
      const Range range = ranges[d];
      part.begins.push_back(Wide(range.begin()));
      part.offset = part.offset + part.begins[d] * part.strides[d];
      if (d < dropped) continue;
      define(buffer.shape()[d - dropped], range.extent());
      if (!buffer.strides().empty()) define(buffer.strides()[d - dropped], part.strides[d]);
    }
    part.strides.erase(part.strides.begin(),
                       part.strides.begin() + static_cast<ptrdiff_t>(dropped));
    define(buffer.offset(), part.offset);
    if (!buffer.offset()) {
      const Expr bytes = std::exchange(part.offset, MakeInt(store_, 0)) * Bytes(buffer.type());
      part.origin = Convert(part.origin.type(), Apply(Op::kAddBytes, {part.origin, bytes}));
    }
    parts_[buffer] = std::move(part);
    return MakeSeq(store_, statements);
  }

  Node Redirect(Node node) {
    if (node.Is<Storage>()) return Whole(Storage(node).buffer()).origin;
    if (!node.Is<Load>() && !node.Is<Assign>() && !node.Is<Address>()) return node;
    Buffer buffer = node.children()[0];
    if (!parts_.contains(buffer)) return node;
    Nodes indices(node.ChildrenOf(1).begin(), node.ChildrenOf(1).end());
    while (parts_.contains(buffer)) {
      const Part& part = parts_.at(buffer);
      buffer = part.source;
      indices.insert(indices.begin(), part.begins.size() - indices.size(), Expr());
      for (int64_t d = 0; d < std::ssize(indices); ++d) {
        indices[d] = part.begins[d] + Wide(indices[d]);
        if (!node.Is<Address>())
          indices[d] = guard_.Guard(indices[d], buffer.shape()[d], buffer, d);
      }
    }
    if (node.Is<Assign>()) return MakeAssign(buffer, indices, Assign(node).value(), node.origin());
    return node.Is<Load>() ? MakeLoad(buffer, indices) : MakeAddress(buffer, indices);
  }

  Store& store_;
  IndexGuard guard_;
  NodeMap<Part> parts_;
};

}  // namespace

Function LowerMatches(Function function, const PassOptions& options) {
  if (!function.Contains(Kind::kMatch)) return function;
  const Stmt body = MatchLowerer(function.store(), options.checked).Lower(function.body());
  // This puts the symbols' values in their place.
  return LowerBlocks(WithBody(function, body), options);
}

}  // namespace kiln
