#include "base/status_macros.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/rules/rules.h"

namespace kiln::rules {
namespace {

Built Move(Expr pointer, Expr bytes, Type pointee) {
  const Built moved = PromoteAndApply(Op::kAddBytes, {pointer, bytes});
  return moved.ok() ? Reinterpret(pointee.Pointer(), *moved) : moved;
}

// A GPU adds two 16-bit floats in one instruction.
Built AddPair(Expr pointer, Expr pair) {
  const bool is_half = pair.type().element() == Type::kFloat16;
  const Built old = PromoteAndApply(is_half ? Op::kAtomicAddHalves : Op::kAtomicAddBFloats,
                                    {pointer, Reinterpret(Type::kUInt32, pair)});
  return old.ok() ? Reinterpret(pair.type(), *old) : old;
}

// The arguments end with indices and a mask, which is spread if it is one bool for many lanes.
struct MaskedAccess {
  MaskedAccess(const Application& use, size_t first_index)
      : buffer(use.args[0]),
        indices(use.args.begin() + static_cast<ptrdiff_t>(first_index), use.args.end() - 1),
        type(AccessType(buffer, indices)),
        mask(BuildConversion(Type(Type::kBool).WithLanes(type.lanes() / buffer.type().lanes()),
                             use.args.back())) {
    if (type == Type::kVoid) mask = Refuse(use, "moves at most ", kMaxLanes, " lanes");
  }

  Buffer buffer;
  Nodes indices;
  Type type;
  Built mask;
};

}  // namespace

Type NamedType(Node name) {
  return (name.Is<String>() ? *ParseType(String(name).value()) : name.type()).pointee();
}

Built AddressOf(const Application& use) {
  Node place = use.args[0];
  if (place.Is<Buffer>()) place = MakeRegion(place);
  if (const Region region = place.As<Region>()) {
    Nodes first;
    for (const Range range : region.ranges()) first.push_back(range.begin());
    return MakeAddress(region.buffer(), std::move(first));
  }
  const Load load = place.As<Load>();
  if (!load) return Refuse(use, "takes an element of a buffer, not ", DescribeOperand(place));
  Nodes indices = load.fields().indices;
  if (!indices.empty() && AsCall(indices.back(), Op::kRamp)) {
    indices.back() = indices.back().children()[0];
  }
  return MakeAddress(load.buffer(), std::move(indices));
}

Built DataOf(const Application& use) { return MakeStorage(use.args[0]); }

Inferred MovedPointerType(const Application& use) {
  if (use.args[1].type().is_vector()) return Refuse(use, "takes one offset, not a vector");
  return kHandleType;
}

Built MovedPointer(const Application& use) {
  Type pointee = (use.given != Type::kVoid ? use.given : use.args[0].type()).pointee();
  if (use.args.size() == 3) pointee = NamedType(use.args[2]);
  return Move(use.args[0], use.args[1], pointee);
}

Built AccessPointer(const Application& use) {
  const Type pointee = NamedType(use.args[0]);
  const Built offset = BuildConversion(kIndexType, use.args[2]);
  return offset.ok() ? Move(use.args[1], *offset * Bytes(pointee), pointee) : offset;
}

Built IsNull(const Application& use) { return MakeBool(use.store, false); }

Built Undefined(const Application& use) {
  const Type type = use.given == Type::kVoid ? Type::kInt32 : use.given;
  const Built scalar = MakePromotedCall({use.store, use.op, {}, type.element()});
  return scalar.ok() ? Broadcast(*scalar, type.lanes()) : scalar;
}

Built MaskedLoad(const Application& use) {
  const MaskedAccess access(use, 1);
  if (!access.mask.ok()) return access.mask.status();
  const Expr load = MakeLoad(access.buffer, access.indices);
  Nodes picks = {*access.mask};
  for (int lane = 0; lane < access.type.lanes(); ++lane) {
    picks.push_back(MakeInt(use.store, lane / access.buffer.type().lanes(), Type::kInt32));
  }
  const Expr mask = access.buffer.type().is_vector() ? Apply(Op::kShuffle, picks) : *access.mask;
  return Apply(Op::kIfThenElse, {mask, load, Like(load, 0)});
}

Built MaskedStore(const Application& use) {
  const MaskedAccess access(use, 2);
  if (!access.mask.ok()) return access.mask.status();
  const Built value = BuildConversion(access.type, use.args[1]);
  if (!value.ok()) return Refuse(use, value.status().message());
  return Stmt(Assign::Make(
      use.store,
      {.buffer = access.buffer, .indices = access.indices, .value = *value, .mask = *access.mask}));
}

Built AtomicAdd(const Application& use) {
  Type type = use.args[0].type().pointee();
  if (type == Type::kVoid) type = use.args[1].type();
  if (!type.is_vector()) type = type.WithLanes(use.args[1].type().lanes());
  KILN_ASSIGN_OR_RETURN(const Node value, BuildConversion(type, use.args[1]));
  const bool is_pair = type.lanes() == 2 && IsFloat(type.element()) && Bits(type) == 32;
  return is_pair ? AddPair(use.args[0], value) : PromoteAndApply(use.op, {use.args[0], value});
}

Inferred AtomicType(const Application& use) {
  const Type type = use.args[1].type();
  if (type.is_vector())
    return Refuse(use, "takes a scalar, a float16x2 or a bfloat16x2, not ", Name(type));
  return type;
}

}  // namespace kiln::rules
