// Reductions in which several threads share each result, and join their parts by shuffles. What
// shuffles cannot join is left as a shorter reduction for the general lowering.
#include <algorithm>
#include <bit>

#include "base/status_macros.h"
#include "core/gpu_code.h"
#include "core/ir/launch.h"
#include "core/tiles/gpu/fusion.h"
#include "core/tiles/gpu/step_writer.h"

namespace kiln::tiles {
namespace {

// So many lanes together still fill a request to memory.
constexpr int64_t kFewestLanes = 8;
// A thread needs this many loads to be worth the barriers that join it to another warp.
constexpr int64_t kLoadsWorthBarriers = 4;
// Of results that wait in scratch memory.
constexpr int64_t kMaxPartials = 4096;

bool IsPowerOfTwo(int64_t number) { return std::has_single_bit(static_cast<uint64_t>(number)); }

class ShuffleReducer {
 public:
  explicit ShuffleReducer(Site& site)
      : site_(site),
        simplifier_(site.kernel.simplifier),
        writer_(site),
        step_(site.steps.back()),
        pointwise_(Steps(site.steps).first(site.steps.size() - 1)),
        source_(Collect<Load>(step_.term)[0]) {}

  Lowered Run() {
    if (site_.team.size == 1) return Because("one thread has no other to shuffle with");
    KILN_RETURN_IF_ERROR(writer_.Admit(site_.steps));
    if (IsSpreadAt(site_, source_)) return InRegisters();
    if (site_.SpaceOf(source_.buffer()) != Space::kPrivate) return InMemory();
    return Because("each thread has all of ", NameOfOperand(site_, source_.buffer()));
  }

 private:
  // The pointwise steps, as a pass of their own.
  absl::Status WritePointwise() {
    if (pointwise_.empty()) return absl::OkStatus();
    Lowered pass = writer_.WriteWide(pointwise_);
    if (!pass.ok()) pass = writer_.Write(pointwise_);
    KILN_RETURN_IF_ERROR(pass.status());
    statements_.push_back(*pass);
    if (MeetInMemory(site_, pointwise_, {&step_, 1})) statements_.push_back(site_.Barrier());
    return absl::OkStatus();
  }

  // Joins the sums of the lanes whose numbers differ only in those bits.
  void Shuffle(Load sum, int64_t lane_bits, Nodes& statements) const {
    const Expr mask = WarpMask(site_.kernel.thread, site_.kernel.threads);
    for (int bit = 1; bit < kWarpThreads; bit *= 2) {
      if ((lane_bits & bit) == 0) continue;
      const Var other = MakeVar(site_.store(), "other", sum.type());
      statements.push_back(MakeLet(other, ShuffleXor(mask, sum, bit), site_.origin()));
      statements.push_back(writer_.Set(sum, Apply(step_.combiner, {sum, other})));
    }
  }

  // The step, with the parts of each result for its source. Their last index is to be added.
  Lowered Finish(Buffer partials, Nodes indices) {
    TileStep rest = step_;
    const Expr parts = partials.shape().back();
    if (ConstantInt(parts) == 1) {
      indices.push_back(site_.Int(0));
      rest = {.spatial = step_.spatial,
              .target = step_.target,
              .value = Substitute(step_.value, step_.total, MakeLoad(partials, indices))};
    } else {
      rest.reduce = {{simplifier_.NewCounter("part", parts), parts}};
      indices.push_back(rest.reduce[0].var);
      rest.term = MakeLoad(partials, indices);
    }
    KILN_RETURN_IF_ERROR(writer_.Admit({&rest, 1}));
    KILN_ASSIGN_OR_RETURN(statements_.emplace_back(), writer_.Write({&rest, 1}));
    return MakeSeq(site_.store(), statements_);
  }

  bool Reduces(Expr index) const {
    return std::ranges::any_of(step_.reduce,
                               [&](const TileAxis& axis) { return Mentions(index, axis.var); });
  }

