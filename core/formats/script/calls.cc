#include "core/formats/script/calls.h"

#include <algorithm>
#include <vector>

#include "core/formats/script/builders/tiles.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/constants.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/functions.h"
#include "core/formats/script/macros.h"
#include "core/formats/script/members.h"
#include "core/formats/script/names.h"
#include "core/formats/script/suite.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::script {
namespace {

// ---- Operators

// What `takes` asks for, as far as the operand can give it. BuildCall judges the rest.
Term ToArgument(Context& context, const Operand& operand, Takes takes) {
  if (takes == Takes::kPointer || takes == Takes::kDestination)
    return {ToPointer(context, operand)};
  if (const Buffer buffer = operand.NodeOf<Buffer>(); buffer && takes == Takes::kSharedAddress) {
    const bool holds_address = AsValue(operand).NodeOf<Load>() && buffer.type() == Type::kUInt32 &&
                               !buffer.scope().starts_with("shared");
    if (!holds_address) return {ToPointer(context, operand)};
  }
  // This only checks. BuildCall folds it, in its own type.
  if (takes == Takes::kLiteral) ToCount(context, operand);
  if (takes == Takes::kCondition) return {AsCondition(ToExpr(context, operand))};
  if (takes == Takes::kType && operand.MayNameType()) {
    return {String::Make(context.store, {.value = Name(ToType(context, operand))})};
  }
  if (operand.Is<std::string_view>()) {
    return {String::Make(context.store, {.value = ToString(context, operand)})};
  }
  if (const Node buffer = operand.NodeOf<Buffer>()) {
    return {takes == Takes::kBuffer ? buffer : ElementIfLone(buffer)};
  }
  if (takes != Takes::kAnything || !(operand.IsSequence() || operand.Is<NewLoop>()))
    return ToTerm(context, operand);
  Nodes items;
  for (const Operand& item : Iterate(context, operand)) {
    items.push_back(ToExpr(context, item));
    if (!items.back().has_vector()) context.Spend(*item.at, items.back().tree_size());
  }
  return {Tuple::Make(context.store, {.items = std::move(items)})};
}

// Whether the first operand names the type of the result, as in T.reinterpret("int32", x).
bool StartsWithResultType(const OperatorSignature& signature, std::span<const Operand> operands) {
  if (operands.empty() || !operands[0].MayNameType()) return false;
  const Takes first =
      signature.parameters().empty() ? Takes::kValue : signature.parameters()[0].takes;
  if (first != Takes::kText) return first != Takes::kType;
  return signature.result() == OperatorSignature::kGiven && operands.size() > 1 &&
         operands[1].Is<std::string_view>();
}

size_t CountWithFallbacks(Op op, size_t given) {
  const std::span<const Parameter> parameters = Info(op).signature.parameters();
  return given < parameters.size() && parameters[given].fallback ? parameters.size() : given;
}

// Puts named operands in their places. A parameter that takes many takes what is left over.
Operands InOrder(const OperatorSignature& signature, const Arguments& arguments) {
  std::vector<std::string_view> names;
  const size_t count = arguments.positional().size() + arguments.named().size();
  const size_t required =
      std::ranges::count(signature.parameters(), Parameter::kOne, &Parameter::count);
  const size_t spare = count - std::min(count, required);
  for (const Parameter& parameter : signature.parameters()) {
    const size_t copies = parameter.count == Parameter::kOne    ? 1
                          : parameter.count == Parameter::kMany ? spare
                                                                : std::min<size_t>(spare, 1);
    names.insert(names.end(), copies, parameter.name);
  }
  Operands bound(names.size());
  const size_t optional = std::ranges::count_if(
      signature.parameters(), [](const Parameter& p) { return p.fallback.has_value(); });
  arguments.Bind(names, names.size() - optional, absl::MakeSpan(bound));
  for (size_t i = names.size() - optional; i < names.size(); ++i) {
    if (bound[i].Is<None>()) bound[i].meaning = WideInt{*signature.parameters()[i].fallback};
  }
  return bound;
}

// ---- Everything else

Meaning CallBuilder(Context& context, const Builder& builder, const Arguments& arguments) {
  const Suite* suite = context.place.suite;
  const std::string_view prefix = builder.space == Namespace::kAxis    ? "T.axis."
                                  : builder.space == Namespace::kT     ? "T."
                                  : builder.space == Namespace::kTiles ? "Tx."
                                                                       : "";
  if (builder.needs == Builder::kBlock && (suite == nullptr || suite->block == nullptr)) {
    return context.Fail(arguments.call(), kMisplacedStatement, prefix, arguments.name(),
                        " must be directly inside a block");
  }
  if (builder.needs == Builder::kSuite && suite == nullptr) {
    return context.Fail(arguments.call(), kMisplacedStatement, prefix, arguments.name(),
                        " must be in the body of a function");
  }
  return builder.build(context, arguments);
}

Meaning CallDecorator(Context& context, Decorator decorator, const Arguments& arguments) {
  if (decorator.target == Decorator::kFunction) {
    const Operand given =
        arguments.Bind({"func", "private", "check_well_formed", "s_tir", "persistent"}, 0)[1];
    decorator.is_private = !given.Is<None>() && ToBool(context, given);
  } else if (decorator.target == Decorator::kProgram) {
    const Operand given = arguments.Bind({"f", "pure", "private", "check_well_formed"}, 0)[2];
    decorator.is_private = !given.Is<None>() && ToBool(context, given);
  } else if (decorator.target == Decorator::kMacro) {
    const Operand given = arguments.Bind({"hygienic"}, 0)[0];
    decorator.is_hygienic = given.Is<None>() || ToBool(context, given);
  }
  return decorator;
}

[[gnu::noinline]] Meaning Dispatch(Context& context, const Operand& callee,
                                   const Arguments& arguments) {
  if (const Type* type = callee.As<Type>()) return CallType(context, *type, arguments);
  if (const Op* op = callee.As<Op>()) return CallOperator(context, *op, arguments);
  if (const auto* builder = callee.As<const Builder*>())
    return CallBuilder(context, **builder, arguments);
  if (callee.Is<Primitive>()) return CallPrimitive(context, *callee.As<Primitive>(), arguments);
  if (callee.Is<Instruction>())
    return CallInstruction(context, callee.As<Instruction>()->name, arguments);
  if (const auto* macro = callee.As<const Macro*>()) return Expand(context, **macro, arguments);
  if (const auto* function = callee.As<Definition*>())
    return CallFunction(context, **function, arguments);
  if (const auto* decorator = callee.As<Decorator>())
    return CallDecorator(context, *decorator, arguments);
  if (callee.Is<LetType>() && context.place.suite != nullptr) return CallLet(context, arguments);
  return context.Fail(*callee.at, kTypeMismatch, Describe(callee), " cannot be called");
}

// A method's object becomes the first of `operands`.
[[gnu::noinline]] Operand ElaborateCallee(Context& context, const Syntax& callee,
                                          Operands& operands) {
  // In a quoted size, `max` is a symbol unless it is called.
  const Override quoting(context.place.in_quoted_size, false);
  if (callee.form != Form::kAttribute) return Elaborate(context, callee);
  const Attempt attempt(context, callee, Attempt::kExpression);
  const Operand object = Elaborate(context, callee[0]);
  if (const std::optional<Namespace> methods = MethodsOf(object)) {
    const std::optional<Meaning> method = FindMember(*methods, callee.text);
    if (method && !std::holds_alternative<Unsupported>(*method)) {
      operands.push_back(object);
      return {*method, &callee};
    }
  }
  Operand function = {AttributeOf(context, callee, object), &callee};
  if (function.Is<Poison>()) context.FailSilently();
  return function;
}

}  // namespace

