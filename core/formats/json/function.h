// One PrimFunc of TVM's JSON, and its statements.
#pragma once

#include <optional>
#include <string_view>

#include "core/formats/json/expressions.h"

namespace kiln::json {

// `name` is the one that a module gives it. A function on its own is an entry, named by its
// global_symbol or else "main".
Function ReadFunction(ModuleContext& module, Object function, std::optional<std::string_view> name);

}  // namespace kiln::json
