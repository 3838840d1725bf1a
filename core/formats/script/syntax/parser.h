// Text to syntax tree. A line with a mistake becomes a kBroken, and parsing goes on. Once the
// reporter has stopped, the tree must not be used.
#pragma once

#include <string_view>

#include "core/formats/script/syntax/tree.h"

namespace kiln::script {

// Gives a suite.
const Syntax& ParseFile(std::string_view text, SyntaxArena& arena, Reporter& reporter);

// An expression that was written as a string at `location`, such as the shape "2 * n".
const Syntax& ParseQuoted(std::string_view text, Location location, SyntaxArena& arena,
                          Reporter& reporter);

}  // namespace kiln::script
