// The bytes of a program's weights, and their hashes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/ir/nodes.h"
#include "core/ir/verifier.h"

namespace kiln {

// As 64 hexadecimal digits.
std::string Sha256(std::string_view bytes);
bool IsSha256(std::string_view text);

// The packed function by which a source cites a weight whose bytes it does not hold.
inline constexpr std::string_view kCiteWeight = "kiln.weight";

// A weight with these bytes, which is yet to be verified.
Weight HoldWeight(Store& store, Type dtype, Nodes shape, std::string_view data);
// Whether a verified weight has its bytes, of which there may be none.
bool HoldsBytes(Weight weight);

// For a verified module whose hashes were given, not computed.
std::optional<Violation> CheckHashes(Module module);

}  // namespace kiln
