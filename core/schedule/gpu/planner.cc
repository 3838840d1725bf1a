#include "core/schedule/gpu/planner.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/ir/launch.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

constexpr int64_t kLargestBoundedExtent = 4096;
constexpr double kOpenEndedGrowth = 16;
// A pitch is measured over this many steps, which also is the most that one packed word holds.
constexpr int64_t kSampledSteps = 32;

}  // namespace

int64_t PowerOfTwoFor(double number, int64_t least, int64_t most) {
  int64_t power = least;
  while (power < most && static_cast<double>(power) < number) power *= 2;
  return power;
}

bool GpuPlanner::IsOpenEnded(Expr extent) {
  const Interval bounds = Bounds(extent);
  return bounds.symbolic && bounds.high > kLargestBoundedExtent;
}

double GpuPlanner::Size(const Axes& axes) {
  const auto is_open = [&](const Axis& axis) { return IsOpenEnded(axis.extent); };
  return Points(axes) * (std::ranges::any_of(axes, is_open) ? kOpenEndedGrowth : 1);
}

double GpuPlanner::Pitch(Load access, const Axis& axis) {
  if (!Mentions(access, axis.var)) return 0;
  const Expr offset = Offset(access.buffer(), access.indices()).ToExpr(store());
  const int64_t steps = std::clamp<int64_t>(Estimate(axis.extent) - 1, 1, kSampledSteps);
  const auto at = [&](int64_t step) { return Index(Substitute(offset, axis.var, Int(step))); };
  const std::optional<int64_t> distance = (at(steps) - at(0)).AsConstant();
  return distance ? std::fabs(static_cast<double>(*distance) / static_cast<double>(steps))
                  : kScattered;
}

Axis GpuPlanner::DensestAxis(Load access, const Axes& axes) {
  Axis densest;
  double least = kScattered;
  for (const Axis& axis : axes) {
    const double pitch = Pitch(access, axis);
    if (pitch > 0 && pitch <= least) std::tie(densest, least) = std::pair(axis, pitch);
  }
  return densest;
}

Load GpuPlanner::Heaviest(const std::vector<Load>& accesses, const Axes& axes) {
  const auto bytes = [&](Load access) {
    Axes crossed = axes;
    std::erase_if(crossed, [&](const Axis& axis) { return !Mentions(access, axis.var); });
    return Points(crossed) * Bytes(access.type());
  };
  return accesses.empty() ? Load() : std::ranges::max(accesses, {}, bytes);
}

int64_t GpuPlanner::Lanes(const std::vector<Load>& accesses, const Axis& axis) {
  int64_t narrowest = kMaxAccessBytes, widest = 1;
  for (const Load access : accesses) {
    if (Offset(access.buffer(), access.indices()).Slope(axis.var) != Polynomial(1)) continue;
    narrowest = std::min<int64_t>(narrowest, Bytes(access.type()));
    widest = std::max<int64_t>(widest, Bytes(access.type()));
  }
  // Past two accesses a thread, a warp's would lie too far apart.
  const int64_t lanes = std::min(kMaxAccessBytes / narrowest, 2 * kMaxAccessBytes / widest);
  return PowerOfTwoFor(Size({axis}), 1, lanes);
}

int64_t GpuPlanner::AlignedLanes(const std::vector<Load>& accesses, const Axis& axis) {
  int64_t lanes = KnownFactor(axis.extent, Lanes(accesses, axis));
  for (const Load access : accesses) {
    const Polynomial start = Offset(access.buffer(), access.indices()) - Polynomial(axis.var);
    if (!start.Mentions(axis.var)) lanes = KnownFactor(start.ToExpr(store()), lanes);
  }
  return lanes;
}

int64_t GpuPlanner::KnownFactor(Expr number, int64_t most) {
  while (Index(number).Divide({{}, most}).rest != 0) most /= 2;
  return most;
}

int64_t GpuPlanner::LikelyFactor(Expr size, int64_t most) {
  const Polynomial form = Index(size);
  const bool has_constant = !form.terms().empty() && form.terms().back().factors.empty();
  return has_constant ? KnownFactor(Int(form.terms().back().coefficient), most) : most;
}

