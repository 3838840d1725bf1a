#include "core/formats/script/coercions.h"

#include "core/formats/python.h"
#include "core/ir/builder.h"

namespace kiln::script {
namespace {

// TVM prints a range as `start:start + extent`, which this undoes.
Expr ExtentBetween(Context& context, const Syntax& at, Expr start, Expr stop) {
  if (ConstantInt(start) == 0) return stop;
  if (start == stop) return Like(start, 0);
  if (const Call sum = AsCall(stop, Op::kAdd)) {
    if (sum.args()[0] == start) return sum.args()[1];
    if (sum.args()[1] == start) return sum.args()[0];
  }
  if (!start.Is<Constant>() || !stop.Is<Constant>()) return stop - start;
  const WideInt extent = ValueOf(stop).AsInt() - ValueOf(start).AsInt();
  if (python::Fits(extent, stop.type())) {
    return MakeConstant(context.store, Value::FromInt(stop.type(), extent));
  }
  if (extent > 0) context.Fail(at, "the length of this range does not fit ", Name(stop.type()));
  return Like(stop, 0);
}

// Null for what an annotation cannot hold, and Kiln has no use for.
Node ToDatum(Context& context, const Operand& operand) {
  context.Spend(*operand.at, 1);
  if (operand.Is<None>() || operand.NodeOf<Buffer>()) return {};
  if (operand.Is<std::string_view>()) {
    return String::Make(context.store, {.value = ToString(context, operand)});
  }
  // Python's float, which TVM keeps as it is.
  if (operand.Is<double>()) return ToExpr(context, operand, Type::kFloat64);
  const List* list = operand.As<List>();
  if (list == nullptr || context.failed()) return ToExpr(context, operand);
  if (list->is_dict) return Tuple::Make(context.store, {.items = ToAnnotations(context, operand)});
  Nodes items;
  for (const Operand& item : list->items()) {
    if (const Node datum = ToDatum(context, item)) items.push_back(datum);
  }
  return Tuple::Make(context.store, {.items = std::move(items)});
}

}  // namespace

Expr ToExpr(Context& context, const Operand& operand) {
  if (const Expr expr = operand.NodeOf<AnyExpr>()) return expr;
  if (const WideInt* number = operand.As<WideInt>()) {
    const Type type = python::LiteralType(*number);
    if (!python::Fits(*number, type)) context.Fail(*operand.at, "the integer does not fit 64 bits");
    return MakeConstant(context.store, Value::FromInt(type, *number));
  }
  if (operand.Is<double>()) return ToExpr(context, operand, Type::kFloat32);
  if (const bool* truth = operand.As<bool>()) return MakeBool(context.store, *truth);
  context.FailExpecting("a number", operand);
  return MakeInt(context.store, 0, Type::kInt32);
}

Expr ToExpr(Context& context, const Operand& operand, Type type) {
  if (const double* number = operand.As<double>()) {
    return MakeConstant(context.store, Value::FromDouble(type, *number));
  }
  if (const WideInt* number = operand.As<WideInt>(); number != nullptr && IsFloat(type)) {
    return MakeConstant(context.store, Value::FromInt(type, *number));
  }
  return Convert(type, ToExpr(context, operand));
}

Expr ToInteger(Context& context, const Operand& operand, std::string_view what) {
  const Expr expr = ToExpr(context, operand);
  if (IsInteger(expr.type())) return expr;
  context.Fail(*operand.at, what, " must be an integer, not ", Name(expr.type()));
  return MakeInt(context.store, 0, Type::kInt32);
}

Expr ToCondition(Context& context, const Operand& operand) {
  const Expr expr = ToExpr(context, operand);
  if (expr.Is<Constant>()) return Convert(Type::kBool, expr);
  return expr.type() == Type::kBool ? expr : Ne(expr, 0);
}

bool ToBool(Context& context, const Operand& operand) {
  if (const bool* truth = operand.As<bool>()) return *truth;
  context.FailExpecting("True or False", operand);
  return false;
}

std::string_view ToString(Context& context, const Operand& operand) {
  const auto* text = operand.As<std::string_view>();
  if (text == nullptr) context.FailExpecting("a string", operand);
  // A long constant is hashed and copied at each of its uses.
  context.Spend(*operand.at, text == nullptr ? 0 : text->size() / 32);
  return context.failed() ? "" : *text;
}

Type ToType(Context& context, const Operand& operand) {
  if (const Type* type = operand.As<Type>()) return *type;
  if (const auto* name = operand.As<std::string_view>()) {
    if (const std::optional<Type> type = ParseType(*name)) return *type;
    context.Fail(*operand.at, WhyNotAType(*name));
  }
  context.FailExpecting("a dtype", operand);
  return Type::kInt32;
}

std::span<const Operand> ItemsOf(const Operand& operand) {
  const List* list = operand.As<List>();
  return list != nullptr && !list->is_dict ? list->items() : std::span(&operand, 1);
}

Range ToRange(Context& context, const Operand& start, const Operand& stop) {
  constexpr std::string_view kWhat = "a bound of a range";
  const Expr end = ToInteger(context, stop, kWhat);
  const Expr begin = start.Is<None>() ? Like(end, 0) : ToInteger(context, start, kWhat);
  const Type type = Promote(begin.type(), end.type());
  const Expr extent = ExtentBetween(context, *stop.at, Convert(type, begin), Convert(type, end));
  return Range::Make(context.store, {.begin = Convert(type, begin), .extent = extent});
}

Range ToRange(Context& context, const Operand& domain) {
  const std::span<const Operand> bounds = ItemsOf(domain);
  return bounds.size() == 2 ? ToRange(context, bounds[0], bounds[1]) : ToRange(context, {}, domain);
}

Range PointRange(Expr index) {
  Store& store = index.store();
  return Range::Make(store, {.begin = index, .extent = MakeInt(store, 1, Type::kInt32)});
}

Region ToRegion(Context& context, const Operand& operand) {
  if (const Node region = operand.NodeOf<Region>()) return region;
  Store& store = context.store;
  Region::Fields fields;
  if (const Load element = operand.NodeOf<Load>()) {
    fields.buffer = element.buffer();
    for (const Expr index : element.indices()) fields.ranges.push_back(PointRange(index));
  } else if (const Buffer buffer = operand.NodeOf<Buffer>()) {
    fields.buffer = buffer;
    for (const Expr extent : buffer.shape()) {
      fields.ranges.push_back(Range::Make(store, {.begin = Like(extent, 0), .extent = extent}));
    }
  } else {
    context.FailExpecting("a region of a buffer", operand);
  }
  return Region::Make(store, fields);
}

Annotation ToAnnotation(Context& context, const Operand& key, const Operand& value) {
  const std::string_view name = ToString(context, key);
  const Node datum = ToDatum(context, value);
  return datum ? Annotation::Make(context.store, {.key = name, .value = datum}) : Annotation();
}

Nodes ToAnnotations(Context& context, const Operand& dict) {
  const List* list = dict.As<List>();
  if (list == nullptr || !list->is_dict) {
    if (!dict.Is<None>()) context.FailExpecting("a dict", dict);
    return {};
  }
  Nodes annotations;
  for (size_t i = 0; i < list->size; i += 2) {
    const Annotation annotation = ToAnnotation(context, list->items()[i], list->items()[i + 1]);
    if (annotation) annotations.push_back(annotation);
  }
  return annotations;
}

}  // namespace kiln::script
