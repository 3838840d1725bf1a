#include "core/formats/script/functions.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/statements.h"
#include "core/ir/builder.h"

namespace kiln::script {
namespace {

// Whether this is `T.int32()` or the like.
bool IsSymbolCall(const Syntax* call) {
  const auto is_keyword = [](const Syntax* argument) { return argument->form == Form::kKeyword; };
  return call->form == Form::kCall && (*call)[0].form == Form::kAttribute &&
         ParseType((*call)[0].text) && std::ranges::all_of(call->children.subspan(1), is_keyword);
}

// Whether this is `n = T.int32()` or `m, n = T.int32(), T.int64()`.
bool DeclaresSymbols(const Syntax* statement) {
  if (statement->form != Form::kAssign) return false;
  const Syntax& value = (*statement)[1];
  return value.form == Form::kTuple
             ? !value.children.empty() && std::ranges::all_of(value.children, IsSymbolCall)
             : IsSymbolCall(&value);
}

// A size may name a scalar parameter that comes later, so those are made first.
void DeclareScalars(Context& context, std::span<const Syntax* const> parameters) {
  absl::flat_hash_set<std::string_view> names;
  for (const Syntax* parameter : parameters) {
    Node& slot = context.function->parameters.emplace_back();
    const Syntax* annotation = parameter->children[0];
    if (!names.insert(parameter->text).second) {
      context.Fail(*parameter, "two parameters are named '", parameter->text, "'");
    } else if (annotation == nullptr) {
      context.Fail(*parameter, "the parameter '", parameter->text,
                   "' needs a type, such as T.Buffer(shape, dtype)");
    } else if (annotation->form != Form::kCall || IsSymbolCall(annotation)) {
      const Operand type = Elaborate(context, *annotation);
      if (type.Is<HandleType>()) continue;
      slot = MakeVar(context.store, parameter->text,
                     type.Is<NewSymbol>() ? type.As<NewSymbol>()->type : ToType(context, type));
      context.Define(parameter->text, slot);
    }
  }
}

// As in Python, these names do not hide others until the whole signature is read.
void DeclareTensors(Context& context, std::span<const Syntax* const> parameters) {
  Nodes& slots = context.function->parameters;
  for (size_t i = 0; i < parameters.size() && !context.failed(); ++i) {
    if (slots[i]) continue;
    const Operand type = Elaborate(context, (*parameters[i])[0]);
    if (type.Is<NewBuffer>() && type.As<NewBuffer>()->storage == NewBuffer::kArgument) {
      slots[i] = NameBuffer(*type.As<NewBuffer>(), *parameters[i]);
    } else if (!type.Is<HandleType>()) {
      context.FailExpecting("T.Buffer(shape, dtype), T.handle or a scalar type", type);
    }
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    context.Define(parameters[i]->text, slots[i] ? Meaning(slots[i]) : Handle{i});
  }
}

}  // namespace

Function ElaborateFunction(Context& context, const Syntax& definition, bool is_private) {
  const Scope scope(context);
  FunctionDraft draft;
  context.function = &draft;
  for (const Syntax* symbol : definition[1].children) {
    context.Define(symbol->text, MakeVar(context.store, symbol->text, Type::kInt64));
  }
  // TVM declares a symbol in the body, after the signature has used it.
  std::vector<const Syntax*> declarations, statements;
  std::ranges::partition_copy(definition[3].children, std::back_inserter(declarations),
                              std::back_inserter(statements), DeclaresSymbols);
  ElaborateStatements(context, declarations);

  const std::span<const Syntax* const> parameters = definition[2].children;
  DeclareScalars(context, parameters);
  DeclareTensors(context, parameters);
  const Stmt body = ElaborateStatements(context, statements);
  context.function = nullptr;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (draft.parameters[i]) continue;
    context.Fail(*parameters[i], "the handle '", parameters[i]->text,
                 "' needs a T.match_buffer: Kiln does not support pointers");
  }
  return Function::Make(context.store,
                        {.name = definition.text,
                         .is_private = is_private,
                         .symbols = FindSymbols(draft.parameters),
                         .parameters = draft.parameters,
                         .annotations = draft.annotations,
                         .body = body},
                        definition.location.line);
}

}  // namespace kiln::script
