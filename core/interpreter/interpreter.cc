#include "core/interpreter/interpreter.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/ir/builder.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

// Deeper than this, a chain of binary operators is evaluated by a loop.
constexpr uint32_t kMaxRecursedSpine = 32;
// Fresh storage is filled with this, which makes NaN of a float that is read before it is written.
constexpr int kUnwrittenByte = 0xFF;

struct Tensor {
  std::byte* data = nullptr;
  absl::InlinedVector<int64_t, 4> shape, strides;
  int64_t offset = 0;
};

class Interpreter {
 public:
  Interpreter(Function function, KernelContext* context)
      : context_(context), values_(function.store().size()) {}

  int32_t Run(Function function, const uint64_t* slots) {
    const std::span<const Node> parameters = function.parameters();
    const uint64_t* slot = slots;
    for (const std::span<const Node> names : {parameters, function.symbols()}) {
      for (const Node name : names) {
        const uint64_t bits = *slot++;
        values_[name.id()] = IsFloat(name.type())
                                 ? Value::FromDouble(name.type(), std::bit_cast<double>(bits))
                                 : Value::FromBits(name.type(), bits);
      }
    }
    tensors_overlap_ = *slot != 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].Is<Buffer>()) {
        Describe(parameters[i]).data = std::bit_cast<std::byte*>(slots[i]);
      }
    }
    Execute(function.body());
    return failed_ ? 1 : 0;
  }

 private:
  // After a fault nothing more is stored, and expressions give arbitrary values while it unwinds.
  void Fail(FaultKind kind, Fault fault) {
    fault.kind = static_cast<int64_t>(kind);
    if (!std::exchange(failed_, true)) context_->report(context_, &fault);
  }

  int64_t Integer(Expr expr) { return static_cast<int64_t>(Eval(expr).bits); }
  bool Holds(Expr condition) { return Eval(condition).bits != 0 && !failed_; }

  Tensor& Describe(Buffer buffer) {
    Tensor tensor;
    for (const Expr extent : buffer.shape()) tensor.shape.push_back(Integer(extent));
    for (const Expr stride : buffer.strides()) tensor.strides.push_back(Integer(stride));
    if (buffer.offset()) tensor.offset = Integer(buffer.offset());
    return tensors_[buffer] = std::move(tensor);
  }

  void Acquire(Buffer buffer) {
    Tensor& tensor = Describe(buffer);
    // In floating point, so that an absurd shape cannot wrap to a small one.
    double count = 1, last = 0;
    for (const int64_t extent : tensor.shape) count *= std::max(static_cast<double>(extent), 0.0);
    for (size_t d = 0; d < tensor.strides.size(); ++d) {
      last += static_cast<double>(tensor.shape[d] - 1) * static_cast<double>(tensor.strides[d]);
    }
    if (!tensor.strides.empty() && count > 0) count = last + 1;
    const double size = (count + static_cast<double>(tensor.offset)) * Bytes(buffer.type());
    const auto bytes = static_cast<int64_t>(std::clamp(size, 1.0, 0x1p62));
    tensor.data = static_cast<std::byte*>(context_->allocate(context_, bytes));
    if (tensor.data == nullptr) return Fail(FaultKind::kOutOfMemory, {.extent = bytes});
    std::memset(tensor.data, kUnwrittenByte, bytes);
  }

  void Release(Buffer buffer) {
    if (!failed_) context_->release(context_, tensors_.at(buffer).data);
  }

  void CheckIndex(const Fault& access) {
    if (access.index < 0 || access.index >= access.extent) Fail(FaultKind::kOutOfBounds, access);
  }

  // Null after a fault.
  std::byte* Address(Buffer buffer, std::span<const Node> indices) {
    if (failed_) return nullptr;
    const Tensor& tensor = tensors_.at(buffer);
    int64_t place = 0;
    for (size_t d = 0; d < indices.size(); ++d) {
      const int64_t index = Integer(indices[d]);
      CheckIndex({.statement = statement_,
                  .buffer = buffer.origin(),
                  .dimension = static_cast<int64_t>(d),
                  .index = index,
                  .extent = tensor.shape[d]});
      if (failed_) return nullptr;
      place = tensor.strides.empty() ? place * tensor.shape[d] + index
                                     : place + index * tensor.strides[d];
    }
    return tensor.data + (tensor.offset + place) * Bytes(buffer.type());
  }

  Value Eval(Expr expr) {
    if (expr.Is<Constant>()) return ValueOf(expr);
    if (expr.Is<Var>()) return values_[expr.id()];
    if (const Load load = expr.As<Load>()) {
      uint64_t bits = 0;
      const std::byte* address = Address(load.buffer(), load.indices());
      if (address != nullptr) std::memcpy(&bits, address, Bytes(load.type()));
      return Value::FromBits(load.type(), bits);
    }
    const std::span<const Node> args = expr.children();
    if (args.empty()) return {Type::kBool, tensors_overlap_};
    if (args.size() != 2 || expr.depth() <= kMaxRecursedSpine) return Finish(expr, Eval(args[0]));
    const std::vector<Call> spine = SpineOf(expr);
    Value value = Eval(spine[0].args()[0]);
    for (const Call call : spine) value = Finish(call, value);
    return value;
  }

  // Evaluates a call whose first operand is known.
  Value Finish(Call call, Value first) {
    const std::span<const Node> args = call.args();
    const OperatorInfo& info = Info(call.op());
    if (info.effect == Effect::kLazy) {
      const bool truth = first.bits != 0;
      if (args.size() == 3) return Eval(args[truth ? 1 : 2]);
      return truth == (call.op() == Op::kAnd) ? Eval(args[1]) : first;
    }
    if (call.op() == Op::kCheckedIndex) {
      CheckIndex({.statement = Integer(args[2]),
                  .buffer = Integer(args[3]),
                  .dimension = Integer(args[4]),
                  .index = static_cast<int64_t>(first.bits),
                  .extent = Integer(args[1])});
      return first;
    }
    absl::InlinedVector<Value, 3> values = {first};
    for (const Expr arg : args.subspan(1)) values.push_back(Eval(arg));
    return info.evaluate(call.type(), values);
  }

  void Execute(Stmt statement) {
    if (!statement || failed_) return;
    statement_ = statement.origin();
    if (const Assign assign = statement.As<Assign>()) {
      const Value value = Eval(assign.value());
      std::byte* address = Address(assign.buffer(), assign.indices());
      if (address != nullptr) std::memcpy(address, &value.bits, Bytes(value.type));
    } else if (const Seq seq = statement.As<Seq>()) {
      for (const Stmt part : seq.statements()) Execute(part);
      for (const Stmt part : seq.statements()) {
        if (part.Is<Allocate>()) Release(Allocate(part).buffer());
      }
    } else if (statement.Is<For>()) {
      RunLoop(statement);
    } else if (statement.Is<Block>()) {
      RunBlock(statement);
    } else if (const Let let = statement.As<Let>()) {
      values_[let.var().id()] = Eval(let.value());
    } else if (const Allocate allocate = statement.As<Allocate>()) {
      Acquire(allocate.buffer());
    } else if (const If branch = statement.As<If>()) {
      Execute(Holds(branch.condition()) ? branch.then_body() : branch.else_body());
    } else if (const While loop = statement.As<While>()) {
      for (; Holds(loop.condition()); statement_ = loop.origin()) Execute(loop.body());
    } else if (const Annotated annotated = statement.As<Annotated>()) {
      Execute(annotated.body());
    } else if (const Assert check = statement.As<Assert>()) {
      if (Holds(check.condition())) return;
      const std::string message(check.message());
      Fail(FaultKind::kAssertion, {.statement = check.origin(), .message = message.c_str()});
    } else if (const Expr value = Evaluate(statement).value(); !AsCall(value, Op::kPrefetch)) {
      Eval(value);
    }
  }

  void RunLoop(For loop) {
    const WideInt begin = Eval(loop.begin()).AsInt(), extent = Eval(loop.extent()).AsInt();
    const WideInt step = loop.step() ? Eval(loop.step()).AsInt() : 1;
    for (WideInt i = 0; step > 0 && i < extent && !failed_; i += step) {
      values_[loop.var().id()] = Value::FromInt(loop.var().type(), begin + i);
      Execute(loop.body());
    }
  }

  void RunBlock(Block block) {
    if (block.predicate() && !Holds(block.predicate())) return;
    bool is_first = true;
    for (const BlockAxis axis : block.axes()) {
      const Value value = values_[axis.var().id()] =
          Eval(axis.value()).ConvertTo(axis.var().type());
      if (axis.axis_kind() == AxisKind::kReduce) {
        is_first &= value == Eval(axis.domain().begin()).ConvertTo(value.type);
      }
    }
    for (const Buffer buffer : block.allocations()) Acquire(buffer);
    if (is_first) Execute(block.init());
    Execute(block.body());
    for (const Buffer buffer : block.allocations()) Release(buffer);
  }

  KernelContext* const context_;
  // Of variables, by id.
  std::vector<Value> values_;
  NodeMap<Tensor> tensors_;
  bool tensors_overlap_ = false;
  uint32_t statement_ = 0;
  bool failed_ = false;
};

}  // namespace

int32_t Interpret(Function function, KernelContext* context, const uint64_t* slots) {
  return Interpreter(function, context).Run(function, slots);
}

}  // namespace kiln
