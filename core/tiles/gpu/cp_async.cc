// The team deals out the tile in pieces of 16, 8 or 4 bytes, each of which is one cp.async.
#include <algorithm>
#include <ranges>

#include "base/status_macros.h"
#include "core/gpu_code.h"
#include "core/ir/statements.h"
#include "core/tiles/gpu/placement.h"
#include "core/tiles/gpu/variants.h"

namespace kiln::tiles {
namespace {

constexpr int64_t kMostUnrolledPieces = 16;

class PieceCopier {
 public:
  // A piece is `lanes` steps of the axis at `along`.
  PieceCopier(Site& site, size_t along, int64_t lanes)
      : site_(site), ends_(site.steps[0]), axes_(site.steps[0].spatial), lanes_(lanes) {
    Simplifier& simplifier = site.kernel.simplifier;
    const auto position = axes_.begin() + static_cast<ptrdiff_t>(along);
    std::rotate(position, position + 1, axes_.end());
    auto& [var, extent] = axes_.back();
    whole_ = var;
    length_ = extent;
    extent = simplifier.SimplifyIndex(FloorDiv(extent, lanes));
    var = simplifier.NewCounter("piece", extent);
  }

  // When all pieces are aligned runs. Nothing if they are not, or if only each piece could tell.
  std::optional<Nodes> Conditions() const {
    Kernel& kernel = site_.kernel;
    const Var lane = kernel.simplifier.NewCounter("lane", site_.Int(lanes_));
    const Expr start = axes_.back().var * lanes_;
    std::vector<std::optional<Nodes>> needs = {
        kernel.WhenMultiple(kernel.simplifier.Index(length_), lanes_)};
    for (const Load end : {ends_.to, ends_.from}) {
      const Load moved = Substitute(end, whole_, start + lane);
      needs.push_back(Placement(kernel, end.buffer()).WhenRun(moved.indices(), lane, lanes_));
    }
    if (ends_.is_inside) {
      // No piece may straddle the tensor's start.
      const Expr first = Substitute(ends_.from.indices()[SourceDimension()], whole_, start);
      if (kernel.simplifier.Bounds(first).low < 0) {
        needs.push_back(kernel.WhenMultiple(kernel.simplifier.Index(first), lanes_));
      }
    }
    NodeMap<Node> ones;
    for (const TileAxis& axis : axes_) ones[axis.var] = site_.Int(1);
    Nodes conditions;
    for (const std::optional<Nodes>& need : needs) {
      if (!need) return std::nullopt;
      for (const Expr condition : *need) {
        // Each is of a product, which is a multiple at every step if it is at step 1.
        const Expr product = condition.children()[0].children()[0];
        if (!IsProductOfSteps(kernel.simplifier.Index(product))) return std::nullopt;
        const Expr holds = kernel.simplifier.Simplify(Substitute(condition, ones));
        if (ConstantInt(holds) == 0) return std::nullopt;
        if (std::ranges::count(conditions, holds) == 0) conditions.push_back(holds);
      }
    }
    return conditions;
  }

  Stmt Emit() const {
    Simplifier& simplifier = site_.kernel.simplifier;
    Expr count = site_.Int(1);
    for (const TileAxis& axis : axes_) count = count * axis.extent;
    const Expr rounds = simplifier.SimplifyIndex(CeilDiv(count, site_.team.size));
    const bool is_short = ConstantInt(rounds).value_or(INT64_MAX) <= kMostUnrolledPieces;
    return site_.Loop("round", rounds, is_short ? LoopKind::kUnrolled : LoopKind::kSerial,
                      [&](Expr round) {
                        const Expr number = round * site_.team.size + site_.team.rank;
                        const Stmt copy = CopyPiece(number);
                        const bool is_whole = simplifier.ProveAtMost(number + 1, count);
                        return is_whole ? copy : MakeIf(Lt(number, count), copy);
                      });
  }

 private:
  size_t SourceDimension() const {
    const std::span<const Node> indices = ends_.from.indices();
    return std::ranges::find_if(indices, [&](Expr index) { return Mentions(index, whole_); }) -
           indices.begin();
  }

  bool IsProductOfSteps(const Polynomial& product) const {
    return std::ranges::all_of(
        axes_, [&](const TileAxis& axis) { return product.Slope(axis.var).has_value(); });
  }

  Stmt CopyPiece(Expr number) const {
    NodeMap<Node> point;
    for (const auto& [var, extent] : std::views::reverse(axes_)) {
      point[var] = var == axes_[0].var ? number : FloorMod(number, extent);
      number = FloorDiv(number, extent);
    }
    const Expr start = point.at(axes_.back().var) * lanes_;
    point[whole_] = start;
    const Load to = Substitute(ends_.to, point), from = Substitute(ends_.from, point);
    const int64_t bytes = lanes_ * Bytes(to.type());
    Nodes operands = {AddressOfElement(to), AddressOfElement(from),
                      MakeInt(site_.store(), bytes, Type::kInt32)};
    if (ends_.is_inside) {
      const size_t d = SourceDimension();
      const Expr left = Convert(kIndexType, from.buffer().shape()[d]) - from.indices()[d];
      const bool ends_whole =
          IsCertain(site_.kernel.WhenMultiple(site_.kernel.simplifier.Index(left), lanes_));
      const Expr taken = ends_whole ? site_.Int(bytes) : Min(left, lanes_) * Bytes(to.type());
      operands.push_back(
          Convert(Type::kUInt32, Select(Substitute(ends_.is_inside, point), taken, site_.Int(0))));
    }
    return site_.Ptx(AsyncCopyInstruction(bytes), std::move(operands));
  }

  Site& site_;
  const CopyEnds ends_;
  // The last counts pieces, in place of `whole_`, which has `length_` steps.
  TileAxes axes_;
  Var whole_;
  Expr length_;
  const int64_t lanes_;
};

}  // namespace

Lowered CopyByCpAsync(Site& site) {
  const TileStep& step = site.steps[0];
  const CopyEnds ends(step);
  if (site.SpaceOf(ends.from.buffer()) != Space::kGlobal ||
      site.SpaceOf(ends.to.buffer()) != Space::kShared || step.guard) {
    return Because("it copies only from global to shared memory");
  }
  if (Placement(site.kernel, ends.to.buffer()).HasCopies()) {
    return Because("the layout of dst has replicas");
  }
  const int64_t size = Bytes(ends.to.type());
  for (int64_t bytes = kMaxAccessBytes; bytes >= std::max(size, kMinAsyncBytes); bytes /= 2) {
    for (size_t along = step.spatial.size(); along-- > 0;) {
      const PieceCopier copier(site, along, bytes / size);
      const std::optional<Nodes> conditions = copier.Conditions();
      if (!conditions) continue;
      if (conditions->empty()) return copier.Emit();
      Expr all;
      for (const Expr one : *conditions) all = Both(all, one);
      KILN_ASSIGN_OR_RETURN(const Stmt otherwise, LowerGenerally(site));
      return MakeIf(all, copier.Emit(), otherwise);
    }
  }
  return Because("the two sides have no aligned runs of 4 bytes in common");
}

}  // namespace kiln::tiles
