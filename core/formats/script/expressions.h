// Gives expressions their meanings.
#pragma once

#include <span>

#include "core/formats/script/context.h"

namespace kiln::script {

// Gives Poison, and fails its caller, if the expression has a mistake.
Operand Elaborate(Context& context, const Syntax& expression);
// None if the child is absent.
Operand ElaborateIfAny(Context& context, const Syntax& parent, size_t child);
// Elaborates each of `items`, and unpacks the starred ones.
void ElaborateItems(Context& context, std::span<const Syntax* const> items, Operands& gathered);
// For an operand that counts only if `condition` is `when`. The statements of a macro in it run
// only then, for which the condition may be given a name.
Operand ElaborateArm(Context& context, const Syntax& arm, Operand& condition, bool when);
// The next operand of an operator. If a macro in it has statements, which may change what the
// `earlier` operands read, those are computed first.
Operand ElaborateAfter(Context& context, const Syntax& operand, std::span<Operand> earlier);

// `at` is a kBinary, a kChain or a kAugmented, whose text is the operator.
Meaning ApplyInfix(Context& context, const Syntax& at, const Operand& left, const Operand& right);

// An extent, a stride or an offset, which may be quoted: "n", "2 * n".
Expr ToSize(Context& context, const Operand& operand);
// A tuple of them, or one alone.
Nodes ToSizes(Context& context, const Operand& sizes);

}  // namespace kiln::script
