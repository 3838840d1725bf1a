#include "core/formats/script/programs.h"

#include <algorithm>
#include <vector>

#include "core/formats/graph/refusals.h"
#include "core/formats/script/assignments.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/constants.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/graph_values.h"
#include "core/formats/script/statements.h"
#include "core/ir/builder.h"

namespace kiln::script {
namespace {

bool IsCallOf(const Syntax& syntax, std::string_view name) {
  return syntax.form == Form::kCall && syntax[0].text == name;
}

// One reading of one graph function, in its own scope.
class GraphReader {
 public:
  GraphReader(Context& context, const Syntax& definition)
      : context_(context), draft_(*context.place.program), definition_(definition) {}

  // Takes the resolved arguments of a call and where it is, or else null. Gives the result.
  Node Read(Tuple arguments, const Syntax& at) {
    const size_t failures = context_.place.function->failures;
    const auto is_sound = [&] { return context_.place.function->failures == failures; };
    const std::vector<const Syntax*> statements = DeclareSymbols(context_, definition_);
    const std::vector<GraphParameter> parameters = ReadParameters();
    Tuple values;
    if (is_sound()) values = arguments ? draft_.Pass(parameters, arguments) : Declare(parameters);
    NameParameters(parameters, values, at);
    const Reporter::Trail* const outer = context_.reporter.trail;
    const Reporter::Trail step = {"function", definition_.text, at.location.line, outer};
    const Override trail(context_.reporter.trail, arguments ? &step : outer);
    if (definition_.children[3] != nullptr) {
      const Attempt attempt(context_, definition_[3], Attempt::kStatement);
      result_type_ = ToGraphType(context_, Elaborate(context_, definition_[3]));
    }
    ReadSuite(statements);
    if (!has_returned_ && is_sound()) {
      context_.Fail(definition_, kBadReturn, "'", definition_.text,
                    "' is a graph function, so it must end with a 'return'");
    }
    return is_sound() ? result_ : Node();
  }

 private:
  // ---- The signature

  Tuple Declare(std::span<const GraphParameter> parameters) {
    draft_.line = definition_.location.line;
    return draft_.Declare(parameters);
  }

  GraphParameter ReadParameter(const Syntax& parameter) {
    const Attempt attempt(context_, parameter, Attempt::kStatement);
    if (parameter.form == Form::kStarred || parameter.children[0] == nullptr ||
        parameter.children[1] != nullptr) {
      context_.Fail(parameter, kBadDefinition, "the parameter '", parameter.text,
                    "' needs a type, such as R.Tensor(shape, dtype), and no star or default");
      return {};
    }
    GraphType type = ToGraphType(context_, Elaborate(context_, parameter[0]));
    // The types of the other parameters may cite these.
    if (type.form == GraphType::kScalar && IsInteger(type.dtype)) {
      type.NameSizes(context_.store);
      context_.scopes.Define(parameter, (*type.sizes)[0]);
    } else if (type.form == GraphType::kShape && type.sizes) {
      type.NameSizes(context_.store);
      context_.scopes.Define(parameter, ToTuple(context_, parameter, *type.sizes));
    }
    return {std::string(parameter.text), std::move(type)};
  }

  // An extent may name a scalar that comes later, so those are first.
  std::vector<GraphParameter> ReadParameters() {
    const std::span<const Syntax* const> written = definition_[2].children;
    const auto is_scalar = [](const Syntax* parameter) {
      const Syntax* type = parameter->children[0];
      return type == nullptr || type->form != Form::kCall || IsCallOf(*type, "Prim");
    };
    std::vector<GraphParameter> parameters(written.size());
    absl::flat_hash_set<std::string_view> names;
    for (const bool scalars : {true, false}) {
      for (size_t i = 0; i < written.size(); ++i) {
        if (is_scalar(written[i]) != scalars) continue;
        parameters[i] = ReadParameter(*written[i]);
        if (names.insert(written[i]->text).second) continue;
        const Attempt attempt(context_, *written[i], Attempt::kStatement);
        context_.Fail(*written[i], kRedefinition, "two parameters are named '", written[i]->text,
                      "'");
      }
    }
    return parameters;
  }

  void NameParameters(std::span<const GraphParameter> parameters, Tuple values, const Syntax& at) {
    const Attempt attempt(context_, at, Attempt::kStatement);
    if (!values) FailAsDraft(context_, at);
    const std::span<const Syntax* const> written = definition_[2].children;
    for (size_t i = 0; i < written.size(); ++i) {
      const Attempt own(context_, *written[i], Attempt::kStatement);
      const Override line(draft_.line, written[i]->location.line);
      const Node value = values ? draft_.Distribute(values.items()[i], parameters[i].type) : Node();
      context_.scopes.Define(*written[i],
                             values ? FromGraphValue(context_, *written[i], value) : Poison());
    }
    // Without them, each use of a symbol would be a mistake of its own.
    lacks_symbols_ = !values;
  }

