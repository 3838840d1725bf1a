#include "core/tiles/gpu/site.h"

#include <algorithm>
#include <numeric>

#include "core/analysis/sizes.h"
#include "core/gpu_code.h"
#include "core/ir/calls.h"
#include "core/ir/launch.h"

namespace kiln::tiles {
namespace {

constexpr int64_t kNamedBarriers = 16;
// Warps, warpgroups and the block each have scratch memory, and one more part is left for padding.
constexpr int64_t kScratchParts = 4;

// An id is the thread's number, divided by a unit, and then modulo an extent.
struct Digit {
  int64_t unit, extent;
};

Digit DigitOf(LayoutAxis axis) {
  switch (axis) {
    case LayoutAxis::kMemory:
      return {1, 1};
    case LayoutAxis::kLane:
      return {1, kWarpThreads};
    case LayoutAxis::kWarp:
      return {kWarpThreads, kMaxBlockThreads};
    case LayoutAxis::kThread:
      return {1, kMaxBlockThreads};
    case LayoutAxis::kWarpgroup:
      return {kGroupThreads, kMaxBlockThreads};
    case LayoutAxis::kWarpInWarpgroup:
      return {kWarpThreads, kGroupThreads / kWarpThreads};
    case LayoutAxis::kThreadInWarpgroup:
      return {1, kGroupThreads};
  }
}

// The highest run of `count` named barriers that the script does not name by a constant.
int64_t FreeBarriers(Launch launch, int64_t count) {
  std::array<bool, kNamedBarriers> is_used = {true};
  for (const Call call : Collect<Call>(launch)) {
    if (!InstructionOf(call).starts_with("bar") && call.op() != Op::kWarpgroupSync) continue;
    for (const Expr operand : call.args()) {
      const int64_t id = ConstantInt(FoldToConstant(operand)).value_or(0);
      if (id >= 0 && id < kNamedBarriers) is_used[id] = true;
    }
  }
  for (int64_t first = kNamedBarriers - count; first > 0; --first) {
    if (std::ranges::count(std::span(is_used).subspan(first, count), true) == 0) return first;
  }
  return kNamedBarriers - count;
}

// Sizes that come at run time do not count.
int64_t SharedBytesOf(Launch launch) {
  int64_t total = 0;
  for (const Allocate allocate : Collect<Allocate>(launch)) {
    const Buffer buffer = allocate.buffer();
    if (!IsSharedScope(buffer.scope())) continue;
    total += std::min<int64_t>(ConstantBytes(buffer).value_or(0), INT32_MAX);
  }
  return total;
}

}  // namespace

Kernel::Kernel(Launch launch, const PassOptions& options, Simplifier& simplifier,
               StorageMap& storage)
    : options(options), simplifier(simplifier), storage(storage), launch_id_(launch.id()) {
  std::array<Expr, kThreadTags.size()> ids;
  ids.fill(Int(0));
  Walk(launch, [&](Node node) {
    if (node.Is<For>() || node.Is<AnyDeclaration>()) {
      for (size_t i = 0; i < Info(node.kind()).fields.size(); ++i) {
        if (Info(node.kind()).fields[i].role != Role::kBinder) continue;
        bound_.insert(node.ChildrenOf(i).begin(), node.ChildrenOf(i).end());
      }
    }
    if (const auto axis = node.Is<For>() ? FindThreadTag(For(node).thread()) : std::nullopt) {
      ids[*axis] = For(node).var();
      if (*axis >= kFirstThreadAxis) thread_ids_[*axis - kFirstThreadAxis] = For(node).var();
    }
    return node.Is<AnyStmt>();
  });
  thread = block_in_cluster = Int(0);
  for (size_t axis = kFirstThreadAxis; axis-- > 0;) {
    const size_t of_threads = kFirstThreadAxis + axis;
    thread = thread * Convert(kIndexType, launch.extents()[of_threads]) + ids[of_threads];
    if (launch.cluster().empty()) continue;
    const int64_t extent = *ConstantInt(launch.cluster()[axis]);
    block_in_cluster = block_in_cluster * extent + FloorMod(ids[axis], extent);
    cluster_blocks *= extent;
  }
  const auto shape = BlockShapeOf(launch);
  if (shape && std::ranges::max(*shape) <= kMaxBlockThreads) {
    block_shape_ = *shape;
    threads = block_shape_[0] * block_shape_[1] * block_shape_[2];
  }
  if (threads > kMaxBlockThreads) threads = 0;
  spare_bytes_ = options.gpu.shared_bytes - SharedBytesOf(launch);
  first_group_barrier_ = FreeBarriers(launch, std::max<int64_t>(threads / kGroupThreads, 1));
}

absl::StatusOr<Team> Kernel::TeamOf(TileScope scope) const {
  if (scope == TileScope::kThread) {
    return Team{scope, 1, Int(0), thread, threads == 0 ? kMaxBlockThreads : threads};
  }
  if (threads == 0) {
    return Because("the scope '", NameOf(scope), "' needs a block of constant shape, with up to ",
                   kMaxBlockThreads, " threads");
  }
  const int64_t most = scope == TileScope::kWarp        ? kWarpThreads
                       : scope == TileScope::kWarpgroup ? kGroupThreads
                                                        : threads;
  if (threads <= most) return Team{scope, threads, thread, Int(0), 1};
  if (threads % most != 0 && scope == TileScope::kWarp) {
    return Because("a block of ", threads, " threads is no whole number of warps");
  }
  // The odd warps of a block, such as a producer's, are in no warpgroup.
  return Team{scope, most, FloorMod(thread, most), FloorDiv(thread, most), threads / most};
}

Stmt Kernel::Barrier(const Team& team, uint32_t origin) const {
  const auto call = [&](Op op, Nodes args = {}) {
    return MakeEvaluate(Apply(store(), op, std::move(args)), origin);
  };
  if (team.scope == TileScope::kCluster && cluster_blocks > 1) return call(Op::kClusterSync);
  if (team.size == 1) return MakeSeq(store(), {});
  if (team.scope == TileScope::kWarp) return call(Op::kWarpSync);
  if (team.size == threads) return call(Op::kCtaSync);
  return call(Op::kWarpgroupSync, {Convert(Type::kInt32, team.number + first_group_barrier_)});
}

Expr Kernel::IdOn(LayoutAxis axis) const {
  const auto [unit, extent] = DigitOf(axis);
  return simplifier.SimplifyIndex(FloorMod(FloorDiv(thread, unit), extent));
}

int64_t Kernel::IdOn(LayoutAxis axis, int64_t thread) {
  return thread / DigitOf(axis).unit % DigitOf(axis).extent;
}

Expr Kernel::AtThread(Expr expr, int64_t number) const {
  NodeMap<Node> ids;
  for (size_t axis = 0; axis < thread_ids_.size(); number /= block_shape_[axis++]) {
    if (thread_ids_[axis]) ids[thread_ids_[axis]] = Int(number % block_shape_[axis]);
  }
  return Substitute(expr, ids);
}

Expr Kernel::AtThread(Expr expr, Var number) const {
  NodeMap<Node> ids;
  Expr rest = number;
  for (size_t axis = 0; axis < thread_ids_.size(); rest = FloorDiv(rest, block_shape_[axis++])) {
    if (!thread_ids_[axis]) continue;
    ids[thread_ids_[axis]] = simplifier.SimplifyIndex(FloorMod(rest, block_shape_[axis]));
  }
  return Substitute(expr, ids);
}

Stmt Kernel::InScratch(const Team& team, int64_t start, Buffer buffer) {
  Buffer& scratch = scratches_[team.size];
  if (!scratch) {
    scratch = Buffer::Make(store(), {.name = "scratch",
                                     .shape = {Int(team.count), Int(0)},
                                     .scope = kSharedScope,
                                     .align = kMaxAccessBytes,
                                     .type = Type::kUInt8});
  }
  const Expr address = MakeAddress(scratch, {team.number, Int(start)});
  return View::Make(store(), {Convert(buffer.type().Pointer(), address), buffer});
}

int64_t Kernel::ScratchBudget(const Team& team) const {
  return std::max<int64_t>(spare_bytes_, 0) / kScratchParts / team.count;
}

Stmt Kernel::WithScratch(Stmt body) const {
  if (scratches_.empty()) return body;
  if (const For loop = body.As<For>(); loop && loop.loop_kind() == LoopKind::kThreadBound) {
    For::Fields fields = loop.fields();
    fields.body = WithScratch(fields.body);
    return loop.With(fields);
  }
  for (const auto& [size, scratch] : scratches_) {
    int64_t bytes = 0;
    for (const View view : Collect<View>(body)) {
      if (!Mentions(view.pointer(), scratch)) continue;
      const int64_t start = *ConstantInt(Collect<Address>(view.pointer())[0].indices()[1]);
      bytes = std::max(bytes, start + *ConstantBytes(view.buffer()));
    }
    if (bytes == 0) continue;
    Buffer::Fields fields = scratch.fields();
    fields.shape[1] = Int((bytes + kMaxAccessBytes - 1) / kMaxAccessBytes * kMaxAccessBytes);
    const Buffer sized = scratch.With(fields);
    body = MakeSeq(store(), {MakeAllocate(sized), Substitute(body, scratch, sized)});
  }
  return body;
}

bool Kernel::IsKnownAtLaunch(Expr size) const {
  return bool(
      AsSize(size, [&](Var var) { return var.id() < launch_id_ && !bound_.contains(var); }));
}

std::optional<Nodes> Kernel::WhenMultiple(const Polynomial& value, int64_t divisor) const {
  Polynomial rest = value;
  for (const Expr fact : facts) {
    if (!AsCall(fact, Op::kEq) || ConstantInt(fact.children()[1]) != 0) continue;
    const Expr remainder = fact.children()[0];
    if (!AsCall(remainder, Op::kFloorMod) && !AsCall(remainder, Op::kTruncMod)) continue;
    const Polynomial dividend = simplifier.Index(remainder.children()[0]);
    const int64_t known = ConstantInt(remainder.children()[1]).value_or(0);
    if (known < 1 || remainder.has_load() || dividend.terms().size() != 1 ||
        dividend.terms()[0].coefficient != 1) {
      continue;
    }
    rest = rest.Divide({dividend.terms()[0].factors, divisor / std::gcd(divisor, known)}).rest;
  }
  return tiles::WhenMultiple(store(), rest, divisor);
}

Stmt Site::Loop(std::string_view name, Expr extent, LoopKind kind,
                absl::FunctionRef<Stmt(Expr)> body) const {
  extent = kernel.simplifier.SimplifyIndex(extent);
  if (ConstantInt(extent) == 1) return body(Int(0));
  const Var counter = kernel.simplifier.NewCounter(name, extent);
  return MakeFor(counter, extent, MakeSeq(store(), {body(counter)}), kind);
}

Stmt Site::ByLeader(Stmt body) const {
  return team.size == 1 ? body : MakeIf(Eq(team.rank, 0), body);
}

Stmt Site::Ptx(std::string_view instruction, Nodes operands) const {
  return MakePtx(store(), instruction, std::move(operands), origin());
}

}  // namespace kiln::tiles
