#include "core/formats/script/macros.h"

#include <algorithm>
#include <vector>

#include "core/formats/script/expressions.h"
#include "core/formats/script/statements.h"
#include "core/formats/script/suite.h"

namespace kiln::script {
namespace {

// A parameter is only a name for its argument, so nothing is copied.
[[gnu::noinline]] void BindParameters(Context& context, const Macro& macro,
                                      const Arguments& arguments) {
  const Syntax& call = arguments.call();
  std::span<const Operand> positional = arguments.positional();
  if (macro.rest != nullptr) {
    const size_t count = std::min(positional.size(), macro.positional);
    context.scopes.Define(*macro.rest, context.MakeList(call, positional.subspan(count)));
    positional = positional.first(count);
  }
  Operands operands(positional.begin(), positional.end());
  operands.insert(operands.end(), arguments.named().begin(), arguments.named().end());
  std::vector<Operand> bound(macro.parameters.size());
  Arguments(context, call, operands, positional.size()).Bind(macro.parameters, 0, bound);
  for (size_t i = 0; i < bound.size() && context.Spend(call, 1 + macro.parameters[i].size() / 32);
       ++i) {
    const Operand& value = bound[i].at != &call ? bound[i] : macro.defaults[i];
    if (value.at == nullptr) {
      context.Fail(call, kArgumentCount, arguments.name(), " needs the argument '",
                   macro.parameters[i], "'");
    }
    context.scopes.Define(macro.parameters[i], macro.definition->location.line, value.meaning);
  }
}

}  // namespace

Meaning MakeMacro(Context& context, const Syntax& definition, bool is_hygienic) {
  Macro macro = {
      .definition = &definition, .closure = context.scopes.Here(), .is_hygienic = is_hygienic};
  std::vector<std::string_view> names;
  std::vector<Operand> defaults;
  for (const Syntax* parameter : definition[2].children) {
    if (parameter->form == Form::kStarred) {
      macro.rest = parameter;
      macro.positional = names.size();
      continue;
    }
    names.push_back(parameter->text);
    defaults.push_back(parameter->children[1] != nullptr ? Elaborate(context, (*parameter)[1])
                                                         : Operand());
  }
  if (!context.Spend(definition, 2 * names.size()) || context.failed()) return Poison();
  macro.parameters = {context.Keep<std::string_view>(names), names.size()};
  macro.defaults = {context.Keep<Operand>(defaults), defaults.size()};
  return context.Keep<Macro>({&macro, 1});
}

Meaning Expand(Context& context, const Macro& macro, const Arguments& arguments) {
  const Syntax& call = arguments.call();
  const std::string_view name = macro.definition->text;
  Place& place = context.place;
  Expansion expansion = {place.suite, place.expansion != nullptr ? place.expansion->depth + 1 : 1};
  if (expansion.depth > kMaxCallDepth) {
    return context.Fail(call, kLimit, "'", name, "' exceeds the limit of ", kMaxCallDepth,
                        " nested macros");
  }
  if (macro.is_hygienic && !context.scopes.IsLive(macro.closure)) {
    return context.Fail(call, kOutOfScope, "the macro '", name,
                        "' is used after the suite that defines it");
  }
  const Scope scope(context.scopes, macro.is_hygienic ? macro.closure : context.scopes.Here());
  BindParameters(context, macro, arguments);
  if (context.failed()) return Poison();

  const Reporter::Trail step = {"macro", name, call.location.line, context.reporter.trail};
  const Override trail(context.reporter.trail, &step);
  const Override inside(place, {.function = place.function,
                                .program = place.program,
                                .suite = place.suite,
                                .expansion = &expansion});
  const uint32_t line = place.suite != nullptr ? place.suite->line : 0;
  const size_t failures = place.function->failures;
  AddStatements(context, (*macro.definition)[4].children);
  if (place.suite != nullptr) place.suite->line = line;
  return place.function->failures == failures ? expansion.result.value_or(None()) : Poison();
}

Operand CallLambda(Context& context, const Operand& lambda, std::span<const Node> values) {
  const auto* macro = lambda.As<const Macro*>();
  if (macro == nullptr) return {context.FailExpecting("a lambda", lambda), lambda.at};
  Operands operands;
  for (const Node value : values) operands.push_back({value, lambda.at});
  const Syntax* const callee = (*macro)->definition;
  const Syntax call = {Form::kCall, 1, lambda.at->location, {}, {&callee, 1}};
  Operand result = {Expand(context, **macro, Arguments(context, call, operands, operands.size())),
                    lambda.at};
  if (const Alias* alias = result.As<Alias>()) result.meaning = Meaning(alias->operand->meaning);
  return result;
}

}  // namespace kiln::script