  // ---- Statements

  void ReadSuite(std::span<const Syntax* const> statements) {
    for (const Syntax* statement : statements) {
      const Attempt attempt(context_, *statement, Attempt::kStatement);
      if (context_.stopped() || has_returned_ || lacks_symbols_) return;
      draft_.line = statement->location.line;
      ReadStatement(*statement);
    }
  }

  void ReadStatement(const Syntax& statement) {
    switch (statement.form) {
      case Form::kAssign:
        return Assign(statement[0], ElaborateFor(context_, statement[0], statement[1]));
      case Form::kAugmented:
        return Assign(statement[0],
                      {ApplyInfix(context_, statement, Elaborate(context_, statement[0]),
                                  Elaborate(context_, statement[1])),
                       &statement});
      case Form::kAnnotated:
        return ReadAnnotated(statement);
      case Form::kWith:
        return ReadDataflow(statement);
      case Form::kIf:
        return ReadIf(statement);
      case Form::kFor:
        return ReadFor(statement);
      case Form::kAssert:
        return ReadAssert(statement);
      case Form::kJump:
        return ReadReturn(statement);
      case Form::kImport:
        return AddStatements(context_, {{&statement}});
      case Form::kWhile:
        context_.Fail(statement, kUnsupported, "a graph function cannot hold a 'while'");
        return;
      case Form::kFunction:
      case Form::kClass:
        context_.scopes.Define(statement, context_.Fail(statement, kUnsupported, kWhyNotClosure));
        return;
      default:
        // The attributes say nothing to a program, and may cite metadata that is omitted.
        if (statement.form != Form::kString && !IsCallOf(statement, "func_attr")) {
          Elaborate(context_, statement);
        }
    }
  }

  // Python's own constants, such as a number or the class, are only named.
  Operand Bound(const Syntax& name, const Operand& value) {
    if (value.is_alias || !(value.Is<Tensor>() || value.NodeOf<AnyExpr>())) return value;
    const Node bound = draft_.Bind(name.text, ToGraphValue(context_, value));
    return {FromGraphValue(context_, *value.at, bound), value.at};
  }

  void Assign(const Syntax& target, const Operand& value) {
    if (target.form == Form::kTuple && value.IsSequence() &&
        target.children.size() == ItemsOf(value).size() &&
        std::ranges::count(target.children, Form::kName, &Syntax::form) ==
            std::ssize(target.children)) {
      for (size_t i = 0; i < target.children.size(); ++i) Assign(target[i], ItemsOf(value)[i]);
      return;
    }
    if (target.form != Form::kName) return NameOnly(context_, target, value);
    // A symbol may be declared again, and is then the same.
    const Meaning* earlier = context_.scopes.FindInInnermost(target.text);
    if (value.Is<NewSymbol>() && earlier != nullptr && Operand{*earlier}.NodeOf<Var>()) return;
    NameOnly(context_, target, Bound(target, value));
  }

  void ReadAnnotated(const Syntax& statement) {
    const Syntax& name = statement[0];
    if (name.form != Form::kName || statement.children[2] == nullptr) {
      context_.Fail(statement, kBadAssignment, "only a name with a value can be annotated");
      return;
    }
    Operand value = ElaborateFor(context_, name, statement[2]);
    if (value.Is<NewSymbol>() || value.Is<Poison>()) return Assign(name, value);
    const Operand annotation = Elaborate(context_, statement[1]);
    const GraphType type = ToGraphType(context_, annotation);
    if (type.form == GraphType::kScalar && value.IsBareNumber()) {
      value.meaning = ToExpr(context_, value, type.dtype);
    }
    const Node given = ToGraphValue(context_, value);
    Node bound = annotation.Is<LetType>() ? draft_.BindSize(name.text, given)
                                          : draft_.Bind(name.text, given);
    if (!draft_.Expect(bound, type, absl::StrCat("'", name.text, "'"))) bound = {};
    context_.scopes.Define(name,
                           FromGraphValue(context_, statement, draft_.Distribute(bound, type)));
  }

