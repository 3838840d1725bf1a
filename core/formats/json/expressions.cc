#include "core/formats/json/expressions.h"

#include <algorithm>
#include <ranges>

#include "core/formats/python.h"
#include "core/formats/spellings.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/verifier.h"

namespace kiln::json {
namespace {

// A bracket, with an operator in it, is two levels; a statement with its sequence is up to three.
constexpr uint32_t kMaxDepth = 2 * kMaxBracketNesting + 3 * kMaxStatementNesting;

constexpr std::pair<std::string_view, std::string_view> kUnsupported[] = {
    {"prim.Ramp", "vector types"},
    {"prim.Broadcast", "vector types"},
    {"prim.Shuffle", "vector types"},
    {"ir.PointerType", "views and pointers"},
    {"tirx.DeclBuffer", "views and pointers"},
    {"ir.GlobalVar", "calls between functions"},
    {"tirx.Break", "'break'"},
    {"tirx.Continue", "'continue'"},
    {"tirx.Return", "'return'"},
    {"s_tir.MatchBufferRegion", "T.match_buffer on a sub-region"},
    {"tirx.ScopeIdDefStmt", "native GPU kernels"},
    {"tirx.TilePrimitiveCall", "tile primitives"},
    {"tirx.TileLayout", "layouts"},
    {"tirx.ComposeLayout", "layouts"},
    {"relax.expr.Function", "R.function, or any graph function of Relax"},
};

Type ReadType(Object type) {
  if (type.type() != "ir.PrimType") {
    RefuseNode(type, "a scalar type");
  } else if (const std::optional<Type> parsed = ParseType(type.Text("dtype"))) {
    return *parsed;
  } else {
    type.Fail(WhyNotAType(type.Text("dtype")));
  }
  return Type::kInt32;
}

// "prim.Add" and "tirx.exp" are the script's T.Add and T.exp.
std::string_view Unqualified(std::string_view name) { return name.substr(name.find('.') + 1); }

// The number of operands of a node such as prim.Add; 0 for any other.
size_t ArityOf(Object object) {
  if (!object.type().starts_with("prim.")) return 0;
  const std::optional<Op> op = FindOperator(Unqualified(object.type()));
  return op ? Info(*op).signature.parameters().size() : 0;
}

// Whether `product` is a times b, as TVM writes and folds it.
bool IsProduct(Expr product, Expr a, Expr b) {
  if (product.Is<Constant>() && ConstantInt(a) && ConstantInt(b)) {
    return ValueOf(product).AsInt() == WideInt{*ConstantInt(a)} * *ConstantInt(b);
  }
  if (ConstantInt(a) == 1 || ConstantInt(b) == 1) return product == (ConstantInt(a) == 1 ? b : a);
  const Call call = AsCall(product, Op::kMul);
  if (!call) return false;
  const Nodes factors = {Convert(call.type(), a), Convert(call.type(), b)};
  return std::ranges::is_permutation(call.args(), factors);
}

}  // namespace

void RefuseNode(Object object, std::string_view what) {
  for (const auto& [type, feature] : kUnsupported) {
    if (type == object.type()) object.Fail("Kiln does not support ", feature);
  }
  object.Fail("expected ", what, ", as TVM 0.27 writes it");
}

ExpressionReader::Scope::Scope(ExpressionReader& reader, Object object)
    : reader_(reader), outer_(reader.hidden_.size()) {
  if (++reader_.depth_ <= kMaxDepth) return;
  object.Fail("the source exceeds the limit of ", kMaxBracketNesting, " nested brackets or ",
              kMaxStatementNesting, " nested statements");
}

ExpressionReader::Scope::~Scope() {
  --reader_.depth_;
  for (auto& hidden = reader_.hidden_; hidden.size() > outer_; hidden.pop_back()) {
    reader_.names_[hidden.back().first] = hidden.back().second;
    reader_.known_.clear();
  }
}

Expr ExpressionReader::StandIn() { return MakeInt(store_, 0, Type::kInt32); }

// Loops over first operands, since a flat sum is as deep as it is long.
Expr ExpressionReader::ReadExpr(Object object) {
  const Scope scope(*this, object);
  std::vector<Object> spine;
  for (; ArityOf(object) == 2 && !known_.contains(object.index()); object = object["a"]) {
    spine.push_back(object);
  }
  const auto found = known_.find(object.index());
  Expr expr = found != known_.end() ? found->second : ReadOperand(object);
  known_[object.index()] = expr;
  for (const Object link : std::views::reverse(spine)) {
    expr = ApplyNamed(link, link.type(), {expr, ReadExpr(link["b"])});
    known_[link.index()] = expr;
  }
  return expr;
}

Nodes ExpressionReader::ReadExprs(Object array) {
  Nodes exprs;
  for (const Object item : array.Items()) exprs.push_back(ReadExpr(item));
  return exprs;
}

Expr ExpressionReader::ReadOperand(Object object) {
  const std::string_view type = object.type();
  if (type == "ir.IntImm" || type == "ir.FloatImm") return ReadConstant(object);
  if (type == "ir.Var") {
    if (const Node name = Lookup(object); !name.Is<Buffer>()) return name;
  } else if (type == "ir.TensorLoad") {
    const Buffer buffer = LookupBuffer(object.Get("source", "ir.Var"));
    return MakeLoad(buffer, ReadExprs(object["indices"]));
  } else if (type == "ir.Call") {
    return ReadCall(object);
  } else if (type == "prim.Cast") {
    const Type result = ReadType(object["ty"]);
    return Convert(result, ReadExpr(object["value"]));
  } else if (type == "prim.Select") {
    return ApplyNamed(object, type,
                      {ReadExpr(object["condition"]), ReadExpr(object["true_value"]),
                       ReadExpr(object["false_value"])});
  } else if (type == "prim.Let") {
    return ReadLet(object);
  } else if (ArityOf(object) == 1) {
    return ApplyNamed(object, type, {ReadExpr(object["a"])});
  }
  RefuseNode(object, "an expression");
  return StandIn();
}

Expr ExpressionReader::ReadConstant(Object object) {
  const Type type = ReadType(object["ty"]);
  if (object.type() == "ir.FloatImm") {
    return MakeConstant(store_, Value::FromDouble(type, object.Float("value")));
  }
  const WideInt number = object["value"].AsInteger();
  if (IsFloat(type) || !python::Fits(number, type)) {
    object.Fail("'value' does not fit ", Name(type));
  }
  return MakeConstant(store_, Value::FromInt(type, number));
}

Expr ExpressionReader::ReadCall(Object call) {
  const Object op = call["op"];
  if (op.type() != "ir.Op") RefuseNode(op, "an operator");
  const std::string_view name = op.AsText();
  if (Unqualified(name) != "reinterpret") {
    // The operator is checked first: it says more than its operands would.
    if (!FindOperator(Unqualified(name))) return ApplyNamed(call, name, {});
    return ApplyNamed(call, name, ReadExprs(call["args"]));
  }
  const Type type = ReadType(call["ty"]);
  const Nodes args = ReadExprs(call["args"]);
  const absl::StatusOr<Type> result = ResultType({store_, Op::kReinterpret, args, type});
  if (result.ok()) return Reinterpret(type, args[0]);
  call.Fail(result.status().message());
  return StandIn();
}

// Expressions are pure, so the value stands in for the variable.
Expr ExpressionReader::ReadLet(Object let) {
  const Scope scope(*this, let);
  Define(let.Get("var", "ir.Var"), ReadExpr(let["value"]));
  return ReadExpr(let["body"]);
}

Expr ExpressionReader::ApplyNamed(Object object, std::string_view name, Nodes args) {
  const std::optional<Op> op = FindOperator(Unqualified(name));
  if (!op) {
    object.Fail("Kiln does not support the operator '", name, "'");
    return StandIn();
  }
  const absl::StatusOr<Expr> result = BuildCall(store_, *op, std::move(args));
  if (result.ok()) return *result;
  object.Fail(result.status().message());
  return StandIn();
}

Node ExpressionReader::ReadDatum(Object object) {
  const Scope scope(*this, object);
  const std::string_view type = object.type();
  if (object.IsNone() || type == "target.Target") return {};
  if (type == "ir.Var" && Lookup(object).Is<Buffer>()) return {};
  if (type == "bool") return MakeBool(store_, object.AsBool());
  if (type == "float") {
    return MakeConstant(store_, Value::FromDouble(Type::kFloat64, object.AsFloat()));
  }
  if (type == "int") {
    const WideInt number = object.AsInteger();
    return MakeConstant(store_, Value::FromInt(python::LiteralType(number), number));
  }
  if (type == "ffi.String") return String::Make(store_, {.value = object.AsText()});
  if (type == "ir.StringImm") return ReadDatum(object.Get("value", "ffi.String"));
  if (type == "ffi.Map") return Tuple::Make(store_, {.items = ReadAnnotations(object)});
  if (type != "ffi.Array") return ReadExpr(object);
  Nodes items;
  for (const Object item : object.Items()) {
    if (const Node datum = ReadDatum(item)) items.push_back(datum);
  }
  return Tuple::Make(store_, {.items = std::move(items)});
}

Nodes ExpressionReader::ReadAnnotations(Object map) {
  const std::vector<Object> entries = map.Entries();
  Nodes annotations;
  for (size_t i = 0; i < entries.size(); i += 2) {
    if (const Node value = ReadDatum(entries[i + 1])) {
      annotations.push_back(Annotation::Make(store_, {.key = entries[i].AsText(), .value = value}));
    }
  }
  return annotations;
}

// Accepts the row-major layout that TVM gives a buffer by default.
void ExpressionReader::CheckLayout(Object layout) {
  if (layout.IsNone()) return;
  bool is_default = layout.type() == "tirx.TileLayout" && layout["replica"].Items().empty() &&
                    layout["offset"].Entries().empty();
  if (is_default) {
    Expr stride = MakeInt(store_, 1), extent = stride;
    const std::vector<Object> digits = layout["shard"].Items();
    for (const Object digit : std::views::reverse(digits)) {
      const Expr next = ReadExpr(digit["stride"]);
      is_default &= digit["axis"].AsText() == "m" && IsProduct(next, stride, extent);
      stride = next;
      extent = ReadExpr(digit["extent"]);
    }
  }
  if (!is_default) RefuseNode(layout, "a layout");
}

Node ExpressionReader::MakeName(Object var) {
  const Scope scope(*this, var);
  var.Expect("ir.Var");
  const std::string_view name = var["name"].AsText();
  const Object type = var["ty"];
  if (type.type() != "tirx.BufferType") return MakeVar(store_, name, ReadType(type));
  CheckLayout(type["layout"]);
  return Buffer::Make(store_, {.name = name,
                               .shape = ReadExprs(type["shape"]),
                               .strides = ReadExprs(type["strides"]),
                               .offset = ReadExpr(type["elem_offset"]),
                               .scope = type["storage_scope"].AsText(),
                               .type = ReadType(type["dtype"])});
}

Node ExpressionReader::Lookup(Object var) {
  if (const Node known = names_[var.index()]) return known;
  const Node name = MakeName(var);
  return names_[var.index()] = name;
}

Buffer ExpressionReader::LookupBuffer(Object var) {
  if (const Buffer buffer = Lookup(var).As<Buffer>()) return buffer;
  var.Fail("expected a buffer");
  return MakeBuffer(store_, "", Type::kInt32, {});
}

Node ExpressionReader::Bind(Object var) {
  const Node name = MakeName(var);
  Define(var, name);
  return name;
}

void ExpressionReader::Define(Object var, Node meaning) {
  hidden_.emplace_back(var.index(), std::exchange(names_[var.index()], meaning));
  known_.clear();
}

}  // namespace kiln::json
