#pragma once

#include "absl/functional/function_ref.h"
#include "core/ir/nodes.h"

namespace kiln {

// Whether part of it must be done by the host.
using NeedsHost = absl::FunctionRef<bool(Stmt)>;

// The function's body, in which no jump or return leaves a statement that needs the host, or skips
// one.
Stmt WithoutHostJumps(Function function, NeedsHost needs_host);

}  // namespace kiln
