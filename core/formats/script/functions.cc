#include "core/formats/script/functions.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/formats/graph/sizes.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/macros.h"
#include "core/formats/script/members.h"
#include "core/formats/script/programs.h"
#include "core/formats/script/statements.h"
#include "core/formats/script/suite.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::script {
namespace {

// ---- Signatures

// Whether this is `T.int32()` or the like.
bool IsSymbolCall(const Syntax* call) {
  const auto is_keyword = [](const Syntax* argument) {
    return argument->form == Form::kKeyword && argument->text == "is_size_var";
  };
  return call->form == Form::kCall && (*call)[0].form == Form::kAttribute &&
         std::ranges::all_of(call->children.subspan(1), is_keyword) && FindType((*call)[0].text);
}

// Whether this is `n = T.int32()` or `m, n = T.int32(), T.int64()`.
bool DeclaresSymbols(const Syntax* statement) {
  if (statement->form != Form::kAssign) return false;
  const Syntax& value = (*statement)[1];
  return value.form == Form::kTuple
             ? !value.children.empty() && std::ranges::all_of(value.children, IsSymbolCall)
             : IsSymbolCall(&value);
}

// A Var, a Buffer or, after a mistake, null.
Node DeclareParameter(Context& context, const Syntax& parameter) {
  const Attempt attempt(context, parameter, Attempt::kStatement);
  if (parameter.form == Form::kStarred || parameter.children[1] != nullptr) {
    context.Fail(parameter, kBadDefinition,
                 "only a macro's parameter may be starred, or have a default");
    return {};
  }
  if (parameter.children[0] == nullptr) {
    context.Fail(parameter, kBadDefinition, "the parameter '", parameter.text,
                 "' needs a type, such as T.Buffer(shape, dtype)");
    return {};
  }
  const Operand given = Elaborate(context, parameter[0]);
  if (const BufferType* type = given.As<BufferType>()) {
    return NameBuffer(context, *type, parameter.text, parameter.location.line);
  }
  if (!given.MayNameType() && !given.Is<NewSymbol>()) {
    context.FailExpecting("T.Buffer(shape, dtype), T.handle or a scalar type such as T.int32",
                          given, kBadDefinition);
  }
  const Type type = ToType(context, given);
  if (context.failed()) return {};
  const Var var = MakeVar(context.store, parameter.text, type);
  if (type.is_pointer()) context.place.function->handles[var] = {};
  return var;
}

// A size may name a scalar that comes later, so those are first. As in Python, the other names
// hide nothing until the whole signature is read.
void DeclareParameters(Context& context, std::span<const Syntax* const> parameters) {
  FunctionDraft& draft = *context.place.function;
  draft.parameters.resize(parameters.size());
  const auto is_plain = [](const Syntax* parameter) {
    const Syntax* type = parameter->children[0];
    return type == nullptr || (type->form != Form::kCall && type->form != Form::kSubscript) ||
           IsSymbolCall(type);
  };
  const auto define = [&](size_t i) {
    context.scopes.Define(*parameters[i],
                          draft.parameters[i] ? Meaning(draft.parameters[i]) : Poison());
  };
  absl::flat_hash_set<std::string_view> names;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!names.insert(parameters[i]->text).second) {
      context.Fail(*parameters[i], kRedefinition, "two parameters are named '", parameters[i]->text,
                   "'");
    }
    if (!is_plain(parameters[i])) continue;
    draft.parameters[i] = DeclareParameter(context, *parameters[i]);
    if (!draft.parameters[i] || IsInteger(draft.parameters[i].type())) define(i);
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!is_plain(parameters[i])) draft.parameters[i] = DeclareParameter(context, *parameters[i]);
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    define(i);
    const Node parameter = draft.parameters[i];
    if (!parameter || !context.Spend(*parameters[i], parameter.tree_size())) continue;
    for (const Node symbol : FindSymbols({&parameter, 1})) draft.bound_symbols.insert(symbol);
  }
}

// ---- Bodies

bool Returns(const Syntax& syntax) {
  if (syntax.form == Form::kJump) return syntax.text == "return";
  const bool has_suites = syntax.form >= Form::kSuite;
  return has_suites && std::ranges::any_of(syntax.children, [](const Syntax* child) {
           return child != nullptr && Returns(*child);
         });
}

// The verifier would only say that they are out of scope.
void RefuseFreeSymbols(Context& context, Stmt body) {
  FunctionDraft& draft = *context.place.function;
  absl::erase_if(draft.free_symbols,
                 [&](const auto& use) { return !context.IsFreeSymbol(use.first); });
  if (draft.free_symbols.empty() || draft.failures > 0) return;
  Walk(body, [&](Node node) {
    if (const auto use = draft.free_symbols.find(node); use != draft.free_symbols.end()) {
      const Attempt attempt(context, *use->second, Attempt::kStatement);
      context.Fail(*use->second, kUndefinedSymbol, "nothing gives '", NameOf(node),
                   "' a value: it must alone be an extent, a stride or the offset of a parameter "
                   "or of a matched buffer");
    }
    return !node.Is<Function>();
  });
}

