#include "core/formats/script/expressions.h"

#include "core/formats/common/python.h"
#include "core/formats/script/builders/layouts.h"
#include "core/formats/script/calls.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/constants.h"
#include "core/formats/script/graph_values.h"
#include "core/formats/script/literals.h"
#include "core/formats/script/macros.h"
#include "core/formats/script/names.h"
#include "core/formats/script/subscripts.h"
#include "core/formats/script/suite.h"
#include "core/formats/script/syntax/parser.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::script {
namespace {

// No less than the verifier allows.
constexpr uint32_t kMaxNodeNesting = 2 * kMaxDepth;

[[gnu::noinline]] Meaning ApplyBinary(Context& context, const Syntax& at, Op op,
                                      const Operand& left, const Operand& right) {
  if (context.failed()) return Poison();
  if (left.IsBareNumber() && right.IsBareNumber()) {
    return ComputeInPython(context, at, op, left, right);
  }
  if (std::optional<Meaning> result = ComputeOnObjects(context, at, op, left, right))
    return *result;
  if (op == Op::kPow)
    return context.Fail(at, kNotConstant, "'**' takes constants alone: use T.pow");
  Term a = ToTerm(context, left), b = ToTerm(context, right);
  // In the fork a bare number is promoted, in a comparison too.
  if (context.dialect == Dialect::kFork) {
    const Nodes met = Meet({{a, b}});
    a = {met[0]};
    b = {met[1]};
  }
  return context.Checked(at, kTypeMismatch, kiln::ApplyInfix(op, a, b));
}

// `left and ...` or `left or ...`. A constant on the left decides at once, as in Python.
Meaning ElaborateLogical(Context& context, const Syntax& at, Operand& left) {
  const bool is_and = at.text == "and";
  if (const std::optional<bool> truth = TruthOf(left)) {
    return *truth == is_and ? Elaborate(context, at[1]).meaning : left.meaning;
  }
  const Operand right = ElaborateArm(context, at[1], left, is_and);
  return ApplyBinary(context, at, is_and ? Op::kAnd : Op::kOr, left, right);
}

// `a < b < c`, of which `so_far` is the first comparison and `middle` is b.
[[gnu::noinline]] Meaning ExtendChain(Context& context, const Syntax& at, const Operand& so_far,
                                      const Operand& middle, const Operand& right) {
  const Operand comparison = {ApplyInfix(context, at, middle, right), &at};
  if (const std::optional<bool> truth = TruthOf(so_far)) return *truth ? comparison.meaning : false;
  return ApplyBinary(context, at, Op::kAnd, so_far, comparison);
}

// The middle of `a < b < c` is used twice but happens once, and c only if the first test holds.
[[gnu::noinline]] Operand ElaborateRight(Context& context, const Syntax& link, bool is_middle,
                                         Operand& left) {
  Operand right = link.form == Form::kChain ? ElaborateArm(context, link[1], left, true)
                                            : ElaborateAfter(context, link[1], {&left, 1});
  const Expr middle =
      is_middle && context.place.suite != nullptr ? right.NodeOf<AnyExpr>() : Expr();
  if (!middle || !middle.has_effect() || middle.type() == Type::kVoid) return right;
  Suite& suite = *context.place.suite;
  if (const Expr before = left.NodeOf<AnyExpr>();
      before && before.has_load() && before.type() != Type::kVoid) {
    left.meaning = suite.Bind("operand", before);
  }
  const size_t first = suite.size();
  right.meaning = suite.Bind("middle", middle);
  if (link.form == Form::kChain) suite.Guard(first, ToCondition(context, left), true);
  return right;
}

// Loops over left operands, since a flat sum is as deep as it is long.
Meaning ElaborateBinary(Context& context, const Syntax& root) {
  absl::InlinedVector<const Syntax*, 8> spine;
  const Syntax* leftmost = &root;
  for (; leftmost->form == Form::kBinary || leftmost->form == Form::kChain;
       leftmost = leftmost->children[0]) {
    spine.push_back(leftmost);
  }
  if (context.place.IsRepeated() && !context.Spend(root, spine.size())) return Poison();
  Operand result = Elaborate(context, *leftmost), previous;
  for (size_t i = spine.size(); i-- > 0;) {
    const Syntax* link = spine[i];
    if (link->text == "and" || link->text == "or") {
      result = {ElaborateLogical(context, *link, result), link};
      continue;
    }
    const bool is_middle = i > 0 && spine[i - 1]->form == Form::kChain;
    const Operand right = ElaborateRight(context, *link, is_middle, result);
    result = {link->form == Form::kChain ? ExtendChain(context, *link, result, previous, right)
                                         : ApplyInfix(context, *link, result, right),
              link};
    previous = right;
  }
  return result.meaning;
}

Meaning ElaborateUnary(Context& context, const Syntax& unary) {
  const Operand operand = Elaborate(context, unary[0]);
  if (operand.Is<Tensor>()) return RefuseTensorArithmetic(context, unary);
  const std::string_view symbol = unary.text;
  if (const std::optional<bool> truth = TruthOf(operand); truth && symbol == "not") return !*truth;
  if (operand.IsBareNumber()) {
    if (symbol == "+") return operand.meaning;
    return ComputeInPython(context, unary, symbol == "-" ? Op::kMul : Op::kBitXor, operand,
                           {WideInt{-1}, &unary});
  }
  const Expr expr = ToExpr(context, operand);
  if (symbol == "+") return expr;
  return context.Checked(unary, kTypeMismatch,
                         symbol == "-"   ? Negate(expr)
                         : symbol == "~" ? PromoteAndApply(Op::kBitNot, {expr})
                                         : PromoteAndApply(Op::kNot, {AsCondition(expr)}));
}

Meaning ElaborateConditional(Context& context, const Syntax& conditional) {
  Operands operands = {Elaborate(context, conditional[1])};
  if (const std::optional<bool> truth = TruthOf(operands[0])) {
    return Elaborate(context, conditional[*truth ? 0 : 2]).meaning;
  }
  // Had the condition been a constant, one arm would not have been read.
  if (context.failed()) return Poison();
  operands.push_back(ElaborateArm(context, conditional[0], operands[0], true));
  operands.push_back(ElaborateArm(context, conditional[2], operands[0], false));
  return ApplyOperator(context, conditional, Op::kIfThenElse, operands);
}

Meaning ElaborateDisplay(Context& context, const Syntax& display) {
  Operands items;
  ElaborateItems(context, display.children, items);
  return context.MakeList(display, items, /*is_dict=*/display.form == Form::kDict);
}

Meaning ElaborateAttribute(Context& context, const Syntax& attribute) {
  return AttributeOf(context, attribute, Elaborate(context, attribute[0]));
}

Meaning ElaborateConstant(Context& /*context*/, const Syntax& constant) {
  if (constant.text == "True" || constant.text == "False") return constant.text == "True";
  return None();
}

Meaning ElaborateLambda(Context& context, const Syntax& lambda) {
  return MakeMacro(context, lambda, /*is_hygienic=*/true);
}

Meaning RefuseMisplaced(Context& context, const Syntax& syntax) {
  return context.Fail(syntax, kSyntax, syntax.form == Form::kSlice ? "a slice" : "'*'",
                      " is not allowed here");
}

// Calling through a pointer keeps each form's locals out of the frames of the others.
auto* ElaboratorOf(Form form) {
  switch (form) {
    case Form::kName:
      return ElaborateName;
    case Form::kNumber:
      return EvaluateNumber;
    case Form::kString:
      return EvaluateString;
    case Form::kConstant:
      return ElaborateConstant;
    case Form::kTuple:
    case Form::kDict:
      return ElaborateDisplay;
    case Form::kAttribute:
      return ElaborateAttribute;
    case Form::kCall:
      return ElaborateCall;
    case Form::kSubscript:
      return ElaborateSubscript;
    case Form::kUnary:
      return ElaborateUnary;
    case Form::kBinary:
    case Form::kChain:
      return ElaborateBinary;
    case Form::kConditional:
      return ElaborateConditional;
    case Form::kTest:
      return ElaborateTest;
    case Form::kComprehension:
      return ElaborateComprehension;
    case Form::kLambda:
      return ElaborateLambda;
    case Form::kBroken:
      return ElaborateBroken;
    default:
      return RefuseMisplaced;
  }
}

}  // namespace

