#include "core/formats/graph/draft.h"

#include <algorithm>

#include "core/formats/common/python.h"
#include "core/formats/graph/refusals.h"
#include "core/formats/graph/sizes.h"
#include "core/formats/graph/weights.h"
#include "core/ir/builder.h"
#include "core/ir/program.h"
#include "core/ir/verify_node.h"

namespace kiln {
namespace {

using enum ErrorCode;

// Declaring a weight compares its bytes with those that the store has.
constexpr size_t kBytesPerStep = 512;

// What TVM's passes make of R.tensor_to_shape.
constexpr std::string_view kTensorToShape = "vm.builtin.tensor_to_shape";

void Flatten(Node value, Nodes& leaves) {
  if (!value.Is<Tuple>()) return leaves.push_back(value);
  for (const Node item : value.children()) Flatten(item, leaves);
}

}  // namespace

bool IsKnownPackedFunction(std::string_view function) {
  return function == kCiteWeight || function == kTensorToShape;
}

std::string DescribeValue(Node value) {
  if (value.Is<Tuple>()) return absl::StrCat("a tuple of ", value.children().size());
  if (value.Is<String>()) return "a string";
  return value.Is<AnyExpr>() ? absl::StrCat("a scalar of ", Name(value.type())) : "a tensor";
}

// Tuples, sizes and calls let a short source stand for a long program.
bool ProgramDraft::Spend(size_t steps) {
  if ((spent_ += steps) <= kMaxNodes) return true;
  return Fail(kLimit, "the program exceeds the limit of ", kMaxNodes,
              " nodes, counting calls, tuples and weights at each use");
}

bool ProgramDraft::Emit(Stmt statement) {
  if (const std::optional<Violation> violation = VerifyNode(statement)) {
    return Fail(violation->code, violation->message);
  }
  statements_.push_back(statement);
  return Spend(1);
}

Var ProgramDraft::MakeOwnVar(std::string_view name, Type type) {
  return *own_.insert(MakeVar(store_, name, type, line)).first;
}

// ---- Values

Expr ProgramDraft::ResolveScalar(Expr scalar) {
  const bool is_simple = IsScalar(scalar.type()) && (scalar.Is<Constant>() || scalar.Is<Var>());
  if (!is_simple && !(scalar = IsInteger(scalar.type()) ? ToSizeArithmetic(scalar) : Expr())) {
    return Fail(kUnsupported,
                "a graph function computes only with integer + - * // % min and max: do the rest "
                "in a kernel");
  }
  Var undefined;
  bool meets_constant = false;
  const auto look_up = [&](Node node) -> Node {
    if (!node.Is<Var>()) return {};
    const auto found = symbols_.find(node);
    if (found == symbols_.end()) {
      if (!own_.contains(node)) undefined = node;
      return node;
    }
    meets_constant |= found->second.Is<Constant>();
    return found->second;
  };
  const Expr resolved = Rewrite(scalar, look_up, [](Node node) { return node; });
  if (undefined) {
    return Fail(kUndefinedSymbol, "nothing gives '", undefined.name(),
                "' a value: it must alone be an extent of a parameter, or of an R.match_cast");
  }
  if (!Spend(resolved.tree_size())) return {};
  return meets_constant ? FoldConstants(resolved) : resolved;
}

Node ProgramDraft::ResolveNested(Node value, std::string_view name, int nesting) {
  if (!value || !Spend(value.Is<AnyExpr>() ? value.tree_size() : 1)) return {};
  if (value.Is<AnyExpr>()) return ResolveScalar(value);
  if (const Weight weight = value.As<Weight>()) {
    Weight::Fields fields = weight.fields();
    fields.buffer = MakeTensor(name, weight.buffer().type(), weight.buffer().shape());
    const bool is_made = fields.buffer && Spend(fields.data.size() / kBytesPerStep) &&
                         Emit(Weight::Make(store_, fields, line));
    return is_made ? fields.buffer : Node();
  }
  if (!value.Is<Tuple>()) return value;
  // One more than a result may have, since arguments are a tuple too.
  if (nesting > kMaxTupleNesting) {
    return Fail(kLimit, "the value exceeds the limit of ", kMaxTupleNesting, " nested tuples");
  }
  Nodes items;
  for (const Node item : value.children()) {
    if (!items.emplace_back(ResolveNested(item, name, nesting + 1))) return {};
  }
  return value.WithChildren(items);
}

Node ProgramDraft::Resolve(Node value, std::string_view name) {
  return ResolveNested(value, name, 0);
}

// Anything that cannot have the type is given back.
Expr ProgramDraft::ConvertScalar(Expr scalar, Type type) {
  if (!IsScalar(type)) return scalar;
  if (!scalar.Is<Constant>()) {
    return IsInteger(scalar.type()) && IsInteger(type) ? Convert(type, scalar) : scalar;
  }
  const bool fits =
      IsFloat(type) || (!IsFloat(scalar.type()) && python::Fits(ValueOf(scalar).AsInt(), type));
  return fits ? Convert(type, scalar) : scalar;
}

Expr ProgramDraft::ToSize(Node value) {
  if (!(value = Resolve(value))) return {};
  if (value.Is<AnyExpr>() && IsInteger(value.type())) return Convert(Type::kInt64, value);
  return Fail(ErrorCode::kIndexType, "a size must be an integer, not ", DescribeValue(value));
}

std::optional<Nodes> ProgramDraft::ToSizes(std::span<const Node> values) {
  Nodes sizes;
  for (const Node value : values) {
    if (!sizes.emplace_back(ToSize(value))) return std::nullopt;
  }
  return sizes;
}

Buffer ProgramDraft::ToTensor(Node value, std::string_view what) {
  if (!(value = Resolve(value)) || value.Is<Buffer>()) return value;
  return Fail(kTypeMismatch, what, " takes a tensor, not ", DescribeValue(value));
}

Buffer ProgramDraft::MakeTensor(std::string_view name, Type dtype, std::span<const Node> shape) {
  std::optional<Nodes> sizes = ToSizes(shape);
  if (!sizes) return {};
  if (!IsScalar(dtype)) return Fail(kTypeMismatch, "a tensor cannot hold ", Name(dtype));
  const Buffer tensor = Buffer::Make(
      store_, {.name = name, .shape = *std::move(sizes), .scope = "global", .type = dtype}, line);
  const std::optional<Violation> violation = VerifyNode(tensor);
  if (violation) return Fail(violation->code, violation->message);
  return tensor;
}

Buffer ProgramDraft::MakeTensor(std::string_view name, const GraphType& type,
                                std::string_view what) {
  if (type.form != GraphType::kTensor || type.dtype == Type::kVoid || !type.sizes ||
      std::ranges::count(*type.sizes, Node()) != 0) {
    return Fail(kBadArgument, what, " must be an R.Tensor with a shape and a dtype");
  }
  return MakeTensor(name, type.dtype, *type.sizes);
}

Node ProgramDraft::Bind(std::string_view name, Node value) {
  value = Resolve(value, name);
  return value.Is<Call>() && value.type() == Type::kInt64 ? BindSize(name, value) : value;
}

Node ProgramDraft::BindSize(std::string_view name, Node value) {
  if (!(value = ToSize(value))) return {};
  const Var var = MakeOwnVar(name, Type::kInt64);
  return Emit(MakeLet(var, value, line)) ? var : Var();
}

// ---- Operators

Node ProgramDraft::CallKernel(std::string_view name, const KernelUse& use) {
  const Node given = Resolve(use.inputs);
  if (!given || !use.callee) return {};
  Nodes args;
  Flatten(given, args);
  const size_t inputs = args.size();

  const bool is_tuple = use.outputs.form == GraphType::kTuple;
  const std::span<const GraphType> types =
      is_tuple ? std::span(use.outputs.items) : std::span(&use.outputs, 1);
  if (use.overwritten && use.overwritten->size() != types.size()) {
    return Fail(kArgumentCount, "the call has ", types.size(), " outputs, but ",
                use.overwritten->size(), " inplace_indices");
  }
  Nodes outputs, results;
  absl::flat_hash_set<int64_t> taken;
  for (size_t i = 0; i < types.size(); ++i) {
    const int64_t input = use.overwritten ? (*use.overwritten)[i] : -1;
    const std::string what = absl::StrCat("output ", i, " of '", use.callee.name(), "'");
    if (input == -1) {
      const std::string own = is_tuple ? absl::StrCat(name, "_", i) : std::string(name);
      if (!results.emplace_back(MakeTensor(own, types[i], what))) return {};
      args.push_back(outputs.emplace_back(results.back()));
    } else if (input < 0 || std::cmp_greater_equal(input, inputs) || !args[input].Is<Buffer>() ||
               !taken.insert(input).second) {
      return Fail(kBadArgument, "each of inplace_indices must be -1, or the position of a tensor ",
                  "among the inputs that no other names: ", input, " is not");
    } else if (!Expect(outputs.emplace_back(args[input]), types[i], what)) {
      return {};
    }
  }
  if (use.rest) {
    const Node rest = Resolve(use.rest);
    if (!rest) return {};
    Flatten(rest, args);
  }

  const std::span<const Node> parameters = use.callee.parameters();
  for (size_t i = 0; i < args.size(); ++i) {
    if (args[i].Is<String>()) return Fail(kBadArgument, "a kernel cannot be given a string");
    if (args[i].Is<Buffer>()) {
      args[i] = MakeStorage(args[i]);
    } else if (i < parameters.size()) {
      args[i] = ConvertScalar(args[i], parameters[i].type());
    }
  }
  if (!Emit(KernelCall::Make(store_, {use.callee, std::move(results), std::move(args)}, line))) {
    return {};
  }
  return Distribute(is_tuple ? Tuple::Make(store_, {.items = std::move(outputs)}) : outputs[0],
                    use.outputs);
}

Node ProgramDraft::CallDirectly(Function kernel, Node arguments) {
  if (kernel && kernel.type() != Type::kVoid) {
    return Fail(kUnsupported, "'", kernel.name(),
                "' returns a value, but a program's kernels give theirs only in tensors");
  }
  return CallKernel("", {kernel, arguments, {}, {.form = GraphType::kTuple}});
}

Node ProgramDraft::CallPacked(std::string_view name, std::string_view function,
                              std::span<const Node> args, const GraphType& result) {
  if (std::ranges::count(args, Node()) != 0) return {};
  if (function == kTensorToShape && args.size() == 1) return TensorToShape(name, args[0]);
  if (function != kCiteWeight) return Fail(kUnsupported, WhyNotPackedFunction(function));
  if (args.size() != 1 || !args[0].Is<String>() || !IsSha256(String(args[0]).value())) {
    return Fail(kBadArgument, kCiteWeight,
                " takes one string: the SHA-256 of the bytes, in 64 lower-case hexadecimal digits");
  }
  const Buffer tensor = MakeTensor(name, result, "the type of a weight");
  if (!tensor) return {};
  const Weight weight =
      Weight::Make(store_, {.hash = String(args[0]).value(), .buffer = tensor}, line);
  if (HoldsBytes(weight) && weight.hash() != Sha256("")) {
    return Fail(kBadArgument, "the weight is empty, but its hash is that of some bytes");
  }
  return Emit(weight) ? Distribute(tensor, result) : Node();
}

Node ProgramDraft::Reshape(std::string_view name, Node tensor, Node shape, bool zero_copies) {
  const Buffer source = ToTensor(tensor, "R.reshape");
  if (!source || !shape) return {};
  if (!shape.Is<Tuple>()) {
    return Fail(kTypeMismatch, "R.reshape takes a shape, not ", DescribeValue(shape));
  }
  std::optional<Nodes> sizes = ToSizes(shape.children());
  if (!sizes) return {};
  Expr* inferred = nullptr;
  Nodes known;
  for (size_t d = 0; d < sizes->size(); ++d) {
    Expr& size = (*sizes)[d];
    if (zero_copies && ConstantInt(size) == 0) {
      if (d >= source.shape().size()) {
        return Fail(kBadShape, "0 copies an extent, but '", source.name(), "' has no dimension ",
                    d);
      }
      size = source.shape()[d];
    }
    if (ConstantInt(size) != -1) {
      known.push_back(size);
    } else if (std::exchange(inferred, &size) != nullptr) {
      return Fail(kBadShape, "R.reshape can infer only one extent");
    }
  }
  if (inferred != nullptr &&
      !(Spend(source.tree_size()) && (*inferred = Quotient(store_, source.shape(), known)))) {
    return Fail(kBadShape, "R.reshape cannot infer an extent beside one of 0");
  }
  const Buffer result = MakeTensor(name, source.type(), *sizes);
  return result && Emit(Reshaped::Make(store_, {source, result}, line)) ? result : Buffer();
}

Node ProgramDraft::ShapeOf(Node tensor) {
  const Buffer buffer = ToTensor(tensor, "R.shape_of");
  return buffer ? Tuple::Make(store_, {.items = buffer.fields().shape}) : Tuple();
}

Node ProgramDraft::TensorToShape(std::string_view name, Node tensor) {
  const Buffer buffer = ToTensor(tensor, "R.tensor_to_shape");
  if (!buffer) return {};
  const int64_t count =
      buffer.shape().size() == 1 ? ConstantInt(buffer.shape()[0]).value_or(-1) : -1;
  if (count < 0 || std::cmp_greater(count, kMaxRank)) {
    return Fail(kBadShape, "R.tensor_to_shape takes a tensor of one constant extent, up to ",
                kMaxRank);
  }
  Nodes sizes;
  for (int64_t i = 0; i < count; ++i) {
    const Tuple index = Tuple::Make(store_, {.items = {MakeInt(store_, i)}});
    if (!sizes.emplace_back(Fetch(absl::StrCat(name, "_", i), buffer, index))) return {};
  }
  return Tuple::Make(store_, {.items = std::move(sizes)});
}

Node ProgramDraft::Fetch(std::string_view name, Node tensor, Node indices) {
  const Buffer buffer = ToTensor(tensor, "a subscript");
  std::optional<Nodes> position = indices ? ToSizes(indices.children()) : std::nullopt;
  if (!buffer || !position) return {};
  if (!IsInteger(buffer.type())) {
    return Fail(kTypeMismatch, "only a tensor of integers gives sizes, and '", buffer.name(),
                "' holds ", Name(buffer.type()));
  }
  const Expr element = MakeLoad(buffer, *std::move(position));
  if (const std::optional<Violation> violation = VerifyNode(element)) {
    return Fail(violation->code, violation->message);
  }
  const Var var = MakeOwnVar(name, Type::kInt64);
  return Emit(MakeLet(var, Convert(Type::kInt64, element), line)) ? var : Var();
}

bool ProgramDraft::Require(Expr condition, std::string_view message) {
  if (!AsCall(condition, Op::kEq)) {
    return Fail(kUnsupported, "a program can assert only that two sizes are equal");
  }
  const std::optional<Nodes> sides = ToSizes(condition.children());
  return sides && Emit(Assert::Make(store_, {Eq((*sides)[0], (*sides)[1]), message}, line));
}

// ---- The end

Node ProgramDraft::ToResult(Node value) {
  if (value.Is<Buffer>()) return MakeStorage(value);
  if (value.Is<AnyExpr>() && IsInteger(value.type())) return Convert(Type::kInt64, value);
  if (!value.Is<Tuple>()) {
    return Fail(kBadReturn, "a program returns tensors, integers and tuples, not ",
                DescribeValue(value));
  }
  Nodes items;
  for (const Node item : value.children()) {
    if (!items.emplace_back(ToResult(item))) return {};
  }
  return value.WithChildren(items);
}

Function ProgramDraft::Finish(std::string_view name, Node result, uint32_t origin) {
  if (!(result = Resolve(result)) || !(result = ToResult(result))) return {};
  statements_.push_back(Yield::Make(store_, {.value = result}, line));
  return Function::Make(store_,
                        {.name = name,
                         .symbols = FindSymbols(parameters_),
                         .parameters = parameters_,
                         .body = MakeSeq(store_, statements_)},
                        origin);
}

}  // namespace kiln
