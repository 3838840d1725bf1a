// What square brackets mean: elements, vectors and regions of buffers, and the arguments of types.
#pragma once

#include <span>

#include "core/formats/script/context.h"

namespace kiln::script {

Meaning ElaborateSubscript(Context& context, const Syntax& subscript);

// The Load of `buffer[indices]`, of which the last may be a vector.
Meaning LoadAt(Context& context, const Syntax& at, Buffer buffer, std::span<const Operand> indices);

}  // namespace kiln::script
