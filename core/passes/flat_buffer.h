#pragma once

#include "core/analysis/simplifier.h"

namespace kiln {

// The storage of `buffer`, as one dimension with no stride or offset.
Buffer FlatBuffer(Simplifier& simplifier, Buffer buffer, bool is_parameter);

}  // namespace kiln
