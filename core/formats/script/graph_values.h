// Between the meanings of a script, and the values and types of a ProgramDraft.
#pragma once

#include <optional>
#include <string_view>

#include "core/formats/graph/draft.h"
#include "core/formats/script/builders/builders.h"
#include "core/formats/script/context.h"

namespace kiln::script {

// Null after a mistake. A bare integer is int64, and a bare float is float64.
Node ToGraphValue(Context& context, const Operand& operand);
// Takes what a method of the current draft gave, and reports its mistake if that is null.
Meaning FromGraphValue(Context& context, const Syntax& at, Node value);
// Reports the current draft's mistake, if it has one.
Poison FailAsDraft(Context& context, const Syntax& at);

// The builder of an operator, which gives what a method of the current draft gave.
template <Node (*kOperator)(Context&, const Arguments&)>
Meaning InProgram(Context& context, const Arguments& arguments) {
  if (context.place.program == nullptr) {
    return context.Fail(arguments.call(), kMisplacedStatement, "R.", arguments.name(),
                        " must be in the body of an @R.function");
  }
  return FromGraphValue(context, arguments.call(), kOperator(context, arguments));
}
// For what an operator makes.
inline std::string_view ResultName(const Context& context, const Arguments& arguments) {
  return context.NameFor(arguments.call(), "lv");
}

// Takes an annotation, or a tuple of them. After a mistake it gives any type.
GraphType ToGraphType(Context& context, const Operand& operand);
// Takes the items of a tuple.
GraphType ToTupleType(Context& context, std::span<const Operand> items);

// `R.path.name`, for a name that is no member of R.
Meaning ExtendGraphName(Context& context, const Syntax& attribute, std::string_view path);
std::optional<Meaning> AttributeOfTensor(Context& context, const Syntax& attribute, Tensor tensor);
Meaning SubscriptTensor(Context& context, const Syntax& subscript, Tensor tensor);
// `at` is one of Python's operators, on a tensor.
Poison RefuseTensorArithmetic(Context& context, const Syntax& at);

}  // namespace kiln::script
