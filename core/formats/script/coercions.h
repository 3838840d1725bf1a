// From a meaning to what its place needs. Each reports one that does not suit, and then gives a
// stand-in that is safe to build with.
#pragma once

#include <span>
#include <string_view>

#include "core/formats/script/context.h"

namespace kiln::script {

// A bare integer is int32 if it fits, and a bare float is float32.
Expr ToExpr(Context& context, const Operand& operand);
// Converts. A bare literal is rounded just once, to `type`.
Expr ToExpr(Context& context, const Operand& operand, Type type);
// `what` names the place: "an index".
Expr ToInteger(Context& context, const Operand& operand, std::string_view what);
// As in Python, a number holds unless it is zero.
Expr ToCondition(Context& context, const Operand& operand);

bool ToBool(Context& context, const Operand& operand);
std::string_view ToString(Context& context, const Operand& operand);
// Takes T.float32 or "float32".
Type ToType(Context& context, const Operand& operand);

// The items of a tuple, or else the operand alone.
std::span<const Operand> ItemsOf(const Operand& operand);

// From `start`, or from 0 if that is None, up to `stop`. Both parts have one type.
Range ToRange(Context& context, const Operand& start, const Operand& stop);
// Takes an extent, or (start, stop).
Range ToRange(Context& context, const Operand& domain);
// An index, as a range of extent 1.
Range PointRange(Expr index);
// Takes a region, an element or a whole buffer.
Region ToRegion(Context& context, const Operand& operand);

// Null if the value is None or a buffer.
Annotation ToAnnotation(Context& context, const Operand& key, const Operand& value);
// Takes a dict, or None.
Nodes ToAnnotations(Context& context, const Operand& dict);

}  // namespace kiln::script
