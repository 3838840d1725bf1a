// Every reduction but a tiled contraction: sums, norms, softmax, matrix-vector products and
// windows.
//
// A member of a team has the same columns in every pass. So what it writes for a column it may read
// back with no barrier, or keep in registers. What a row has one of, every member computes.
#include <algorithm>

#include "core/ir/launch.h"
#include "core/ir/statements.h"
#include "core/schedule/combiner.h"
#include "core/schedule/gpu/all_reduce.h"
#include "core/schedule/gpu/division.h"
#include "core/schedule/gpu/team_layout.h"
#include "core/schedule/gpu/templates.h"

namespace kiln {
namespace {

// A thread that holds no more than this makes do with 64 registers.
constexpr int64_t kFewHeldBytes = 192;
// Fewer in a thread do not pay for a reciprocal and a second copy of the code.
constexpr int64_t kMinSharedDivisions = 16;

// A GPU's minimum and maximum are one instruction, which already skips a NaN.
Expr Accumulate(const Combiner& combiner, Expr sum, Expr value) {
  const bool is_extreme = combiner.op == Op::kMin || combiner.op == Op::kMax;
  return is_extreme ? Apply(combiner.op, {sum, value}) : combiner.Combine(sum, value);
}

// The calls and loads in the values that no condition guards, but for those in indices.
Nodes AlwaysEvaluated(Nodes pending) {
  Nodes found;
  for (NodeSet seen; !pending.empty();) {
    const Expr expr = pending.back();
    pending.pop_back();
    if (!seen.insert(expr).second) continue;
    found.push_back(expr);
    if (const Call call = expr.As<Call>()) {
      const size_t always = IsLazy(call) ? 1 : call.args().size();
      std::ranges::copy(call.args().first(always), std::back_inserter(pending));
    }
  }
  return found;
}

class TeamEmitter {
 public:
  TeamEmitter(GpuPlanner& planner, const RowGroup& group, const TeamLayout& layout,
              const Axis& part)
      : p_(planner),
        group_(group),
        whole_(group.AsOneStage()),
        layout_(layout),
        piece_(MakeVar(planner.store(), "piece")),
        lane_(MakeVar(planner.store(), "lane")),
        row_lane_(layout.row_lanes > 1 ? Expr(lane_) : planner.Int(0)) {
    const Axes teams = InPieces(p_, group.rows, layout.row_lanes);
    grid_ = p_.NewGrid(CeilDiv(p_.Count(teams), layout.TeamsInBlock()), layout.threads);
    grid_.layer = part;
    const Var thread = grid_.thread.var;
    member_ = FloorMod(FloorDiv(thread, layout.stride), layout.size);
    const Expr team =
        p_.SimplifyIndex(grid_.block.var * layout.TeamsInBlock() +
                         FloorDiv(thread, layout.stride * layout.size) * layout.stride +
                         FloorMod(thread, layout.stride));
    has_row_ = p_.Below(team, p_.Count(teams));
    row_ = PointAt(teams, team);
    if (!teams.empty()) {
      row_[teams.back().var] = row_.at(teams.back().var) * layout.row_lanes + row_lane_;
    }
    for (const Axis& axis : group.columns) {
      columns_.push_back({axis.var, Substitute(axis.extent, row_)});
    }
  }

  Stmt Emit() {
    for (; pass_ != group_.passes.end(); ++pass_) {
      if (group_.IsMap(*pass_)) {
        Map();
        continue;
      }
      if (!pass_->accumulators.empty()) Reduce();
      FinishRow();
    }
    // Left to choose, the assembler spills a few registers for the sake of one more block.
    if (held_bytes_ > 0) grid_.resident_threads = held_bytes_ <= kFewHeldBytes ? 1024 : 512;
    return p_.OnGrid(grid_, statements_, whole_.origin);
  }

