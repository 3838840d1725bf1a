#pragma once

#include <string>

#include "core/ir/nodes.h"

namespace kiln {

// A scheduled function's loops, launches and buffers, for people. Each store is only the buffer
// that it writes and those that it reads.
std::string PrintOutline(Function function);

}  // namespace kiln
