#include "core/formats/json/expressions.h"

#include <ranges>

#include "absl/strings/strip.h"
#include "core/formats/common/python.h"
#include "core/formats/common/terms.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::json {
namespace {

bool IsName(Object object) { return object.kind() == "Var" || object.kind() == "Buffer"; }

// Of a node such as prim.Add, which is the script's T.Add.
std::optional<Op> OperatorOf(Object object) {
  const std::optional<Op> op = FindOperator(object.kind());
  return op && Info(*op).presence == Presence::kNode ? op : std::nullopt;
}

// The fields in which such a node holds its operands.
std::vector<std::string_view> OperandKeys(Op op) {
  switch (op) {
    case Op::kCast:
      return {"value"};
    case Op::kSelect:
      return {"condition", "true_value", "false_value"};
    case Op::kRamp:
      return {"base", "stride", "lanes"};
    case Op::kBroadcast:
      return {"value", "lanes"};
    case Op::kShuffle:
      return {"vectors", "indices"};
    default:
      if (Info(op).signature.Admits(1)) return {"a"};
      return {"a", "b"};
  }
}

bool IsBinary(Object object) { return object.Has("b") && OperatorOf(object); }

}  // namespace

void RefuseNode(Object object, std::string_view what) {
  object.Fail("expected ", what, ", as TVM 0.25 or 0.27 writes it");
}

Expr ExpressionReader::StandIn() { return MakeInt(store_, 0, Type::kInt32); }

Node ExpressionReader::OrStandIn(Object object, const absl::StatusOr<Node>& built) {
  if (built.ok()) return *built;
  object.Fail(built.status().message());
  return StandIn();
}

Node ExpressionReader::Build(Object object, Op op, Nodes args, Type given) {
  const OperatorSignature& signature = Info(op).signature;
  for (size_t i = 0; i < args.size() && signature.Admits(args.size()); ++i) {
    const bool is_condition = signature.ParameterOf(i, args.size()).takes == Takes::kCondition;
    if (is_condition) args[i] = AsCondition(args[i]);
  }
  return OrStandIn(object, BuildCall(store_, op, std::move(args), given));
}

// Loops over first operands, since a flat sum is as deep as it is long.
Expr ExpressionReader::ReadExpr(Object object) {
  const Scope scope(*this, object);
  std::vector<Object> spine;
  for (; IsBinary(object) && !known_.contains(object.index()); object = object["a"]) {
    spine.push_back(object);
  }
  const auto found = known_.find(object.index());
  Expr expr = found != known_.end() ? found->second : ReadOperand(object);
  if (!expr.Is<AnyExpr>()) {
    RefuseNode(object, "an expression");
    expr = StandIn();
  }
  known_[object.index()] = expr;
  for (const Object link : std::views::reverse(spine)) {
    expr = Build(link, *OperatorOf(link), {expr, ReadExpr(link["b"])});
    known_[link.index()] = expr;
  }
  return expr;
}

Nodes ExpressionReader::ReadExprs(Object array) {
  Nodes exprs;
  for (const Object item : array.Items()) exprs.push_back(ReadExpr(item));
  return exprs;
}

Expr ExpressionReader::ReadAs(Type type, Object object) {
  return OrStandIn(object, BuildConversion(type, ReadExpr(object)));
}

// Gives whatever is there, or null.
Node ExpressionReader::ReadOperand(Object object) {
  const std::string_view kind = object.kind();
  if (kind == "IntImm" || kind == "FloatImm") return ReadConstant(object);
  if (kind == "Var" || kind == "expr.DataflowVar") return Lookup(object);
  if (kind == "TensorLoad" || kind == "BufferLoad") return ReadLoad(object);
  if (kind == "Call") return ReadCall(object);
  if (kind == "Let") return ReadLet(object);
  const std::optional<Op> op = OperatorOf(object);
  if (!op) return {};
  Nodes args;
  for (const std::string_view key : OperandKeys(*op)) args.push_back(ReadArgument(object[key]));
  return Build(object, *op, std::move(args), op == Op::kCast ? TypeOf(object) : Type::kVoid);
}

Node ExpressionReader::ReadArgument(Object object) {
  const std::string_view kind = object.kind();
  if (IsName(object)) return Lookup(object);
  if (kind == "StringImm") return ReadDatum(object);
  if (kind == "Array") return Tuple::Make(store_, {.items = ReadExprs(object)});
  if (kind != "TensorRegion" && kind != "BufferRegion") return ReadExpr(object);
  return ReadRegion(object);
}

Expr ExpressionReader::ReadConstant(Object object) {
  const Type type = TypeOf(object);
  if (!IsScalar(type)) {
    object.Fail("a constant cannot be ", Name(type));
    return StandIn();
  }
  if (object.kind() == "FloatImm") {
    return MakeConstant(store_, Value::FromDouble(type, object.Float("value")));
  }
  const WideInt number = object.Has("ty") ? object["value"].AsInteger() : object.Integer("value");
  if (IsFloat(type) || !python::Fits(number, type)) {
    object.Fail("'value' does not fit ", Name(type));
  }
  return MakeConstant(store_, Value::FromInt(type, number));
}