  // How many of the term's steps, from the first, are lanes that differ in bits of their own.
  int64_t StepsByShuffles(const Layout& layout, const Term& term) const {
    const bool has_lanes = term.axis == LayoutAxis::kLane || term.axis == LayoutAxis::kThread ||
                           term.axis == LayoutAxis::kThreadInWarpgroup;
    if (!has_lanes || !IsPowerOfTwo(term.stride)) return 1;
    int64_t starts =
        kWarpThreads | site_.kernel.threads | layout.offset[term.axis] | term.stride * term.extent;
    int64_t below = 0;
    for (const Terms* terms : {&layout.shard, &layout.replicas}) {
      for (const Term& other : *terms) {
        if (other.axis != term.axis) continue;
        if (other.stride > term.stride) starts |= other.stride;
        if (other.stride < term.stride) below += (other.extent - 1) * other.stride;
      }
    }
    // The shorter steps would carry into its bits.
    if (below >= term.stride) return 1;
    return std::max<int64_t>((starts & -starts) / term.stride, 1);
  }

  // The results of each thread's own elements and of the shuffles are a spread buffer too.
  Lowered InRegisters() {
    const Buffer buffer = source_.buffer();
    Layout whole = Canonical(FromNode(buffer.layout()));
    const std::optional<std::vector<Terms>> groups = Group(whole, *ShapeOf(buffer.shape()));
    if (!groups) {
      return Because("the layout of ", NameOfOperand(site_, buffer),
                     " does not split where its dimensions do");
    }
    Layout layout = {.replicas = whole.replicas, .offset = whole.offset};
    std::erase_if(layout.replicas,
                  [](const Term& term) { return term.axis == LayoutAxis::kMemory; });
    layout.offset[LayoutAxis::kMemory] = 0;
    Terms apart;
    Nodes shape, indices;
    int64_t lane_bits = 0, slots = 1;
    for (size_t d = 0; d < groups->size(); ++d) {
      const bool reduces = Reduces(source_.indices()[d]);
      if (!reduces) shape.push_back(buffer.shape()[d]), indices.push_back(source_.indices()[d]);
      for (Term term : (*groups)[d]) {
        const bool is_slots = term.axis == LayoutAxis::kMemory;
        if (!reduces) {
          if (is_slots) term.stride = std::exchange(slots, slots * term.extent);
          layout.shard.push_back(term);
        } else if (!is_slots) {
          const int64_t joined = StepsByShuffles(whole, term);
          lane_bits |= (joined - 1) * term.stride;
          layout.replicas.push_back({joined, term.stride, term.axis});
          apart.push_back({term.extent / joined, term.stride * joined, term.axis});
        }
      }
    }
    layout.shard.insert(layout.shard.end(), apart.begin(), apart.end());
    shape.push_back(site_.Int(Size({.shard = apart})));
    Store& store = site_.store();
    const Type type = step_.total.type();
    const Buffer share = MakeBuffer(store, "partials", type, {site_.Int(slots)}, kLocalScope);
    const Buffer partials = share.With({.name = share.name(),
                                        .shape = shape,
                                        .scope = kLocalScope,
                                        .layout = ToNode(store, Canonical(layout)),
                                        .type = type});
    site_.kernel.shares[partials] = share;
    KILN_RETURN_IF_ERROR(WritePointwise());
    statements_.push_back(MakeAllocate(share));
    KILN_RETURN_IF_ERROR(ReduceShares(share, layout, shape, indices, lane_bits));
    return Finish(partials, indices);
  }

  absl::Status ReduceShares(Buffer share, const Layout& layout, const Nodes& shape,
                            const Nodes& indices, int64_t lane_bits) {
    const Spread& spread = writer_.SpreadOf(source_);
    const Deal deal = spread.DealAsHeld(source_, AllAxes(step_));
    const Load element = deal.At(source_);
    Expr index = site_.Int(0);
    for (size_t d = 0; d < indices.size(); ++d) {
      index = (index + deal.At(indices[d])) * Convert(kIndexType, shape[d + 1]);
    }
    const Expr slot = simplifier_.SimplifyIndex(Place(layout, index));
    Levels outer, inner;
    for (const Level& level : deal.rounds)
      (Mentions(slot, level.var) ? outer : inner).push_back(level);
    // Each slot is stored once, so no loop over the slots may also move along a reduced axis.
    for (const TileAxis& axis : step_.reduce) {
      const auto moves = [&](const Level& level) { return Mentions(deal.At(axis.var), level.var); };
      if (std::ranges::any_of(outer, moves)) {
        return Because("a thread's elements do not plainly sort by their results");
      }
    }
    // All lanes shuffle, and one that has no element gives the identity.
    Nodes round;
    const Load sum = writer_.NewLocal("sum", share.type(), {}, round);
    const Expr term =
        Substitute(step_.term, {{source_, spread.InShare(element, deal.conditions)[0]}});
    round.push_back(writer_.Set(sum, step_.identity));
    round.push_back(
        Nest(site_, inner, deal.conditions, writer_.Set(sum, Apply(step_.combiner, {sum, term}))));
    Shuffle(sum, lane_bits, round);
    round.push_back(writer_.Set(MakeLoad(share, {FloorMod(slot, share.shape()[0])}), sum));
    statements_.push_back(Nest(site_, outer, {}, MakeSeq(site_.store(), round)));
    return absl::OkStatus();
  }

