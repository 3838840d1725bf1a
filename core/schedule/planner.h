// What all templates share: estimates, the choice of a vector axis, and ways to write loops.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "core/analysis/lanes.h"
#include "core/cpu_target.h"
#include "core/schedule/stage.h"

namespace kiln {

enum class Threads : uint8_t { kOne, kMany };

inline int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

class Planner : public Simplifier {
 public:
  Planner(Function function, const CpuTarget& target) : Simplifier(function), target_(target) {}

  const CpuTarget& target() const { return target_; }
  Expr Int(int64_t number) const { return MakeInt(store(), number); }
  Axis NewAxis(std::string_view name, Expr extent);

  // A guess at an extent, or at the number of points of several. At least 1.
  int64_t Estimate(Expr extent);
  double Points(const Axes& axes);
  int64_t Lanes(const Stage& stage) const;

  // How an access moves as `lanes` neighbouring steps of `axis` run together.
  LaneLayout::Form FormAlong(Load access, const Axis& axis, int64_t lanes);
  // In the units of cost.h, for one vector.
  double AccessCost(Load access, const Axis& axis, int64_t lanes);
  // The cheapest axis to vectorise, if one beats scalar code. Reduce axes compete if they may be
  // reordered. The result has a null variable if none does.
  Axis ChooseVectorAxis(const Stage& stage, bool may_reorder);

  // Drops axes of one step; splits an axis that indices divide, so that they become linear; and
  // joins neighbours that every access crosses as if they were one.
  void NormalizeAxes(Stage& stage);

  // A matrix whose rows are an odd number of cache lines apart, so that a column of it spreads over
  // all sets of a cache.
  Buffer Scratch(std::string_view name, Type type, int64_t rows, int64_t columns);

  // Loops over `axes` around `body`. With many threads, the outer ones form one parallel loop.
  Stmt Nest(const Axes& axes, Stmt body, Threads threads = Threads::kOne);
  // `body` for each step in [0, extent), in a loop of the given kind.
  Stmt Loop(std::string_view name, Expr extent, absl::FunctionRef<Stmt(Expr step)> body,
            LoopKind kind = LoopKind::kSerial);
  Stmt Unrolled(int64_t extent, absl::FunctionRef<Stmt(Expr step)> body);
  Stmt Vectorized(Expr extent, int64_t lanes, absl::FunctionRef<Stmt(Expr step)> body);
  // Stores values that were all computed beforehand. `replacements` apply to values and indices.
  Stmt StoreAll(const std::vector<Output>& outputs, const NodeMap<Node>& replacements = {});

 private:
  bool SplitDividedAxis(Stage& stage, Axes& axes);
  bool JoinNeighbours(Stage& stage, Axes& axes);

  const CpuTarget& target_;
};

Axes Without(Axes axes, Var var);

}  // namespace kiln
