// Turns statements into IR. Outside a function, they can only define names.
#pragma once

#include <span>

#include "core/formats/script/context.h"

namespace kiln::script {

// Into the current suite and scope. A mistake in one does not fail the caller.
void AddStatements(Context& context, std::span<const Syntax* const> statements);

// These also serve the builders that spell them as calls. An absent operand is None.
void EmitAssert(Context& context, const Operand& condition, const Operand& message);
void EmitJump(Context& context, const Syntax& at, JumpKind kind);
void EmitReturn(Context& context, const Operand& value);

}  // namespace kiln::script
