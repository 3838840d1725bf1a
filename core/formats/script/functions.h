// Definitions, and calls between functions. A function is read when it is first needed, so that its
// callees may come in any order.
#pragma once

#include <cstdint>

#include "core/formats/script/builders.h"

namespace kiln::script {

// An @T.prim_func.
struct Definition {
  enum State : uint8_t { kUnread, kReading, kRead };

  const Syntax* syntax;
  Closure closure;
  bool is_private;
  State state = kUnread;
  // After a mistake it lacks its body, or is null if its parameters are in doubt.
  Function function;
  // Of the longest chain of calls from it.
  uint32_t call_depth = 0;
};

// Takes a kFunction or a kClass.
void AddDefinition(Context& context, const Syntax& definition);

// Gives `definition.function`.
Function ReadFunction(Context& context, Definition& definition);

Meaning CallFunction(Context& context, Definition& callee, const Arguments& arguments);

}  // namespace kiln::script
