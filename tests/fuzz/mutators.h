// Small changes to a source. All but ChangeBytes keep its syntax, so that more of it is read.
#pragma once

#include <random>
#include <string>

namespace kiln {

// Of both protobuf forms: a module and a draft.
inline constexpr size_t kMagicSize = 8;

using Random = std::mt19937;
// Each leaves a source that it cannot change as it is.
using Mutator = void (*)(std::string& source, Random& random);

void ChangeBytes(std::string& source, Random& random);
// Puts one word of a text in the place of another, a number for a number.
void ChangeWord(std::string& source, Random& random);
// Changes a type or a field of one node in a protobuf module.
void ChangeField(std::string& source, Random& random);

}  // namespace kiln
