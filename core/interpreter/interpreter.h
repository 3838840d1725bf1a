// The reference semantics: runs a function as written, and checks every access.
#pragma once

#include <cstdint>

#include "core/ir/nodes.h"
#include "core/runtime/abi.h"

namespace kiln {

// Takes a verified function from any stage of the pipeline, and is otherwise a KernelEntry.
// Faults cite nodes by their origin.
int32_t Interpret(Function function, KernelContext* context, const uint64_t* slots);

}  // namespace kiln
