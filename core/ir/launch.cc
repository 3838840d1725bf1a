#include "core/ir/launch.h"

#include <algorithm>

#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/layout.h"
#include "core/ir/ptx.h"
#include "core/ir/traversal.h"

namespace kiln {

std::optional<size_t> FindThreadTag(std::string_view tag) {
  const auto* found = std::ranges::find(kThreadTags, tag);
  if (found == kThreadTags.end()) return std::nullopt;
  return found - kThreadTags.begin();
}

Launch MakeLaunch(const LaunchAxes& axes, Stmt body, uint32_t origin) {
  Store& store = body.store();
  Nodes extents(axes.size(), MakeInt(store, 1));
  body = MakeSeq(store, {body});
  for (size_t i = axes.size(); i-- > 0;) {
    const auto& [id, extent] = axes[i];
    if (extent) extents[i] = Convert(kIndexType, extent);
    if (!id) continue;
    body = For::Make(store,
                     {.loop_kind = LoopKind::kThreadBound,
                      .begin = Like(id, 0),
                      .extent = extents[i],
                      .thread = kThreadTags[i],
                      .var = id,
                      .body = body},
                     origin);
  }
  return Launch::Make(store, {.extents = std::move(extents), .body = body}, origin);
}

std::optional<std::array<int64_t, 3>> BlockShapeOf(Stmt kernel) {
  std::array<int64_t, 3> shape = {1, 1, 1};
  bool is_constant = true;
  const auto widen = [&](size_t axis, Expr extent) {
    if (axis < kFirstThreadAxis) return;
    const std::optional<int64_t> count = ConstantInt(FoldToConstant(extent));
    is_constant &= count.has_value();
    shape[axis - kFirstThreadAxis] = std::max(shape[axis - kFirstThreadAxis], count.value_or(1));
  };
  Walk(kernel, [&](Node node) {
    if (const Launch launch = node.As<Launch>()) {
      for (size_t i = 0; i < kThreadTags.size(); ++i) widen(i, launch.extents()[i]);
    } else if (const For loop = node.As<For>()) {
      widen(FindThreadTag(loop.thread()).value_or(0), loop.extent());
    }
    return node.Is<AnyStmt>();
  });
  return is_constant ? std::optional(shape) : std::nullopt;
}

std::optional<int64_t> ConstantBytes(Buffer buffer) {
  if (std::ranges::count(buffer.shape(), 0, ConstantInt) != 0) return 0;
  const std::optional<tiles::Layout> layout = tiles::LayoutOf(buffer);
  const int64_t offset = buffer.offset() ? ConstantInt(buffer.offset()).value_or(-1) : 0;
  if (!layout || offset < 0 || offset > INT32_MAX) return std::nullopt;
  return (offset + tiles::Span(*layout)) * Bytes(buffer.type());
}

ThreadReduction ThreadReduction::Of(std::span<const Node> args) {
  const size_t count = *ConstantInt(args[0]);
  return {args.subspan(1, count), args.subspan(1 + count, count),
          args.subspan(1 + 2 * count, count), args.subspan(1 + 3 * count)};
}

Stmt BlockBarrier(Store& store) { return MakeEvaluate(Apply(store, Op::kCtaSync)); }

Stmt WarpBarrier(Store& store) { return MakeEvaluate(Apply(store, Op::kWarpSync)); }

bool IsBlockBarrier(Stmt statement) {
  return statement.Is<Evaluate>() && AsCall(Evaluate(statement).value(), Op::kCtaSync);
}

bool IsCooperative(Launch launch) {
  bool found = false;
  Walk(launch, [&](Node node) {
    found |= static_cast<bool>(AsCall(node, Op::kGridSync));
    return !found && node.has_effect();
  });
  return found;
}

bool CastsAddress(Node node) {
  return AsCall(node, Op::kReinterpret) &&
         node.type().is_pointer() != node.children()[0].type().is_pointer();
}

Nodes WrittenPointers(Call call) {
  const std::span<const Node> args = call.args();
  const std::vector<ptx::Slot> slots =
      call.op() == Op::kPtx ? ptx::SlotsByOperand(call) : std::vector<ptx::Slot>();
  Nodes written;
  for (size_t i = 0; i < args.size(); ++i) {
    if (!args[i].type().is_pointer()) continue;
    if (!slots.empty() ? slots[i - 1].is_written
                       : call.op() == Op::kReduceThreads ||
                             Info(call.op()).signature.ParameterOf(i, args.size()).takes ==
                                 Takes::kDestination) {
      written.push_back(args[i]);
    }
  }
  return written;
}

Expr ShuffleXor(Expr mask, Expr value, int lane_bits) {
  const Expr width = MakeInt(mask.store(), 32, Type::kInt32);
  return Apply(Op::kWarpShuffleXor, {mask, value, Like(width, lane_bits), width, width});
}

}  // namespace kiln
