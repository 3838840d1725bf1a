#pragma once

#include <string>
#include <utility>
#include <vector>

namespace kiln {

// Every function outside itself that a CPU kernel may call, by name and address.
std::vector<std::pair<std::string, void*>> KernelImports();

}  // namespace kiln
