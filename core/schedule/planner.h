// What the templates of all targets share: estimates, the normal form of axes, and ways to write
// loops.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "core/schedule/choices.h"
#include "core/schedule/stage.h"

namespace kiln {

inline int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// Values for the variables of axes.
using Point = NodeMap<Node>;

class Planner : public Simplifier {
 public:
  using Simplifier::Simplifier;
  virtual ~Planner() = default;

  // Which of `count` candidates to take, ranked best first: 0, unless the kernel is being or has
  // been tuned. Each must be correct. Tuning varies one decision at a time, from the front of its
  // list, so candidates should be few and unlike each other.
  size_t Choose(size_t count) { return choices_ == nullptr ? 0 : choices_->Next(count); }
  // They may be null, and must outlive the planner.
  void Follow(Choices* choices) { choices_ = choices; }

  Expr Int(int64_t number) const { return MakeInt(store(), number); }
  Axis NewAxis(std::string_view name, Expr extent);
  // The number of points.
  Expr Count(const Axes& axes);

  // A guess at an extent, or at the number of points of several. At least 1.
  int64_t Estimate(Expr extent);
  double Points(const Axes& axes);
  // The steps of all its points.
  double Work(const Stage& stage) { return Points(stage.spatial) * Points(stage.reduce); }

  // Splits those of the stage's `axes` that indices divide, so that the indices become linear.
  void SplitDividedAxes(Stage& stage, Axes& axes);
  // Does that, drops axes of one step, and joins neighbours that every access crosses as if they
  // were one.
  void NormalizeAxes(Stage& stage);

  // Serial loops over `axes` around `body`.
  Stmt Nest(const Axes& axes, Stmt body);
  // `body` for each step in [0, extent), in a loop of the given kind.
  Stmt Loop(std::string_view name, Expr extent, absl::FunctionRef<Stmt(Expr step)> body,
            LoopKind kind = LoopKind::kSerial);
  Stmt Unrolled(int64_t extent, absl::FunctionRef<Stmt(Expr step)> body);
  // Stores values that were all computed beforehand. `replacements` apply to values and indices.
  Stmt StoreAll(const std::vector<Output>& outputs, const Point& replacements = {});

 private:
  // Whether an axis that an index divides by this constant is better left whole.
  virtual bool KeepsDivision(const Stage& stage, int64_t divisor, bool is_innermost) const = 0;

  bool SplitDividedAxis(Stage& stage, Axes& axes);
  bool JoinNeighbours(Stage& stage, Axes& axes);

  Choices* choices_ = nullptr;
};

Axes Without(Axes axes, Var var);
// Whether the extent of a reduce axis depends on `var`.
bool SetsAnExtent(const Stage& stage, Var var);
// The point at `position` in row-major order.
Point PointAt(const Axes& axes, Expr position);

}  // namespace kiln
