// What program.h promises.
#include <algorithm>

#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/program.h"
#include "core/ir/traversal.h"
#include "core/ir/verifier/verdict.h"
#include "core/ir/verify_node.h"

namespace kiln {
namespace {

using enum ErrorCode;

bool HoldsProgramStatement(Node node) {
  return node.Contains(Kind::kWeight) || node.Contains(Kind::kKernelCall) ||
         node.Contains(Kind::kReshaped) || node.Contains(Kind::kPlaced) ||
         node.Contains(Kind::kExchange) || node.Contains(Kind::kYield);
}

void CheckWeight(Weight weight, Verdict& verdict) {
  const Buffer buffer = weight.buffer();
  const std::optional<int64_t> bytes = ConstantProduct(buffer.shape(), Bytes(buffer.type()));
  if (!verdict.Require(bytes.has_value(), kBadShape,
                       "the extents of a weight must be constants, and its size must fit int64")) {
    return;
  }
  verdict.Require(weight.data().empty() || std::cmp_equal(weight.data().size(), *bytes), kMalformed,
                  "the weight '", buffer.name(), "' needs ", *bytes, " bytes, not ",
                  weight.data().size());
}

void CheckReshaped(Reshaped reshaped, Verdict& verdict) {
  const Buffer from = reshaped.source(), to = reshaped.buffer();
  verdict.Require(from.type() == to.type(), kTypeMismatch, "a reshape cannot make ",
                  Name(to.type()), " of ", Name(from.type()));
  const std::optional<int64_t> had = ConstantProduct(from.shape());
  const std::optional<int64_t> has = ConstantProduct(to.shape());
  if (!had || !has) return;
  verdict.Require(had == has, kBadShape, "'", from.name(), "' has ", *had,
                  " elements, so it cannot be reshaped to ", *has);
}

// Compares a call with its callee, as far as that shows before the program runs.
class CallVerifier {
 public:
  CallVerifier(KernelCall call, Verdict& verdict) : call_(call), verdict_(verdict) {}

  void Run() {
    const Function callee = call_.callee();
    const std::span<const Node> parameters = callee.parameters(), args = call_.args();
    Require(!HoldsProgramStatement(callee), kBadArgument, "is a program, not a kernel");
    Require(args.size() == parameters.size(), kArgumentCount, "has ", parameters.size(),
            " parameters, but the call's inputs and outputs are ", args.size());
    for (size_t i = 0; i < args.size() && verdict_.ok(); ++i) CheckArgument(parameters[i], args[i]);
    if (verdict_.ok()) CheckResults();
  }

 private:
  bool Require(bool condition, ErrorCode code, const auto&... words) {
    return verdict_.Require(condition, code, "'", call_.callee().name(), "' ", words...);
  }

  void CheckArgument(Node parameter, Expr arg) {
    const Type type = parameter.type();
    const std::string_view name = NameOf(parameter);
    Require(IsScalar(type), kUnsupported, "takes ", Name(type), " as '", name,
            "', but a program passes only scalars, and tensors of them");
    const Buffer tensor = arg.Is<Storage>() ? Storage(arg).buffer() : Buffer();
    if (parameter.Is<Var>()) {
      Require(arg.type() == type, kBadArgument, "takes a scalar of ", Name(type), " as '", name,
              "', not ", tensor ? "a tensor" : Name(arg.type()));
      CheckSize(parameter, arg, "'", name, "'");
      return;
    }
    if (!Require(bool(tensor), kBadArgument, "takes a tensor as '", name, "', not a scalar"))
      return;
    const std::span<const Node> shape = Buffer(parameter).shape();
    Require(tensor.type() == type, kBadArgument, "takes ", Name(type), " as '", name, "', but '",
            tensor.name(), "' holds ", Name(tensor.type()));
    Require(tensor.shape().size() == shape.size(), kBadArgument, "takes a tensor of rank ",
            shape.size(), " as '", name, "', but '", tensor.name(), "' has rank ",
            tensor.shape().size());
    for (size_t d = 0; d < shape.size() && verdict_.ok(); ++d) {
      CheckSize(shape[d], tensor.shape()[d], "dimension ", d, " of '", name, "'");
    }
  }

  // A symbol must keep the first constant that it is given.
  void CheckSize(Expr declared, Expr given, const auto&... place) {
    const std::optional<int64_t> actual = ConstantInt(given);
    if (!actual) return;
    const int64_t wanted = declared.Is<Var>()
                               ? symbols_.try_emplace(declared, *actual).first->second
                               : ConstantInt(declared).value_or(*actual);
    Require(*actual == wanted, kBadArgument, "takes ", wanted, " as ", place..., ", not ", *actual);
  }

  // A script can say only that the results stand together.
  void CheckResults() {
    const std::span<const Node> results = call_.results(), args = call_.args();
    NodeMap<size_t> uses, position;
    for (size_t i = 0; i < args.size(); ++i) {
      if (!args[i].Is<Storage>()) continue;
      ++uses[Storage(args[i]).buffer()];
      position[Storage(args[i]).buffer()] = i;
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const bool is_in_place = position[results[i]] == position[results[0]] + i;
      Require(uses[results[i]] == 1 && (is_in_place || !verdict_.is_input()), kMalformed,
              "must be given each of the call's results once, together and in order");
    }
  }

  const KernelCall call_;
  Verdict& verdict_;
  NodeMap<int64_t> symbols_;
};

class ProgramVerifier {
 public:
  explicit ProgramVerifier(Verdict& verdict) : verdict_(verdict) {}

