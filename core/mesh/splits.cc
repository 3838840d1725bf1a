#include "core/mesh/splits.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "core/ir/builder.h"
#include "core/ir/statements.h"
#include "core/program/storages.h"

namespace kiln::mesh {
namespace {

// The search is quadratic, and a nest with more is unrolled code that has little to split.
constexpr size_t kMostLoops = 256;

// Split::units for these extents. Absent if they differ and are not all positive constants.
std::optional<int64_t> UnitsOf(const Nodes& extents, Simplifier& simplifier) {
  if (std::ranges::all_of(extents, [&](Expr e) { return simplifier.ProveEqual(e, extents[0]); })) {
    return 0;
  }
  int64_t units = 0;
  for (const Expr extent : extents) {
    const int64_t constant = simplifier.Index(extent).AsConstant().value_or(0);
    if (constant <= 0) return std::nullopt;
    units = std::gcd(units, constant);
  }
  return units;
}

class SplitFinder {
 public:
  SplitFinder(const Nest& nest, Simplifier& simplifier)
      : nest_(nest), simplifier_(simplifier), bound_(BoundIn(nest.body)) {
    Survey(nest.body);
  }

  std::vector<Split> Find() && {
    if (loops_.size() > kMostLoops) return {};
    for (const For loop : loops_) {
      std::optional<Split> split = Grow(loop.var());
      const auto is_same = [&](const Split& known) { return known.loops == split->loops; };
      if (!split || std::ranges::any_of(splits_, is_same) || !IsSound(*split)) continue;
      const size_t known = splits_.size();
      AddCuttingInputs(*split, /*may_scale=*/true);
      // Where shares do not line up, such inputs can still be read whole.
      if (splits_.size() == known || splits_.back().units != 0) AddCuttingInputs(*split, false);
    }
    return std::move(splits_);
  }

 private:
  struct Access {
    Buffer buffer;
    bool is_store;
    std::vector<For> around;
    // For each dimension, the variable of the loop that it follows, or null.
    Nodes follows;
  };

  void Survey(Node node) {
    if (!node) return;
    if (!node.Is<AnyStmt>()) {
      for (const Load load : Collect<Load>(node)) Note(load.buffer(), load.indices(), false);
    } else if (const For loop = node.As<For>()) {
      Survey(loop.extent());
      simplifier_.SetRange(loop.var(), loop.extent());
      loops_.push_back(loop);
      outside_[loop.var()] = around_;
      around_.push_back(loop);
      Survey(loop.body());
      around_.pop_back();
    } else {
      if (node.Is<Assign>()) Note(Assign(node).buffer(), Assign(node).indices(), true);
      if (node.Is<Allocate>()) outside_[Allocate(node).buffer()] = around_;
      for (const Node child : node.children()) Survey(child);
    }
  }

  void Note(Buffer buffer, std::span<const Node> indices, bool is_store) {
    Access& access = accesses_.emplace_back(Access{buffer, is_store, around_});
    for (size_t d = 0; d < indices.size(); ++d) {
      const auto loop = std::ranges::find_if(
          around_, [&](For outer) { return Follows(indices[d], buffer.shape()[d], outer); });
      access.follows.push_back(loop == around_.end() ? Var() : loop->var());
    }
  }

  // Whether the index is `(step * var + rest) // divisor` with 0 <= rest < step, and crosses its
  // dimension exactly once. Then each share of the loop stays within that share of the dimension.
  bool Follows(Expr index, Expr extent, For loop) {
    if (index.has_load() || !Mentions(index, loop.var())) return false;
    int64_t divisor = 1;
    if (const Call quotient = AsCall(index, Op::kFloorDiv)) {
      divisor = ConstantInt(quotient.args()[1]).value_or(0);
      index = quotient.args()[0];
    }
    const Polynomial form = simplifier_.Index(index);
    const int64_t step = form.Slope(loop.var()).value_or(0).AsConstant().value_or(0);
    if (step < 1 || divisor < 1) return false;
    const Polynomial rest = form - Polynomial(loop.var()) * step;
    const Interval range = simplifier_.Bounds(rest.ToExpr(index.store()));
    return range.low >= 0 && range.high < step &&
           simplifier_.Index(extent) * divisor == simplifier_.Index(loop.extent()) * step;
  }