  // Its names stay, whether R.output lists them or not.
  void ReadDataflow(const Syntax& statement) {
    const Operand item = Elaborate(context_, statement[0]);
    if (!IsCallOf(statement[0], "dataflow") || statement.children[1] != nullptr) {
      context_.FailExpecting("R.dataflow()", item);
    }
    ReadSuite(statement[2].children);
  }

  void ReadIf(const Syntax& statement) {
    const Operand condition = Folded(context_, Elaborate(context_, statement[0]));
    const std::optional<bool> truth = TruthOf(condition);
    if (!truth) context_.Fail(statement, kUnsupported, kWhyNotBranch);
    // After a mistake, the first suite still defines its names.
    if (const Syntax* taken = statement.children[truth.value_or(true) ? 1 : 2]) {
      ReadSuite(taken->children);
    }
  }

  // Over constants, so it is unrolled.
  void ReadFor(const Syntax& statement) {
    const Operands items = Iterate(context_, Elaborate(context_, statement[1]));
    const Override repeated(context_.place.is_unrolled, true);
    for (const Operand& item : items) {
      if (context_.failed() || statement.children[0] == nullptr) return;
      NameOnly(context_, statement[0], item);
      ReadSuite(statement[2].children);
    }
  }

  void ReadAssert(const Syntax& statement) {
    const Operand condition = Elaborate(context_, statement[0]);
    const Operand message = ElaborateIfAny(context_, statement, 1);
    if (!condition.NodeOf<AnyExpr>()) return EmitAssert(context_, condition, message);
    const std::string text = message.Is<None>() ? "" : Spell(context_, message);
    if (!draft_.Require(*condition.As<Node>(), text)) FailAsDraft(context_, statement);
  }

  void ReadReturn(const Syntax& statement) {
    if (statement.text != "return") {
      context_.Fail(statement, kUnsupported, "a graph function cannot hold a '", statement.text,
                    "'");
      return;
    }
    has_returned_ = true;
    const Node value = statement.children[0] != nullptr
                           ? ToGraphValue(context_, Elaborate(context_, statement[0]))
                           : Tuple::Make(context_.store, {});
    result_ = draft_.Resolve(value);
    if (!draft_.Expect(result_, result_type_, "the result")) result_ = {};
    if (!(result_ = draft_.Distribute(result_, result_type_))) FailAsDraft(context_, statement);
  }

  Context& context_;
  ProgramDraft& draft_;
  const Syntax& definition_;
  GraphType result_type_;
  Node result_;
  bool has_returned_ = false, lacks_symbols_ = false;
};

// Null after a mistake.
Tuple ResolveArguments(Context& context, const Definition& callee, const Arguments& arguments) {
  const std::vector<Operand> bound = BindArguments(context, callee, arguments);
  const Operand all = {context.MakeList(arguments.call(), bound), &arguments.call()};
  return context.place.program->Resolve(ToGraphValue(context, all));
}

Node Inline(Context& context, const Definition& callee, Tuple arguments, const Syntax& call) {
  ProgramDraft& draft = *context.place.program;
  const Override line(draft.line, draft.line);
  const ProgramDraft::Inlining inlining(draft);
  const Override place(
      context.place, {.function = context.place.function, .program = &draft, .is_unrolled = true});
  const Scope scope(context.scopes, callee.closure);
  context.callers.push_back(&callee);
  const Node result = GraphReader(context, *callee.syntax).Read(arguments, call);
  context.callers.pop_back();
  return result;
}

}  // namespace

Function ElaborateProgram(Context& context, const Definition& definition) {
  const Syntax& syntax = *definition.syntax;
  ProgramDraft draft(context.store);
  const Override program(context.place.program, &draft);
  const Node result = GraphReader(context, syntax).Read({}, syntax);
  const Function function = draft.Finish(syntax.text, result, syntax.location.line);
  if (const std::optional<Violation> mistake = draft.TakeMistake()) {
    context.reporter.Report({.line = mistake->origin}, mistake->code, mistake->message);
  }
  return function;
}

Meaning CallFromProgram(Context& context, Definition& callee, const Arguments& arguments) {
  const Syntax& call = arguments.call();
  if (std::ranges::count(context.callers, &callee) != 0)
    return FailAsRecursive(context, call, callee);
  if (context.callers.size() > kMaxCallDepth) return FailAtCallDepth(context, call);
  const Tuple given = ResolveArguments(context, callee, arguments);
  if (!given) return FailAsDraft(context, call);
  return FromGraphValue(context, call,
                        callee.is_program ? Inline(context, callee, given, call)
                                          : context.place.program->CallDirectly(
                                                ReadFunction(context, callee), given));
}

}  // namespace kiln::script
