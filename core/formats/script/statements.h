// Turns the statements of a function into IR.
#pragma once

#include <span>

#include "core/formats/script/context.h"

namespace kiln::script {

// What they name stays in the current scope.
Stmt ElaborateStatements(Context& context, std::span<const Syntax* const> statements);

// Pairs a tuple of targets with as many values. Empty after a mistake.
std::span<const Operand> Unpack(Context& context, const Syntax& targets, const Operand& values);

// The buffer under the name of a kName or a kParameter.
Buffer NameBuffer(const NewBuffer& buffer, const Syntax& name);

// A docstring, or `...`.
bool SaysNothing(const Syntax& statement);

}  // namespace kiln::script
