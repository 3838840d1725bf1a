// Whether a sum of multiples, such as an index or an offset, tells its terms apart.
#pragma once

#include <cstdint>
#include <vector>

#include "core/ir/builder.h"

namespace kiln {

// It adds `step` to a number for each of its `count` values.
struct Digit {
  int64_t step, count;
};

// Whether a number tells the values of all its digits.
bool AreApart(std::vector<Digit> digits);

// Whether its constant strides give two indices one element, as a stride of 0 does. A symbolic
// extent is taken to fit between them.
bool OverlapsItself(Buffer buffer);

}  // namespace kiln
