// The calls that stand for tile nodes in a script.
#pragma once

#include <string>

#include "core/formats/print/names.h"

namespace kiln {

// Takes a TileCall, a Compose or a pipeline, and prints neither a body nor a variable.
std::string PrintTileNode(Node node, Naming& names);

}  // namespace kiln