Function ElaborateFunction(Context& context, const Definition& definition) {
  const Syntax& syntax = *definition.syntax;
  FunctionDraft& draft = *context.place.function;
  const std::vector<const Syntax*> statements = DeclareSymbols(context, syntax);
  DeclareParameters(context, syntax[2].children);
  if (syntax.children[3] != nullptr) {
    const Operand result = Elaborate(context, syntax[3]);
    const Type type = ToTypeOrVoid(context, result);
    if (!result.Is<Poison>()) draft.result = type;
  }
  const bool has_signature = draft.failures == 0;

  Suite suite(context);
  AddStatements(context, statements);
  Stmt body = suite.Finish();
  RefuseFreeSymbols(context, body);
  const bool is_sound = draft.failures == 0;
  // A mistake may have hidden a T.match_buffer, or the `return` that gives the result its type.
  if (!has_signature || (!is_sound && !draft.result && Returns(syntax[4]))) return {};
  for (Node& parameter : draft.parameters) {
    const auto handle = draft.handles.find(parameter);
    if (handle == draft.handles.end()) continue;
    if (handle->second) {
      parameter = handle->second;
    } else if (!is_sound) {
      return {};
    }
  }
  if (!is_sound) {
    body = Assert::Make(context.store, {.condition = MakeBool(context.store, false)});
    draft.annotations.clear();
  }
  return WithArithmeticSizes(Function::Make(context.store,
                                            {.name = syntax.text,
                                             .is_private = definition.is_private,
                                             .symbols = FindSymbols(draft.parameters),
                                             .parameters = draft.parameters,
                                             .annotations = draft.annotations,
                                             .body = body,
                                             .type = draft.result.value_or(Type::kVoid)},
                                            syntax.location.line));
}

// ---- Definitions

// Nothing after a mistake.
std::optional<Decorator> DecoratorOf(Context& context, const Syntax& definition) {
  const Syntax& decorators = definition[0];
  if (decorators.form == Form::kBroken) {
    context.FailSilently();
    return std::nullopt;
  }
  const bool is_class = definition.form == Form::kClass;
  if (decorators.children.size() == 1) {
    const Operand given = Elaborate(context, decorators[0]);
    const Decorator* decorator = given.As<Decorator>();
    if (decorator != nullptr && (decorator->target == Decorator::kModule) == is_class)
      return *decorator;
  }
  context.Fail(definition, kBadDefinition, "'", definition.text, "' must have the one decorator ",
               is_class ? "@I.ir_module"
                        : "@T.prim_func, @R.function or @T.inline, since plain Python is not run");
  return std::nullopt;
}

void AddClass(Context& context, const Syntax& definition) {
  DecoratorOf(context, definition);
  context.scopes.Define(definition, Class{&definition});
  context.scopes.SetOwner(&definition);
  context.scopes.Define("cls", definition.location.line, Class{&definition});
  AddStatements(context, definition[1].children);
  context.scopes.SetOwner(nullptr);
}

Meaning MakeFunction(Context& context, const Syntax& syntax, Decorator decorator) {
  const Definition made = {&syntax, context.scopes.Here(), decorator.is_private,
                           decorator.target == Decorator::kProgram};
  return context.definitions.emplace_back(context.Keep<Definition>({&made, 1}));
}

Node ToArgument(Context& context, const Operand& operand, Node parameter) {
  const bool is_place = operand.Is<Node>() && AsRegion(*operand.As<Node>());
  if (is_place && context.viewed.contains(parameter))
    return PassToView(context, operand, parameter);
  const bool takes_number = !parameter.Is<Buffer>() && !parameter.type().is_pointer();
  if (operand.NodeOf<Buffer>() && !takes_number) return *operand.As<Node>();
  if (!parameter.Is<Buffer>()) return ToExpr(context, operand, parameter.type());
  if (is_place) return ToRegion(context, operand);
  const NodeMap<Buffer>& handles = context.place.function->handles;
  const auto handle = handles.find(operand.NodeOf<Var>());
  return handle != handles.end() && handle->second
             ? ToArgument(context, {handle->second, operand.at}, parameter)
             : ToExpr(context, operand);
}

[[gnu::noinline]] Meaning BuildCallOf(Context& context, const Definition& callee,
                                      const Arguments& arguments) {
  Nodes args;
  for (const Operand& operand : BindArguments(context, callee, arguments)) {
    args.push_back(ToArgument(context, operand, callee.function.parameters()[args.size()]));
  }
  if (context.failed()) return Poison();
  return context.Checked(arguments.call(), kBadArgument,
                         BuildInvoke(callee.function, std::move(args)));
}

}  // namespace

