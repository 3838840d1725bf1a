// How the lanes of a vector spread over memory. The schedule prices accesses by this, and the back
// end picks instructions by it.
#pragma once

#include <cstdint>
#include <vector>

#include "core/analysis/simplifier.h"

namespace kiln {

struct LaneLayout {
  enum Form : uint8_t {
    kUniform,
    kContiguous,
    // At constant distances that a few whole vectors cover, so shuffles will do.
    kShuffled,
    kScattered,
  };
  static constexpr int64_t kMaxShuffledVectors = 4;

  Form form = kScattered;
  // The offset of lane 0, unless scattered.
  Polynomial base;
  // Of each lane from `base`, if shuffled.
  std::vector<int64_t> distances;
};

// `lane` must have the range [0, lanes) in `simplifier`.
LaneLayout AnalyzeLanes(Simplifier& simplifier, const Polynomial& offset, Var lane, int64_t lanes);

// The starts of the fewest windows of `width` elements that cover `distances`, without reaching
// past the greatest of them. The distances must span at least `width`.
std::vector<int64_t> CoveringWindows(std::vector<int64_t> distances, int64_t width);

}  // namespace kiln
