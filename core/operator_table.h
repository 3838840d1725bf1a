#pragma once

#include "kiln/v1/inspect.pb.h"

namespace kiln {

// Puts operators.def and types.def into words, leaving out what only passes may use.
v1::OperatorTable DescribeOperators();

}  // namespace kiln
