// The verifier's checks of one node, for a reader that must trust each before it makes the next.
#pragma once

#include <optional>

#include "core/ir/verifier.h"

namespace kiln {

// Whether each field holds what nodes.def allows, so that the node's typed view is safe to use.
std::optional<Violation> VerifyFields(Node node);
// Its fields and its types, given that its children pass. Scopes and sizes are left to Verify.
std::optional<Violation> VerifyNode(Node node);

}  // namespace kiln
