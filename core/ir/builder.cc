#include "core/ir/builder.h"

#include <algorithm>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

using Operands = OperatorSignature::Operands;

bool Accepts(Operands operands, Type type) {
  switch (operands) {
    case Operands::kAny:
      return type != Type::kVoid;
    case Operands::kNumbers:
      return IsFloat(type) || IsInteger(type);
    case Operands::kFloats:
      return IsFloat(type);
    case Operands::kIntegers:
      return IsInteger(type);
    case Operands::kIntegersOrBools:
      return IsInteger(type) || type == Type::kBool;
    case Operands::kBools:
      return type == Type::kBool;
  }
}

std::string_view Describe(Operands operands) {
  constexpr std::string_view kWords[] = {"values",   "numbers",           "floats",
                                         "integers", "integers or bools", "bools"};
  return kWords[operands];
}

absl::Status Refuse(Op op, const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(Info(op).name, " ", words...));
}

bool Declares(Stmt statement) { return statement.Is<Let>() || statement.Is<Allocate>(); }

}  // namespace

std::optional<int64_t> ConstantInt(Expr expr) {
  if (!expr.Is<Constant>() || IsFloat(expr.type())) return std::nullopt;
  const WideInt number = ValueOf(expr).AsInt();
  return number <= INT64_MAX ? std::optional(static_cast<int64_t>(number)) : std::nullopt;
}

Expr MakeConstant(Store& store, Value value) {
  return Constant::Make(store, {.bits = value.bits, .type = value.type});
}

Expr MakeInt(Store& store, int64_t number, Type type) {
  return MakeConstant(store, Value::FromInt(type, number));
}

Expr MakeBool(Store& store, bool truth) { return MakeInt(store, truth, Type::kBool); }

Expr Like(Expr like, double number) {
  return MakeConstant(like.store(), Value::FromDouble(like.type(), number));
}

Var MakeVar(Store& store, std::string_view name, Type type, uint32_t origin) {
  return Var::Make(store, {.name = name, .type = type}, origin);
}

Buffer MakeBuffer(Store& store, std::string_view name, Type type, Nodes shape,
                  std::string_view scope) {
  return Buffer::Make(store,
                      {.name = name, .shape = std::move(shape), .scope = scope, .type = type});
}

Expr MakeLoad(Buffer buffer, Nodes indices) {
  return Load::Make(buffer.store(),
                    {.buffer = buffer, .indices = std::move(indices), .type = buffer.type()});
}

absl::StatusOr<Type> ResultType(Op op, std::span<const Node> args, Type given) {
  const OperatorSignature& signature = Info(op).signature;
  if (args.size() != signature.arity) {
    return Refuse(op, "takes ", signature.arity, signature.arity == 1 ? " argument" : " arguments",
                  ", not ", args.size());
  }
  if (signature.has_condition && args[0].type() != Type::kBool) {
    return Refuse(op, "takes a bool as its condition, not ", Name(args[0].type()));
  }
  for (const Expr arg : args.subspan(signature.has_condition)) {
    if (!Accepts(signature.operands, arg.type())) {
      return Refuse(op, "takes ", Describe(signature.operands), ", not ", Name(arg.type()));
    }
    if (arg.type() != args.back().type()) {
      return Refuse(op, "mixes ", Name(arg.type()), " and ", Name(args.back().type()));
    }
  }
  switch (signature.result) {
    case OperatorSignature::kSame:
      return args.back().type();
    case OperatorSignature::kBool:
      return Type::kBool;
    case OperatorSignature::kInt32:
      return Type::kInt32;
    case OperatorSignature::kGiven:
      if (given == Type::kVoid) return Refuse(op, "needs the type of its result");
      if (op == Op::kReinterpret && Bits(given) != Bits(args[0].type())) {
        return Refuse(op, "cannot make ", Name(given), " of ", Name(args[0].type()),
                      ": their widths differ");
      }
      return given;
  }
}