Meaning ElaborateCall(Context& context, const Syntax& call) {
  Operands operands;
  const Operand callee = ElaborateCallee(context, call[0], operands);
  const Op* op = callee.As<Op>();
  const bool is_lazy = op != nullptr && Info(*op).effect == Effect::kLazy;
  size_t positional = operands.size();
  for (const Syntax* const& argument : call.children.subspan(1)) {
    if (argument->form == Form::kKeyword) {
      operands.push_back(Elaborate(context, (*argument)[0]));
      operands.back().at = argument;
      continue;
    }
    if (operands.size() > positional) {
      return context.Fail(*argument, kSyntax, "this argument follows a named one");
    }
    if (is_lazy && positional > 0 && argument->form != Form::kStarred) {
      operands.push_back(
          ElaborateArm(context, *argument, operands[0], positional == 1 && *op != Op::kOr));
    } else if (op != nullptr && argument->form != Form::kStarred) {
      const Operand next = ElaborateAfter(context, *argument, {operands.data(), operands.size()});
      operands.push_back(next);
    } else {
      ElaborateItems(context, {&argument, 1}, operands);
    }
    positional = operands.size();
  }
  if (context.failed()) return Poison();
  return Dispatch(context, callee, Arguments(context, call, operands, positional));
}

Meaning CallOperator(Context& context, Op op, const Arguments& arguments) {
  const OperatorInfo& info = Info(op);
  const Syntax& call = arguments.call();
  if (info.presence != Presence::kNode && info.presence != Presence::kDerived) {
    return context.Checked(call, kUnsupported, BuildCall(context.store, op, {}));
  }
  std::span<const Operand> positional = arguments.positional();
  Type given;
  if (StartsWithResultType(info.signature, positional)) {
    given = ToTypeOrVoid(context, positional[0]);
    positional = positional.subspan(1);
  }
  if (arguments.named().empty()) return ApplyOperator(context, call, op, positional, given);

  const bool takes_type =
      std::ranges::count(info.signature.parameters(), Takes::kType, &Parameter::takes) != 0;
  Operands operands(positional.begin(), positional.end());
  for (const Operand& named : arguments.named()) {
    // Older versions of TVM print the type of every result.
    const bool is_type = named.at->text == "dtype" || named.at->text == "ty";
    if (is_type && (!takes_type || info.signature.Admits(positional.size()))) {
      given = ToTypeOrVoid(context, named);
    } else {
      operands.push_back(named);
    }
  }
  if (operands.size() > positional.size()) {
    operands = InOrder(info.signature, Arguments(context, call, operands, positional.size()));
  }
  return ApplyOperator(context, call, op, operands, given);
}

