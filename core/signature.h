#pragma once

#include <cstdint>

#include "core/ir/traversal.h"
#include "kiln/v1/kernel.pb.h"

namespace kiln {

// The position among a launch's slots of each parameter, and then of each symbol.
NodeMap<uint32_t> SlotsOf(Function function);

// How to call a verified function. Slots cite their nodes by origin.
v1::Signature SignatureOf(Function function);

}  // namespace kiln
