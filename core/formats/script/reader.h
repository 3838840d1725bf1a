// Reads TVMScript, and executes none of it.
//
//   lexer -> parser -> syntax tree -> reader, functions, statements, expressions -> IR
//
// The last four elaborate the tree in a Context. They look names up in the tables of builders.h,
// and pass around the values of meaning.h.
#pragma once

#include <string_view>

#include "core/formats/source.h"

namespace kiln::script {

// The module is yet to be verified.
ReadResult ReadModule(Store& store, std::string_view text);

}  // namespace kiln::script