Operand Elaborate(Context& context, const Syntax& expression) {
  const Attempt attempt(context, expression, Attempt::kExpression);
  Operand result = {
      context.stopped() ? Poison() : ElaboratorOf(expression.form)(context, expression),
      &expression};
  if (const Alias* alias = result.As<Alias>()) {
    result.is_alias = true;
    result.meaning = Meaning(alias->operand->meaning);
  }
  // Names let an expression nest more deeply than any one line does.
  if (const Node* node = result.As<Node>();
      node != nullptr && *node && node->nesting() > kMaxNodeNesting) {
    context.FailTooDeep(expression);
  }
  if (context.failed() || result.Is<Poison>()) result.meaning = context.FailSilently();
  return result;
}

Operand ElaborateIfAny(Context& context, const Syntax& parent, size_t child) {
  return parent.children[child] != nullptr ? Elaborate(context, parent[child])
                                           : Operand{None(), &parent};
}

void ElaborateItems(Context& context, std::span<const Syntax* const> items, Operands& gathered) {
  for (const Syntax* item : items) {
    if (item->form != Form::kStarred) {
      gathered.push_back(Elaborate(context, *item));
      continue;
    }
    for (const Operand& inner : Iterate(context, Elaborate(context, (*item)[0]))) {
      gathered.push_back({inner.meaning, item, inner.is_alias});
    }
  }
}

