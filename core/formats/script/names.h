// Resolves names and attributes, and explains one that means nothing.
#pragma once

#include <optional>
#include <string_view>

#include "core/formats/script/context.h"

namespace kiln::script {

struct GivenConstant {
  // A constant Python expression.
  std::string_view text;
  std::optional<Meaning> value;
};

Meaning ElaborateName(Context& context, const Syntax& name);
// `attribute` is the kAttribute whose object has been elaborated.
Meaning AttributeOf(Context& context, const Syntax& attribute, const Operand& object);

// Binds the name of a kImport.
void Import(Context& context, const Syntax& import);
// Fails, and makes the names on a kBroken line fail in silence if nothing else defines them.
Meaning ElaborateBroken(Context& context, const Syntax& broken);

}  // namespace kiln::script
