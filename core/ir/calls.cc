#include "core/ir/calls.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "core/ir/builder.h"
#include "core/ir/layout.h"
#include "core/ir/refuse.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

using Result = OperatorSignature::Result;

std::string Counted(size_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

bool IsChoice(const Parameter& parameter, Node arg) {
  if (!arg.Is<String>() && !arg.Is<Word>()) return false;
  return parameter.choices.empty() ||
         absl::c_linear_search(absl::StrSplit(parameter.choices, ' '), arg.TextOf(0));
}

bool Accepts(const Parameter& parameter, Node arg) {
  const Type type = arg.Is<AnyExpr>() ? arg.type().element() : Type::kVoid;
  switch (parameter.takes) {
    case Takes::kValue:
    case Takes::kVector:
      return IsScalar(type);
    case Takes::kValueOrPointer:
      return type != Type::kVoid;
    case Takes::kNumber:
      return IsFloat(type) || IsInteger(type);
    case Takes::kFloat:
      return IsFloat(type);
    case Takes::kInteger:
    case Takes::kIndex:
      return IsInteger(type);
    case Takes::kIntegerOrBool:
      return IsInteger(type) || type == Type::kBool;
    case Takes::kBool:
    case Takes::kCondition:
      return type == Type::kBool;
    case Takes::kLiteral:
      return IsInteger(type) && ConstantInt(arg);
    case Takes::kPointer:
    case Takes::kDestination:
      return type.is_pointer();
    case Takes::kExact:
    case Takes::kSharedAddress:
      return type == parameter.type;
    case Takes::kElement:
      return arg.Is<Load>();
    case Takes::kBuffer:
      return arg.Is<Buffer>();
    case Takes::kText:
      return IsChoice(parameter, arg);
    case Takes::kType:
      return IsScalar(type) || (arg.Is<String>() && ParseType(String(arg).value()));
    case Takes::kAnything:
      return true;
    case Takes::kWrittenTile:
    case Takes::kTile:
    case Takes::kTileOrScalar:
    case Takes::kAxes:
    case Takes::kFormula:
    case Takes::kPipeline:
      return false;
  }
}

const Parameter& ParameterOf(const Application& use, size_t operand) {
  return Info(use.op).signature.ParameterOf(operand, use.args.size());
}

absl::Status RefuseOperand(const Application& use, size_t operand) {
  const Parameter& parameter = ParameterOf(use, operand);
  return Refuse(Info(use.op).name, " takes ", Describe(parameter), " as '", parameter.name,
                "', not ", DescribeOperand(use.args[operand]));
}

// Brings the shared operands to one type, and the others of a lane-wise operator to its lanes.
absl::Status PromoteOperands(const Application& use, Nodes& args) {
  const OperatorInfo& info = Info(use.op);
  Type common;
  int lanes = 1;
  for (size_t i = 0; i < args.size(); ++i) {
    const Parameter& parameter = ParameterOf(use, i);
    const Type type = args[i].type();
    if (parameter.IsShared() || info.infer == nullptr) lanes = std::max(lanes, type.lanes());
    if (!parameter.IsShared()) continue;
    if (common == Type::kVoid || common == type) {
      common = type.element();
    } else {
      common = common.is_pointer() ? kHandleType : Promote(common, type);
    }
    // Dividing integers is an error rather than a silent conversion, since it is usually a slip.
    if (parameter.takes == Takes::kFloat && i + 1 == args.size() && !IsFloat(common) &&
        use.op != Op::kDiv) {
      common = Type::kFloat32;
    }
  }
  for (size_t i = 0; i < args.size(); ++i) {
    const Parameter& parameter = ParameterOf(use, i);
    if (args[i].Is<String>()) args[i] = MakeWord(use.store, String(args[i]).value());
    if (parameter.takes == Takes::kSharedAddress && args[i].type().is_pointer()) {
      args[i] = Apply(Op::kSharedAddress, {args[i]});
    }
    if (parameter.type != Type::kVoid && IsScalar(args[i].type())) {
      args[i] = Convert(parameter.type, args[i]);
    }
    const bool follows_lanes = parameter.takes == Takes::kIndex && info.infer == nullptr;
    if (!parameter.IsShared() && !follows_lanes) continue;
    const Type element = follows_lanes ? args[i].type().element() : common;
    const absl::StatusOr<Expr> converted = BuildConversion(element.WithLanes(lanes), args[i]);
    if (!converted.ok()) return Refuse(info.name, " ", converted.status().message());
    args[i] = *converted;
  }
  return absl::OkStatus();
}

// Shared operands need only be values, since promotion may yet change their class.
absl::Status CheckOperandsBeforePromotion(const Application& use) {
  KILN_RETURN_IF_ERROR(CheckCount(use.op, use.args.size()));
  for (size_t i = 0; i < use.args.size(); ++i) {
    const Parameter& parameter = ParameterOf(use, i);
    const bool converts =
        parameter.IsShared() || parameter.type != Type::kVoid || (use.op == Op::kLdexp && i == 1);
    if (parameter.takes == Takes::kSharedAddress && use.args[i].type().is_pointer()) continue;
    if (!Accepts(parameter, use.args[i]) &&
        !(converts && Accepts({.takes = Takes::kValue}, use.args[i]))) {
      return RefuseOperand(use, i);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckArgumentCount(Function callee, size_t count) {
  if (count == callee.parameters().size()) return absl::OkStatus();
  return Refuse(callee.name(), " takes ", Counted(callee.parameters().size(), "argument"), ", not ",
                count);
}

bool HasSymbols(Function function, Buffer parameter) {
  return std::ranges::any_of(function.symbols(), [&](Var s) { return Mentions(parameter, s); });
}

}  // namespace

std::string DescribeOperand(Node operand) {
  if (operand.Is<String>() || operand.Is<Word>()) {
    return absl::StrCat("the string '", operand.TextOf(0), "'");
  }
  if (operand.Is<AnyExpr>()) return Name(operand.type());
  if (operand.Is<Buffer>()) return "a buffer";
  if (operand.Is<Region>()) return "a region";
  return operand.Is<Tuple>() ? "a list" : "a statement";
}

absl::Status CheckCount(Op op, size_t operands) {
  const OperatorSignature& signature = Info(op).signature;
  if (signature.Admits(operands)) return absl::OkStatus();
  const size_t count = signature.parameters().size();
  const bool too_few = operands < count && signature.Admits(count - 1);
  return Refuse(Info(op).name, " takes ", too_few ? "at least " : "",
                Counted(count - too_few, "argument"), ", not ", operands);
}

absl::StatusOr<Type> ResultType(const Application& use) {
  const OperatorInfo& info = Info(use.op);
  KILN_RETURN_IF_ERROR(CheckCount(use.op, use.args.size()));
  Type shared;
  for (size_t i = 0; i < use.args.size(); ++i) {
    const Parameter& parameter = ParameterOf(use, i);
    if (!Accepts(parameter, use.args[i])) return RefuseOperand(use, i);
    if (IsGpuOnly(use.op) && use.args[i].type().is_vector()) {
      return Refuse(info.name, " takes a scalar as '", parameter.name, "', not a vector");
    }
    if (!parameter.IsShared()) continue;
    const Type type = use.args[i].type();
    if (shared != Type::kVoid && shared != type) {
      return Refuse(info.name, " mixes ", Name(shared), " and ", Name(type));
    }
    shared = type;
  }
  const Result result = info.signature.result();
  if (result == Result::kGiven && use.given == Type::kVoid) {
    return Refuse(info.name, " needs the type of its result");
  }
  if (info.infer != nullptr) return info.infer(use);
  for (size_t i = 0; i < use.args.size(); ++i) {
    const int lanes = use.args[i].type().lanes();
    if (lanes != shared.lanes() && (lanes != 1 || ParameterOf(use, i).takes != Takes::kCondition)) {
      return Refuse(info.name, " mixes ", Counted(shared.lanes(), "lane"), " and ", lanes);
    }
  }
  if (result == Result::kSame) return shared;
  if (result == Result::kVoid || result == Result::kFixed) return info.signature.type();
  if (result != Result::kGiven) {
    return Type(result == Result::kBool ? Type::kBool : Type::kInt32).WithLanes(shared.lanes());
  }
  if (use.given.is_pointer() || use.given.lanes() != shared.lanes()) {
    return Refuse(info.name, " cannot give ", Name(use.given), " here");
  }
  return use.given;
}

absl::StatusOr<Expr> MakePromotedCall(const Application& use) {
  Nodes args(use.args.begin(), use.args.end());
  KILN_RETURN_IF_ERROR(CheckOperandsBeforePromotion(use));
  KILN_RETURN_IF_ERROR(PromoteOperands(use, args));
  KILN_ASSIGN_OR_RETURN(const Type type, ResultType({use.store, use.op, args, use.given}));
  return Expr(Call::Make(use.store, {.op = use.op, .args = std::move(args), .type = type}));
}

absl::StatusOr<Expr> PromoteAndApply(Op op, const Nodes& args) {
  return MakePromotedCall({args[0].store(), op, args});
}

absl::StatusOr<Node> BuildCall(Store& store, Op op, Nodes args, Type given) {
  const OperatorInfo& info = Info(op);
  switch (info.presence) {
    case Presence::kRefused:
      return Refuse(info.name, " is not supported: ", info.refusal);
    case Presence::kInternal:
      return Refuse(info.name, " is internal to Kiln");
    case Presence::kStatement:
    case Presence::kTile:
      return Refuse(info.name, " is not a value: ", info.doc);
    case Presence::kNode:
    case Presence::kDerived:
      break;
  }
  const std::span<const Parameter> parameters = info.signature.parameters();
  while (args.size() < parameters.size() && parameters[args.size()].fallback) {
    args.push_back(MakeInt(store, *parameters[args.size()].fallback, Type::kInt32));
  }
  const Application use = {store, op, args, given};
  for (size_t i = 0; info.signature.Admits(args.size()) && i < args.size(); ++i) {
    if (ParameterOf(use, i).takes != Takes::kLiteral) continue;
    if (const Expr folded = FoldToConstant(args[i])) args[i] = folded;
  }
  if (info.build == nullptr) return MakePromotedCall(use);
  KILN_RETURN_IF_ERROR(CheckOperandsBeforePromotion(use));
  return info.build(use);
}

absl::StatusOr<Expr> BuildConversion(Type type, Expr value) {
  const bool is_value = value.Is<AnyExpr>() && value.type() != Type::kVoid;
  if (!is_value || type == Type::kVoid || type.is_pointer() != value.type().is_pointer() ||
      (value.type().is_vector() && value.type().lanes() != type.lanes())) {
    return Refuse("cannot convert ", DescribeOperand(value), " to ", Name(type));
  }
  return Convert(type, value);
}

absl::Status CheckMatch(Buffer buffer, Region source) {
  const std::span<const Node> ranges = source.ranges(), shape = buffer.shape();
  const std::string both = absl::StrCat("'", buffer.name(), "' cannot match the region of '",
                                        source.buffer().name(), "': ");
  if (buffer.type() != source.buffer().type()) {
    return Refuse(both, "its dtype is ", Name(buffer.type()), ", not ",
                  Name(source.buffer().type()));
  }
  if (buffer.layout()) return Refuse(both, "it has a layout of its own, so it needs a pointer");
  if (source.buffer().layout() && (buffer.offset() || !buffer.strides().empty())) {
    return Refuse(both, "a region with a layout has no strides or offset");
  }
  if (tiles::IsSpread(source.buffer()))
    return Refuse(both, "it is spread over threads; use .local()");
  if (shape.size() > ranges.size()) {
    return Refuse(both, "it has ", Counted(shape.size(), "dimension"), ", not ", ranges.size());
  }
  if (buffer.type().is_vector() && (buffer.offset() || !buffer.strides().empty())) {
    return Refuse(both, "with vector elements, it can have no strides or offset");
  }
  const size_t dropped = ranges.size() - shape.size();
  for (size_t d = 0; d < ranges.size(); ++d) {
    const std::optional<int64_t> actual = ConstantInt(Range(ranges[d]).extent());
    const std::optional<int64_t> wanted = d < dropped ? 1 : ConstantInt(shape[d - dropped]);
    if (actual && wanted && actual != wanted) {
      return Refuse(both, "the region's extent in dimension ", d, " is ", *actual, ", not ",
                    *wanted);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckArguments(Function callee, std::span<const Node> args) {
  KILN_RETURN_IF_ERROR(CheckArgumentCount(callee, args.size()));
  for (size_t i = 0; i < args.size(); ++i) {
    const Node parameter = callee.parameters()[i], arg = args[i];
    const Buffer buffer = parameter.As<Buffer>();
    if (buffer && arg.Is<Region>()) {
      KILN_RETURN_IF_ERROR(CheckMatch(buffer, arg));
    } else if (buffer ? !arg.type().is_pointer() : arg.type() != parameter.type()) {
      return Refuse(callee.name(), " takes ", buffer ? "a buffer" : Name(parameter.type()), " as '",
                    NameOf(parameter), "', not ", DescribeOperand(arg));
    } else if (buffer && HasSymbols(callee, buffer)) {
      return Refuse("a pointer cannot give the sizes of '", buffer.name(), "' in ", callee.name(),
                    "; pass the buffer");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Expr> BuildInvoke(Function callee, Nodes args) {
  for (size_t i = 0; i < std::min(args.size(), callee.parameters().size()); ++i) {
    const Node parameter = callee.parameters()[i];
    Node& arg = args[i];
    if (const Buffer buffer = parameter.As<Buffer>()) {
      // TVM passes `A.data` where it means A.
      if (arg.Is<Storage>() && HasSymbols(callee, buffer)) arg = Storage(arg).buffer();
      if (arg.Is<Buffer>() && buffer.layout() && !Buffer(arg).offset()) arg = MakeStorage(arg);
      if (arg.Is<Buffer>()) arg = MakeRegion(arg);
    } else {
      if (arg.Is<Buffer>() && parameter.type().is_pointer()) arg = MakeStorage(arg);
      arg = BuildConversion(parameter.type(), arg).value_or(arg);
    }
    if (!arg.Is<AnyArgument>()) {
      return Refuse(callee.name(), " cannot take ", DescribeOperand(arg), " as '",
                    NameOf(parameter), "'");
    }
  }
  KILN_RETURN_IF_ERROR(CheckArguments(callee, args));
  return Expr(Invoke::Make(callee.store(),
                           {.callee = callee, .args = std::move(args), .type = callee.type()}));
}

Node ElementIfLone(Node operand) {
  const Buffer buffer = operand.As<Buffer>();
  if (!buffer || buffer.shape().size() != 1 || ConstantInt(buffer.shape()[0]) != 1) return operand;
  return MakeLoad(buffer, {MakeInt(buffer.store(), 0, Type::kInt32)});
}

Expr FoldToConstant(Expr expr) {
  if (!expr.Is<Call>()) return expr.Is<Constant>() ? expr : Expr();
  if (expr.has_load() || expr.has_vector() || expr.Contains(Kind::kVar)) return {};
  const Expr folded = Rewrite(expr, [](Node node) -> Node {
    const Call call = node.As<Call>();
    if (!call || Info(call.op()).evaluate == nullptr || call.type().is_pointer()) return node;
    std::vector<Value> values;
    for (const Expr arg : call.args()) {
      if (!arg.Is<Constant>()) return node;
      values.push_back(ValueOf(arg));
    }
    return MakeConstant(node.store(), Info(call.op()).evaluate(call.type(), values));
  });
  return folded.Is<Constant>() ? folded : Expr();
}

}  // namespace kiln