Operand ElaborateArm(Context& context, const Syntax& arm, Operand& condition, bool when) {
  Suite* const suite = context.place.suite;
  const size_t first = suite != nullptr ? suite->size() : 0;
  const Operand value = Elaborate(context, arm);
  if (suite != nullptr && suite->size() > first && context.Spend(arm, suite->size() - first)) {
    condition.meaning = suite->Guard(first, ToCondition(context, condition), when);
  }
  return value;
}

Operand ElaborateAfter(Context& context, const Syntax& operand, std::span<Operand> earlier) {
  Suite* const suite = context.place.suite;
  size_t first = suite != nullptr ? suite->size() : 0;
  const Operand value = Elaborate(context, operand);
  if (suite == nullptr || suite->size() == first) return value;
  for (Operand& other : earlier) {
    const Expr expr = other.NodeOf<AnyExpr>();
    if (expr && expr.has_load() && expr.type() != Type::kVoid &&
        context.Spend(operand, suite->size() - first)) {
      other.meaning = suite->BindBefore(first++, "operand", expr);
    }
  }
  return value;
}

Meaning ApplyInfix(Context& context, const Syntax& at, const Operand& left, const Operand& right) {
  if (left.Is<Tensor>() || right.Is<Tensor>()) return RefuseTensorArithmetic(context, at);
  if (std::optional<Meaning> part = ComputeOnLayouts(context, at, left, right)) return *part;
  return ApplyBinary(context, at, python::FindInfix(at.text)->op, left, right);
}

Expr ToSize(Context& context, const Operand& operand) {
  // A size is folded or searched wherever it is used.
  if (const Expr size = operand.NodeOf<Call>()) context.Spend(*operand.at, size.tree_size());
  const auto* quoted = operand.As<std::string_view>();
  if (quoted == nullptr || context.place.in_quoted_size ||
      !context.Spend(*operand.at, quoted->size())) {
    return ToInteger(context, operand, "a size");
  }
  const Syntax& syntax =
      ParseQuoted(*quoted, operand.at->location, context.arena, context.reporter);
  const Override quoting(context.place.in_quoted_size, true);
  return ToInteger(context, Elaborate(context, syntax), "a size");
}

Nodes ToSizes(Context& context, const Operand& sizes) {
  if (ItemsOf(sizes).size() > kMaxRank) {
    context.Fail(*sizes.at, kLimit, "the buffer exceeds the limit of ", kMaxRank, " dimensions");
    return {};
  }
  Nodes exprs;
  for (const Operand& size : ItemsOf(sizes)) exprs.push_back(ToSize(context, size));
  return exprs;
}

}  // namespace kiln::script
