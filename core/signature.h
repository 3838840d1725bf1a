#pragma once

#include "core/ir/nodes.h"
#include "kiln/v1/kernel.pb.h"

namespace kiln {

// How to call a verified function. Slots cite their nodes by origin.
v1::Signature SignatureOf(Function function);

}  // namespace kiln
