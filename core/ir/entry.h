#pragma once

#include "core/ir/nodes.h"

namespace kiln {

// The function as a launch sees it, where every parameter is a scalar or a tensor of scalars. A
// pointer becomes a tensor of one dimension, whose length is a new symbol. A tensor of vectors
// gains a last dimension. Both keep their name and origin.
Function AsEntry(Function function);

}  // namespace kiln