 private:
  Buffer Registers(std::string_view name, Type type, const std::vector<int64_t>& shape) {
    return p_.Declare(name, type, shape, kLocalScope, statements_);
  }
  Load RowRegister(std::string_view name, Type type) {
    return MakeLoad(Registers(name, type, {layout_.row_lanes}), {row_lane_});
  }
  Load ColumnRegister(std::string_view name, Type type) {
    return MakeLoad(Registers(name, type, {layout_.unrolled_pieces, layout_.Lanes()}),
                    {piece_, lane_});
  }
  // From now on, the element is in a register.
  Load Hold(Load element) {
    held_bytes_ += layout_.unrolled_pieces * layout_.Lanes() * Bytes(element.type());
    return known_[element] = ColumnRegister(element.buffer().name(), element.type());
  }

  static Output Set(Load place, Expr value) {
    return {place.buffer(), place.fields().indices, value};
  }
  Expr Resolve(Expr expr) const { return Substitute(expr, known_); }
  bool IsReadLater(Buffer buffer) const {
    return std::any_of(pass_ + 1, group_.passes.end(),
                       [&](const Stage& later) { return later.Reads(buffer); });
  }

  // ---- Loops. A team that has no row skips them, but reaches every barrier.

  Stmt AtLane(const std::vector<Output>& stores, Point point, Expr lane) {
    for (const auto& [var, index] : row_) point[var] = Substitute(index, lane_, lane);
    point[lane_] = lane;
    return p_.StoreAll(stores, point);
  }

  Stmt EachRow(const std::vector<Output>& stores) {
    return p_.Vectorized(layout_.row_lanes, [&](Expr lane) { return AtLane(stores, {}, lane); });
  }

  // Makes the stores for each column of this member.
  void EachColumn(const std::vector<Output>& stores) {
    if (stores.empty()) return;
    statements_.push_back(p_.When(has_row_, Sweep(stores)));
  }

  Stmt Sweep(const std::vector<Output>& stores) {
    const int64_t lanes = layout_.column_lanes;
    Expr members = p_.Int(layout_.size), own = member_;
    if (grid_.layer.var) {
      members = members * grid_.layer.extent;
      own = grid_.layer.var * layout_.size + own;
    } else if (layout_.size == 1 && lanes == 1 && layout_.unrolled_pieces == 0) {
      return p_.Nest(columns_, EachRow(stores));
    }
    const Axes pieces = InPieces(p_, columns_, lanes);
    const Expr count = p_.Count(pieces);
    const auto take = [&](Expr round) {
      return p_.Vectorized(layout_.Lanes(), [&](Expr lane) {
        Point point = PointAt(pieces, round * members + own);
        point[piece_] = round;
        if (lanes == 1) return AtLane(stores, point, lane);
        const auto& [var, extent] = columns_.back();
        const Expr column = point[var] = point.at(var) * lanes + lane;
        const Stmt step = AtLane(stores, point, lane);
        return p_.KnownFactor(extent, lanes) == lanes ? step : MakeIf(Lt(column, extent), step);
      });
    };
    if (layout_.unrolled_pieces == 0) {
      return p_.Loop("round", FloorDiv(count - own + members - 1, members), take);
    }
    return p_.Unrolled(layout_.unrolled_pieces, [&](Expr round) {
      return p_.When(p_.Below(round * members + own, count), take(round));
    });
  }

  // ---- Passes.

  // Loads into registers what this pass computes `values` from and a later one will need again.
  void HoldInputs(Nodes values) {
    if (layout_.unrolled_pieces == 0) return;
    std::vector<Output> copies;
    for (const Expr part : AlwaysEvaluated(std::move(values))) {
      // An index that loads might not be the same in a later pass.
      const Load load = part.As<Load>();
      if (!load || std::ranges::any_of(load.indices(), &Node::has_load)) continue;
      const auto needs_it = [&](const Stage& later) {
        return std::ranges::count(later.Loads(), load) != 0;
      };
      if (known_.contains(load) || !MentionsAny(load, group_.columns) ||
          std::none_of(pass_ + 1, group_.passes.end(), needs_it)) {
        continue;
      }
      copies.push_back(Set(Hold(load), load));
    }
    EachColumn(copies);
  }

  // Whether a later pass would get the same from evaluating it again.
  bool IsStable(Expr value) const {
    return std::ranges::none_of(
        whole_.outputs, [&](const Output& output) { return Mentions(value, output.buffer); });
  }

