// Python's own numbers and strings: how they are written, and arithmetic on them.
#pragma once

#include "core/formats/script/context.h"

namespace kiln::script {

Meaning EvaluateNumber(Context& context, const Syntax& literal);
Meaning EvaluateString(Context& context, const Syntax& literal);

// Both are bare numbers, and `op` is that of a python::Infix. Integers have 128 bits.
Meaning ComputeInPython(Context& context, const Syntax& at, Op op, const Operand& left,
                        const Operand& right);

// Of a bare number.
double FloatOf(const Operand& number);

}  // namespace kiln::script
