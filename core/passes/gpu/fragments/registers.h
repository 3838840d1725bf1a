// Where the elements of a fragment, or of a warp's buffer, lie among the registers of 32 lanes.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/analysis/simplifier.h"
#include "core/gpu_target.h"
#include "core/ir/builder.h"
#include "core/ir/fragments.h"

namespace kiln {

// mma.sync cuts each matrix into patches of 8 lines. Four lanes share a line, and each holds a run
// of neighbours in it. Lines go along k in a factor, and along n in a sum.
inline constexpr int64_t kPatchLines = 8, kLineLanes = 4;

// A thread's place in its warp, from its threadIdx.x.
struct Lane {
  Expr number() const { return FloorMod(thread, kWarpThreads); }
  Expr line() const { return FloorDiv(number(), kLineLanes); }
  Expr in_line() const { return FloorMod(thread, kLineLanes); }

  Expr thread;
};

struct FragmentLayout {
  // With A as [m, k], B as [k, n] and a sum as [m, n].
  static FragmentLayout Of(MatrixRole role, Type type);

  int64_t line_length() const { return kLineLanes * run; }
  // Of a tile of wmma: its lines, and their length.
  std::array<int64_t, 2> extents() const;
  // From a line and a position in it to a row and a column, and back.
  template <typename T>
  std::array<T, 2> Oriented(T line, T position) const {
    return has_lines_down ? std::array{position, line} : std::array{line, position};
  }
  // The row and column of the start of the lane's run, in the patch that is at those counts.
  std::array<Expr, 2> RunOf(Lane lane, Expr patch_across, Expr patch_along) const {
    return Oriented(patch_across * kPatchLines + lane.line(),
                    patch_along * line_length() + lane.in_line() * run);
  }

  MatrixRole role;
  int64_t run;
  // Whether the lines are the buffer's columns.
  bool has_lines_down;
  // m, n and k.
  std::array<int64_t, 3> shape = {16, 16, 16};
};

// The local that holds one lane's share of a buffer, with narrow elements packed in words.
class Registers {
 public:
  // Of a fragment with two dimensions or more.
  Registers(Simplifier& simplifier, Buffer buffer, const FragmentLayout& layout);
  // Of a buffer for which HasLaneDimension.
  Registers(Simplifier& simplifier, Buffer buffer);

  // Whether its shape ends in 32 rows of whole registers, as that of TVM's mma intrinsics does.
  static bool HasLaneDimension(Buffer buffer);

  Buffer local() const { return local_; }

  // These give null unless the lane provably holds the element.
  Expr Read(Load element, Lane lane) const;
  Stmt Write(Load element, Lane lane, Expr value, uint32_t origin) const;
  // The register that starts with it.
  Load WordAt(Load element, Lane lane) const;

 private:
  struct Slot {
    Load word;
    // Of the element within the word.
    Expr part;
  };

  void MakeLocal(Buffer buffer, Nodes shape);
  Slot Find(Load element, Lane lane) const;

  Simplifier* simplifier_;
  std::optional<FragmentLayout> layout_;
  int64_t per_word_;
  Buffer local_;
};

}  // namespace kiln
