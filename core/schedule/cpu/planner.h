// What the CPU's templates share: the choice of a vector axis, and loops for lanes and threads.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "core/analysis/lanes.h"
#include "core/cpu_target.h"
#include "core/schedule/planner.h"

namespace kiln {

enum class Threads : uint8_t { kOne, kMany };

// Of a tensor that the schedule makes for itself, unless the function has one as large.
inline constexpr int64_t kMostBytesOfCopy = 256 << 20;

class CpuPlanner : public Planner {
 public:
  CpuPlanner(Function function, const CpuTarget& target) : Planner(function), target_(target) {}

  const CpuTarget& target() const { return target_; }
  int64_t Lanes(Type type) const { return target_.vector_bytes / Bytes(type); }
  int64_t Lanes(const Stage& stage) const;

  // How an access moves as `lanes` neighbouring steps of `axis` run together.
  LaneLayout::Form FormAlong(Load access, const Axis& axis, int64_t lanes);
  // In the units of cost.h, for one vector.
  double AccessCost(Load access, const Axis& axis, int64_t lanes);
  // The cheapest axis to vectorise, if one beats scalar code. Reduce axes compete if they may be
  // reordered. The result has a null variable if none does.
  Axis ChooseVectorAxis(const Stage& stage, bool may_reorder);

  // Whether `part` may be written out for each point of the `axes` that it mentions: that is small,
  // or some access in `root` spans them too. A pairwise term such as x[i] - y[j] may be neither.
  bool CanAffordCopy(Expr part, const Axes& axes, Node root);

  // A matrix whose rows are an odd number of cache lines apart, so that a column of it spreads over
  // all sets of a cache.
  Buffer Scratch(std::string_view name, Type type, int64_t rows, int64_t columns);
  // Loops that index it must be unrolled.
  Buffer Registers(std::string_view name, Type type, std::initializer_list<int64_t> shape);

  // With many threads, the outer loops form one parallel loop.
  Stmt Nest(const Axes& axes, Stmt body, Threads threads = Threads::kOne);
  Stmt Vectorized(Expr extent, int64_t lanes, absl::FunctionRef<Stmt(Expr step)> body);

 private:
  bool KeepsDivision(const Stage& stage, int64_t divisor, bool is_innermost) const override;

  const CpuTarget& target_;
};

inline Stmt Prefetch(Expr element) { return MakeEvaluate(Apply(Op::kPrefetch, {element})); }

}  // namespace kiln
