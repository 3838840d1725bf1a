// What `=` means: a store, a variable, an axis, or only a name.
#pragma once

#include "core/formats/script/context.h"

namespace kiln::script {

// Takes a kAssign, a kAugmented or a kAnnotated, in a function or outside one.
void AddAssignment(Context& context, const Syntax& statement);

// Elaborates `value`, and calls what it declares after `target`.
Operand ElaborateFor(Context& context, const Syntax& target, const Syntax& value);
// Gives `value` the name, or the tuple of names, of `target`, and makes no variable.
void NameOnly(Context& context, const Syntax& target, const Operand& value);

// `place` is an element or a vector of a buffer.
void EmitStore(Context& context, const Operand& place, const Operand& value);

}  // namespace kiln::script
