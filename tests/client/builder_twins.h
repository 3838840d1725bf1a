#pragma once

#include <vector>

#include "client/cpp/builder/builder.h"

namespace kiln::builder {

// The public functions of twins.txt, built. The first is matmul.
std::vector<Function> Twins();

}  // namespace kiln::builder