  // How the team takes rows in memory: each of its groups has one at a time. A group has `parts`
  // runs of `lanes` neighbouring threads.
  struct Crew {
    int64_t lanes = 1, parts = 1;
    Hands groups, members;
  };

  Crew CrewFor(int64_t rows, int64_t loads, bool are_rows_neighbours) const {
    const int64_t size = site_.team.size;
    Crew crew;
    if (!are_rows_neighbours) {
      crew.lanes = std::min(size & -size, kWarpThreads);
      while (crew.lanes > 1 && crew.lanes >= 2 * loads) crew.lanes /= 2;
      while (crew.lanes > kFewestLanes && rows >= 2 * size / crew.lanes) crew.lanes /= 2;
    }
    const int64_t runs = size / crew.lanes;
    for (int64_t parts = 2; parts * rows <= runs; ++parts) {
      const bool is_worth_it = loads >= parts * crew.lanes * kLoadsWorthBarriers;
      if (runs % parts == 0 && is_worth_it) crew.parts = parts;
    }
    const Expr rank = site_.team.rank;
    const int64_t groups = runs / crew.parts, members = size / groups;
    crew.groups = {are_rows_neighbours ? FloorMod(rank, groups) : FloorDiv(rank, members), groups};
    crew.members = {are_rows_neighbours ? FloorDiv(rank, groups) : FloorMod(rank, members),
                    members};
    return crew;
  }

  // At most; and 0 if there is none.
  int64_t CountPoints(const TileAxes& axes) const {
    WideInt count = 1;
    for (const TileAxis& axis : axes) {
      count = std::clamp<WideInt>(count * simplifier_.Bounds(axis.extent).high, 0, INT32_MAX);
    }
    return static_cast<int64_t>(count);
  }

  // The pointwise steps on the reduction's axes, if they can be part of its pass.
  std::optional<TileSteps> FusedPointwise() const {
    if (pointwise_.empty()) return TileSteps();
    const std::optional<NodeMap<Node>> names = AlignWith(site_, pointwise_, step_);
    const auto is_spread = [&](Load access) { return IsSpreadAt(site_, access); };
    if (!names || std::ranges::any_of(AccessesOf(pointwise_), is_spread)) return std::nullopt;
    NodeMap<Node> back;
    for (const auto& [own, theirs] : *names) back[theirs] = own;
    TileSteps steps;
    for (const TileStep& step : pointwise_) {
      const Space space = site_.SpaceOf(step.target.buffer());
      if (space == Space::kPrivate || SpansCluster(site_, step)) return std::nullopt;
      steps.push_back(Substituted(step, back));
    }
    return steps;
  }

