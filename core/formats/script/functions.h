// Turns a `def` into a function.
#pragma once

#include "core/formats/script/context.h"

namespace kiln::script {

Function ElaborateFunction(Context& context, const Syntax& definition, bool is_private);

}  // namespace kiln::script