Meaning ApplyOperator(Context& context, const Syntax& at, Op op, std::span<const Operand> operands,
                      Type given) {
  // TVM writes a null handle as the value of an attribute that needs none.
  if (op == Op::kReinterpret && given == kHandleType && operands.size() == 1 &&
      ConstantInt(operands[0].NodeOf<Constant>()) == 0) {
    return None();
  }
  const size_t count = CountWithFallbacks(op, operands.size());
  if (const absl::Status counted = CheckCount(op, count); !counted.ok()) {
    return context.Fail(at, kArgumentCount, counted.message());
  }
  absl::InlinedVector<Term, 4> terms;
  for (const Operand& operand : operands) {
    const Parameter& parameter = Info(op).signature.ParameterOf(terms.size(), count);
    terms.push_back(ToArgument(context, operand, parameter.takes));
  }
  if (context.failed()) return Poison();
  const absl::StatusOr<Node> built = BuildCall(context.store, op, Meet(terms), given);
  if (!built.ok()) return context.Fail(at, kBadArgument, built.status().message());
  if (built->Is<AnyExpr>()) {
    // Some take a step for each lane.
    context.Spend(at, built->type().lanes() - 1);
    return *built;
  }
  if (context.place.suite == nullptr) {
    return context.Fail(at, kMisplacedStatement, Info(op).name,
                        " must be in the body of a function");
  }
  context.place.suite->Append(OnLine(*built, context.place.suite->line));
  return None();
}

}  // namespace kiln::script