Expr GpuPlanner::Below(Expr a, Expr b) {
  return ProveAtMost(a + 1, b) ? MakeBool(store(), true) : Lt(a, b);
}

Stmt GpuPlanner::When(Expr condition, Stmt body, Stmt otherwise) {
  return ConstantInt(Simplify(condition)) == 1 ? body : MakeIf(condition, body, otherwise);
}

Stmt GpuPlanner::Vectorized(int64_t lanes, absl::FunctionRef<Stmt(Expr)> body) {
  return Loop("v", Int(lanes), body, LoopKind::kVectorized);
}

Buffer GpuPlanner::Declare(std::string_view name, Type type, const std::vector<int64_t>& shape,
                           std::string_view scope, Nodes& statements) {
  Nodes extents;
  for (const int64_t extent : shape) extents.push_back(Int(extent));
  const Buffer buffer = MakeBuffer(store(), name, type, extents, scope);
  statements.push_back(MakeAllocate(buffer));
  return buffer;
}

Grid GpuPlanner::NewGrid(Expr blocks, int64_t threads) {
  return {NewAxis("block", blocks), NewAxis("thread", Int(threads))};
}

Point GpuPlanner::TileOfBlock(const Grid& grid, const Axes& tiles, Nodes& statements) {
  if (Count({tiles.begin() + 1, tiles.end()}).Is<Constant>()) return PointAt(tiles, grid.block.var);
  // Dividing by a variable is long, so it is done once, and in the 32 bits that any grid fits.
  Axes narrow = tiles;
  for (Axis& axis : narrow) axis.extent = Convert(Type::kUInt32, axis.extent);
  Point point = PointAt(narrow, Convert(Type::kUInt32, grid.block.var));
  for (const Axis& axis : tiles) {
    const Var digit = MakeVar(store(), axis.var.name(), Type::kUInt32);
    statements.push_back(MakeLet(digit, point.at(axis.var)));
    point[axis.var] = ConstantInt(axis.extent) == 1 ? Int(0) : Convert(kIndexType, digit);
  }
  return point;
}

Launch GpuPlanner::OnGrid(const Grid& grid, const Nodes& body, uint32_t origin) {
  LaunchAxes ids;
  ids[0] = {grid.block.var, grid.block.extent};
  ids[1] = {grid.layer.var, grid.layer.extent};
  ids[kFirstThreadAxis] = {grid.thread.var, grid.thread.extent};
  const Launch launch = MakeLaunch(ids, MakeSeq(store(), body), origin);
  if (grid.resident_threads == 0) return launch;
  Launch::Fields fields = launch.fields();
  const int64_t blocks = grid.resident_threads / *ConstantInt(grid.thread.extent);
  For::Fields loop = For(Annotate(fields.body, kMinBlocksKey, Int(blocks))).fields();
  if (grid.is_persistent) {
    loop.annotations.push_back(Annotation::Make(store(), {kPersistentBlocksKey, Int(blocks)}));
  }
  fields.body = For(fields.body).With(loop);
  return launch.With(fields);
}

Launch GpuPlanner::OnThreadForEachPoint(const Axes& axes, Stmt body, uint32_t origin) {
  const Expr count = Count(axes);
  const int64_t threads = std::clamp<int64_t>(Bounds(count).high, 1, kPlainBlockThreads);
  const Grid grid = NewGrid(CeilDiv(count, threads), threads);
  const Expr position = grid.block.var * threads + grid.thread.var;
  Point point = PointAt(axes, position);
  Nodes statements;
  if (axes.size() > 1 && !Count({axes.begin() + 1, axes.end()}).Is<Constant>()) {
    // Dividing by a variable is long, so it is done once.
    for (const Axis& axis : axes) {
      const Var digit = MakeVar(store(), axis.var.name());
      statements.push_back(MakeLet(digit, std::exchange(point[axis.var], digit)));
    }
  }
  statements.push_back(Substitute(body, point));
  return OnGrid(grid, {When(Below(position, count), MakeSeq(store(), statements))}, origin);
}

// Lanes share the words and scales of packed weights, and a split would leave them no run.
bool GpuPlanner::KeepsDivision(const Stage& /*stage*/, int64_t divisor, bool is_innermost) const {
  return is_innermost && kSampledSteps % divisor == 0;
}

}  // namespace kiln
