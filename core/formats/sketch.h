// A summary of a function by which those like it are found, where a digest finds only its equals.
#pragma once

#include <cstdint>
#include <vector>

#include "core/ir/node.h"

namespace kiln {

// A MinHash of the nodes, each alone and with its children. The fraction of positions in which two
// sketches agree estimates the fraction of those that the functions share. Names stay out of it.
std::vector<uint32_t> Sketch(Node root);

}  // namespace kiln
