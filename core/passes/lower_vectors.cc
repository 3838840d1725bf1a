#include <algorithm>

#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/traversal.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

bool IsLanewise(Node node) { return node.Is<Call>() && Info(Call(node).op()).infer == nullptr; }

// Whether some lane depends on another lane of an operand, so that each needs code of its own.
bool MixesLanes(Expr expr) {
  bool mixes = false;
  Walk(expr, [&](Node node) {
    if (!node.type().is_vector() || node.Is<Buffer>()) return false;
    mixes |= AsCall(node, Op::kShuffle) || AsCall(node, Op::kVectorCombine) ||
             (AsCall(node, Op::kReinterpret) &&
              node.children()[0].type().lanes() != node.type().lanes());
    return !mixes;
  });
  return mixes;
}

Expr Folded(Expr expr) {
  const Expr constant = FoldToConstant(expr);
  return constant ? constant : expr;
}

class VectorLowerer {
 public:
  explicit VectorLowerer(Store& store) : store_(store) {}

  Node Lower(Node node) {
    if (!node.has_vector()) return node;
    if (node.Is<AnyExpr>()) return Lane(node, Int(0));
    if (node.Is<Buffer>()) return LowerBuffer(node);
    if (node.Is<AnyStmt>()) line_ = node.origin();
    if (node.Is<Assign>()) return LowerAssign(node);
    if (node.Is<Let>() || node.Is<Evaluate>()) {
      if (const Expr value = node.children()[0]; value.type().is_vector()) {
        Nodes statements;
        const Buffer lanes = lanes_of_.at(Keep(value, {}, statements));
        if (node.Is<Let>()) lanes_of_[Let(node).var()] = lanes;
        return MakeSeq(store_, statements);
      }
    }
    const Node lowered = MapChildren(node, [&](Node child) { return Lower(child); });
    if (const Region region = node.As<Region>(); region && region.buffer().type().is_vector()) {
      Region::Fields fields = Region(lowered).fields();
      fields.ranges.push_back(MakeRegion(fields.buffer).ranges().back());
      return region.With(fields);
    }
    return lowered.Is<Seq>() ? MakeSeq(store_, lowered.children()) : lowered;
  }

 private:
  Expr Int(int64_t number) { return MakeInt(store_, number); }

  // The lanes of its elements become a last dimension.
  Buffer LowerBuffer(Buffer buffer) {
    if (const auto known = buffers_.find(buffer); known != buffers_.end()) return known->second;
    Buffer lowered = MapChildren(buffer, [&](Expr size) { return Lower(size); });
    if (const int lanes = buffer.type().lanes(); lanes > 1) {
      Buffer::Fields fields = lowered.fields();
      fields.type = buffer.type().element();
      fields.shape.push_back(Int(lanes));
      for (Expr& stride : fields.strides) stride = Convert(kIndexType, stride) * lanes;
      if (!fields.strides.empty()) fields.strides.push_back(Int(1));
      if (fields.offset) fields.offset = Convert(kIndexType, fields.offset) * lanes;
      lowered = buffer.With(fields);
    }
    return buffers_[buffer] = lowered;
  }

  // Every lane is computed before any is stored, since the store may change what they read.
  Stmt LowerAssign(Assign assign) {
    Nodes statements;
    const Buffer buffer = assign.buffer();
    const int width = buffer.type().lanes(), lanes = assign.value().type().lanes();
    const auto settle = [&](Expr expr, Expr mask) {
      return lanes > 1 && expr && expr.has_load() ? Keep(expr, mask, statements) : expr;
    };
    const Expr mask = settle(assign.mask(), {}), value = settle(assign.value(), mask);
    Nodes indices = assign.fields().indices;
    for (Expr& index : indices) {
      if (mask) {
        index = settle(index.type().is_vector() ? index : Broadcast(index, lanes / width), mask);
      } else if (AsCall(index, Op::kRamp)) {
        index = MapChildren(index, [&](Expr part) { return settle(part, {}); });
      } else {
        index = settle(index, {});
      }
    }
    Nodes operands = indices;
    operands.push_back(value);
    statements.push_back(EachLane(lanes, operands, mask, [&](Expr lane) {
      return MakeAssign(Lower(buffer), LaneIndices(buffer, indices, lane), Lane(value, lane),
                        line_);
    }));
    return MakeSeq(store_, statements);
  }

  // Computes `expr` now, and gives a variable that stands for it.
  Expr Keep(Expr expr, Expr mask, Nodes& statements) {
    const Type type = expr.type();
    const Var var = MakeVar(store_, "value", type);
    if (!type.is_vector() && !mask) {
      statements.push_back(MakeLet(var, Lower(expr), line_));
      return var;
    }
    const Buffer lanes = MakeBuffer(store_, "lanes", type.element(), {Int(type.lanes())}, "local");
    statements.push_back(MakeAllocate(lanes));
    statements.push_back(EachLane(type.lanes(), {expr}, mask, [&](Expr lane) {
      return MakeAssign(lanes, {lane}, Lane(expr, lane), line_);
    }));
    if (!type.is_vector()) return MakeLoad(lanes, {Int(0)});
    lanes_of_[var] = lanes;
    return var;
  }

