#include "core/formats/script/expressions.h"

#include <algorithm>
#include <ranges>

#include "absl/container/inlined_vector.h"
#include "core/formats/python.h"
#include "core/formats/script/builders.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/literals.h"
#include "core/formats/script/parser.h"
#include "core/ir/builder.h"

namespace kiln::script {
namespace {

using Operands = absl::InlinedVector<Operand, 4>;

// Elaborates each of `items`, and unpacks the starred ones.
void Gather(Context& context, std::span<const Syntax* const> items, Operands& gathered) {
  for (const Syntax* item : items) {
    if (context.failed()) return;
    if (item->form != Form::kStarred) {
      gathered.push_back(Elaborate(context, *item));
      continue;
    }
    const Operand packed = Elaborate(context, (*item)[0]);
    if (!packed.Is<List>()) context.FailExpecting("a tuple to unpack", packed);
    for (const Operand& inner : ItemsOf(packed)) gathered.push_back({inner.meaning, item});
    context.Spend(*item, ItemsOf(packed).size());
  }
}

Meaning Checked(Context& context, const Syntax& at, const absl::StatusOr<Expr>& result) {
  if (result.ok()) return *result;
  return context.Fail(at, result.status().message());
}

// A bare float goes straight to the type in which the operands meet, and so keeps its digits.
Nodes ToOperands(Context& context, std::span<const Operand> operands) {
  Nodes exprs;
  exprs.reserve(operands.size());
  Type common = Type::kBool;
  for (const Operand& operand : operands) {
    common = Promote(common, exprs.emplace_back(ToExpr(context, operand)).type());
  }
  for (size_t i = 0; i < exprs.size(); ++i) {
    if (operands[i].Is<double>()) exprs[i] = ToExpr(context, operands[i], common);
  }
  return exprs;
}

// In a comparison a bare literal takes the other side's type, if that leaves its value alone.
Operand ComparedWith(Context& context, const Operand& operand, const Operand& other) {
  const Expr typed = other.NodeOf<AnyExpr>();
  if (!typed || !operand.IsBareNumber()) return operand;
  const bool adapts = IsFloat(typed.type()) ||
                      (operand.Is<WideInt>() && python::Fits(*operand.As<WideInt>(), typed.type()));
  return adapts ? Operand{ToExpr(context, operand, typed.type()), operand.at} : operand;
}

Meaning ApplyBinary(Context& context, const Syntax& at, const python::Infix& infix,
                    const Operand& left, const Operand& right) {
  Op op = infix.op;
  if (left.IsBareNumber() && right.IsBareNumber()) {
    return ComputeInPython(context, at, op, left, right);
  }
  if (op == Op::kPow) return context.Fail(at, "'**' takes literals alone: use T.pow");
  Nodes args =
      infix.precedence == python::Precedence::kComparison
          ? ToOperands(context,
                       {{ComparedWith(context, left, right), ComparedWith(context, right, left)}})
          : ToOperands(context, {{left, right}});
  if (op == Op::kDiv) {
    const Type type = Promote(args[0].type(), args[1].type());
    if (IsUnsigned(type)) op = Op::kTruncDiv;
    if (IsSigned(type)) {
      return context.Fail(at, "'/' does not divide integers: use '//', T.truncdiv or a cast");
    }
  }
  return Checked(context, at, PromoteAndApply(op, std::move(args)));
}

// Loops over left operands, since a flat sum is as deep as it is long.
Meaning ElaborateBinary(Context& context, const Syntax& root) {
  absl::InlinedVector<const Syntax*, 8> spine;
  const Syntax* leftmost = &root;
  for (; leftmost->form == Form::kBinary || leftmost->form == Form::kChain;
       leftmost = leftmost->children[0]) {
    spine.push_back(leftmost);
  }
  Operand result = Elaborate(context, *leftmost), previous;
  for (const Syntax* link : std::views::reverse(spine)) {
    if (context.failed()) break;
    const Operand right = Elaborate(context, (*link)[1]);
    if (link->form == Form::kChain) {
      const Operand comparison = {ApplyInfix(context, *link, previous, right), link};
      result = {ApplyBinary(context, *link, *python::FindInfix("and"), result, comparison), link};
    } else {
      result = {ApplyInfix(context, *link, result, right), link};
    }
    previous = right;
  }
  return result.meaning;
}

Meaning ElaborateUnary(Context& context, const Syntax& unary) {
  const Operand operand = Elaborate(context, unary[0]);
  const std::string_view symbol = unary.text;
  if (operand.IsBareNumber()) {
    if (symbol == "not") return !IsTruthy(operand);
    if (symbol == "+") return operand.meaning;
    return ComputeInPython(context, unary, symbol == "-" ? Op::kMul : Op::kBitXor, operand,
                           {WideInt{-1}, &unary});
  }
  if (symbol == "not") return Apply(Op::kNot, {ToCondition(context, operand)});
  const Expr expr = ToExpr(context, operand);
  if (symbol == "+") return expr;
  if (symbol == "~") return Checked(context, unary, PromoteAndApply(Op::kBitNot, {expr}));
  if (expr.type() == Type::kBool) return context.Fail(unary, "'-' takes a number, not a bool");
  // As TVM negates; unlike 0 - x, it gives -0.0 for 0.0.
  const Value minus_one = Value::FromInt(expr.type(), -1);
  if (!expr.Is<Constant>()) return expr * MakeConstant(context.store, minus_one);
  return MakeConstant(context.store,
                      Info(Op::kMul).evaluate(expr.type(), {{ValueOf(expr), minus_one}}));
}

Meaning ElaborateConditional(Context& context, const Syntax& conditional) {
  const Operand condition = Elaborate(context, conditional[1]);
  if (condition.IsBareNumber()) {
    return Elaborate(context, conditional[IsTruthy(condition) ? 0 : 2]).meaning;
  }
  Nodes args = ToOperands(
      context, {{Elaborate(context, conditional[0]), Elaborate(context, conditional[2])}});
  args.insert(args.begin(), ToCondition(context, condition));
  return Checked(context, conditional, PromoteAndApply(Op::kIfThenElse, std::move(args)));
}

Meaning Supported(Context& context, const Syntax& at, const Meaning& meaning) {
  const auto* unsupported = std::get_if<Unsupported>(&meaning);
  if (unsupported == nullptr) return meaning;
  return context.Fail(at, "Kiln does not support ", unsupported->what, " ('", at.text, "')");
}

Meaning ElaborateName(Context& context, const Syntax& name) {
  const Meaning* meaning = context.Find(name.text);
  if (meaning == nullptr) meaning = FindMember(Namespace::kPython, name.text);
  if (meaning != nullptr) {
    if (const auto* local = std::get_if<Local>(meaning)) return LoadOf(*local);
    return Supported(context, name, *meaning);
  }
  if (!context.in_quoted_size) return context.Fail(name, "'", name.text, "' is not defined");
  const Node symbol = MakeVar(context.store, name.text, Type::kInt64);
  context.Define(name.text, symbol);
  return symbol;
}

Meaning TupleOf(Context& context, const Syntax& at, std::span<const Node> exprs) {
  Operands items;
  for (const Expr expr : exprs) items.push_back({expr, &at});
  return context.MakeList(at, items);
}

Meaning AttributeOf(Context& context, const Syntax& attribute, const Operand& object) {
  const std::string_view name = attribute.text;
  if (const Namespace* space = object.As<Namespace>()) {
    if (const Meaning* member = FindMember(*space, name)) {
      return Supported(context, attribute, *member);
    }
    if (*space == Namespace::kR) return Supported(context, attribute, Unsupported{"Relax"});
    if (IsVectorType(name)) return context.Fail(attribute, WhyNotAType(name));
    return context.Fail(attribute, "'", attribute[0].text, ".", name, "' is not defined");
  }
  if (const Buffer buffer = object.NodeOf<Buffer>()) {
    if (name == "shape") return TupleOf(context, attribute, buffer.shape());
    if (name == "strides") return TupleOf(context, attribute, buffer.strides());
    if (name == "elem_offset") {
      return buffer.offset() ? Meaning(buffer.offset()) : Meaning(WideInt{0});
    }
    if (const Meaning* member = FindMember(Namespace::kBuffer, name)) {
      return Supported(context, attribute, *member);
    }
  }
  if (name == "dtype" && object.Is<Node>() && !object.NodeOf<Region>()) {
    return Name(object.As<Node>()->type());
  }
  return context.Fail(attribute, Describe(object), " has no attribute '", name, "'");
}

Meaning ElaborateCall(Context& context, const Syntax& call) {
  const Syntax& callee = call[0];
  Operands operands;
  Operand function;
  if (callee.form == Form::kAttribute && callee.text == "astype") {
    operands.push_back(Elaborate(context, callee[0]));
    function = {*FindMember(Namespace::kT, "cast"), &callee};
  } else {
    function = Elaborate(context, callee);
  }
  const auto is_keyword = [](const Syntax* argument) { return argument->form == Form::kKeyword; };
  const std::span<const Syntax* const> written = call.children.subspan(1);
  const size_t unnamed = std::ranges::find_if(written, is_keyword) - written.begin();
  Gather(context, written.first(unnamed), operands);
  const size_t positional = operands.size();
  for (const Syntax* keyword : written.subspan(unnamed)) {
    if (!is_keyword(keyword)) return context.Fail(*keyword, "this argument follows a named one");
    operands.push_back({Elaborate(context, (*keyword)[0]).meaning, keyword});
  }
  if (context.failed()) return None();

  if (const auto* spelling = function.As<const Spelling*>()) {
    // Older versions of TVM print the type of each result, which follows from the operands.
    for (const Syntax* keyword : written.subspan(unnamed)) {
      if (keyword->text == "dtype") continue;
      return context.Fail(*keyword, callee.text, " has no argument named '", keyword->text, "'");
    }
    Nodes args = ToOperands(context, std::span(operands).first(positional));
    return Checked(context, call, (*spelling)->Apply(std::move(args)));
  }
  return Invoke(context, function, Arguments(context, call, operands, positional));
}

Range ElaborateSlice(Context& context, const Syntax& slice, Expr extent) {
  const auto bound = [&](size_t i, const Meaning& if_absent) {
    return slice.children[i] != nullptr ? Elaborate(context, slice[i]) : Operand{if_absent, &slice};
  };
  if (ConstantInt(ToInteger(context, bound(2, WideInt{1}), "a step")) != 1) {
    context.Fail(slice, "a region cannot have a step");
  }
  const Operand start = bound(0, None());
  return ToRange(context, start, bound(1, extent));
}

Meaning SubscriptBuffer(Context& context, const Syntax& subscript, Buffer buffer) {
  const std::span<const Node> shape = buffer.shape();
  Nodes indices;
  indices.reserve(shape.size());
  bool is_region = false;
  for (const Syntax* index : subscript.children.subspan(1)) {
    if (context.failed()) return None();
    if (index->form == Form::kSlice) {
      is_region = true;
      const bool is_extra = indices.size() >= shape.size();
      indices.push_back(is_extra ? Node() : ElaborateSlice(context, *index, shape[indices.size()]));
      continue;
    }
    const Operand given = Elaborate(context, index->form == Form::kStarred ? (*index)[0] : *index);
    for (const Operand& item : ItemsOf(given)) {
      indices.push_back(ToInteger(context, item, "an index"));
    }
    context.Spend(*index, ItemsOf(given).size());
  }
  if (indices.size() != shape.size()) {
    return context.Fail(subscript, "'", buffer.name(), "' has ", shape.size(),
                        shape.size() == 1 ? " dimension, but " : " dimensions, but ",
                        indices.size(), indices.size() == 1 ? " index is" : " indices are",
                        " given");
  }
  if (!is_region) return MakeLoad(buffer, std::move(indices));
  for (Node& index : indices) {
    if (!index.Is<Range>()) index = PointRange(index);
  }
  return Region::Make(context.store, {.buffer = buffer, .ranges = std::move(indices)});
}

Meaning ElaborateSubscript(Context& context, const Syntax& subscript) {
  const Operand object = Elaborate(context, subscript[0]);
  if (const Buffer buffer = object.NodeOf<Buffer>()) {
    return SubscriptBuffer(context, subscript, buffer);
  }
  if (!object.Is<LetType>() && (!object.Is<List>() || object.As<List>()->is_dict)) {
    return context.Fail(subscript, Describe(object), " cannot be indexed");
  }
  if (subscript.children.size() != 2) return context.Fail(subscript, "expected one index");
  const Operand index = Elaborate(context, subscript[1]);
  if (object.Is<LetType>()) return LetType{ToType(context, index)};
  if (!index.Is<WideInt>()) return context.FailExpecting("a literal index for a tuple", index);
  const std::span<const Operand> items = ItemsOf(object);
  const WideInt size = items.size(), position = *index.As<WideInt>();
  if (position < -size || position >= size) {
    return context.Fail(*index.at, "the index is outside a tuple of ", items.size());
  }
  return items[(position + size) % size].meaning;
}

Meaning ElaborateDisplay(Context& context, const Syntax& display) {
  Operands items;
  Gather(context, display.children, items);
  return context.MakeList(display, items, /*is_dict=*/display.form == Form::kDict);
}

Meaning ElaborateAttribute(Context& context, const Syntax& attribute) {
  return AttributeOf(context, attribute, Elaborate(context, attribute[0]));
}

Meaning ElaborateConstant(Context& /*context*/, const Syntax& constant) {
  if (constant.text == "True" || constant.text == "False") return constant.text == "True";
  return None();
}

Meaning RefuseMisplaced(Context& context, const Syntax& syntax) {
  return context.Fail(syntax, syntax.form == Form::kSlice ? "a slice" : "'*'",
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
    default:
      return RefuseMisplaced;
  }
}

}  // namespace

Operand Elaborate(Context& context, const Syntax& expression) {
  return {ElaboratorOf(expression.form)(context, expression), &expression};
}

Meaning ApplyInfix(Context& context, const Syntax& at, const Operand& left, const Operand& right) {
  return ApplyBinary(context, at, *python::FindInfix(at.text), left, right);
}

Expr ToSize(Context& context, const Operand& operand) {
  const auto* quoted = operand.As<std::string_view>();
  if (quoted == nullptr || context.in_quoted_size) return ToInteger(context, operand, "a size");
  context.Spend(*operand.at, quoted->size());
  const Syntax& syntax =
      ParseQuoted(*quoted, operand.at->location, context.arena, context.reporter);
  if (context.failed()) return MakeInt(context.store, 0);
  context.in_quoted_size = true;
  const Operand size = Elaborate(context, syntax);
  context.in_quoted_size = false;
  return ToInteger(context, size, "a size");
}

Load LoadOf(Local local) {
  return MakeLoad(local.buffer, {MakeInt(local.buffer.store(), 0, Type::kInt32)});
}

}  // namespace kiln::script