absl::StatusOr<Expr> PromoteAndApply(Op op, Nodes args) {
  const OperatorSignature& signature = Info(op).signature;
  if (args.size() == signature.arity && !args.empty()) {
    const std::span<Node> operands = std::span(args).subspan(signature.has_condition);
    Type common = operands[0].type();
    for (const Expr operand : operands) common = Promote(common, operand.type());
    // Dividing integers is an error rather than a silent conversion, since it is usually a slip.
    if (signature.operands == Operands::kFloats && !IsFloat(common) && op != Op::kDiv) {
      common = Type::kFloat32;
    }
    for (Expr& operand : operands) operand = Convert(common, operand);
  }
  const absl::StatusOr<Type> type = ResultType(op, args);
  if (!type.ok()) return type.status();
  Store& store = args[0].store();
  return Expr(Call::Make(store, {.op = op, .args = std::move(args), .type = *type}));
}

Expr Apply(Op op, Nodes args) {
  const absl::StatusOr<Type> type = ResultType(op, args);
  ABSL_CHECK_OK(type);
  Store& store = args[0].store();
  return Call::Make(store, {.op = op, .args = std::move(args), .type = *type});
}

Expr Convert(Type type, Expr expr) {
  if (expr.type() == type) return expr;
  if (expr.Is<Constant>()) return MakeConstant(expr.store(), ValueOf(expr).ConvertTo(type));
  return Call::Make(expr.store(), {.op = Op::kCast, .args = {expr}, .type = type});
}

Expr Reinterpret(Type type, Expr expr) {
  if (expr.type() == type) return expr;
  return Call::Make(expr.store(), {.op = Op::kReinterpret, .args = {expr}, .type = type});
}

Expr Select(Expr condition, Expr then_value, Expr else_value) {
  return Apply(Op::kSelect, {condition, then_value, else_value});
}

Expr Product(Store& store, std::span<const Node> factors) {
  Expr product;
  for (const Expr factor : factors) product = product ? product * factor : factor;
  return product ? product : MakeInt(store, 1);
}

Stmt MakeAssign(Buffer buffer, Nodes indices, Expr value, uint32_t origin) {
  return Assign::Make(
      buffer.store(),
      {.buffer = buffer, .indices = std::move(indices), .value = Convert(buffer.type(), value)},
      origin);
}

Stmt MakeSeq(Store& store, std::span<const Node> statements) {
  Nodes flat;
  for (const Stmt statement : statements) {
    if (const Seq nested = statement.As<Seq>()) {
      flat.insert(flat.end(), nested.statements().begin(), nested.statements().end());
    } else if (statement) {
      flat.push_back(statement);
    }
  }
  if (flat.size() == 1 && !Declares(flat[0])) return flat[0];
  return Seq::Make(store, {.statements = std::move(flat)});
}

Stmt MakeFor(Var var, Expr extent, Stmt body, LoopKind kind) {
  return For::Make(
      var.store(),
      {.loop_kind = kind, .begin = Like(var, 0), .extent = extent, .var = var, .body = body});
}

Stmt Annotate(For loop, std::string_view key, Expr value) {
  For::Fields fields = loop.fields();
  fields.annotations = {Annotation::Make(loop.store(), {.key = key, .value = value})};
  return loop.With(fields);
}

Stmt MakeIf(Expr condition, Stmt then_body, Stmt else_body) {
  return If::Make(condition.store(),
                  {.condition = condition, .then_body = then_body, .else_body = else_body});
}

Stmt MakeAllocate(Buffer buffer) {
  return Allocate::Make(buffer.store(), {.buffer = buffer}, buffer.origin());
}

Nodes FindSymbols(std::span<const Node> parameters) {
  NodeSet known(parameters.begin(), parameters.end());
  Nodes symbols;
  for (const Node parameter : parameters) {
    Walk(parameter, [&](Node node) {
      if (node.Is<Var>() && known.insert(node).second) symbols.push_back(node);
      return true;
    });
  }
  return symbols;
}

Function WithBody(Function function, Stmt body) {
  Function::Fields fields = function.fields();
  fields.body = body;
  return function.With(fields);
}

bool IsNoalias(Function function) {
  return ConstantInt(FindAnnotation(function.annotations(), "tirx.noalias")).value_or(0) != 0;
}

}  // namespace kiln
