#include "core/tiles/gpu/step_writer.h"

#include <algorithm>
#include <ranges>

#include "base/status_macros.h"
#include "core/ir/launch.h"
#include "core/ir/statements.h"

namespace kiln::tiles {
namespace {

// The sums that a thread keeps: along each side of a patch, and of a spread result.
constexpr int64_t kPatchSide = 4, kMaxSums = 256;

bool IsProduct(const TileStep& step) { return step.term && Collect<Load>(step.term).size() > 1; }

// As large as still gives each thread one.
std::vector<int64_t> PatchOf(const TileAxes& axes, int64_t threads) {
  Nodes extents;
  for (const TileAxis& axis : axes) extents.push_back(axis.extent);
  const std::optional<std::vector<int64_t>> shape = ShapeOf(extents);
  if (!shape) return {};
  std::vector<int64_t> patch(shape->size(), 1);
  for (int64_t side = 2; side <= kPatchSide; side *= 2) {
    for (size_t d = patch.size(); d-- > 0;) {
      if ((*shape)[d] % side == 0 && *Count(*shape) / *Count(patch) >= 2 * threads) patch[d] = side;
    }
  }
  return patch;
}

// A reduction's result may have another shape than the axes that are left. This takes its own.
TileStep OverTarget(Simplifier& simplifier, const TileStep& step) {
  const Window window = Window::Of(simplifier, step.target, step.spatial);
  TileAxes axes;
  Nodes indices = window.begins;
  Expr number = MakeInt(simplifier.store(), 0);
  for (size_t d = 0; d < indices.size(); ++d) {
    if (ConstantInt(window.extents[d]) == 1) continue;
    const Var var = simplifier.NewCounter("i", window.extents[d]);
    axes.push_back({var, window.extents[d]});
    indices[d] = indices[d] + var;
    number = number * window.extents[d] + var;
  }
  const Load target = MakeLoad(step.target.buffer(), indices);
  NodeMap<Node> replacements = {{step.target, target}};
  for (const auto& [var, extent] : std::views::reverse(step.spatial)) {
    replacements[var] = FloorMod(number, extent);
    number = FloorDiv(number, extent);
  }
  TileStep result = Substituted(step, replacements);
  result.target = target;
  result.spatial = axes;
  return result;
}

}  // namespace

absl::Status StepWriter::Admit(Steps steps) {
  for (const TileStep& step : steps) {
    for (const Load access : AccessesOf({&step, 1})) {
      if (!IsSpreadAt(site_, access)) continue;
      const auto because = [&](std::string_view words) {
        return Because(NameOfOperand(site_, access.buffer()), " ", words);
      };
      if (site_.kernel.threads == 0) return because("is spread over a block of no constant shape");
      if (!census_) census_.emplace(site_.kernel, site_.team);
      if (!spreads_.contains(access.buffer())) {
        absl::StatusOr<Spread> spread = Spread::Of(*census_, access.buffer());
        if (!spread.ok()) return because(spread.status().message());
        spreads_.emplace(access.buffer(), *std::move(spread));
      }
      const absl::Status reach =
          SpreadOf(access).CheckReach(Window::Of(simplifier_, access, AllAxes(step)));
      if (!reach.ok()) return because(reach.message());
    }
  }
  return absl::OkStatus();
}

// The spread operand whose holders do the work, if there is one.
Load StepWriter::AnchorOf(Steps pass) const {
  for (const TileStep& step : pass) {
    if (IsSpreadAt(site_, step.target)) return step.target;
  }
  // Each thread needs all of a plain local.
  if (site_.SpaceOf(pass[0].target.buffer()) == Space::kPrivate) return {};
  for (const TileStep& step : pass) {
    for (const Load source : Collect<Load>(step.value)) {
      if (IsSpreadAt(site_, source) && FollowsAxes(simplifier_, source, step.spatial))
        return source;
    }
  }
  return {};
}

Hands StepWriter::HandsOf(Steps pass) const {
  const Team& team = site_.team;
  if (site_.SpaceOf(pass[0].target.buffer()) == Space::kPrivate) return {site_.Int(0), 1};
  if (!SpansCluster(site_, pass[0])) return {team.rank, team.size};
  return {site_.kernel.block_in_cluster * team.size + team.rank,
          site_.kernel.cluster_blocks * team.size};
}

Deal StepWriter::DealFor(Steps pass) {
  const TileStep& step = pass[0];
  if (const Load anchor = AnchorOf(pass)) {
    Deal deal = SpreadOf(anchor).DealAsHeld(anchor, step.spatial);
    for (int64_t sums = 1; IsProduct(step) && !deal.rounds.empty(); deal.rounds.pop_back()) {
      if ((sums *= *ConstantInt(deal.rounds.back().extent)) > kMaxSums) break;
      deal.patch.insert(deal.patch.begin(), deal.rounds.back());
    }
    return deal;
  }
  const Hands hands = HandsOf(pass);
  const TileAxes axes = InMemoryOrder(site_, step.spatial, AccessesOf(pass));
  return DealPoints(simplifier_, axes, hands,
                    IsProduct(step) ? PatchOf(axes, hands.count) : std::vector<int64_t>());
}

Lowered StepWriter::Write(Steps pass) {
  const TileStep& step = pass[0];
  if (IsSpreadAt(site_, step.target) && !FollowsAxes(simplifier_, step.target, step.spatial)) {
    const TileStep reshaped = OverTarget(simplifier_, step);
    return Write({&reshaped, 1}, DealFor({&reshaped, 1}));
  }
  return Write(pass, DealFor(pass));
}

Lowered StepWriter::WriteWide(Steps pass) {
  const TileAxes& axes = pass[0].spatial;
  const std::vector<Load> accesses = MovingAccesses(site_, AccessesOf(pass), axes);
  if (accesses.empty()) return Because("no operand has two elements in global or shared memory");
  absl::Status why = Because("one element fills a whole access");
  const auto fits = [&](const Deal& deal) {
    return (why = CheckLanes(site_, deal, accesses)).ok();
  };
  const Load anchor = AnchorOf(pass);
  const Deal held = anchor ? SpreadOf(anchor).DealAsHeld(anchor, axes) : Deal();
  const TileAxes ordered = InMemoryOrder(site_, axes, accesses);
  if (anchor)
    why = Because("no thread holds an even run of ", NameOfOperand(site_, anchor.buffer()));
  for (int64_t lanes = MostLanes(accesses); lanes > 1; lanes /= 2) {
    for (size_t round = held.rounds.size(); round-- > 0;) {
      if (*ConstantInt(held.rounds[round].extent) % lanes != 0) continue;
      const Deal deal = held.WithLanes(simplifier_, round, lanes);
      if (fits(deal)) return Write(pass, deal);
    }
    if (anchor) continue;
    WideInt points = 1;
    for (const TileAxis& axis : axes) {
      points = std::min<WideInt>(points * simplifier_.Bounds(axis.extent).high, lanes);
    }
    if (points < lanes && lanes > 2) continue;
    const Deal deal = DealRuns(simplifier_, ordered, HandsOf(pass), lanes);
    if (fits(deal)) return Write(pass, deal);
  }
  return why;
}

Lowered StepWriter::Write(Steps pass, Deal deal) {
  Store& store = site_.store();
  const bool spans_cluster = SpansCluster(site_, pass[0]);
  if (spans_cluster && AnchorOf(pass)) {
    deal.Require(simplifier_, Eq(site_.kernel.block_in_cluster, 0));
  }
  const auto is_private = [&](const TileStep& step) {
    return site_.SpaceOf(step.target.buffer()) == Space::kPrivate;
  };
  if (deal.is_first && std::ranges::none_of(pass, is_private)) {
    deal.conditions.push_back(std::exchange(deal.is_first, {}));
  }
  Nodes statements, round;
  KILN_ASSIGN_OR_RETURN(const Replacements replacements, Gather(pass, deal, statements));
  Stmt after_all;
  for (const TileStep& step : pass) {
    const Expr value = ValueOf(step, deal, replacements, round);
    if (!site_.kernel.storage.ReadsOtherPoints(step)) {
      round.push_back(Put(step, deal, value));
      continue;
    }
    const Load staged = NewLocal("staged", value.type(), RoomFor(step, deal), statements);
    round.push_back(deal.EachInPatch(site_, Set(staged, value)));
    const Stmt barrier = is_private(step) ? Stmt()
                         : spans_cluster  ? site_.Barrier()
                                          : LocalBarrier();
    after_all = MakeSeq(store, {barrier, deal.EachRound(site_, Put(step, deal, staged))});
  }
  statements.push_back(deal.EachRound(site_, MakeSeq(store, round)));
  statements.push_back(after_all);
  statements.push_back(Release());
  return MakeSeq(store, statements);
}

// All of a thread's points, with extents that the host can bound.
Levels StepWriter::RoomFor(const TileStep& step, const Deal& deal) const {
  const int64_t hands = HandsOf({&step, 1}).count;
  const bool has_loop_per_axis = hands == 1 && FollowsAxes(simplifier_, step.target, step.spatial);
  Expr most = site_.Int(1);
  for (const Expr extent : step.target.buffer().shape()) {
    const Expr side = Convert(kIndexType, extent);
    most = has_loop_per_axis ? Max(most, side) : most * side;
  }
  Levels levels = deal.rounds;
  for (Level& level : levels) {
    if (level.value || step.guard || site_.kernel.IsKnownAtLaunch(level.extent)) continue;
    level.extent = Min(CeilDiv(most, hands), simplifier_.Bounds(level.extent).high);
  }
  levels.insert(levels.end(), deal.patch.begin(), deal.patch.end());
  return levels;
}

// Finds each spread source in this thread's share, or else has the team exchange it.
absl::StatusOr<StepWriter::Replacements> StepWriter::Gather(Steps pass, const Deal& deal,
                                                            Nodes& statements) {
  Replacements replacements = deal.positions;
  const Load anchor = AnchorOf(pass);
  for (const TileStep& step : pass) {
    for (const Load source : SourcesOf(step)) {
      if (!IsSpreadAt(site_, source) || replacements.contains(source)) continue;
      const Spread& spread = SpreadOf(source);
      const Load element = deal.At(source);
      if (source == anchor || site_.team.size == 1 || spread.IsHeld(element, deal.conditions)) {
        replacements[source] = spread.InShare(element, deal.conditions)[0];
      } else if (site_.team.size == site_.kernel.TeamOf(site_.team.scope)->size) {
        replacements[source] = Exchange(source, step, deal, statements);
      } else {
        return Because("the producers would have to exchange registers, which needs a whole ",
                       NameOf(site_.team.scope));
      }
    }
  }
  if (!statements.empty()) statements.push_back(LocalBarrier());
  return replacements;
}

// For a reduction, each thread first makes the whole sums of its patch.
Expr StepWriter::ValueOf(const TileStep& step, const Deal& deal, const Replacements& replacements,
                         Nodes& statements) const {
  Expr value = Substitute(step.value, replacements), start = step.identity;
  if (!step.total) return value;
  // Sums that start at their old values need no second set of registers.
  if (AsCall(value, step.combiner) && value.children()[1] == step.total) {
    start = value.children()[0];
    value = step.total;
  }
  const Expr term = Substitute(step.term, replacements);
  const Load sum = NewLocal("sums", term.type(), deal.patch, statements);
  Levels along;
  for (const auto& [var, extent] : step.reduce) along.push_back({var, extent});
  statements.push_back(deal.EachInPatch(site_, Set(sum, start)));
  statements.push_back(
      Nest(site_, along, {}, deal.EachInPatch(site_, Set(sum, Apply(step.combiner, {sum, term})))));
  return Substitute(value, step.total, sum);
}

// Stores a patch.
Stmt StepWriter::Put(const TileStep& step, const Deal& deal, Expr value) {
  const Load target = deal.At(step.target);
  const std::vector<Load> places = IsSpreadAt(site_, target)
                                       ? SpreadOf(target).InShare(target, deal.conditions)
                                       : std::vector{target};
  Nodes statements = {Set(places[0], value)};
  for (const Load copy : std::span(places).subspan(1)) statements.push_back(Set(copy, places[0]));
  Stmt all = MakeSeq(site_.store(), statements);
  all = deal.EachInPatch(site_, step.guard ? MakeIf(deal.At(step.guard), all) : all);
  const bool is_once = deal.is_first && site_.SpaceOf(target.buffer()) != Space::kPrivate;
  return is_once ? MakeIf(deal.is_first, all) : all;
}

Buffer StepWriter::NewScratch(std::string_view name, Type type, Nodes shape, Nodes& statements) {
  const Buffer buffer = MakeBuffer(site_.store(), name, type, std::move(shape), kSharedScope);
  statements.push_back(site_.kernel.InScratch(site_.team, scratch_bytes_, buffer));
  scratch_bytes_ +=
      (*ConstantBytes(buffer) + kMaxAccessBytes - 1) / kMaxAccessBytes * kMaxAccessBytes;
  return buffer;
}

Stmt StepWriter::Release() {
  return std::exchange(scratch_bytes_, 0) == 0 ? Stmt() : LocalBarrier();
}

Stmt StepWriter::LocalBarrier() const {
  Team team = site_.team;
  team.scope = std::min(team.scope, TileScope::kCta);
  return site_.kernel.Barrier(team, site_.origin());
}

Load StepWriter::NewLocal(std::string_view name, Type type, const Levels& levels,
                          Nodes& statements) const {
  Nodes shape, indices;
  for (const Level& level : levels) {
    if (level.value) continue;
    shape.push_back(level.extent);
    indices.push_back(level.var);
  }
  const Buffer buffer = MakeBuffer(site_.store(), name, type, shape, kLocalScope);
  statements.push_back(Allocate::Make(site_.store(), {buffer}, site_.origin()));
  return MakeLoad(buffer, indices);
}

Stmt StepWriter::Set(Load element, Expr value) const {
  Nodes statements;
  // Only a load that always happens can be part of a wider one.
  if (AsCall(value, Op::kSelect)) {
    Nodes parts = Call(value).fields().args;
    for (Expr& arm : std::span(parts).subspan(1)) {
      if (!arm.has_load()) continue;
      const Var name = MakeVar(site_.store(), "choice", arm.type());
      statements.push_back(MakeLet(name, std::exchange(arm, name), site_.origin()));
    }
    value = value.WithChildren(parts);
  }
  statements.push_back(AssignElement(element, value, site_.origin()));
  return MakeSeq(site_.store(), statements);
}

}  // namespace kiln::tiles
