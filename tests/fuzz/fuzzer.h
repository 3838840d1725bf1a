// The part that the libFuzzer targets share.
#pragma once

#include <string>

#include "tests/fuzz/mutators.h"

namespace kiln {

// Each target defines it. Gives false to leave this change to libFuzzer.
bool MutateSource(std::string& source, Random& random);

}  // namespace kiln
