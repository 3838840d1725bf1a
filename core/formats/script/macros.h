// @T.macro and @T.inline, whose bodies are read anew at each call.
#pragma once

#include <span>
#include <string_view>

#include "core/formats/script/builders/builders.h"

namespace kiln::script {

struct Macro {
  const Syntax* definition;
  Closure closure;
  bool is_hygienic;
  // But for a starred one. A default is evaluated at the `def`, and one that is absent is not `at`
  // anything.
  std::span<const std::string_view> parameters;
  std::span<const Operand> defaults;
  // The starred parameter, if any, and how many come before it.
  const Syntax* rest;
  size_t positional;
};

// Takes a kFunction.
Meaning MakeMacro(Context& context, const Syntax& definition, bool is_hygienic);

// Adds the macro's statements to the current suite, and gives what it returns.
Meaning Expand(Context& context, const Macro& macro, const Arguments& arguments);
// The same for an argument that must be a lambda or a macro.
Operand CallLambda(Context& context, const Operand& lambda, std::span<const Node> values);

}  // namespace kiln::script
