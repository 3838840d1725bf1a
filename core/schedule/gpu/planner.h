// What the GPU's templates share: how accesses lie along an axis, and ways to write a launch.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "core/gpu_target.h"
#include "core/schedule/planner.h"

namespace kiln {

// About how many blocks and threads keep a large card busy. They are constants, since all cards of
// an architecture share a binary.
inline constexpr int64_t kBusyBlocks = 128;
inline constexpr int64_t kBusyThreads = 65536;
// Of a block whose threads have no need of one another.
inline constexpr int64_t kPlainBlockThreads = 128;

inline constexpr double kScattered = std::numeric_limits<double>::infinity();

// The ids of a launch. A second dimension of the grid is optional, and must be short.
struct Grid {
  Axis block, thread, layer;
  // If not 0, as many threads must fit a multiprocessor at once, which sets their registers.
  int64_t resident_threads = 0;
  // Whether the card may have no more blocks than fit it at once.
  bool is_persistent = false;
};

class GpuPlanner : public Planner {
 public:
  GpuPlanner(Function function, const GpuTarget& target) : Planner(function), target_(target) {}

  const GpuTarget& target() const { return target_; }

  // Whether only an argument says how large it is.
  bool IsOpenEnded(Expr extent);
  // As Points, but it takes an open-ended number for large, which is when speed matters.
  double Size(const Axes& axes);

  // How many elements an access moves, on average, at each step of `axis`.
  double Pitch(Load access, const Axis& axis);
  // The axis along which it moves least but does move. The variable is null if there is none.
  Axis DensestAxis(Load access, const Axes& axes);
  // The access that touches the most bytes as `axes` run, or null.
  Load Heaviest(const std::vector<Load>& accesses, const Axes& axes);

  // How many steps of `axis` a thread should take at once, for the widest accesses.
  int64_t Lanes(const std::vector<Load>& accesses, const Axis& axis);
  // As many of those as are known to divide the axis and to start at aligned addresses.
  int64_t AlignedLanes(const std::vector<Load>& accesses, const Axis& axis);
  // The largest power of two, up to `most`, that is known to divide `number`.
  int64_t KnownFactor(Expr number, int64_t most);
  // The same for a size, which is taken to be round as far as arguments give it.
  int64_t LikelyFactor(Expr size, int64_t most);

  // a < b, as a constant if ranges show that it holds.
  Expr Below(Expr a, Expr b);
  Stmt When(Expr condition, Stmt body, Stmt otherwise = {});
  Stmt Vectorized(int64_t lanes, absl::FunctionRef<Stmt(Expr lane)> body);
  // Appends the buffer's allocation to `statements`.
  Buffer Declare(std::string_view name, Type type, const std::vector<int64_t>& shape,
                 std::string_view scope, Nodes& statements);

  Grid NewGrid(Expr blocks, int64_t threads);
  // The point of `tiles` that a block has. Appends to `statements` what that takes.
  Point TileOfBlock(const Grid& grid, const Axes& tiles, Nodes& statements);
  Launch OnGrid(const Grid& grid, const Nodes& body, uint32_t origin);
  // Neighbouring threads differ in the last axis.
  Launch OnThreadForEachPoint(const Axes& axes, Stmt body, uint32_t origin);

 private:
  bool KeepsDivision(const Stage& stage, int64_t divisor, bool is_innermost) const override;

  const GpuTarget& target_;
};

// The least power of two that is at least `number`, within limits that are powers of two.
int64_t PowerOfTwoFor(double number, int64_t least, int64_t most);

}  // namespace kiln
