#include "core/formats/script/coercions.h"

#include <algorithm>
#include <utility>

#include "core/formats/common/python.h"
#include "core/formats/common/spellings.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::script {
namespace {

Expr StandIn(Context& context, Type type = Type::kInt32) {
  if (!type.is_pointer()) return MakeInt(context.store, 0, type);
  return MakeVar(context.store, "", type);
}

// Null for what an annotation cannot hold, and Kiln has no use for.
Node ToDatum(Context& context, const Operand& operand) {
  if (!context.Spend(*operand.at, 1) || operand.Is<None>() || operand.NodeOf<Buffer>()) return {};
  if (operand.Is<Type>()) return String::Make(context.store, {.value = Name(*operand.As<Type>())});
  if (operand.Is<std::string_view>()) {
    return String::Make(context.store, {.value = ToString(context, operand)});
  }
  // A bare float keeps its 64 bits, as in TVM.
  if (!operand.Is<List>()) return ToTerm(context, operand).node;
  if (operand.IsDict())
    return Tuple::Make(context.store, {.items = ToAnnotations(context, operand)});
  Nodes items;
  for (const Operand& item : ItemsOf(operand)) {
    if (const Node datum = ToDatum(context, item)) items.push_back(datum);
  }
  return Tuple::Make(context.store, {.items = std::move(items)});
}

}  // namespace

Term ToTerm(Context& context, const Operand& operand) {
  if (const Expr expr = operand.NodeOf<AnyExpr>(); expr && expr.type() != Type::kVoid) {
    if (!expr.type().is_pointer()) return {expr};
    const auto handle = context.place.function->handles.find(expr);
    const bool is_matched = handle != context.place.function->handles.end() && handle->second;
    return {is_matched ? MakeStorage(handle->second) : expr};
  }
  if (const WideInt* number = operand.As<WideInt>()) {
    if (!python::Fits(*number, python::LiteralType(*number))) {
      context.Fail(*operand.at, kBadLiteral, "the integer does not fit 64 bits");
    }
    return Term::BareInteger(context.store, *number);
  }
  if (const double* number = operand.As<double>()) return Term::BareFloat(context.store, *number);
  if (const bool* truth = operand.As<bool>()) return {MakeBool(context.store, *truth), true};
  if (const Load load = AsLoad(AsValue(operand))) return {load};
  if (operand.NodeOf<Region>()) {
    context.Fail(*operand.at, kTypeMismatch,
                 "a region is a value only if its last index alone is a slice, of a constant "
                 "length from 1 to ",
                 kMaxLanes);
  }
  if (operand.NodeOf<Buffer>()) {
    context.Fail(*operand.at, kTypeMismatch, "expected a number, not ", Describe(operand),
                 ": a kernel loads and stores its elements, one by one");
  }
  context.FailExpecting("a number", operand);
  return {StandIn(context)};
}

Expr ToExpr(Context& context, const Operand& operand) { return ToTerm(context, operand).Alone(); }

Expr ToExpr(Context& context, const Operand& operand, Type type) {
  if (const WideInt* number = operand.As<WideInt>(); number != nullptr && IsFloat(type.element())) {
    return MakeNumber(context.store, *number, type);
  }
  const absl::StatusOr<Expr> converted = BuildConversion(type, ToTerm(context, operand).node);
  if (converted.ok()) return *converted;
  context.Fail(*operand.at, kTypeMismatch, converted.status().message());
  return StandIn(context, type);
}

Expr ToInteger(Context& context, const Operand& operand, std::string_view what) {
  const Expr expr = ToExpr(context, operand);
  if (IsInteger(expr.type())) return expr;
  context.Fail(*operand.at, kIndexType, what, " must be an integer, not ", Name(expr.type()));
  return StandIn(context);
}

Expr ToCondition(Context& context, const Operand& operand) {
  const Expr expr = ToTerm(context, operand).node;
  if (IsScalar(expr.type())) return AsCondition(expr);
  context.Fail(*operand.at, kTypeMismatch, "a condition must be one bool, not ", Name(expr.type()));
  return StandIn(context, Type::kBool);
}

Expr ToPointer(Context& context, const Operand& operand) {
  if (const Buffer buffer = operand.NodeOf<Buffer>()) return MakeStorage(buffer);
  const Expr expr = operand.NodeOf<AnyExpr>();
  if (expr && expr.type().is_pointer()) return ToExpr(context, operand);
  context.FailExpecting("a pointer, such as A.data", operand);
  return StandIn(context, kHandleType);
}

Operand AsValue(const Operand& operand) {
  const Node buffer = operand.NodeOf<Buffer>();
  return buffer ? Operand{ElementIfLone(buffer), operand.at, operand.is_alias} : operand;
}

Load AsLoad(const Operand& operand) {
  const Region region = operand.NodeOf<Region>();
  if (!region || region.ranges().empty()) return operand.NodeOf<Load>();
  Nodes indices;
  int64_t lanes = 1;
  for (const Range range : region.ranges()) {
    if (std::exchange(lanes, ConstantInt(range.extent()).value_or(0)) != 1) return {};
    indices.push_back(range.begin());
  }
  if (lanes < 1 || lanes > kMaxLanes / region.buffer().type().lanes()) return {};
  Expr& last = indices.back();
  last = *BuildCall(last.store(), Op::kRamp, {last, Like(last, 1), MakeInt(last.store(), lanes)});
  return MakeLoad(region.buffer(), std::move(indices));
}

