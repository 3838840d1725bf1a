// Where the same threads produce and consume, a stage is a group of cp.async. With TMA, or with
// separate roles, each slot of the ring has an mbarrier that says when it is full; separate roles
// have another that says when it is empty.
#include "core/tiles/gpu/pipeline.h"

#include <algorithm>

#include "base/status_macros.h"
#include "core/gpu_code.h"
#include "core/ir/launch.h"
#include "core/ir/statements.h"
#include "core/tiles/gpu/proxies.h"

namespace kiln::tiles {
namespace {

// With no ring, a producer may be this many stages ahead of its consumers.
constexpr int64_t kUnreadStages = 32;
// Each team has mbarriers of its own.
constexpr int64_t kMostTeamsWithMbarriers = 32;
// To wait for more groups than asked is safe.
constexpr int64_t kMostPendingGroups = 8;
constexpr int kFirstWithProxies = 90;

// Nothing if it depends on more than the thread's ids.
std::optional<bool> Decide(Kernel& kernel, Expr condition, int64_t thread) {
  const std::span<const Node> parts = condition.children();
  if (AsCall(condition, Op::kNot)) {
    const std::optional<bool> inner = Decide(kernel, parts[0], thread);
    return inner ? std::optional(!*inner) : inner;
  }
  const bool is_or = bool(AsCall(condition, Op::kOr));
  if ((is_or || AsCall(condition, Op::kAnd)) && condition.depth() <= kMaxRecursedSpine) {
    const auto a = Decide(kernel, parts[0], thread), b = Decide(kernel, parts[1], thread);
    if (a == is_or || b == is_or) return is_or;
    return a && b ? a : std::nullopt;
  }
  const auto truth = ConstantInt(kernel.simplifier.Simplify(kernel.AtThread(condition, thread)));
  return truth ? std::optional(*truth != 0) : std::nullopt;
}

// Ids and the counters of loops are int64s.
bool IsComputedByThread(const Kernel& kernel, Expr condition) {
  return condition.has_load() || std::ranges::any_of(Collect<Var>(condition), [&](Var var) {
           return var.type() != kIndexType && !kernel.IsKnownAtLaunch(var);
         });
}

bool StartsCpAsync(Call call) {
  const std::string_view name = InstructionOf(call);
  return name.starts_with("cp.async.ca") || name.starts_with("cp.async.cg");
}

}  // namespace

bool EndsThread(Node node) { return node.Is<Return>() || AsEvaluated(node, Op::kThreadReturn); }

PipelineLowerer::PipelineLowerer(Kernel& kernel, Stmt declaration, const Team& team)
    : kernel_(kernel),
      store_(kernel.store()),
      fields_(PipelineFields(declaration)),
      team_(team),
      is_separate_(fields_.separate_pc && team.size > 1),
      slots_(fields_.depth != 0 ? fields_.depth : kUnreadStages),
      uses_mbarriers_(is_separate_),
      origin_(declaration.origin()) {
  for (auto [barriers, name] : {std::pair(&full_, "full"), std::pair(&empty_, "empty")}) {
    *barriers = Buffer::Make(store_,
                             {.name = name,
                              .shape = {kernel.Int(team.count), kernel.Int(slots_)},
                              .scope = kSharedScope,
                              .align = kMaxAccessBytes,
                              .type = Type::kUInt64},
                             origin_);
  }
  for (Cursor* cursor : {&acquiring_, &producing_, &reading_, &releasing_}) {
    *cursor = {NewCounter("slot"), NewCounter("parity")};
  }
  unfinished_ = NewCounter("unfinished");
  unreleased_ = NewCounter("unreleased");
  is_fresh_ = NewCounter("is_fresh");
}

Load PipelineLowerer::NewCounter(std::string_view name) {
  const Buffer buffer = MakeBuffer(store_, name, Type::kInt32, {kernel_.Int(1)}, kLocalScope);
  return counters_.emplace_back(MakeLoad(buffer, {kernel_.Int(0)}));
}

// Of the first team in which any comes here.
PipelineLowerer::Role PipelineLowerer::RoleHere() const {
  if (team_.size == 1) return {Threads(1)};
  Role role;
  Nodes conditions;
  for (const Expr fact : kernel_.facts) {
    role.is_guess |= IsComputedByThread(kernel_, fact);
    if (kernel_.AtThread(fact, 0) != fact) conditions.push_back(fact);
  }
  const int64_t all = team_.count * team_.size;
  for (int64_t first = 0; first < all && role.threads.none(); first += team_.size) {
    role.team = first / team_.size;
    for (int64_t rank = 0; rank < team_.size; ++rank) {
      role.threads[rank] = std::ranges::none_of(conditions, [&](Expr condition) {
        const std::optional<bool> holds = Decide(kernel_, condition, first + rank);
        role.is_guess |= !holds;
        return holds == false;
      });
    }
  }
  return role;
}

Lowered PipelineLowerer::See(TileCall step) {
  if (step.op() == Op::kPipelineCopy) return LowerCopy(step);
  const bool is_init = step.op() == Op::kPipelineInit;
  has_init_ |= is_init;
  const Role here = RoleHere();
  const auto count = static_cast<int64_t>(here.threads.count());
  if ((is_init || !is_separate_) && count != 0 && count < team_.size) {
    return Because("only ", count, " of the scope's ", team_.size, " threads come to this step; ",
                   is_init ? "all must call init()" : "give the pipeline separate_pc=True");
  }
  Role* role = step.op() == Op::kPipelineAcquire   ? &acquirers_
               : step.op() == Op::kPipelineCommit  ? &producers_
               : step.op() == Op::kPipelineWait    ? &readers_
               : step.op() == Op::kPipelineRelease ? &releasers_
                                                   : nullptr;
  if (role != nullptr && count != 0) {
    const int64_t team = role->threads.any() ? std::min(role->team, here.team) : here.team;
    *role = {role->threads | here.threads, role->is_guess || here.is_guess, team};
  }
  return step;
}

Lowered PipelineLowerer::LowerCopy(TileCall step) {
  const Threads threads = RoleHere().threads;
  if (threads.none()) return MakeSeq(store_, {});
  int64_t first = 0;
  while (!threads[first]) ++first;
  const auto count = static_cast<int64_t>(threads.count());
  if ((threads >> (first + count)).any()) {
    return Because("the threads that run a pipeline's copy must have consecutive numbers");
  }
  if (!FindAnnotation(step.hints(), kDispatchHint)) {
    TileCall::Fields fields = step.fields();
    const Node asked = FindAnnotation(fields_.schedule_config, kDispatchHint);
    if (asked) fields.hints.push_back(Annotation::Make(store_, {kDispatchHint, asked}));
    step = MakeTileCall(step.op(), step.scope(), fields.operands, fields.hints, step.origin());
  }
  Site site = {kernel_, step, team_, *StepsOf(step)};
  if (count < team_.size) {
    site.team.size = count;
    // The remainder changes nothing, but shows the range.
    site.team.rank = FloorMod(team_.rank - first, count);
    if (kernel_.storage.ReadsOtherPoints(site.steps[0])) {
      return Because("a producer's copy cannot overlap its source");
    }
  }
  for (const auto& [var, extent] : site.steps[0].spatial) kernel_.simplifier.SetRange(var, extent);
  if (is_separate_ || (fields_.depth != 0 && team_.count <= kMostTeamsWithMbarriers) ||
      TextHint(step, kDispatchHint).starts_with(kTmaVariant)) {
    site.mbarrier = BarrierAt(full_, producing_.slot);
  }
  site.announces_bytes = true;
  const absl::StatusOr<Dispatched> copy = Dispatch(site);
  if (!copy.ok()) return copy.status();
  if (const Buffer to = site.steps[0].target.buffer();
      copy->variant == kTmaVariant && site.SpaceOf(to) == Space::kShared) {
    uses_mbarriers_ = true;
    filled_by_tma_.push_back(to);
    copiers_.set(first);
  }
  if (copy->variant == kCpAsyncVariant) copiers_ |= threads;
  return copy->statement;
}

absl::Status PipelineLowerer::CheckRoles() const {
  if (producers_.threads.any() && readers_.threads.any() && producers_.team != readers_.team) {
    return Because("each ", NameOf(team_.scope),
                   " has a pipeline of its own, but one produces and ",
                   "another consumes; give it the scope \"cta\"");
  }
  if (producers_.is_guess && readers_.is_guess && (producers_.threads & readers_.threads).any()) {
    return Because("cannot tell this pipeline's producers from its consumers: branch on the ",
                   "threads' ids, such as T.warp_id(), and on constants");
  }
  if ((copiers_ & ~producers_.threads).any()) {
    return Because("each thread that runs this pipeline's copy must also call producer_commit()");
  }
  return absl::OkStatus();
}

Lowered PipelineLowerer::Finish(Stmt rest) {
  if (uses_mbarriers_ && !has_init_) return Because("nothing calls this pipeline's init()");
  if (is_separate_) KILN_RETURN_IF_ERROR(CheckRoles());
  // A stage also has the copies that its producers start by themselves.
  uses_cp_async_ = std::ranges::any_of(Collect<Call>(rest), StartsCpAsync);
  store_fence_ = FenceForStores(kernel_, rest, origin_);
  if (ThreadsTouch(kernel_, filled_by_tma_, rest)) {
    refill_fence_ = SharedProxyFence(store_, origin_);
  }
  Nodes statements;
  for (const Load counter : counters_) {
    statements.push_back(MakeAllocate(counter.buffer()));
    statements.push_back(Set(counter, kernel_.Int(0)));
  }
  if (uses_mbarriers_) statements.push_back(MakeAllocate(full_));
  if (is_separate_) statements.push_back(MakeAllocate(empty_));
  const uint32_t declared = origin_;
  statements.push_back(Rewrite(rest, [&](Node node) {
    if (node.Is<Seq>()) return MakeSeq(store_, node.children());
    origin_ = declared;
    if (EndsThread(node)) return MakeSeq(store_, {Drain(), node});
    return node.Is<TileCall>() && TileCall(node).operands()[0] == fields_.var ? Lower(node) : node;
  }));
  origin_ = declared;
  statements.push_back(Drain());
  return MakeSeq(store_, statements);
}

Stmt PipelineLowerer::Lower(TileCall step) {
  origin_ = step.origin();
  switch (step.op()) {
    case Op::kPipelineInit:
      return Init();
    case Op::kPipelineAcquire:
      return Acquire();
    case Op::kPipelineCommit:
      return Commit();
    case Op::kPipelineWait:
      return Wait(OperandOf(step, "num_stages"));
    default:
      return Release();
  }
}

Stmt PipelineLowerer::Init() {
  // In a loop, some thread may still be at the last round's stages or mbarriers.
  const Stmt barrier = kernel_.Barrier(team_, origin_);
  Nodes statements = {barrier};
  const auto init = [&](Buffer barriers, Expr slot, const Threads& threads) {
    const size_t arrivals = threads.count() / (AreWholeWarps(threads) ? kWarpThreads : 1);
    return Instruction("mbarrier.init.shared.b64",
                       {BarrierAt(barriers, slot),
                        MakeNumber(store_, std::max<size_t>(arrivals, 1), Type::kUInt32)});
  };
  if (uses_mbarriers_) {
    const Var slot = MakeVar(store_, "slot");
    const Role& freers = fields_.depth != 0 ? releasers_ : readers_;
    const Stmt both = MakeSeq(store_, {init(full_, slot, producers_.threads),
                                       is_separate_ ? init(empty_, slot, freers.threads) : Stmt()});
    const bool has_proxies = kernel_.options.gpu.capability >= kFirstWithProxies;
    const Stmt all = MakeSeq(store_, {MakeFor(slot, kernel_.Int(slots_), both),
                                      has_proxies ? SharedProxyFence(store_, origin_) : Stmt()});
    statements.insert(statements.end(), {MakeIf(Eq(team_.rank, 0), all), barrier});
  }
  for (const Load counter : counters_) statements.push_back(Set(counter, kernel_.Int(0)));
  const Stmt all = MakeSeq(store_, statements);
  const bool has_odd_warps = team_.count * team_.size < kernel_.threads;
  return has_odd_warps ? MakeIf(Lt(team_.number, team_.count), all) : all;
}

Stmt PipelineLowerer::Acquire() {
  if (fields_.depth == 0) return MakeSeq(store_, {});
  if (is_separate_) {
    if ((acquirers_.threads & ~producers_.threads).none()) return WaitUntilEmpty(producing_);
    // Threads that never commit count stages here, and keep up with the lane that does.
    return MakeSeq(store_, {WaitUntilEmpty(acquiring_), Advance(acquiring_),
                            AreWholeWarps(acquirers_.threads) ? WarpBarrier(store_) : Stmt()});
  }
  Stmt check;
  if (kernel_.options.checked == CheckedIndices::kAll) {
    check = Assert::Make(store_,
                         {Lt(unreleased_, slots_),
                          "producer_acquire would wait for ever: no stage has been released"},
                         origin_);
  }
  const Stmt meet =
      MakeSeq(store_, {kernel_.Barrier(team_, origin_), Set(is_fresh_, kernel_.Int(0))});
  return MakeSeq(store_, {check, MakeIf(Ne(is_fresh_, 0), meet)});
}

Stmt PipelineLowerer::Commit() {
  const Stmt count = Set(unreleased_, unreleased_ + 1);
  if (!uses_mbarriers_) return MakeSeq(store_, {Instruction("cp.async.commit_group"), count});
  const Expr full = BarrierAt(full_, producing_.slot);
  const Stmt signal = MakeSeq(
      store_, {uses_cp_async_ ? Instruction("cp.async.mbarrier.arrive.shared.b64", {full}) : Stmt(),
               store_fence_, Arrive(full_, producing_, producers_.threads), Advance(producing_),
               count, Set(unfinished_, unfinished_ + 1)});
  if (is_separate_) {
    return MakeSeq(store_, {signal, fields_.depth == 0 ? WaitUntilEmpty(producing_) : Stmt()});
  }
  // An mbarrier serves one stage at a time, even if nobody acquired the next, as for an empty one.
  const Stmt make_room = WaitForStages(kernel_.Int(slots_ - 1));
  return fields_.depth == 0 ? MakeSeq(store_, {signal, make_room})
                            : MakeSeq(store_, {make_room, signal});
}

Stmt PipelineLowerer::Wait(Expr unfinished) {
  unfinished = unfinished ? kernel_.simplifier.SimplifyIndex(unfinished) : kernel_.Int(0);
  if (!uses_mbarriers_) {
    return MakeSeq(store_, {WaitForGroups(unfinished), kernel_.Barrier(team_, origin_),
                            Set(is_fresh_, kernel_.Int(0))});
  }
  const Stmt fence = uses_cp_async_ ? store_fence_ : Stmt();
  if (!is_separate_) return MakeSeq(store_, {WaitForStages(unfinished), fence});
  return MakeSeq(store_, {WaitUntilFull(),
                          fields_.depth == 0 ? Arrive(empty_, reading_, readers_.threads) : Stmt(),
                          Advance(reading_), fence});
}

Stmt PipelineLowerer::Release() {
  if (fields_.depth == 0) return MakeSeq(store_, {});
  if (is_separate_) {
    return MakeSeq(store_, {refill_fence_, Arrive(empty_, releasing_, releasers_.threads),
                            Advance(releasing_)});
  }
  return MakeSeq(
      store_, {refill_fence_, Set(unreleased_, unreleased_ - 1), Set(is_fresh_, kernel_.Int(1))});
}

// No copy may outlive the memory that it fills, even if no consumer waits for it.
Stmt PipelineLowerer::Drain() {
  const Stmt groups = uses_cp_async_ ? Instruction("cp.async.wait_all") : Stmt();
  if (filled_by_tma_.empty()) return MakeSeq(store_, {groups});
  if (!is_separate_) return MakeSeq(store_, {groups, WaitForStages(kernel_.Int(0))});
  const Stmt oldest =
      MakeSeq(store_, {WaitForPhase(BarrierAt(full_, producing_.slot), producing_.parity ^ 1),
                       Advance(producing_)});
  const Stmt last_lap = MakeFor(MakeVar(store_, "stage"), kernel_.Int(slots_), oldest);
  return MakeSeq(store_, {groups, MakeIf(Ne(unfinished_, 0), last_lap)});
}

// The instruction takes only a constant.
Stmt PipelineLowerer::WaitForGroups(Expr unfinished) {
  const auto wait = [&](int64_t groups) {
    return Instruction("cp.async.wait_group", {MakeInt(store_, groups, Type::kInt32)});
  };
  const Interval bounds = kernel_.simplifier.Bounds(unfinished);
  const int64_t most = std::clamp<int64_t>(bounds.high, 0, kMostPendingGroups);
  int64_t groups = std::clamp<int64_t>(bounds.low, 0, most);
  Stmt chain = wait(groups);
  while (++groups <= most) chain = MakeIf(Ge(unfinished, groups), wait(groups), chain);
  return chain;
}

Stmt PipelineLowerer::WaitForStages(Expr unfinished) {
  const Stmt oldest =
      MakeSeq(store_, {WaitUntilFull(), Advance(reading_), Set(unfinished_, unfinished_ - 1)});
  return While::Make(store_, {Gt(Convert(kIndexType, unfinished_), Max(unfinished, 0)), oldest},
                     origin_);
}

Stmt PipelineLowerer::WaitUntilFull() {
  return WaitForPhase(BarrierAt(full_, reading_.slot), reading_.parity);
}

// On the first lap, the phase before the first has ended.
Stmt PipelineLowerer::WaitUntilEmpty(const Cursor& cursor) {
  return WaitForPhase(BarrierAt(empty_, cursor.slot), cursor.parity ^ 1);
}

Stmt PipelineLowerer::WaitForPhase(Expr barrier, Expr parity) const {
  const Var address = MakeVar(store_, "barrier", Type::kUInt32);
  return MakeSeq(store_, {MakeLet(address, Apply(Op::kSharedAddress, {barrier}), origin_),
                          MakeEvaluate(Apply(Op::kMbarrierWait, {address, parity}), origin_)});
}

// One lane speaks for a whole warp.
Stmt PipelineLowerer::Arrive(Buffer barriers, const Cursor& cursor, const Threads& threads) {
  const Stmt arrive = Instruction("mbarrier.arrive.shared.b64",
                                  {MakeWord(store_, "_"), BarrierAt(barriers, cursor.slot)});
  if (!AreWholeWarps(threads)) return arrive;
  return MakeSeq(store_,
                 {WarpBarrier(store_), MakeIf(Eq(kernel_.IdOn(LayoutAxis::kLane), 0), arrive)});
}

Stmt PipelineLowerer::Advance(const Cursor& cursor) {
  const Stmt next_lap =
      MakeSeq(store_, {Set(cursor.slot, kernel_.Int(0)), Set(cursor.parity, cursor.parity ^ 1)});
  return MakeSeq(store_,
                 {Set(cursor.slot, cursor.slot + 1), MakeIf(Eq(cursor.slot, slots_), next_lap)});
}

Expr PipelineLowerer::BarrierAt(Buffer barriers, Expr slot) const {
  return MakeAddress(barriers, {team_.number, Convert(kIndexType, slot)});
}

Stmt PipelineLowerer::Set(Load counter, Expr value) const {
  return AssignElement(counter, value, origin_);
}

Stmt PipelineLowerer::Instruction(std::string_view name, Nodes operands) const {
  return MakePtx(store_, name, std::move(operands), origin_);
}

bool PipelineLowerer::AreWholeWarps(const Threads& threads) {
  for (size_t rank = 0; rank < threads.size(); ++rank) {
    if (threads[rank] != threads[rank - rank % kWarpThreads]) return false;
  }
  return true;
}

}  // namespace kiln::tiles