  // Computes the first quotient whose divisor is the same all along the row, as a softmax's is, and
  // leaves its registers in its place.
  void DivideTogether(Nodes& values) {
    if (layout_.unrolled_pieces * layout_.column_lanes < kMinSharedDivisions ||
        layout_.row_lanes > 1) {
      return;
    }
    const auto varies = [&](Expr expr) {
      return MentionsAny(expr, group_.columns) || Mentions(expr, piece_);
    };
    const Nodes parts = AlwaysEvaluated(values);
    const auto quotient = std::ranges::find_if(parts, [&](Expr part) {
      return AsCall(part, Op::kDiv) && part.type() != Type::kFloat64 &&
             varies(part.children()[0]) && !varies(part.children()[1]) && !part.may_fault();
    });
    if (quotient == parts.end()) return;
    const Expr dividend = Convert(Type::kFloat32, quotient->children()[0]);
    const Load divisor = RowRegister("divisor", Type::kFloat32);
    const Load least = RowRegister("least", Type::kUInt32),
               most = RowRegister("most", Type::kFloat32);
    const Load number = ColumnRegister("quotient", Type::kFloat32);
    const Stmt start = EachRow({Set(divisor, quotient->children()[1]),
                                Set(least, Like(least, UINT32_MAX)), Set(most, Like(most, 0))});
    const Stmt survey = MakeSeq(p_.store(), {Sweep({Set(number, dividend)}),
                                             Sweep({Set(least, Min(least, SmallnessKey(number)))}),
                                             Sweep({Set(most, Max(most, LargenessKey(number)))})});
    const Stmt quick = Sweep({Set(number, DivideByReciprocal(number, divisor))});
    const Stmt divide = MakeIf(CanDivideByReciprocal(least, most, divisor), quick,
                               Sweep({Set(number, number / divisor)}));
    statements_.push_back(p_.When(has_row_, MakeSeq(p_.store(), {start, survey, divide})));
    for (Expr& value : values)
      value = Substitute(value, {{*quotient, Convert(quotient->type(), number)}});
  }

  void Map() {
    Nodes values;
    for (const Output& output : pass_->outputs) values.push_back(output.value);
    HoldInputs(values);
    for (Expr& value : values) value = Resolve(value);
    DivideTogether(values);
    std::vector<Output> stores;
    for (size_t i = 0; i < values.size(); ++i) {
      const Load element = pass_->outputs[i].Element();
      const bool is_hidden = group_.hidden.contains(element.buffer());
      known_.erase(element);
      if (layout_.unrolled_pieces > 0 && IsReadLater(element.buffer())) {
        stores.push_back(Set(Hold(element), values[i]));
      } else if (is_hidden && IsStable(values[i])) {
        known_[element] = values[i];
      }
      if (!is_hidden || !known_.contains(element)) stores.push_back(Set(element, values[i]));
    }
    EachColumn(stores);
  }

  // What the teams without a row can evaluate too.
  Expr Guarded(Expr value) const {
    const bool is_safe = !value.has_load() && !value.may_fault();
    return is_safe ? value : Select(has_row_, value, Like(value, 0));
  }

  void Reduce() {
    const std::vector<Accumulator>& sums = pass_->accumulators;
    const std::optional<std::vector<Combiner>> combiners = FindCombiners(*pass_);
    const bool is_shared = layout_.size > 1;
    Nodes nexts;
    for (size_t i = 0; i < sums.size(); ++i) {
      nexts.push_back(combiners ? Accumulate((*combiners)[i], sums[i].var, (*combiners)[i].term)
                                : sums[i].next);
    }
    HoldInputs(nexts);
    std::vector<Output> starts, steps;
    for (size_t i = 0; i < sums.size(); ++i) {
      const Load sum = known_[sums[i].var] = RowRegister("sum", sums[i].var.type());
      starts.push_back(
          Set(sum, Guarded(Resolve(is_shared ? (*combiners)[i].identity : sums[i].init))));
    }
    for (size_t i = 0; i < sums.size(); ++i)
      steps.push_back(Set(known_.at(sums[i].var), Resolve(nexts[i])));
    statements_.push_back(EachRow(starts));
    EachColumn(steps);
    if (is_shared) JoinMembers(*combiners);
  }

