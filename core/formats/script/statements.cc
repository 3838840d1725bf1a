#include "core/formats/script/statements.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <vector>

#include "core/formats/script/assignments.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/constants.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/functions.h"
#include "core/formats/script/names.h"
#include "core/formats/script/suite.h"
#include "core/ir/builder.h"

namespace kiln::script {
namespace {

bool RequireFunction(Context& context, const Syntax& statement) {
  if (context.place.suite != nullptr) return true;
  context.Fail(
      statement, kMisplacedStatement,
      context.place.program != nullptr
          ? "a macro in a graph function can only assign, call, return, and branch on constants"
          : "a script is not executed: outside a function, expected an import, a constant, a "
            "function or a module");
  return false;
}

// A suite with a scope of its own.
Stmt Nested(Context& context, const Syntax& statements, Block::Fields* block = nullptr) {
  const Scope scope(context.scopes);
  Suite suite(context, block);
  AddStatements(context, statements.children);
  return suite.Finish();
}

void AddExpression(Context& context, const Syntax& statement) {
  // A docstring, or `...`.
  if (statement.form == Form::kString || statement.form == Form::kConstant) return;
  const Operand operand = Elaborate(context, statement);
  if (operand.Is<None>() || operand.Is<TileStatement>() || operand.is_alias ||
      context.place.program != nullptr || !RequireFunction(context, statement)) {
    return;
  }
  if (const Expr expr = operand.NodeOf<AnyExpr>()) {
    context.place.suite->Emit<Evaluate>(
        {.value = expr.type().is_pointer() ? ToExpr(context, operand) : expr});
  } else if (!operand.IsBareNumber() &&
             !(operand.NodeOf<Buffer>() && statement.form == Form::kCall)) {
    context.FailExpecting("a statement", operand);
  }
}

// A constant condition picks its suite now, and the names of that suite stay.
void AddIf(Context& context, const Syntax& statement) {
  Operand condition = Elaborate(context, statement[0]);
  if (context.place.suite == nullptr) condition = Folded(context, condition);
  if (const std::optional<bool> truth = TruthOf(condition)) {
    const Syntax* taken = statement.children[*truth ? 1 : 2];
    if (taken != nullptr) AddStatements(context, taken->children);
    return;
  }
  if (!RequireFunction(context, statement)) return;
  context.place.suite->Emit<If>(
      {.condition = ToCondition(context, condition),
       .then_body = Nested(context, statement[1]),
       .else_body = statement.children[2] != nullptr ? Nested(context, statement[2]) : Stmt()});
}

// The statements of a macro in the condition run before each test.
void AddWhile(Context& context, const Syntax& statement) {
  While::Fields loop;
  {
    Suite step(context);
    step.in_loop = true;
    loop.condition = ToCondition(context, Elaborate(context, statement[0]));
    if (step.size() > 0) {
      step.Append(
          MakeIf(Apply(Op::kNot, {loop.condition}), MakeJump(context.store, JumpKind::kBreak)));
      loop.condition = MakeBool(context.store, true);
    }
    step.Append(Nested(context, statement[1]));
    loop.body = step.Finish();
  }
  context.place.suite->Emit<While>(loop);
}

// `for ij in T.grid(2, 2)` and `for i, *rest in T.grid(...)` name several variables at once.
bool GathersVariables(const Syntax& target, size_t loops) {
  if (target.form != Form::kTuple) return loops != 1;
  return std::ranges::count(target.children, Form::kStarred, &Syntax::form) != 0;
}

// None after a mistake.
std::vector<For::Fields> LoopsOf(Context& context, const Syntax& statement,
                                 std::span<const Syntax* const> names) {
  const Operand iterable = Elaborate(context, statement[1]);
  const std::span<const Operand> ranges = ItemsOf(iterable);
  const bool gathers = !names.empty() && GathersVariables(statement[0], ranges.size());
  if (ranges.size() > kMaxStatementNesting && ranges[0].Is<NewLoop>()) {
    context.Fail(statement, kLimit, "the source exceeds the limit of ", kMaxStatementNesting,
                 " nested statements");
  } else if (!std::ranges::all_of(ranges, &Operand::Is<NewLoop>)) {
    context.FailExpecting("range(), T.grid() or another loop", iterable);
  } else if (!gathers && names.size() != ranges.size()) {
    context.Fail(statement[0], kUnpackCount, "the loop has ", Counted(names.size(), "variable"),
                 " for ", Counted(ranges.size(), "extent"));
  }
  std::vector<For::Fields> loops;
  for (size_t i = 0; i < ranges.size() && !context.failed(); ++i) {
    For::Fields& loop = loops.emplace_back(ranges[i].As<NewLoop>()->header.fields());
    if (!gathers && names[i]->form != Form::kName) {
      context.Fail(*names[i], kBadAssignment, "a loop's variable must be a name");
    } else if (ConstantInt(loop.step).value_or(1) <= 0) {
      context.Fail(statement[1], kBadLoop,
                   "a step must be positive: count up, and subtract from the end");
    }
    loop.var = MakeVar(context.store, gathers ? "i" : names[i]->text, loop.begin.type());
  }
  if (context.failed()) loops.clear();
  return loops;
}

void AddFor(Context& context, const Syntax& statement) {
  const Scope scope(context.scopes);
  std::span<const Syntax* const> names;
  if (statement.children[0] != nullptr) {
    names = statement[0].form == Form::kTuple ? statement[0].children : statement.children.first(1);
  }
  std::vector<For::Fields> loops = LoopsOf(context, statement, names);
  Operands variables;
  for (const For::Fields& loop : loops) {
    context.place.function->loop_ranges[loop.var] =
        Range::Make(context.store, {.begin = loop.begin, .extent = loop.extent});
    variables.push_back({loop.var, &statement});
  }
  if (!names.empty() && context.Spend(statement, names.size())) {
    const bool is_one = statement[0].form != Form::kTuple && variables.size() == 1;
    const Meaning all = context.failed() ? Poison()
                        : is_one         ? variables[0].meaning
                                         : context.MakeList(statement[0], variables);
    NameOnly(context, statement[0], {all, &statement[0]});
  }
  Suite& suite = *context.place.suite;
  const Override in_loop(suite.in_loop, true);
  Stmt body = Nested(context, statement[2]);
  for (For::Fields& loop : std::views::reverse(loops)) {
    loop.body = body;
    body = For::Make(context.store, loop, suite.line);
  }
  suite.Append(body);
}

// But for blocks, `with X as x:` is `x = X` in a suite of its own.
Stmt ElaborateWith(Context& context, const Syntax& statement) {
  const Scope scope(context.scopes);
  Suite suite(context, context.place.suite->block);
  const Syntax* target = statement.children[1];
  const Operand item = target != nullptr ? ElaborateFor(context, *target, statement[0])
                                         : Elaborate(context, statement[0]);
  const bool is_named = item.is_alias || item.NodeOf<Buffer>() || item.Is<PipelineName>();
  if (statement[0].form != Form::kCall || !(is_named || item.Is<None>() || item.Is<NewBlock>() ||
                                            item.Is<NewInit>() || item.Is<NewCompose>())) {
    context.FailExpecting("T.sblock(), T.init(), T.attr() or a declaration", item);
  } else if (target != nullptr && !is_named) {
    context.Fail(*target, kBadAssignment, "there is nothing here for 'as' to name");
  } else if (item.Is<NewInit>() && (suite.block == nullptr || suite.block->init)) {
    context.Fail(statement, kRedefinition, "a block has one T.init");
  }
  if (target != nullptr)
    NameOnly(context, *target, context.failed() ? Operand{Poison(), target} : item);

  // What has failed may have been meant as a block.
  if (context.failed() || item.Is<NewBlock>()) {
    Block::Fields block = {.name = context.failed() ? "" : item.As<NewBlock>()->name,
                           .infer_reads = true,
                           .infer_writes = true};
    block.body = Nested(context, statement[2], &block);
    suite.Emit<Block>(block);
  } else if (item.Is<NewInit>()) {
    suite.block->init = Nested(context, statement[2]);
  } else if (item.Is<NewCompose>()) {
    suite.Emit<Compose>({.hints = item.As<NewCompose>()->header.fields().hints,
                         .body = Nested(context, statement[2])});
  } else {
    suite.Append(Nested(context, statement[2]));
  }
  return suite.Finish();
}

void AddWith(Context& context, const Syntax& statement) {
  const Stmt built = ElaborateWith(context, statement);
  context.place.suite->Append(built);
}

void AddAssert(Context& context, const Syntax& statement) {
  const Operand condition = Elaborate(context, statement[0]);
  if (TruthOf(condition) != true)
    EmitAssert(context, condition, ElaborateIfAny(context, statement, 1));
}

// In a macro, `return` gives the macro's value.
void AddJump(Context& context, const Syntax& statement) {
  Expansion* const expansion = context.place.expansion;
  if (statement.text != "return" || expansion == nullptr) {
    if (!RequireFunction(context, statement)) return;
    if (statement.text == "return")
      return EmitReturn(context, ElaborateIfAny(context, statement, 0));
    return EmitJump(context, statement,
                    statement.text == "break" ? JumpKind::kBreak : JumpKind::kContinue);
  }
  if (expansion->suite != context.place.suite) {
    context.Fail(statement, kUnsupported,
                 "a macro cannot return from within a loop, a block or a branch that is taken when "
                 "the kernel runs: use 'a if c else b', or a private @T.prim_func");
    return;
  }
  const Operand value = ElaborateIfAny(context, statement, 0);
  expansion->result = value.is_alias ? context.MakeAlias(value) : value.meaning;
}

template <void (*kAdd)(Context&, const Syntax&)>
void InFunction(Context& context, const Syntax& statement) {
  if (RequireFunction(context, statement)) kAdd(context, statement);
}

// Calling through a pointer keeps each form's locals out of the frames of the others.
auto* AdderOf(Form form) {
  switch (form) {
    case Form::kAssign:
    case Form::kAugmented:
    case Form::kAnnotated:
      return AddAssignment;
    case Form::kFor:
      return InFunction<AddFor>;
    case Form::kWhile:
      return InFunction<AddWhile>;
    case Form::kWith:
      return InFunction<AddWith>;
    case Form::kIf:
      return AddIf;
    case Form::kAssert:
      return AddAssert;
    case Form::kJump:
      return AddJump;
    case Form::kImport:
      return Import;
    case Form::kFunction:
    case Form::kClass:
      return AddDefinition;
    default:
      return AddExpression;
  }
}

}  // namespace

void AddStatements(Context& context, std::span<const Syntax* const> statements) {
  for (const Syntax* statement : statements) {
    const Attempt attempt(context, *statement, Attempt::kStatement);
    const Expansion* expansion = context.place.expansion;
    if (context.stopped() || (expansion != nullptr && expansion->result)) return;
    if (context.place.suite != nullptr) context.place.suite->line = statement->location.line;
    AdderOf(statement->form)(context, *statement);
  }
}

// TVM prints a message as ("RuntimeError", [parts]).
void EmitAssert(Context& context, const Operand& condition, const Operand& message) {
  const std::span<const Operand> pair = ItemsOf(message);
  const bool has_kind = pair.size() == 2 && pair[0].Is<std::string_view>() &&
                        ToString(context, pair[0]).ends_with("Error");
  std::string text;
  if (!message.Is<None>() &&
      context.Spend(*message.at, message.Is<List>() ? message.As<List>()->tree_size : 0)) {
    for (const Operand& part : has_kind ? ItemsOf(pair[1]) : pair) text += Spell(context, part);
  }
  Suite* const suite = context.place.suite;
  const std::optional<bool> truth =
      TruthOf(suite != nullptr ? condition : Folded(context, condition));
  if (truth == true) return;
  // A false one in a function may be on a path that is never taken.
  if (suite != nullptr) {
    suite->Emit<Assert>({.condition = ToCondition(context, condition), .message = text});
  } else if (truth) {
    context.Fail(*condition.at, kBadConstant, "the assertion is false", text.empty() ? "" : ": ",
                 text);
  } else {
    context.FailExpecting("a constant condition", condition, kNotConstant);
  }
}

void EmitJump(Context& context, const Syntax& at, JumpKind kind) {
  if (!context.place.suite->in_loop) {
    context.Fail(at, kJumpOutsideLoop, "'", kind == JumpKind::kBreak ? "break" : "continue",
                 "' is outside any loop");
  }
  context.place.suite->Emit<Jump>({.jump_kind = kind});
}

// TVM has no bare `return`, so people leave a function that has no result with `return 0`.
void EmitReturn(Context& context, const Operand& value) {
  std::optional<Type>& result = context.place.function->result;
  const Expr call = value.NodeOf<Invoke>();
  if (call && call.type() == Type::kVoid) context.place.suite->Emit<Evaluate>({.value = call});
  const Expr expr =
      value.Is<None>() || (call && call.type() == Type::kVoid) ? Expr() : ToExpr(context, value);
  const bool is_nothing = !expr || (expr.type() == Type::kInt32 && ConstantInt(expr) == 0);
  if (context.failed()) return;
  if (!result) result = is_nothing ? Type::kVoid : expr.type();
  if (*result == Type::kVoid && !is_nothing) {
    context.Fail(*value.at, kBadReturn,
                 "this function returns no value: give it a result, as in '-> T.",
                 Name(expr.type()), "'");
  } else if (*result != Type::kVoid && !expr) {
    context.Fail(*value.at, kBadReturn, "this function must return ", Name(*result));
  }
  context.place.suite->Emit<Return>(
      {.value = *result == Type::kVoid ? Expr() : ToExpr(context, value, *result)});
}

}  // namespace kiln::script
