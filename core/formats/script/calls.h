// What round brackets mean: builders, operators, macros and the module's own functions.
#pragma once

#include <span>

#include "core/formats/script/builders/builders.h"

namespace kiln::script {

Meaning ElaborateCall(Context& context, const Syntax& call);

// The builder that every operator of operators.def has. The type of its result may come first, or
// as `dtype=` or `ty=`.
Meaning CallOperator(Context& context, Op op, const Arguments& arguments);
// With the operands in order. If the operator makes a statement, this emits it and gives None.
Meaning ApplyOperator(Context& context, const Syntax& at, Op op, std::span<const Operand> operands,
                      Type given = Type::kVoid);

}  // namespace kiln::script