  void JoinMembers(const std::vector<Combiner>& combiners) {
    const std::vector<Accumulator>& sums = pass_->accumulators;
    Nodes partials;
    for (int64_t row = 0; row < layout_.row_lanes; ++row) {
      for (const Accumulator& sum : sums) {
        partials.push_back(Substitute(known_.at(sum.var), lane_, p_.Int(row)));
      }
    }
    const auto combine = [&](const Nodes& a, const Nodes& b) {
      Nodes results;
      for (size_t i = 0; i < a.size(); ++i) {
        results.push_back(Accumulate(combiners[i % sums.size()], a[i], b[i]));
      }
      return results;
    };
    const Nodes totals =
        AllReduce({grid_.thread.var, layout_.threads, layout_.size, layout_.stride}, partials,
                  combine, /*repeated=*/false, statements_);
    for (size_t i = 0; i < totals.size(); ++i) {
      statements_.push_back(p_.StoreAll({Set(partials[i], totals[i])}));
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      if (sums[i].init == combiners[i].identity) continue;
      known_[sums[i].var] = Accumulate(combiners[i], Resolve(sums[i].init), known_.at(sums[i].var));
    }
  }

  void FinishRow() {
    std::vector<Output> values, stores;
    bool overwrites_input = false;
    for (const Output& output : pass_->outputs) {
      const Load value = RowRegister(output.buffer.name(), output.buffer.type());
      values.push_back(Set(value, Resolve(output.value)));
      if (group_.hidden.contains(output.buffer)) continue;
      stores.push_back(Set(output.Element(), value));
      overwrites_input |= !known_.contains(output.Element()) &&
                          std::any_of(group_.passes.begin(), pass_ + 1,
                                      [&](const Stage& pass) { return pass.Reads(output.buffer); });
    }
    for (size_t i = 0; i < values.size(); ++i)
      known_[pass_->outputs[i].Element()] = values[i].Element();
    statements_.push_back(p_.When(has_row_, EachRow(values)));
    if (stores.empty()) return;
    if (overwrites_input && layout_.size > 1) statements_.push_back(BlockBarrier(p_.store()));
    statements_.push_back(p_.When(has_row_, p_.When(Eq(member_, 0), EachRow(stores))));
  }

  GpuPlanner& p_;
  const RowGroup& group_;
  const Stage whole_;
  const TeamLayout& layout_;
  // Stand for a member's piece and lane, until a loop gives them.
  const Var piece_, lane_;
  const Expr row_lane_;
  Grid grid_;
  Expr member_, has_row_;
  // This team's row, and its columns.
  Point row_;
  Axes columns_;

  std::vector<Stage>::const_iterator pass_ = group_.passes.begin();
  // What stands for an accumulator, or for an element that need not be loaded.
  NodeMap<Node> known_;
  // Of columns, in one thread.
  int64_t held_bytes_ = 0;
  Nodes statements_;
};

}  // namespace

Stmt EmitTeams(GpuPlanner& planner, RowGroup group) {
  for (Stage& pass : group.passes) WidenAccumulators(pass);
  group.NormalizeAxes(planner);
  const TeamLayout layout = ChooseTeamLayout(planner, group);
  if (!layout.parts) return TeamEmitter(planner, group, layout, {}).Emit();

  // Parts meet in a second launch, and not by atomics, so that every run gives the same result.
  const Axis part = planner.NewAxis("part", layout.parts);
  auto [statements, first, second] = ReduceInParts(group.AsOneStage(), part);
  statements.push_back(TeamEmitter(planner, RowGroup::Of(first), layout, part).Emit());
  RowGroup last = RowGroup::Of(second);
  const TeamLayout last_layout = ChooseTeamLayout(planner, last);
  statements.push_back(TeamEmitter(planner, last, last_layout, {}).Emit());
  return MakeSeq(planner.store(), statements);
}

}  // namespace kiln
