#pragma once

#include <string>

#include "core/runtime/abi.h"
#include "kiln/v1/kernel.pb.h"

namespace kiln::runtime {

// Tells a fault in one caller's names and lines.
std::string DescribeFault(const Fault& fault, const v1::NameTable& names);

}  // namespace kiln::runtime
