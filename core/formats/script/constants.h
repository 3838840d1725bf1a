// Python's strings, tuples and dicts, which exist only while a script is read.
#pragma once

#include <optional>
#include <string>

#include "core/formats/script/context.h"

namespace kiln::script {

// Python's bool(). Nothing for a value that is known only when the kernel runs.
std::optional<bool> TruthOf(const Operand& operand);
// Python's str().
std::string Spell(Context& context, const Operand& operand);
// What a `for` over it would give: of a tuple, a dict, or a range of constants.
Operands Iterate(Context& context, const Operand& iterable);

// `left op right`, if either is a string, a tuple, None or a type: + and *, == and !=.
std::optional<Meaning> ComputeOnObjects(Context& context, const Syntax& at, Op op,
                                        const Operand& left, const Operand& right);

// `object[...]`, for a string, a tuple or a dict.
Meaning SubscriptConstant(Context& context, const Syntax& subscript, const Operand& object);

// These take a kTest and a kComprehension.
Meaning ElaborateTest(Context& context, const Syntax& test);
Meaning ElaborateComprehension(Context& context, const Syntax& comprehension);

}  // namespace kiln::script
