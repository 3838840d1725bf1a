// Layouts in a script: how they are written, added up and given to a buffer.
#pragma once

#include <optional>

#include "core/formats/script/context.h"
#include "core/ir/layout.h"

namespace kiln::script {

// `S[...]` or `R[...]`.
Meaning DescribeLayout(Context& context, const Syntax& subscript, bool is_replica);
// `4 @ laneid`, and `+` if either side is part of a layout.
std::optional<Meaning> ComputeOnLayouts(Context& context, const Syntax& at, const Operand& left,
                                        const Operand& right);

// A stand-in after a mistake.
tiles::Layout ToLayout(Context& context, const Operand& operand);
// None if there is no layout, as TVM's algebra has it.
Meaning FromLayout(Context& context, const Syntax& at, const std::optional<tiles::Layout>& layout);
// Takes a layout, None or "default".
void ApplyLayout(Context& context, const Operand& layout, Buffer::Fields& buffer);
void ApplyLayout(Context& context, const Syntax& at, const tiles::Layout& layout,
                 Buffer::Fields& buffer);

}  // namespace kiln::script
