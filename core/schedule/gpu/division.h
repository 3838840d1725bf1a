// Divides many float32 numbers by one. A GPU's own division is ten instructions and a branch. Given
// the rounded reciprocal, three instructions round just as correctly, as long as nothing overflows
// or underflows on the way.
#pragma once

#include "core/ir/nodes.h"

namespace kiln {

// Keys whose least and greatest over the dividends tell whether all are safe.
Expr SmallnessKey(Expr dividend);
Expr LargenessKey(Expr dividend);
Expr CanDivideByReciprocal(Expr least_smallness, Expr greatest_largeness, Expr divisor);

Expr DivideByReciprocal(Expr dividend, Expr divisor);

}  // namespace kiln
