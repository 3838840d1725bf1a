// The builders of constants, conversions and symbols.
#include <cmath>

#include "core/formats/common/python.h"
#include "core/formats/common/spellings.h"
#include "core/formats/script/builders/builders.h"
#include "core/formats/script/calls.h"
#include "core/formats/script/coercions.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::script {
namespace {

// A literal, or else a cast.
Meaning Construct(Context& context, Type type, const Operand& value) {
  const Type element = type.element();
  if (value.Is<std::string_view>() && IsFloat(element)) {
    return ToExpr(context, {ToFloat(context, value), value.at}, type);
  }
  if (value.Is<WideInt>() && (IsInteger(element) || element == Type::kBool) &&
      !python::Fits(*value.As<WideInt>(), element)) {
    return context.Fail(*value.at, kBadLiteral, "the integer does not fit ", Name(element));
  }
  return ToExpr(context, value, type);
}

Meaning BuildConstant(Context& context, const Arguments& arguments) {
  const auto [value, dtype] = arguments.Bind({"value", "dtype"}, 1);
  if (dtype.Is<None>()) return ToExpr(context, value);
  return Construct(context, ToType(context, dtype), value);
}

// Takes the two in either order. Unlike the generated builder, it rounds a bare float just once.
Meaning BuildCast(Context& context, const Arguments& arguments) {
  if (!arguments.positional().empty() && arguments.positional()[0].MayNameType()) {
    const auto [dtype, value] = arguments.Bind({"dtype", "value"}, 2);
    return ToExpr(context, value, ToType(context, dtype));
  }
  const bool says_x = !arguments.named().empty() && (arguments.named().front().at->text == "x" ||
                                                     arguments.named().back().at->text == "x");
  const auto [value, dtype] = arguments.Bind({says_x ? "x" : "value", "dtype"}, 2);
  return ToExpr(context, value, ToType(context, dtype));
}

Type ToNumberType(Context& context, const Arguments& arguments) {
  const Operand dtype = arguments.Bind({"dtype"}, 1)[0];
  const Type type = ToType(context, dtype);
  if (!type.is_pointer()) return type;
  context.FailExpecting("the type of a number", dtype);
  return Type::kFloat32;
}

template <Value (*kExtreme)(Type)>
Meaning BuildExtreme(Context& context, const Arguments& arguments) {
  const Type type = ToNumberType(context, arguments);
  return Broadcast(MakeConstant(context.store, kExtreme(type.element())), type.lanes());
}

Meaning BuildInfinity(Context& context, const Arguments& arguments) {
  const Type type = ToNumberType(context, arguments);
  if (!IsFloat(type.element()) || !Info(type).has_infinity) {
    return context.Fail(arguments.call(), kBadArgument, Name(type), " has no infinity");
  }
  return ToExpr(context, {double{INFINITY}, &arguments.call()}, type);
}

// T.Let(body, where={symbol: value}), in which the value is substituted.
Meaning BuildLetExpression(Context& context, const Arguments& arguments) {
  const auto [body, where] = arguments.Bind({"expr", "where"}, 2);
  const List* dict = where.As<List>();
  const Var var = where.IsDict() && dict->size == 2 ? dict->items()[0].NodeOf<Var>() : Node();
  if (!var) return context.FailExpecting("a dict from one symbol to its value", where);
  const Expr expr = ToExpr(context, body), value = ToExpr(context, dict->items()[1], var.type());
  if (value.has_effect()) {
    return context.Fail(*where.at, kMisplacedEffect,
                        "a call or an atomic cannot be the value of T.Let; give it a name first");
  }
  if (!context.Spend(arguments.call(), expr.tree_size())) return Poison();
  return SubstituteInExpression(expr, {{var, value}});
}

// T.call_intrin(dtype, "tirx.exp", x).
Meaning BuildIntrinsicCall(Context& context, const Arguments& arguments) {
  Operands operands(arguments.positional().begin(), arguments.positional().end());
  const size_t position = arguments.named().empty() ? 1 : 0;
  if (operands.size() <= position) {
    return context.Fail(arguments.call(), kArgumentCount, "call_intrin needs a dtype and a name");
  }
  const Operand given = operands[position];
  const std::string_view qualified = ToString(context, given);
  const std::string_view name = qualified.substr(qualified.find('.') + 1);
  const std::optional<Op> op = FindOperator(name);
  if (!op) {
    Suggestion suggestion(name);
    for (const OperatorInfo& info : Operators()) suggestion.Consider(info.name);
    return context.Fail(*given.at, kUnknownAttribute, "there is no operator '", qualified, "'",
                        suggestion.Text());
  }
  operands.erase(operands.begin() + static_cast<ptrdiff_t>(position));
  const size_t positional = operands.size();
  operands.insert(operands.end(), arguments.named().begin(), arguments.named().end());
  return CallOperator(context, *op, Arguments(context, arguments.call(), operands, positional));
}

// The generated builder would take a slice for a vector.
Meaning BuildAddress(Context& context, const Arguments& arguments) {
  const Operand place = arguments.Bind({"element"}, 1)[0];
  if (!place.Is<Node>()) return context.FailExpecting("an element of a buffer", place);
  return context.Checked(*place.at, kBadArgument,
                         BuildCall(context.store, Op::kAddressOf, {*place.As<Node>()}));
}

// One variable serves all the functions that name it, each of which binds it for itself.
Meaning DeclareSymbol(Context& context, const Operand& name, Type type) {
  return context.MakeAlias({context.MakeSymbol(ToString(context, name), type), name.at});
}

Meaning BuildTypeVar(Context& context, const Arguments& arguments) {
  return DeclareSymbol(context, arguments.Bind({"name", "bound"}, 1)[0], Type::kInt64);
}

Meaning BuildDynamic(Context& context, const Arguments& arguments) {
  const auto [name, dtype] = arguments.Bind({"name", "dtype"}, 1);
  return DeclareSymbol(context, name, dtype.Is<None>() ? Type::kInt32 : ToType(context, dtype));
}

Meaning BuildVar(Context& context, const Arguments& arguments) {
  return NewSymbol{ToType(context, arguments.Bind({"dtype", "name"}, 1)[0])};
}

Meaning BuildAlias(Context& context, const Arguments& arguments) {
  return context.MakeAlias(arguments.Bind({"value"}, 1)[0]);
}

Meaning BuildRange(Context& context, const Arguments& arguments) {
  return context.MakeList(arguments.call(), arguments.Bind({"begin", "end"}, 2));
}

using enum Namespace;
using enum Builder::Needs;

constexpr Builder kBuilders[] = {
    {kT, "const", BuildConstant},
    {kT, "Cast", BuildCast, kNothing, "cast IntImm FloatImm"},
    {kMethod, "astype", BuildCast},
    {kT, "min_value", BuildExtreme<Value::Lowest>},
    {kT, "max_value", BuildExtreme<Value::Highest>},
    {kT, "infinity", BuildInfinity},
    {kT, "Let", BuildLetExpression},
    {kT, "call_intrin", BuildIntrinsicCall},
    {kT, "address_of", BuildAddress},
    {kPython, "TypeVar", BuildTypeVar},
    {kTyping, "TypeVar", BuildTypeVar},
    {kT, "dynamic", BuildDynamic, kNothing, "Var SizeVar"},
    {kT, "var", BuildVar},
    // Kiln knows an intrinsic by its name.
    {kT, "meta_var", BuildAlias, kNothing, "StringImm llvm_lookup_intrinsic_id"},
    {kI, "meta_var", BuildAlias},
    {kT, "Range", BuildRange},
    // The request names the target, and a `def` its function.
    {kT, "target", BuildNothing, kNothing, "func_name hint preflattened_buffer"},
    {kI, "module_attrs", BuildNothing},
};

}  // namespace

std::span<const Builder> ValueBuilders() { return kBuilders; }

Meaning CallType(Context& context, Type type, const Arguments& arguments) {
  if (type == kHandleType) {
    const Operand dtype = arguments.Bind({"dtype", "storage_scope", "is_size_var"}, 0)[0];
    return ToTypeOrVoid(context, dtype).Pointer();
  }
  const Operand value = arguments.Bind({"expr", "is_size_var"}, 0)[0];
  return value.Is<None>() ? NewSymbol{type} : Construct(context, type, value);
}

}  // namespace kiln::script