std::vector<const Syntax*> DeclareSymbols(Context& context, const Syntax& function) {
  for (const Syntax* symbol : function[1].children) {
    context.scopes.Define(*symbol, context.MakeSymbol(symbol->text, Type::kInt64));
  }
  std::vector<const Syntax*> declarations, rest;
  std::ranges::partition_copy(function[4].children, std::back_inserter(declarations),
                              std::back_inserter(rest), DeclaresSymbols);
  AddStatements(context, declarations);
  return rest;
}

std::vector<Operand> BindArguments(Context& context, const Definition& callee,
                                   const Arguments& arguments) {
  const std::span<const Syntax* const> parameters = (*callee.syntax)[2].children;
  if (!context.Spend(arguments.call(), parameters.size())) return {};
  std::vector<std::string_view> names;
  for (const Syntax* parameter : parameters) names.push_back(parameter->text);
  std::vector<Operand> bound(names.size());
  arguments.Bind(names, names.size(), bound);
  return bound;
}

Poison FailAsRecursive(Context& context, const Syntax& call, const Definition& callee) {
  if (!context.Wants(call)) return context.FailSilently();
  std::string cycle;
  for (auto it = std::ranges::find(context.callers, &callee); it != context.callers.end(); ++it) {
    absl::StrAppend(&cycle, (*it)->syntax->text, " -> ");
  }
  return context.Fail(call, kRecursion, "functions cannot be recursive: ", cycle,
                      callee.syntax->text);
}

Poison FailAtCallDepth(Context& context, const Syntax& call) {
  return context.Fail(call, kLimit, "the source exceeds the limit of ", kMaxCallDepth,
                      " nested calls");
}

void AddDefinition(Context& context, const Syntax& definition) {
  const bool is_global = context.scopes.Here().scope == 0;
  if (definition.form == Form::kClass && is_global && context.scopes.owner() == nullptr) {
    return AddClass(context, definition);
  }
  const std::optional<Decorator> decorator = DecoratorOf(context, definition);
  Meaning meaning = Poison();
  if (decorator && decorator->target == Decorator::kMacro) {
    meaning = MakeMacro(context, definition, decorator->is_hygienic);
  } else if (decorator && decorator->target != Decorator::kModule && is_global) {
    meaning = MakeFunction(context, definition, *decorator);
  } else {
    context.Fail(definition, kMisplacedStatement, "only a macro can be defined here");
  }
  // A kernel may be called anything, and must not take the name of T or of a symbol.
  const Meaning* earlier = context.scopes.Find(definition.text);
  const std::optional<Meaning> builtin = FindMember(Namespace::kPython, definition.text);
  const bool is_taken = earlier != nullptr ? !std::holds_alternative<Poison>(*earlier)
                                           : builtin && std::holds_alternative<Namespace>(*builtin);
  const bool is_bare_function =
      std::holds_alternative<Definition*>(meaning) && context.scopes.owner() == nullptr;
  if (!is_bare_function || !is_taken) context.scopes.Define(definition, meaning);
}

Function ReadFunction(Context& context, Definition& definition) {
  if (definition.state != Definition::kUnread || (definition.is_program && definition.is_private)) {
    return definition.function;
  }
  FunctionDraft draft;
  const Override place(context.place, {.function = &draft});
  const Override trail(context.reporter.trail, nullptr);
  const Attempt attempt(context, *definition.syntax, Attempt::kStatement);
  const Scope scope(context.scopes, definition.closure);
  definition.state = Definition::kReading;
  context.callers.push_back(&definition);
  definition.function = definition.is_program ? ElaborateProgram(context, definition)
                                              : ElaborateFunction(context, definition);
  context.callers.pop_back();
  definition.state = Definition::kRead;
  definition.call_depth = draft.call_depth;
  return definition.function;
}

Meaning CallFunction(Context& context, Definition& callee, const Arguments& arguments) {
  const Syntax& call = arguments.call();
  if (context.place.program != nullptr) return CallFromProgram(context, callee, arguments);
  if (context.place.suite == nullptr) {
    return context.Fail(call, kMisplacedStatement,
                        "a script is not executed: only the body of a function can call '",
                        callee.syntax->text, "'");
  }
  if (callee.is_program) {
    return context.Fail(call, kMisplacedStatement, "a kernel cannot call the graph function '",
                        callee.syntax->text, "'");
  }
  if (callee.state == Definition::kReading) return FailAsRecursive(context, call, callee);
  if (context.callers.size() <= kMaxCallDepth) ReadFunction(context, callee);
  if (context.callers.size() > kMaxCallDepth || callee.call_depth >= kMaxCallDepth) {
    return FailAtCallDepth(context, call);
  }
  uint32_t& depth = context.place.function->call_depth;
  depth = std::max(depth, callee.call_depth + 1);
  return callee.function ? BuildCallOf(context, callee, arguments) : Poison();
}

}  // namespace kiln::script
