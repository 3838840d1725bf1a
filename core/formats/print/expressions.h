// The part of the printer that stays within one line.
#pragma once

#include <string>
#include <string_view>

#include "core/formats/print/names.h"
#include "core/ir/nodes.h"

namespace kiln {

// Takes an expression, a buffer, a range, a region or a datum.
std::string PrintExpression(Node node, Naming& names);

// As an annotation: `T.int32`, `T.handle("float32")`.
std::string PrintType(Type type);

// A string literal.
std::string Quote(std::string_view text);

// Whether its buffer's name alone says as much.
bool IsWhole(Region region);

// `begin + extent`, in a form from which the reader recovers `extent` exactly.
Expr EndOf(Expr begin, Expr extent);

}  // namespace kiln
