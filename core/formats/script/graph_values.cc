#include "core/formats/script/graph_values.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "core/formats/common/spellings.h"
#include "core/formats/graph/refusals.h"
#include "core/formats/script/builders/builders.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/members.h"
#include "core/ir/builder.h"

namespace kiln::script {
namespace {

constexpr std::string_view kGraphModules[] = {"nn", "image",  "vision",  "grad",   "ccl",
                                              "vm", "memory", "builtin", "inspect"};

constexpr std::pair<std::string_view, std::string_view> kTensorOperators[] = {
    {"+", "add"},         {"-", "subtract"},     {"*", "multiply"},       {"/", "divide"},
    {"%", "mod"},         {"**", "power"},       {"//", "floor_divide"},  {"<", "less"},
    {">", "greater"},     {"<=", "less_equal"},  {">=", "greater_equal"}, {"==", "equal"},
    {"!=", "not_equal"},  {"&", "bitwise_and"},  {"|", "bitwise_or"},     {"^", "bitwise_xor"},
    {"<<", "left_shift"}, {">>", "right_shift"}, {"~", "bitwise_not"},    {"not", "logical_not"}};

}  // namespace

Node ToGraphValue(Context& context, const Operand& operand) {
  if (const Tensor* tensor = operand.As<Tensor>()) {
    if (!tensor->distribution) return tensor->node;
    return context.place.program->Place("weight", tensor->node, tensor->distribution,
                                        /*is_hint=*/true);
  }
  if (operand.Is<std::string_view>()) {
    return String::Make(context.store, {.value = ToString(context, operand)});
  }
  if (operand.IsSequence()) {
    if (!context.Spend(*operand.at, operand.As<List>()->size)) return {};
    Nodes items;
    for (const Operand& item : ItemsOf(operand)) {
      if (!items.emplace_back(ToGraphValue(context, item))) return {};
    }
    return Tuple::Make(context.store, {.items = std::move(items)});
  }
  if (operand.Is<Definition*>()) context.Fail(*operand.at, kUnsupported, kWhyNotClosure);
  if (!operand.IsBareNumber() && !operand.NodeOf<AnyExpr>()) {
    context.FailExpecting("a tensor, a number, a shape or a tuple", operand);
  }
  const Expr scalar = ToTerm(context, operand).node;
  if (context.failed()) return {};
  return operand.Is<WideInt>() && scalar.type() == Type::kInt32 ? Convert(Type::kInt64, scalar)
                                                                : scalar;
}

Meaning FromGraphValue(Context& context, const Syntax& at, Node value) {
  if (!value) return FailAsDraft(context, at);
  if (value.Is<AnyExpr>()) return value;
  if (value.Is<String>()) return String(value).value();
  if (!value.Is<Tuple>()) return Tensor{value};
  Operands items;
  for (const Node item : value.children())
    items.push_back({FromGraphValue(context, at, item), &at});
  return context.MakeList(at, items);
}

Poison FailAsDraft(Context& context, const Syntax& at) {
  const std::optional<Violation> mistake = context.place.program->TakeMistake();
  return mistake ? context.Fail(at, mistake->code, mistake->message) : context.FailSilently();
}

GraphType ToTupleType(Context& context, std::span<const Operand> items) {
  GraphType tuple = {.form = GraphType::kTuple};
  for (const Operand& item : items) {
    const absl::Status added = tuple.Append(ToGraphType(context, item));
    if (!added.ok()) context.Fail(*item.at, kLimit, added.message());
    if (context.failed()) return {};
  }
  return tuple;
}

GraphType ToGraphType(Context& context, const Operand& operand) {
  if (const auto* type = operand.As<const GraphType*>()) {
    const size_t sizes = (*type)->sizes ? (*type)->sizes->size() : 0;
    return context.Spend(*operand.at, (*type)->tree_size + sizes) ? **type : GraphType();
  }
  if (operand.IsSequence()) return ToTupleType(context, ItemsOf(operand));
  if (operand.Is<None>()) return {};
  if (operand.Is<Type>() || operand.Is<NewSymbol>() || operand.Is<LetType>()) {
    const Type dtype =
        operand.Is<LetType>() ? operand.As<LetType>()->type : ToType(context, operand);
    if (IsScalar(dtype)) return {.form = GraphType::kScalar, .dtype = dtype, .sizes = Nodes(1)};
    if (operand.Is<LetType>()) return {};
  }
  // R.Tensor alone says what R.Tensor() does.
  const auto* builder = operand.As<const Builder*>();
  if (builder != nullptr && absl::c_any_of(GraphTypeBuilders(), [&](const Builder& known) {
        return &known == *builder;
      })) {
    const Meaning plain = (*builder)->build(context, Arguments(context, *operand.at, {}, 0));
    return ToGraphType(context, {plain, operand.at});
  }
  context.FailExpecting("R.Tensor(shape, dtype), R.Shape, R.Tuple or a scalar type", operand);
  return {};
}

Meaning ExtendGraphName(Context& context, const Syntax& attribute, std::string_view path) {
  const std::string_view name = attribute.text;
  if (path.empty() && absl::c_linear_search(kGraphModules, name)) return GraphModule{name};
  if (!context.Wants(attribute)) return context.FailSilently();
  if (!path.empty()) {
    return context.Fail(attribute, kUnsupported,
                        WhyNotGraphOperator(absl::StrCat(path, ".", name)));
  }
  // TVM's operators are many, and a short name is near to some of them.
  constexpr size_t kDistinctLength = 6;
  Suggestion suggestion(name);
  ForEachMember(Namespace::kR, [&](std::string_view known) {
    if (known.size() >= kDistinctLength) suggestion.Consider(known);
  });
  if (const std::string hint = suggestion.Text(); !hint.empty()) {
    return context.Fail(attribute, kUnknownAttribute, "'", attribute[0].text, ".", name,
                        "' is not defined", hint);
  }
  return context.Fail(attribute, kUnsupported, WhyNotGraphOperator(name));
}

std::optional<Meaning> AttributeOfTensor(Context& context, const Syntax& attribute, Tensor tensor) {
  const Buffer buffer =
      tensor.node.Is<Weight>() ? Weight(tensor.node).buffer() : Buffer(tensor.node);
  const std::string_view name = attribute.text;
  if (name == "shape") return ToTuple(context, attribute, buffer.shape());
  if (name == "ndim") return WideInt{buffer.shape().size()};
  if (name == "dtype") return context.MakeText(attribute, Name(buffer.type()));
  if (name == "astype") return context.Fail(attribute, kUnsupported, WhyNotGraphOperator(name));
  if (name == "ty" || name == "struct_info") return tensor;
  return std::nullopt;
}

Meaning SubscriptTensor(Context& context, const Syntax& subscript, Tensor tensor) {
  if (context.place.program == nullptr) {
    return context.Fail(subscript, kMisplacedStatement, "only a graph function can index a tensor");
  }
  Operands items;
  ElaborateItems(context, subscript.children.subspan(1), items);
  const Operand indices = items.size() == 1 && items[0].IsSequence()
                              ? items[0]
                              : Operand{context.MakeList(subscript, items), &subscript};
  return FromGraphValue(context, subscript,
                        context.place.program->Fetch(context.NameFor(subscript, "element"),
                                                     tensor.node, ToGraphValue(context, indices)));
}

Poison RefuseTensorArithmetic(Context& context, const Syntax& at) {
  std::string_view name = at.text;
  for (const auto& [symbol, spelled] : kTensorOperators) {
    if (symbol == at.text) name = spelled;
  }
  if (at.form == Form::kUnary && at.text == "-") name = "negative";
  return context.Fail(at, kUnsupported, WhyNotGraphOperator(name));
}

}  // namespace kiln::script
