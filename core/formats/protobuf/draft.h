// Drafts: the protobuf form as the builders write it, which leaves out what a script would leave
// out. proto/kiln/v1/ir.proto specifies it.
#pragma once

#include <string_view>
#include <variant>

#include "core/ir/verifier.h"

namespace kiln {

// Whether the bytes start with a draft's magic number.
bool IsDraft(std::string_view bytes);

// Safe on any draft, but the result is yet to be verified as a whole. A violation names its
// function, and its origin is a line.
std::variant<Node, Violation> ReadDraft(Store& store, std::string_view bytes);

}  // namespace kiln