  Lowered InMemory() {
    if (SpansCluster(site_, step_)) return Because("the cluster's blocks divide the results");
    const int64_t rows = CountPoints(step_.spatial), columns = CountPoints(step_.reduce);
    if (rows == 0 || columns < 2) return Because("no result has two elements to join");
    const std::optional<TileSteps> fused = FusedPointwise();
    const TileSteps along = fused.value_or(TileSteps());
    std::vector<Load> accesses = AccessesOf(along);
    accesses.insert(accesses.begin(), source_);
    const TileAxes reduce = InMemoryOrder(site_, step_.reduce, accesses);
    const bool is_across = !Reduces(InMemoryOrder(site_, AllAxes(step_), accesses).back().var);
    const std::vector<Load> moving = MovingAccesses(site_, accesses, reduce);

    // Wide loads come first, but not before a second thread.
    Crew crew;
    Deal within;
    for (int64_t width = is_across ? 1 : MostLanes(moving); width > 0; width /= 2) {
      if (width > 1 && columns < 2 * width) continue;
      crew = CrewFor(rows, (columns + width - 1) / width, is_across);
      within = DealPoints(simplifier_, reduce, crew.members, {{width}});
      if (width == 1 || CheckLanes(site_, within, moving).ok()) break;
    }
    if (crew.members.count == 1) return Because("one thread for each result keeps the team busier");
    if (!fused) KILN_RETURN_IF_ERROR(WritePointwise());
    const TileAxes spatial = InMemoryOrder(site_, step_.spatial, accesses);
    return SumRows(crew, DealPoints(simplifier_, spatial, crew.groups), within, along);
  }

  // Where a run of lanes cannot store the result itself, it leaves its part in scratch memory.
  Lowered SumRows(const Crew& crew, const Deal& across, const Deal& within, Steps along) {
    const Space space = site_.SpaceOf(step_.target.buffer());
    const Expr member = crew.members.rank;
    const bool all_have_it = crew.groups.count == 1 && !IsSpreadAt(site_, step_.target);
    const bool is_direct = crew.parts == 1 && (space != Space::kPrivate || all_have_it) &&
                           !site_.kernel.storage.ReadsOtherPoints(step_);
    Nodes shape, indices;
    for (const auto& [var, extent] : step_.spatial) {
      shape.push_back(site_.Int(simplifier_.Bounds(extent).high));
      indices.push_back(var);
    }
    shape.push_back(site_.Int(crew.parts));
    const int64_t room =
        std::min(kMaxPartials, site_.kernel.ScratchBudget(site_.team) / Bytes(step_.total.type()));
    if (!is_direct && CountPoints(step_.spatial) * crew.parts > room) {
      return Because("the results would need too much scratch memory");
    }
    Nodes round;
    const Load sum = writer_.NewLocal("sum", step_.total.type(), {}, round);
    round.push_back(writer_.Set(sum, step_.identity));
    round.push_back(Nest(site_, {}, across.conditions, across.At(SumRow(sum, along, within))));
    Shuffle(sum, crew.lanes - 1, round);

    Nodes stores = across.conditions, place = indices;
    if (!is_direct || space != Space::kPrivate) {
      stores.push_back(Eq(FloorMod(member, crew.lanes), 0));
    }
    place.push_back(FloorDiv(member, crew.lanes));
    const Buffer partials =
        is_direct ? Buffer() : writer_.NewScratch("partials", sum.type(), shape, statements_);
    const Stmt put = is_direct
                         ? writer_.Set(step_.target, Substitute(step_.value, step_.total, sum))
                         : writer_.Set(MakeLoad(partials, place), sum);
    round.push_back(Nest(site_, {}, stores, across.At(put)));
    statements_.push_back(Nest(site_, across.rounds, {}, MakeSeq(site_.store(), round)));
    if (is_direct) return MakeSeq(site_.store(), statements_);
    statements_.push_back(writer_.LocalBarrier());
    return Finish(partials, indices);
  }

  // This thread's part of a row.
  Stmt SumRow(Load sum, Steps along, const Deal& within) const {
    Nodes patches;
    for (const TileStep& step : along) {
      patches.push_back(within.EachInPatch(site_, within.At(writer_.Set(step.target, step.value))));
    }
    const Stmt add = writer_.Set(sum, Apply(step_.combiner, {sum, within.At(step_.term)}));
    patches.push_back(within.EachInPatch(site_, add));
    return within.EachRound(site_, MakeSeq(site_.store(), patches));
  }

  Site& site_;
  Simplifier& simplifier_;
  StepWriter writer_;
  const TileStep& step_;
  const Steps pointwise_;
  const Load source_;
  Nodes statements_;
};

}  // namespace

Lowered ReduceByShuffles(Site& site) { return ShuffleReducer(site).Run(); }

}  // namespace kiln::tiles
