// A contraction of bytes, int16 or bfloat16 into 32-bit sums. Neighbouring steps of such a sum fit
// one 32-bit word, and a dot product of two words does them all at once.
#pragma once

#include <cstdint>
#include <optional>

#include "core/schedule/contraction.h"
#include "core/schedule/cpu/planner.h"

namespace kiln {

inline constexpr Type kWordType = Type::kInt32;

// `a` and `b` are narrow, and as wide as each other.
struct DotProduct : Contraction {
  int64_t steps_per_word() const { return 4 / Bytes(a.type()); }
  bool is_float() const { return IsFloat(a.type()); }
  Expr Zero() const;

  // Transpose, with the offsets.
  void SwapFactors();
  // Makes int16 of bytes.
  void Widen();

  // `sum` plus the steps in a word of each factor.
  Expr Dot(Expr sum, Expr word_a, Expr word_b) const;
  // The sum of so many steps with their offsets, from the sums of a * b, a and b. The last two
  // may be null unless the other factor has an offset.
  Expr WithOffsets(Expr products, Expr sum_a, Expr sum_b, Expr steps) const;

  // If not null, an int32 that is added to the factor and is the same at every step: a zero point.
  Expr a_offset, b_offset;
};

// If the stage is one, and the target has its instruction.
std::optional<DotProduct> FindDotProduct(const CpuTarget& target, const Stage& stage);

// Across a register tile.
inline int64_t MostTileVectors(const CpuTarget& target) {
  return target.vector_registers > 16 ? 4 : 3;
}

// Makes a signed byte unsigned or the reverse, and the offset makes up for it.
void FlipSign(Expr& factor, Expr& offset);

// The sum of the integers of this type in a word.
Expr SumOfWord(Expr word, Type part);

// The word that holds `step(0)`, `step(1)` and so on.
Expr JoinSteps(int64_t steps, absl::FunctionRef<Expr(int64_t)> step);

// A factor's words, where each step of `words` stands for a word's steps of the axis `steps`.
struct Words {
  Words(CpuPlanner& planner, Expr factor, const Axis& steps, const Axis& words);

  // Whether the words lie in memory one after another, for whole vectors along the axis.
  bool AreDenseAlong(CpuPlanner& planner, const Axis& axis) const;

  Expr value;
  // Null unless they lie in memory. Then, the first element of each.
  Load first;
};

}  // namespace kiln
