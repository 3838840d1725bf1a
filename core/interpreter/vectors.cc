#include <algorithm>

#include "core/interpreter/machine.h"
#include "core/ir/builder.h"

namespace kiln {
namespace {

bool Any(std::span<const bool> mask) { return std::ranges::count(mask, true) != 0; }

}  // namespace

Machine::Lanes Machine::EvalLanes(Expr expr, const Mask& mask) {
  const Type element = expr.type().element();
  Lanes lanes(expr.type().lanes(), {element});
  if (failed() || (!Any(mask) && !expr.has_effect())) return lanes;
  if (!expr.type().is_vector()) return {Eval(expr)};
  if (expr.Is<Var>()) return vectors_.at(expr);
  if (expr.Is<Invoke>()) return Run(expr);
  if (const Load load = expr.As<Load>()) {
    const auto addresses = LocateLanes(load.buffer(), load.indices(), mask);
    for (size_t i = 0; i < lanes.size(); ++i) lanes[i] = Read(addresses[i], element);
    return lanes;
  }
  if (AsCall(expr, Op::kReinterpret)) return ReinterpretLanes(expr, mask);
  if (Info(Call(expr).op()).infer != nullptr) return Rearrange(expr, mask);
  std::vector<Call> spine = SpineOf(expr);
  if (spine.empty()) spine = {expr};
  lanes = EvalLanes(spine[0].args()[0], mask);
  for (const Call call : spine) lanes = FinishLanes(call, std::move(lanes), mask);
  return lanes;
}

Machine::Lanes Machine::FinishLanes(Call call, Lanes first, const Mask& mask) {
  const OperatorInfo& info = Info(call.op());
  if (info.effect == Effect::kLazy) return Choose(call, first, mask);
  absl::InlinedVector<Lanes, 3> operands = {first};
  for (const Expr arg : call.args().subspan(1)) operands.push_back(EvalLanes(arg, mask));
  for (size_t i = 0; i < first.size(); ++i) {
    absl::InlinedVector<Value, 3> values;
    for (const Lanes& operand : operands) values.push_back(operand[i]);
    first[i] = info.evaluate(call.type().element(), values);
  }
  return first;
}

Machine::Lanes Machine::Choose(Call call, const Lanes& condition, const Mask& mask) {
  const std::span<const Node> args = call.args();
  if (condition.size() == 1) return EvalLanes(args[condition[0].bits != 0 ? 1 : 2], mask);
  Lanes result = condition;
  const auto take = [&](Expr arm, bool when) {
    Mask chosen = mask;
    for (size_t i = 0; i < mask.size(); ++i) chosen[i] &= (condition[i].bits != 0) == when;
    const Lanes values = EvalLanes(arm, chosen);
    for (size_t i = 0; i < mask.size(); ++i) {
      if ((condition[i].bits != 0) == when) result[i] = values[i];
    }
  };
  take(args[1], call.op() != Op::kOr);
  if (args.size() == 3) take(args[2], false);
  return result;
}

// ramp, broadcast, Shuffle and vector_combine.
Machine::Lanes Machine::Rearrange(Call call, const Mask& mask) {
  const std::span<const Node> args = call.args();
  Lanes result;
  if (call.op() == Op::kShuffle) {
    Mask picked(args[0].type().lanes(), false);
    for (size_t i = 0; i < mask.size(); ++i) picked[Integer(args[1 + i])] |= mask[i];
    const Lanes source = EvalLanes(args[0], picked);
    for (const Expr pick : args.subspan(1)) result.push_back(source[Integer(pick)]);
  } else if (call.op() == Op::kVectorCombine) {
    for (const Expr part : args) {
      const bool* first = mask.data() + result.size();
      const Lanes lanes = EvalLanes(part, Mask(first, first + part.type().lanes()));
      result.insert(result.end(), lanes.begin(), lanes.end());
    }
  } else {
    const Value base = EvalLanes(args[0], {Any(mask)})[0];
    const uint64_t stride = call.op() == Op::kRamp ? EvalLanes(args[1], {Any(mask)})[0].bits : 0;
    for (uint64_t i = 0; i < mask.size(); ++i) {
      result.push_back(Value::FromBits(base.type, base.bits + i * stride));
    }
  }
  return result;
}

Machine::Lanes Machine::ReinterpretLanes(Call call, const Mask& mask) {
  const Expr operand = call.args()[0];
  const size_t from = Bytes(operand.type().element()), to = Bytes(call.type().element());
  absl::InlinedVector<std::byte, 32> bytes(Bytes(call.type()));
  Mask wanted(operand.type().lanes(), false);
  for (size_t i = 0; i < bytes.size(); ++i) wanted[i / from] |= mask[i / to];
  const Lanes source = EvalLanes(operand, wanted);
  for (size_t i = 0; i < source.size(); ++i) Write(&bytes[i * from], source[i]);
  Lanes result;
  for (size_t i = 0; i < mask.size(); ++i) {
    result.push_back(Read(&bytes[i * to], call.type().element()));
  }
  return result;
}

}  // namespace kiln