Expr ExpressionReader::ReadLoad(Object load) {
  const Buffer buffer = BufferOf(load);
  Nodes args = ReadExprs(load["indices"]);
  if (!load.Has("predicate") || load["predicate"].IsNone())
    return MakeLoad(buffer, std::move(args));
  args.insert(args.begin(), buffer);
  args.push_back(ReadExpr(load["predicate"]));
  return Build(load, Op::kMaskedLoad, std::move(args));
}

Nodes ExpressionReader::ReadArguments(Object call) {
  Nodes args;
  for (const Object arg : call["args"].Items()) args.push_back(ReadArgument(arg));
  return args;
}

Node ExpressionReader::ReadCall(Object call) {
  const Object callee = call["op"];
  if (callee.kind() == "GlobalVar") {
    const Scope scope(*this, call);
    const Function function = module_.read_callee(callee);
    return function ? OrStandIn(call, BuildInvoke(function, ReadArguments(call))) : StandIn();
  }
  if (callee.kind() != "Op") RefuseNode(callee, "an operator");
  // The operator is checked first: it says more than its operands would.
  const std::string_view name = callee.AsText();
  const std::optional<Op> op = FindOperator(Unqualified(name));
  if (std::string_view form = Unqualified(name); !op && absl::ConsumePrefix(&form, "ptx.")) {
    return ReadInstruction(call, form);
  }
  if (op == Op::kThreadAllReduce) return ReadAllReduce(call);
  if (!op || Info(*op).presence == Presence::kRefused) {
    call.FailUnsupported("Kiln does not support the operator '", name, "'", op ? ": " : "",
                         op ? Info(*op).refusal : "");
    return StandIn();
  }
  Nodes args = ReadArguments(call);
  // TVM also gives the space and the type, which follow from the rest.
  if (op == Op::kWaitUntil && args.size() == 7) args.erase(args.begin() + 4, args.begin() + 6);
  if ((op == Op::kCallLlvm || op == Op::kCallLlvmPure) && !args.empty() && args[0].Is<Constant>()) {
    call.FailUnsupported("the intrinsic is saved as a number that only TVM's own build of LLVM ",
                         "knows; send the script instead");
  }
  return Build(call, *op, std::move(args), TypeOf(call));
}

// The value stands in for the variable, which is sound unless an effect can tell.
Expr ExpressionReader::ReadLet(Object let) {
  const Scope scope(*this, let);
  const Object var = let["var"];
  const Expr value = ReadAs(TypeOf(var), let["value"]);
  Define(var, value);
  const Expr body = ReadExpr(let["body"]);
  if (value.has_effect() || (value.has_load() && body.has_effect())) {
    let.FailUnsupported("Kiln does not support a call or an atomic in a T.Let that reads memory; ",
                        "bind the value in a statement");
  }
  return body;
}

Range ExpressionReader::ReadRange(Object range) {
  range.Expect("ir.Range");
  return Range::Make(store_,
                     {.begin = ReadExpr(range["min"]), .extent = ReadExpr(range["extent"])});
}

Region ExpressionReader::ReadRegion(Object region) {
  Region::Fields fields = {.buffer = BufferOf(region)};
  for (const Object range : region["region"].Items()) fields.ranges.push_back(ReadRange(range));
  return Region::Make(store_, fields);
}

Node ExpressionReader::ReadDatum(Object object) {
  const Scope scope(*this, object);
  const std::string_view type = object.type();
  if (object.IsNone() || type == "target.Target") return {};
  if (IsName(object) && Lookup(object).Is<Buffer>()) return {};
  if (type == "bool") return MakeBool(store_, object.AsBool());
  if (type == "float") {
    return MakeConstant(store_, Value::FromDouble(Type::kFloat64, object.AsFloat()));
  }
  if (type == "int") {
    const WideInt number = object.AsInteger();
    return MakeConstant(store_, Value::FromInt(python::LiteralType(number), number));
  }
  if (type == "ffi.String") return String::Make(store_, {.value = object.AsText()});
  if (object.kind() == "StringImm") return ReadDatum(object.Get("value", "ffi.String"));
  if (type == "ffi.Map") return Tuple::Make(store_, {.items = ReadAnnotations(object)});
  if (type != "ffi.Array") return ReadExpr(object);
  Nodes items;
  for (const Object item : object.Items()) {
    if (const Node datum = ReadDatum(item)) items.push_back(datum);
  }
  return Tuple::Make(store_, {.items = std::move(items)});
}

Nodes ExpressionReader::ReadAnnotations(Object map) {
  Nodes annotations;
  for (const auto& [key, value] : map.Entries()) {
    if (const Node datum = ReadDatum(value)) {
      annotations.push_back(Annotation::Make(store_, {.key = key.AsText(), .value = datum}));
    }
  }
  return annotations;
}

}  // namespace kiln::json
