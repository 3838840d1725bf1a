#include "base/status_macros.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/rules/rules.h"

namespace kiln::rules {
namespace {

Inferred VectorOf(const Application& use, Type element, int64_t lanes) {
  if (lanes < 1 || lanes > kMaxLanes) {
    return Refuse(use, "gives from 1 to ", kMaxLanes, " lanes, not ", lanes);
  }
  return element.WithLanes(static_cast<int>(lanes));
}

Nodes ItemsOf(Node list) { return list.Is<Tuple>() ? Tuple(list).fields().items : Nodes{list}; }

Expr Lane(Store& store, int64_t lane) { return MakeInt(store, lane, Type::kInt32); }

}  // namespace

Built Spread(const Application& use) {
  Nodes args(use.args.begin(), use.args.end());
  const int64_t lanes = *ConstantInt(args.back());
  KILN_RETURN_IF_ERROR(VectorOf(use, Type::kBool, lanes).status());
  if (lanes == 1) return args[0];
  args.back() = Lane(use.store, lanes);
  return PromoteAndApply(use.op, args);
}

Inferred SpreadType(const Application& use) {
  const Type type = use.args[0].type();
  if (type.is_vector()) return Refuse(use, "takes a scalar, not ", Name(type));
  if (ConstantInt(use.args.back()) == 1) return Refuse(use, "gives at least 2 lanes");
  return VectorOf(use, type, *ConstantInt(use.args.back()));
}

// The Call holds one vector, and then the picks.
Built Shuffled(const Application& use) {
  const Nodes vectors = ItemsOf(use.args[0]);
  KILN_ASSIGN_OR_RETURN(const Node joined, vectors.size() == 1
                                               ? vectors[0]
                                               : BuildCall(use.store, Op::kVectorCombine, vectors));
  Nodes args = {joined};
  for (const Node list : use.args.subspan(1)) {
    for (const Node pick : ItemsOf(list)) {
      const std::optional<int64_t> lane = ConstantInt(FoldToConstant(pick));
      args.push_back(lane && *lane >= 0 && *lane < kMaxLanes ? Lane(use.store, *lane) : pick);
    }
  }
  return PromoteAndApply(use.op, args);
}

Inferred ShuffledType(const Application& use) {
  const Node vector = use.args[0];
  if (!vector.Is<AnyExpr>() || !IsScalar(vector.type().element())) {
    return Refuse(use, "takes vectors, not ", DescribeOperand(vector));
  }
  for (const Node pick : use.args.subspan(1)) {
    const int64_t lane = ConstantInt(pick).value_or(-1);
    if (lane < 0 || lane >= vector.type().lanes()) {
      return Refuse(use, "takes constant picks from 0 to ", vector.type().lanes() - 1);
    }
  }
  return VectorOf(use, vector.type(), std::ssize(use.args) - 1);
}

Inferred CombinedType(const Application& use) {
  const Type element = use.args[0].type().element();
  int64_t lanes = 0;
  for (const Expr part : use.args) {
    if (part.type().element() != element) {
      return Refuse(use, "mixes ", Name(element), " and ", Name(part.type().element()));
    }
    lanes += part.type().lanes();
  }
  if (use.args.size() == 1) return Refuse(use, "takes at least 2 arguments, not 1");
  return VectorOf(use, element, lanes);
}

Built Half(const Application& use) {
  const Expr vector = use.args[0];
  const int half = vector.type().lanes() / 2;
  if (2 * half != vector.type().lanes()) {
    return Refuse(use, "takes an even number of lanes, not ", Name(vector.type()));
  }
  Nodes args = {vector};
  for (int i = 0; i < half; ++i) {
    args.push_back(Lane(use.store, use.op == Op::kVectorHigh ? half + i : i));
  }
  return Apply(Op::kShuffle, std::move(args));
}

// In 64 bits, so that a base near the top of its type does not wrap.
Built ActiveLanes(const Application& use) {
  if (use.given.element() != Type::kBool || !use.given.is_vector()) {
    return Refuse(use, "gives a vector of bools such as 'boolx4', not ", Name(use.given));
  }
  for (const Expr bound : use.args) {
    if (!IsInteger(bound.type())) return Refuse(use, "takes integers, not ", Name(bound.type()));
  }
  const Expr base = Convert(kIndexType, use.args[0]);
  const Expr lanes = Apply(Op::kRamp, {base, Like(base, 1), Lane(use.store, use.given.lanes())});
  return Lt(lanes, Convert(lanes.type(), use.args[1]));
}

Inferred ReinterpretedType(const Application& use) {
  const Type from = use.args[0].type(), to = use.given;
  const auto refuse = [&](std::string_view why) {
    return Refuse(use, "cannot make ", Name(to), " of ", Name(from), ": ", why);
  };
  if (from.is_pointer() || to.is_pointer()) {
    const Type other = from.is_pointer() ? to : from;
    if (other.is_pointer() || other == Type::kUInt64 || other == Type::kInt64) return to;
    return refuse("an address is a 64-bit integer");
  }
  if (from.element() == Type::kBool || to.element() == Type::kBool) {
    return refuse("a bool has no width");
  }
  if (Bits(from) != Bits(to)) return refuse("their widths differ");
  return to;
}

}  // namespace kiln::rules
