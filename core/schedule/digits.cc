#include "core/schedule/digits.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <utility>

#include "core/analysis/simplifier.h"

namespace kiln {

bool AreApart(std::vector<Digit> digits) {
  std::ranges::sort(digits, {}, [](Digit digit) { return std::pair(digit.step, digit.count); });
  WideInt reach = 0;
  for (const auto [step, count] : digits) {
    if (step <= reach) return false;
    reach += WideInt{step} * std::max<int64_t>(count - 1, 0);
  }
  return true;
}

bool OverlapsItself(Buffer buffer) {
  std::vector<Digit> digits;
  for (size_t d = 0; d < buffer.strides().size(); ++d) {
    const std::optional<int64_t> stride = ConstantInt(buffer.strides()[d]);
    const int64_t count = ConstantInt(buffer.shape()[d]).value_or(2);
    if (stride && count > 1) digits.push_back({std::abs(std::max(*stride, -INT64_MAX)), count});
  }
  return !AreApart(std::move(digits));
}

}  // namespace kiln
