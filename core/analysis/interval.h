// Constant bounds on an integer.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/ir/value.h"

namespace kiln {

struct Interval {
  // A bound this far out means that there is none.
  static constexpr int64_t kInfinity = int64_t{1} << 62;

  static Interval Of(int64_t constant) { return Between(constant, constant); }
  static Interval Of(Type type) {
    return Between(Value::Lowest(type).AsInt(), Value::Highest(type).AsInt());
  }
  static Interval Between(WideInt low, WideInt high, bool symbolic = false) {
    const auto clamp = [](WideInt bound, int64_t from, int64_t to) {
      return static_cast<int64_t>(std::clamp<WideInt>(bound, from, to));
    };
    return {clamp(low, -kInfinity, kInfinity - 1), clamp(high, 1 - kInfinity, kInfinity), symbolic};
  }

  // Infinite bounds, moved so far out that no finite operand brings a result back into range.
  WideInt FarLow() const { return low == -kInfinity ? WideInt{-kInfinity} * 2 : low; }
  WideInt FarHigh() const { return high == kInfinity ? WideInt{kInfinity} * 2 : high; }

  bool IsFinite() const { return -kInfinity < low && high < kInfinity; }
  bool Fits(Type type) const { return IsFinite() && Of(type).low <= low && high <= Of(type).high; }

  friend Interval operator+(const Interval& a, const Interval& b) {
    return Between(a.FarLow() + b.FarLow(), a.FarHigh() + b.FarHigh(), a.symbolic || b.symbolic);
  }
  friend Interval operator*(const Interval& a, const Interval& b) {
    const auto [low, high] = std::minmax({a.FarLow() * b.FarLow(), a.FarLow() * b.FarHigh(),
                                          a.FarHigh() * b.FarLow(), a.FarHigh() * b.FarHigh()});
    return Between(low, high, a.symbolic || b.symbolic);
  }

  int64_t low = -kInfinity;
  int64_t high = kInfinity;
  // The bounds rest on how large an argument could be, and not on constants alone.
  bool symbolic = false;
};

}  // namespace kiln
