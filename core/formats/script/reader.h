// Reads TVMScript, and executes none of it.
//
//   syntax/: lexer -> parser -> tree -> functions, statements, expressions -> IR
//
// The last three elaborate the tree in a Context, and pass around the values of meaning.h. A name
// is found in the script's scopes.h or else among the language's members.h, where it is a type, an
// operator of operators.def or one of the builders/.
#pragma once

#include <string_view>

#include "core/formats/common/diagnostics.h"
#include "core/formats/script/options.h"
#include "core/ir/nodes.h"

namespace kiln::script {

// The module is yet to be verified. A function that has a reported mistake is left out, or lacks
// its body. Null if the reporter has stopped, or the source is not text.
Module ReadModule(Store& store, std::string_view text, const ReadOptions& options,
                  Reporter& reporter);

}  // namespace kiln::script
