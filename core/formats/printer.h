// Prints IR as TVMScript, in the style of TVM 0.27.
#pragma once

#include <string>

#include "core/ir/node.h"

namespace kiln {

// Takes a module, a function, a statement or an expression, before or after lowering. What
// ReadSource gave is printed so that reading it again gives the same digest. May add nodes to the
// store.
std::string PrintScript(Node node);

}  // namespace kiln
