// Shows nodes as they are stored, by the fields of nodes.def.
#pragma once

#include <string>

#include "core/ir/node.h"

namespace kiln {

// One line for each distinct node in `root`, children first:
//
//   %5 = Call int32 op=add args=[%3, %4]
std::string DumpFields(Node root);

}  // namespace kiln