  Stmt EachLane(int lanes, Nodes operands, Expr mask, absl::FunctionRef<Stmt(Expr)> store_lane) {
    const auto step = [&](Expr lane) -> Stmt {
      if (!mask) return store_lane(lane);
      const Expr holds = Lane(mask, Folded(FloorDiv(lane, lanes / mask.type().lanes())));
      return If::Make(store_, {.condition = holds, .then_body = store_lane(lane)}, line_);
    };
    operands.push_back(mask);
    if (lanes > 1 && std::ranges::none_of(operands, MixesLanes)) {
      const Var lane = MakeVar(store_, "lane");
      return MakeFor(lane, Int(lanes), step(lane), LoopKind::kVectorized);
    }
    Nodes steps;
    for (int lane = 0; lane < lanes; ++lane) steps.push_back(step(Int(lane)));
    return MakeSeq(store_, steps);
  }

  Nodes LaneIndices(Buffer buffer, std::span<const Node> indices, Expr lane) {
    const int width = buffer.type().lanes();
    const Expr element = width == 1 ? lane : Folded(FloorDiv(lane, width));
    Nodes scalars;
    for (const Expr index : indices) scalars.push_back(Lane(index, element));
    if (width > 1) scalars.push_back(Folded(FloorMod(lane, width)));
    return scalars;
  }

  // One lane of a vector, or all of a scalar. The lane is a constant if the vector mixes lanes.
  Expr Lane(Expr expr, Expr lane) {
    return Rewrite(
        expr,
        [&](Node node) -> Node {
          if (!node.has_vector()) return node;
          if (IsLanewise(node)) return {};
          const std::pair key(node, node.type().is_vector() ? lane : Int(0));
          if (const auto known = known_.find(key); known != known_.end()) return known->second;
          const Expr result = LaneOfSource(node, key.second);
          return known_[key] = result;
        },
        [&](Call call) {
          Call::Fields fields = call.fields();
          fields.type = call.type().element();
          return call.With(fields);
        });
  }

  Expr LaneOfSource(Expr expr, Expr lane) {
    const std::span<const Node> args = expr.children();
    if (expr.Is<Var>())
      return expr.type().is_vector() ? MakeLoad(lanes_of_.at(expr), {lane}) : expr;
    if (expr.Is<Storage>()) return Convert(expr.type(), MakeStorage(Lower(args[0])));
    if (!expr.Is<Call>()) {
      const Nodes indices = LaneIndices(args[0], args.subspan(1), lane);
      return expr.Is<Load>() ? MakeLoad(Lower(args[0]), indices)
                             : Convert(expr.type(), MakeAddress(Lower(args[0]), indices));
    }
    switch (Call(expr).op()) {
      case Op::kBroadcast:
        return Lower(args[0]);
      case Op::kRamp:
        return Lower(args[0]) + Convert(args[0].type(), lane) * Lower(args[1]);
      case Op::kShuffle:
        return Lane(args[0], Convert(kIndexType, args[1 + *ConstantInt(lane)]));
      case Op::kVectorCombine:
        for (int64_t part = 0, rest = *ConstantInt(lane);; rest -= args[part++].type().lanes()) {
          if (rest < args[part].type().lanes()) return Lane(args[part], Int(rest));
        }
      default:
        if (AsCall(expr, Op::kReinterpret) && !expr.type().is_pointer()) return Recut(expr, lane);
        return MapChildren(expr, [&](Expr arg) { return Lower(arg); });
    }
  }

  // A lane of the same bits, in lanes of perhaps another width.
  Expr Recut(Call reinterpret, Expr lane) {
    const Expr source = reinterpret.args()[0];
    const Type from = source.type().element(), to = reinterpret.type().element();
    if (Bits(from) == Bits(to)) return Reinterpret(to, Lane(source, lane));
    const auto word = [&](int64_t i) {
      return Reinterpret(StorageType(from), Lane(source, Int(i)));
    };
    const int64_t first_bit = *ConstantInt(lane) * Bits(to), first = first_bit / Bits(from);
    Expr bits = Convert(StorageType(to), ShiftRight(word(first), first_bit % Bits(from)));
    for (int i = 1; i < Bits(to) / Bits(from); ++i) {
      bits = bits | ShiftLeft(Convert(bits.type(), word(first + i)), i * Bits(from));
    }
    return Reinterpret(to, bits);
  }

  Store& store_;
  uint32_t line_ = 0;
  NodeMap<Node> buffers_;
  // The buffer that holds each vector variable.
  NodeMap<Buffer> lanes_of_;
  absl::flat_hash_map<std::pair<Node, Node>, Expr> known_;
};

}  // namespace

Function LowerVectors(Function function, const PassOptions& /*options*/) {
  return WithBody(function, VectorLowerer(function.store()).Lower(function.body()));
}

}  // namespace kiln