  void Run(Function program) {
    verdict_.Locate(program);
    verdict_.Require(program.type() == Type::kVoid, kMalformed, "a program's type must be void");
    for (const Node parameter : program.parameters()) {
      verdict_.Require(IsScalar(parameter.type()), kBadEntry, "a program cannot take ",
                       Name(parameter.type()), " as '", NameOf(parameter), "'");
      if (parameter.Is<Buffer>()) CheckTensor(parameter);
    }
    const Nodes statements = StatementsOf(program.body());
    for (const Stmt& statement : statements) {
      verdict_.Locate(statement);
      verdict_.Require(statement.Is<Yield>() == (&statement == &statements.back()), kMalformed,
                       "a program must end with its only Yield, and a kernel can call no program");
      if (verdict_.ok()) CheckStatement(statement);
    }
  }

 private:
  void CheckStatement(Stmt statement) {
    if (statement.Is<Weight>() || statement.Is<Reshaped>() || statement.Is<Placed>()) {
      CheckTensor(statement.children().back());
    } else if (const Exchange exchange = statement.As<Exchange>()) {
      for (const Buffer result : exchange.results()) CheckTensor(result);
    } else if (const KernelCall call = statement.As<KernelCall>()) {
      for (const Buffer result : call.results()) CheckTensor(result);
      for (const Expr arg : call.args()) {
        if (!arg.Is<Storage>() && !arg.Is<Var>() && !arg.Is<Constant>()) CheckArithmetic(arg);
      }
    } else if (const Let let = statement.As<Let>()) {
      CheckLet(let);
    } else if (const Assert check = statement.As<Assert>()) {
      const Call equality = AsCall(check.condition(), Op::kEq);
      if (verdict_.Require(bool(equality), kUnsupported,
                           "a program can assert only that two sizes are equal")) {
        for (const Expr side : equality.args()) CheckSize(side);
      }
    } else if (statement.Is<Yield>()) {
      CheckResult(Yield(statement).value(), 0);
    } else {
      verdict_.Require(false, kMisplacedStatement, "a program cannot hold a statement of the kind ",
                       Info(statement.kind()).name, ", which belongs in a kernel");
    }
  }

  void CheckLet(Let let) {
    const Expr value = let.value();
    const Expr inner = AsCall(value, Op::kCast) ? value.children()[0] : value;
    const Load element = inner.As<Load>();
    if (!element || value.type() != Type::kInt64 || !IsInteger(element.type())) {
      return CheckSize(value);
    }
    for (const Expr index : element.indices()) CheckPosition(index);
  }

  void CheckResult(Node result, int nesting) {
    if (result.Is<Storage>()) return;
    if (!result.Is<Tuple>()) return CheckSize(result);
    verdict_.Require(nesting < kMaxTupleNesting, kLimit, "the result exceeds the limit of ",
                     kMaxTupleNesting, " nested tuples");
    for (const Node item : result.children()) {
      if (verdict_.ok()) CheckResult(item, nesting + 1);
    }
  }

  void CheckTensor(Buffer tensor) {
    verdict_.Require(IsScalar(tensor.type()) && tensor.strides().empty() && !tensor.offset() &&
                         !tensor.layout() && tensor.scope() == "global",
                     kBadShape, "'", tensor.name(),
                     "' is a program's tensor, so it must be global, row-major and of scalars");
    for (const Expr extent : tensor.shape()) CheckPosition(extent);
    // Where a buffer is used it counts as one node, but a plan spells out each shape.
    shape_nodes_ += tensor.tree_size();
    verdict_.Require(shape_nodes_ <= kMaxNodes, kLimit, "the program's shapes exceed the limit of ",
                     kMaxNodes, " nodes");
  }

  // The normal form leaves a constant extent or index no width.
  void CheckPosition(Expr size) {
    if (!ConstantInt(size)) CheckSize(size);
  }

  void CheckSize(Node size) {
    verdict_.Require(size.type() == Type::kInt64, kTypeMismatch,
                     "a size in a program must be int64, not ", DescribeOperand(size));
    CheckArithmetic(size);
  }

  void CheckArithmetic(Expr expr) {
    Walk(expr, [&](Node node) {
      return checked_.insert(node).second &&
             verdict_.Require(IsSizeArithmetic(node), kUnsupported,
                              "a program computes only with integer + - * // % min and max");
    });
  }

  Verdict& verdict_;
  NodeSet checked_;
  uint64_t shape_nodes_ = 0;
};

}  // namespace

bool IsSizeArithmetic(Node node) {
  if (!IsInteger(node.type())) return false;
  if (!node.Is<Call>()) return node.Is<Var>() || node.Is<Constant>();
  constexpr Op kAllowed[] = {Op::kAdd,      Op::kSub,      Op::kMul, Op::kFloorDiv, Op::kFloorMod,
                             Op::kTruncDiv, Op::kTruncMod, Op::kMin, Op::kMax,      Op::kCast};
  return std::ranges::count(kAllowed, Call(node).op()) != 0;
}

std::optional<int64_t> ConstantProduct(std::span<const Node> sizes, int64_t factor) {
  for (const Expr size : sizes) {
    const std::optional<int64_t> value = ConstantInt(size);
    if (!value || __builtin_mul_overflow(factor, *value, &factor)) return std::nullopt;
  }
  return factor;
}

void VerifyProgramNode(Node node, Verdict& verdict) {
  if (node.Is<Weight>()) CheckWeight(node, verdict);
  if (node.Is<Reshaped>()) CheckReshaped(node, verdict);
  if (node.Is<KernelCall>()) CallVerifier(node, verdict).Run();
}

void VerifyProgram(Function function, Verdict& verdict) {
  if (HoldsProgramStatement(function)) ProgramVerifier(verdict).Run(function);
}

}  // namespace kiln
