// Definitions, and calls between functions. A function is read when it is first needed, so that its
// callees may come in any order.
#pragma once

#include <cstdint>
#include <vector>

#include "core/formats/script/builders/builders.h"

namespace kiln::script {

// An @T.prim_func or an @R.function.
struct Definition {
  enum State : uint8_t { kUnread, kReading, kRead };

  const Syntax* syntax;
  Closure closure;
  bool is_private, is_program;
  State state = kUnread;
  // After a mistake it lacks its body, or is null if its parameters are in doubt. A graph function
  // is null after any, and if it is private.
  Function function;
  // Of the longest chain of calls from it.
  uint32_t call_depth = 0;
};

// Takes a kFunction or a kClass.
void AddDefinition(Context& context, const Syntax& definition);

// Gives `definition.function`.
Function ReadFunction(Context& context, Definition& definition);

Meaning CallFunction(Context& context, Definition& callee, const Arguments& arguments);

// Defines the symbols of a kFunction, and gives the rest of its body. TVM declares a symbol in the
// body, after the signature has used it.
std::vector<const Syntax*> DeclareSymbols(Context& context, const Syntax& function);
// One argument for each of the callee's parameters.
std::vector<Operand> BindArguments(Context& context, const Definition& callee,
                                   const Arguments& arguments);
Poison FailAsRecursive(Context& context, const Syntax& call, const Definition& callee);
Poison FailAtCallDepth(Context& context, const Syntax& call);

}  // namespace kiln::script
