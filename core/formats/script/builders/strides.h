// Arithmetic on the sizes of buffers, in 64 bits. Constants fold, so that equal sizes are one node.
#pragma once

#include <span>

#include "core/ir/nodes.h"

namespace kiln::script {

Expr Times(Expr a, Expr b);
Expr Quotient(Expr a, Expr b);
Expr ElementCount(Store& store, std::span<const Node> shape);

Nodes RowMajorStrides(std::span<const Node> shape);
// As far as it shows without algebra. There is one stride for each extent.
bool IsRowMajor(std::span<const Node> shape, std::span<const Node> strides);

}  // namespace kiln::script