  // A split loop cuts what it stores to, and a cut buffer splits each loop that touches it.
  std::optional<Split> Grow(Var seed) const {
    Split split{.loops = {seed}};
    for (size_t known = 0; known != split.loops.size() + split.dimensions.size();) {
      known = split.loops.size() + split.dimensions.size();
      for (const auto& [buffer, is_store, around, follows] : accesses_) {
        for (uint32_t d = 0; is_store && d < follows.size(); ++d) {
          if (split.loops.contains(follows[d])) split.dimensions.try_emplace(buffer, d);
        }
        const auto cut = split.dimensions.find(buffer);
        if (cut == split.dimensions.end()) continue;
        if (!follows[cut->second]) return std::nullopt;
        split.loops.insert(follows[cut->second]);
      }
    }
    // A loop that is around a sum's start is not the sum's own.
    const auto starts_outside = [&](const Access& access) {
      return access.is_store &&
             std::ranges::none_of(access.around, [&](For loop) { return loop.var() == seed; });
    };
    if (split.dimensions.empty() && std::ranges::any_of(accesses_, starts_outside)) {
      split.partials = nest_.sums;
    }
    return split;
  }

  bool IsSound(const Split& split) const {
    const auto is_split = [&](For loop) { return split.loops.contains(loop.var()); };
    for (const For loop : loops_) {
      if (is_split(loop) &&
          (!IsUniform(loop.extent(), bound_) || JumpsOut(loop.body(), JumpKind::kBreak) ||
           std::ranges::any_of(outside_.at(loop.var()), is_split))) {
        return false;
      }
    }
    // Each member would make only some of the stores to a buffer that all hold whole.
    for (const Access& access : accesses_) {
      if (!access.is_store || split.SpreadOf(access.buffer) != Spread() ||
          std::ranges::none_of(access.around, is_split)) {
        continue;
      }
      const auto own = outside_.find(access.buffer);
      if (own == outside_.end() || std::ranges::none_of(own->second, is_split)) return false;
    }
    return !split.dimensions.empty() || !split.partials.empty();
  }

  // A tensor that is only read is cut if all its accesses allow, and is else read whole.
  void AddCuttingInputs(Split split, bool may_scale) {
    Nodes extents;
    for (const For loop : loops_) {
      if (split.loops.contains(loop.var())) extents.push_back(loop.extent());
    }
    for (const Buffer tensor : nest_.tensors) {
      for (uint32_t d = 0; d < tensor.shape().size() && !nest_.written.contains(tensor); ++d) {
        const auto allows = [&](const Access& access) {
          return access.buffer != tensor || split.loops.contains(access.follows[d]);
        };
        if ((may_scale || simplifier_.ProveEqual(tensor.shape()[d], extents[0])) &&
            std::ranges::all_of(accesses_, allows)) {
          split.dimensions.try_emplace(tensor, d);
        }
      }
    }
    for (const Access& access : accesses_) {
      const auto cut = split.dimensions.find(access.buffer);
      if (cut != split.dimensions.end()) extents.push_back(access.buffer.shape()[cut->second]);
    }
    const std::optional<int64_t> units = UnitsOf(extents, simplifier_);
    if (!units) return;
    split.units = *units;
    splits_.push_back(std::move(split));
  }

  const Nest& nest_;
  Simplifier& simplifier_;
  const NodeSet bound_;
  std::vector<For> loops_, around_;
  // The loops around each loop, by its variable, and around each allocation.
  NodeMap<std::vector<For>> outside_;
  std::vector<Access> accesses_;
  std::vector<Split> splits_;
};

}  // namespace

Spread Split::SpreadOf(Buffer buffer) const {
  if (const auto cut = dimensions.find(buffer); cut != dimensions.end()) {
    return Spread::Split(cut->second);
  }
  const auto partial = partials.find(buffer);
  return partial == partials.end() ? Spread() : Spread::Partial(partial->second);
}

bool Split::GoesWith(const Split& other) const {
  return std::ranges::none_of(loops, [&](Node loop) { return other.loops.contains(loop); });
}

std::vector<Split> SplitsOf(const Nest& nest, Simplifier& simplifier) {
  return SplitFinder(nest, simplifier).Find();
}

std::vector<Split> SplitsOfReshape(Buffer from, Buffer to, Simplifier& simplifier) {
  const Polynomial count = CountElements(from, simplifier);
  if (count != CountElements(to, simplifier) || count.AsConstant() == 0) return {};
  const auto outer_count = [&](Buffer tensor, size_t d) {
    Buffer::Fields fields = tensor.fields();
    fields.shape.resize(d);
    return CountElements(tensor.With(fields), simplifier);
  };
  std::vector<Split> splits;
  for (uint32_t i = 0; i < from.shape().size(); ++i) {
    for (uint32_t j = 0; j < to.shape().size(); ++j) {
      const Nodes extents = {from.shape()[i], to.shape()[j]};
      const auto is_one = [&](Expr extent) { return simplifier.Index(extent) == 1; };
      if (std::ranges::any_of(extents, is_one) || outer_count(from, i) != outer_count(to, j))
        continue;
      if (const std::optional<int64_t> units = UnitsOf(extents, simplifier)) {
        splits.push_back({.dimensions = {{from, i}, {to, j}}, .units = *units});
      }
    }
  }
  return splits;
}

}  // namespace kiln::mesh
