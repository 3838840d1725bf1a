#include "core/tiles/gpu/deal.h"

#include <algorithm>
#include <ranges>

#include "core/ir/launch.h"
#include "core/ir/statements.h"
#include "core/tiles/gpu/placement.h"

namespace kiln::tiles {
namespace {

// A larger local is in memory however it is indexed.
constexpr int64_t kMaxRegisterBytes = 2048;
// Of any statement, by unrolling.
constexpr int64_t kMaxCopies = 1024;
// An extent that is bounded by so little is better rounded up to that constant.
constexpr int64_t kMaxRoundedExtent = 256;

int64_t CountCopies(Stmt statement) {
  int64_t most = 1;
  for (const Node child : statement.children()) {
    if (child.Is<AnyStmt>()) most = std::max(most, CountCopies(child));
  }
  const For loop = statement.As<For>();
  return loop && loop.loop_kind() != LoopKind::kSerial ? most * *ConstantInt(loop.extent()) : most;
}

bool IndexesRegisters(const Site& site, Stmt body, Var var) {
  bool found = false;
  Walk(body, [&](Node node) {
    if (IsAccess(node)) {
      const Buffer buffer = node.children()[0];
      found |= site.SpaceOf(buffer) == Space::kPrivate &&
               std::ranges::any_of(node.ChildrenOf(1), [&](Expr i) { return Mentions(i, var); }) &&
               ConstantBytes(buffer).value_or(INT64_MAX) <= kMaxRegisterBytes;
    }
    return !found && node.MayMention(var);
  });
  return found;
}

LoopKind KindOf(const Site& site, const Level& level, Stmt body) {
  if (level.is_lanes) return LoopKind::kVectorized;
  const bool is_short =
      ConstantInt(level.extent).value_or(INT64_MAX) <= kMaxCopies / CountCopies(body);
  return is_short && IndexesRegisters(site, body, level.var) ? LoopKind::kUnrolled
                                                             : LoopKind::kSerial;
}

// Takes the conditions that `fits` picks out of the list.
Stmt Guard(Nodes& conditions, absl::FunctionRef<bool(Expr)> fits, Stmt body) {
  Expr all;
  std::erase_if(conditions, [&](Expr condition) {
    if (!fits(condition)) return false;
    all = Both(all, condition);
    return true;
  });
  return all ? MakeIf(all, body) : body;
}

Nodes ConditionsOn(const Deal& deal, bool patch) {
  Nodes conditions = deal.conditions;
  std::erase_if(conditions, [&](Expr condition) {
    const auto is_in = [&](const Level& level) { return Mentions(condition, level.var); };
    return std::ranges::any_of(deal.patch, is_in) != patch;
  });
  return conditions;
}

Expr AddLoop(Simplifier& simplifier, Levels& levels, std::string_view name, Expr extent) {
  extent = simplifier.SimplifyIndex(extent);
  if (ConstantInt(extent) == 1) return Like(extent, 0);
  return levels.emplace_back(simplifier.NewCounter(name, extent), extent).var;
}

// The digits of each number below the product of the extents, last fastest.
Nodes DealNumbers(Simplifier& simplifier, const Nodes& extents, const Hands& hands, Deal& deal) {
  Nodes digits(extents.size());
  if (hands.count == 1) {
    for (size_t d = 0; d < extents.size(); ++d) {
      digits[d] = AddLoop(simplifier, deal.rounds, "i", extents[d]);
    }
    return digits;
  }
  const Expr count = simplifier.SimplifyIndex(Product(simplifier.store(), extents));
  const Expr round = AddLoop(simplifier, deal.rounds, "round", CeilDiv(count, hands.count));
  Expr number = round * hands.count + hands.rank;
  deal.Require(simplifier, Lt(number, count));
  bool divides_by_size = false;
  for (size_t d = extents.size(); d-- > 0; number = FloorDiv(number, extents[d])) {
    divides_by_size |= d > 0 && !extents[d].Is<Constant>();
    digits[d] = simplifier.SimplifyIndex(d == 0 ? number : FloorMod(number, extents[d]));
    if (!divides_by_size || digits[d].Is<Constant>()) continue;
    // That is worth doing only once.
    const Var name = simplifier.NewCounter("i", extents[d]);
    deal.rounds.push_back({.var = name, .value = std::exchange(digits[d], name)});
  }
  return digits;
}

// About how far the element moves with one step of `var`. The most, if that is unknown or nothing.
int64_t StrideOf(Kernel& kernel, Load element, Var var) {
  Nodes first, next;
  for (const Expr index : element.indices()) {
    first.push_back(Like(var, 0));
    next.push_back(Like(var, Mentions(index, var) ? 1 : 0));
  }
  const Placement placement(kernel, element.buffer());
  const Polynomial stride = placement.SwizzledOffsetOf(next) - placement.SwizzledOffsetOf(first);
  return stride.AsConstant().value_or(0) > 0 ? *stride.AsConstant() : INT64_MAX;
}

}  // namespace

Stmt Nest(const Site& site, const Levels& levels, Nodes conditions, Stmt body) {
  Store& store = site.store();
  for (const Level& level : std::views::reverse(levels)) {
    body = Guard(conditions, [&](Expr condition) { return Mentions(condition, level.var); }, body);
    const Var var = MakeVar(store, level.var.name());
    const Stmt inner = MakeSeq(store, {Substitute(body, level.var, var)});
    body = level.value ? MakeSeq(store, {MakeLet(var, level.value, site.origin()), inner})
                       : MakeFor(var, level.extent, inner, KindOf(site, level, body));
  }
  return Guard(conditions, [](Expr) { return true; }, body);
}

Stmt Deal::EachRound(const Site& site, Stmt body) const {
  return Nest(site, rounds, ConditionsOn(*this, false), body);
}

Stmt Deal::EachInPatch(const Site& site, Stmt body) const {
  return Nest(site, patch, ConditionsOn(*this, true), body);
}

void Deal::Require(Simplifier& simplifier, Expr condition) {
  condition = simplifier.Simplify(condition);
  if (ConstantInt(condition) != 1) conditions.push_back(condition);
}

Deal Deal::WithLanes(Simplifier& simplifier, size_t round, int64_t lanes) const {
  Deal deal = {.is_first = is_first};
  Expr run;
  for (size_t i = 0; i < rounds.size(); ++i) {
    if (i == round) {
      run = AddLoop(simplifier, deal.rounds, "run", FloorDiv(rounds[i].extent, lanes));
    } else {
      deal.rounds.push_back(rounds[i]);
    }
  }
  const Expr lane = AddLoop(simplifier, deal.patch, "lane", Like(run, lanes));
  deal.patch.back().is_lanes = true;
  const auto split = [&](Expr expr) {
    return Substitute(expr, rounds[round].var, run * lanes + lane);
  };
  // In order of id, since the simplifier numbers what it makes.
  std::vector<std::pair<Node, Node>> ordered(positions.begin(), positions.end());
  std::ranges::sort(ordered, {}, [](const auto& entry) { return entry.first.id(); });
  for (const auto& [var, position] : ordered) {
    deal.positions[var] = simplifier.SimplifyIndex(split(position));
  }
  for (const Expr condition : conditions) deal.Require(simplifier, split(condition));
  return deal;
}

Deal DealPoints(Simplifier& simplifier, const TileAxes& axes, const Hands& hands,
                std::span<const int64_t> patch) {
  Store& store = simplifier.store();
  std::vector<int64_t> sides(axes.size() - patch.size(), 1);
  sides.insert(sides.end(), patch.begin(), patch.end());
  Nodes patches, extents;
  for (size_t d = 0; d < axes.size(); ++d) {
    const int64_t most = std::max<int64_t>(simplifier.Bounds(axes[d].extent).high, 1);
    const bool is_rounded = most <= kMaxRoundedExtent;
    extents.push_back(is_rounded ? MakeInt(store, most) : Max(axes[d].extent, 0));
    patches.push_back(simplifier.SimplifyIndex(CeilDiv(extents[d], sides[d])));
  }
  Deal deal;
  const Nodes digits = DealNumbers(simplifier, patches, hands, deal);
  for (size_t d = 0; d < axes.size(); ++d) {
    const bool is_last = d + 1 == axes.size();
    const Expr within =
        AddLoop(simplifier, deal.patch, is_last ? "lane" : "row", MakeInt(store, sides[d]));
    if (is_last && sides[d] > 1) deal.patch.back().is_lanes = true;
    const Expr position = simplifier.SimplifyIndex(digits[d] * sides[d] + within);
    deal.positions[axes[d].var] = position;
    if (!simplifier.ProveAtMost(patches[d] * sides[d], axes[d].extent) &&
        (sides[d] > 1 || extents[d].Is<Constant>())) {
      deal.Require(simplifier, Lt(position, axes[d].extent));
    }
  }
  return deal;
}

Deal DealRuns(Simplifier& simplifier, const TileAxes& axes, const Hands& hands, int64_t lanes) {
  Nodes extents;
  for (const TileAxis& axis : axes) extents.push_back(simplifier.SimplifyIndex(axis.extent));
  if (ConstantInt(extents.back()).value_or(0) % lanes == 0 || !ShapeOf(extents)) {
    return DealPoints(simplifier, axes, hands, {{lanes}});
  }
  const TileAxis all = {MakeVar(simplifier.store(), "i"), Product(simplifier.store(), extents)};
  Deal deal = DealPoints(simplifier, {all}, hands, {{lanes}});
  Expr number = deal.positions.extract(all.var).mapped();
  for (size_t d = axes.size(); d-- > 0; number = FloorDiv(number, extents[d])) {
    deal.positions[axes[d].var] =
        simplifier.SimplifyIndex(d == 0 ? number : FloorMod(number, extents[d]));
  }
  return deal;
}

TileAxes InMemoryOrder(const Site& site, TileAxes axes, const std::vector<Load>& accesses) {
  const std::vector<Load> moving = MovingAccesses(site, accesses, axes);
  if (moving.empty()) return axes;
  const Load leader = std::ranges::max(moving, {}, [&](Load access) {
    const auto moves = [&](const TileAxis& axis) { return Mentions(access, axis.var); };
    return std::pair(std::ranges::count_if(axes, moves),
                     site.SpaceOf(access.buffer()) == Space::kGlobal);
  });
  std::ranges::stable_sort(axes, std::greater(), [&](const TileAxis& axis) {
    return StrideOf(site.kernel, leader, axis.var);
  });
  return axes;
}

std::vector<Load> MovingAccesses(const Site& site, const std::vector<Load>& accesses,
                                 const TileAxes& axes) {
  std::vector<Load> moving = accesses;
  std::erase_if(moving, [&](Load access) {
    const auto moves = [&](const TileAxis& axis) { return Mentions(access, axis.var); };
    return site.SpaceOf(access.buffer()) == Space::kPrivate || std::ranges::none_of(axes, moves);
  });
  return moving;
}

int64_t MostLanes(const std::vector<Load>& accesses) {
  int64_t lanes = kMaxAccessBytes;
  for (const Load access : accesses) {
    lanes = std::min<int64_t>(lanes, kMaxAccessBytes / Bytes(access.type()));
  }
  return lanes;
}

absl::Status CheckLanes(const Site& site, const Deal& deal, const std::vector<Load>& accesses) {
  const Var lane = deal.patch.back().var;
  const int64_t lanes = *ConstantInt(deal.patch.back().extent);
  bool is_any_wide = false;
  for (const Load access : accesses) {
    const Load element = deal.At(access);
    const Polynomial address =
        Placement(site.kernel, element.buffer()).SwizzledOffsetOf(element.indices());
    if (!address.Mentions(lane)) continue;
    const std::string name = NameOfOperand(site, element.buffer());
    if (address.Slope(lane) != Polynomial(1)) {
      return Because("a thread's elements of ", name, " are not neighbours in memory");
    }
    // A size that comes at run time is tested then.
    const auto is_aligned = [&](const Polynomial::Term& term) {
      return term.coefficient % lanes == 0 || std::ranges::any_of(term.factors, [&](Expr atom) {
               return site.kernel.IsKnownAtLaunch(atom);
             });
    };
    const Polynomial start = address - Polynomial(lane);
    const int64_t bytes = lanes * Bytes(element.type());
    if (site.kernel.storage.AlignmentOf(element.buffer()) < bytes ||
        !std::ranges::all_of(start.terms(), is_aligned)) {
      return Because("the runs of ", name, " do not all start at multiples of ", bytes, " bytes");
    }
    is_any_wide = true;
  }
  if (is_any_wide) return absl::OkStatus();
  return Because("no thread has neighbours in global or shared memory");
}

}  // namespace kiln::tiles
