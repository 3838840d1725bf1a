// From a meaning to what its place needs. Each reports one that does not suit, and then gives a
// stand-in that is safe to build with.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/formats/common/terms.h"
#include "core/formats/script/context.h"

namespace kiln::script {

// A bare number or a value. A region whose last index is a slice is a vector.
Term ToTerm(Context& context, const Operand& operand);
// A bare integer is int32 if it fits, and a bare float is float32.
Expr ToExpr(Context& context, const Operand& operand);
// Converts. A bare literal is rounded just once, to `type`.
Expr ToExpr(Context& context, const Operand& operand, Type type);
// `what` names the place: "an index".
Expr ToInteger(Context& context, const Operand& operand, std::string_view what);
// As in Python, a number holds unless it is zero. Not for vectors.
Expr ToCondition(Context& context, const Operand& operand);
// Takes a pointer, or a buffer for its storage.
Expr ToPointer(Context& context, const Operand& operand);
// The element, if it is a buffer of shape (1,). Anything else is given back.
Operand AsValue(const Operand& operand);
// Null unless it is an element, or a region that a vector could hold.
Load AsLoad(const Operand& operand);

// The Python number for a value that is made of constants. Anything else is given back.
Operand Folded(Context& context, const Operand& operand);
// An integer that is known while the script is read.
int64_t ToCount(Context& context, const Operand& operand);
bool ToBool(Context& context, const Operand& operand);
std::string_view ToString(Context& context, const Operand& operand);

// ParseType, and TVM's short names: "f32", "int".
std::optional<Type> FindType(std::string_view name);
// Takes T.float32, T.float32() or "float32".
Type ToType(Context& context, const Operand& operand);
// Also takes None, "" and "void".
Type ToTypeOrVoid(Context& context, const Operand& operand);

// From `start`, or from 0 if that is None, up to `stop`. Both parts have one type.
Range ToRange(Context& context, const Operand& start, const Operand& stop);
// Takes an extent, or (start, stop).
Range ToRange(Context& context, const Operand& domain);
// Takes a region, an element or a whole buffer. Null after a mistake.
Region ToRegion(Context& context, const Operand& operand);

// Substitute, but for the buffers and callees that `expr` refers to, which are declared elsewhere.
Expr SubstituteInExpression(Expr expr, const NodeMap<Node>& values);

// A tuple of values.
Meaning ToTuple(Context& context, const Syntax& at, std::span<const Node> nodes);
// The one item itself, or else a tuple of them: `f((a, b))` and `f(a, b)` alike.
Operand OneOrTuple(Context& context, const Syntax& at, std::span<const Operand> items);

// Null if the value is None or a buffer.
Annotation ToAnnotation(Context& context, const Operand& key, const Operand& value);
// Takes a dict, or None.
Nodes ToAnnotations(Context& context, const Operand& dict);

}  // namespace kiln::script
