// Gives expressions their meanings.
#pragma once

#include "core/formats/script/context.h"

namespace kiln::script {

Operand Elaborate(Context& context, const Syntax& expression);

// `at` is a kBinary, a kChain or a kAugmented, whose text is the operator.
Meaning ApplyInfix(Context& context, const Syntax& at, const Operand& left, const Operand& right);

// An extent, a stride or an offset, which may be quoted: "n", "2 * n".
Expr ToSize(Context& context, const Operand& operand);

// The element of a mutable local.
Load LoadOf(Local local);

}  // namespace kiln::script