Operand Folded(Context& context, const Operand& operand) {
  const Expr expr = operand.NodeOf<AnyExpr>();
  if (!expr || expr.has_load() || expr.Contains(Kind::kVar)) return operand;
  const Expr folded = context.Spend(*operand.at, expr.tree_size()) ? FoldToConstant(expr) : Expr();
  if (!folded) return operand;
  const Value value = ValueOf(folded);
  if (IsFloat(value.type)) return {value.AsDouble(), operand.at};
  return {value.type == Type::kBool ? Meaning(value.bits != 0) : value.AsInt(), operand.at};
}

int64_t ToCount(Context& context, const Operand& operand) {
  const Operand folded = Folded(context, operand);
  if (const WideInt* number = folded.As<WideInt>()) {
    return static_cast<int64_t>(std::clamp<WideInt>(*number, -INT64_MAX, INT64_MAX));
  }
  context.FailExpecting("a constant integer", operand,
                        folded.NodeOf<AnyExpr>() ? kNotConstant : kTypeMismatch);
  return 0;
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
  return text != nullptr && context.Spend(*operand.at, text->size() / 32) ? *text : "";
}

std::optional<Type> FindType(std::string_view name) {
  if (const std::optional<Type> type = ParseType(name)) return type;
  for (const TypeInfo& info : kTypes) {
    // "bf16" for "bfloat16", "u8" for "uint8".
    const size_t width = info.name.find_first_of("123456789");
    if (width == std::string_view::npos) continue;
    const std::string_view word = info.name.substr(0, width), bits = info.name.substr(width);
    const std::string_view initials = word.substr(0, word == "bfloat" ? 2 : 1);
    if ((name == word && bits == "32") ||
        (name.starts_with(initials) && name.substr(initials.size()) == bits)) {
      return info.type;
    }
  }
  return std::nullopt;
}

Type ToType(Context& context, const Operand& operand) {
  if (const Type* type = operand.As<Type>()) return *type;
  if (const NewSymbol* symbol = operand.As<NewSymbol>()) return symbol->type;
  if (operand.Is<std::string_view>()) {
    const std::string_view name = ToString(context, operand);
    if (const std::optional<Type> type = FindType(name)) return *type;
    if (context.Wants(*operand.at)) context.Fail(*operand.at, kUnknownDtype, WhyNotAType(name));
  }
  context.FailExpecting("a dtype, such as \"float32\"", operand);
  return Type::kInt32;
}

Type ToTypeOrVoid(Context& context, const Operand& operand) {
  const auto* name = operand.As<std::string_view>();
  const bool is_void =
      operand.Is<None>() || (name != nullptr && (name->empty() || *name == "void"));
  return is_void ? Type::kVoid : ToType(context, operand);
}

Range ToRange(Context& context, const Operand& start, const Operand& stop) {
  constexpr std::string_view kWhat = "a bound of a range";
  const Expr begin = start.Is<None>() ? Expr() : ToInteger(context, start, kWhat);
  const absl::StatusOr<Range> range = RangeBetween(begin, ToInteger(context, stop, kWhat));
  if (range.ok()) return *range;
  context.Fail(*stop.at, kBadLoop, range.status().message());
  return PointRange(StandIn(context));
}

Range ToRange(Context& context, const Operand& domain) {
  const std::span<const Operand> bounds = ItemsOf(domain);
  return bounds.size() == 2 ? ToRange(context, bounds[0], bounds[1]) : ToRange(context, {}, domain);
}

Region ToRegion(Context& context, const Operand& operand) {
  const Region region = operand.Is<Node>() ? AsRegion(*operand.As<Node>()) : Region();
  if (!region) {
    context.FailExpecting("a region of a buffer", operand);
    return {};
  }
  const Expr last = region.ranges().empty() ? Expr() : Range(region.ranges().back()).begin();
  if (!last || !last.type().is_vector()) return region;
  const Call ramp = AsCall(last, Op::kRamp);
  if (!ramp || ConstantInt(ramp.args()[1]) != 1) {
    context.Fail(*operand.at, kIndexType, "a region cannot have a step, or a vector as an index");
    return {};
  }
  Region::Fields fields = region.fields();
  fields.ranges.back() =
      Range::Make(context.store, {.begin = ramp.args()[0], .extent = ramp.args()[2]});
  return region.With(fields);
}

Expr SubstituteInExpression(Expr expr, const NodeMap<Node>& values) {
  if (!expr || values.empty()) return expr;
  const auto replace = [&](Node node) {
    if (const auto found = values.find(node); found != values.end()) return found->second;
    return node.Is<Buffer>() || node.Is<Function>() ? node : Node();
  };
  return Rewrite(expr, replace, [](Node node) { return node; });
}

Meaning ToTuple(Context& context, const Syntax& at, std::span<const Node> nodes) {
  Operands items;
  for (const Node node : nodes) items.push_back({node, &at});
  return context.MakeList(at, items);
}

Operand OneOrTuple(Context& context, const Syntax& at, std::span<const Operand> items) {
  return items.size() == 1 ? items[0] : Operand{context.MakeList(at, items), &at};
}

Annotation ToAnnotation(Context& context, const Operand& key, const Operand& value) {
  const std::string_view name = ToString(context, key);
  const Node datum = ToDatum(context, value);
  return datum ? Annotation::Make(context.store, {.key = name, .value = datum}) : Annotation();
}

Nodes ToAnnotations(Context& context, const Operand& dict) {
  if (!dict.IsDict()) {
    if (!dict.Is<None>()) context.FailExpecting("a dict", dict);
    return {};
  }
  const std::span<const Operand> items = dict.As<List>()->items();
  Nodes annotations;
  for (size_t i = 0; i < items.size(); i += 2) {
    const Annotation annotation = ToAnnotation(context, items[i], items[i + 1]);
    if (annotation) annotations.push_back(annotation);
  }
  return annotations;
}

}  // namespace kiln::script
