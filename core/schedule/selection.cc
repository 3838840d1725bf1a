// A selection keeps the best candidate so far, and whatever goes with it, as an argmax does. Its
// steps do not commute: ties go to the first or the last, and in TVM's form a NaN displaces any
// best and yields to the next candidate. But only two steps decide the result: the last NaN, and
// the winner after it. Plain reductions find those, and the step as written then runs on them
// alone.
#include "core/schedule/selection.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/schedule/combiner.h"

namespace kiln {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

bool IsComparison(Call call) {
  constexpr Op kComparisons[] = {Op::kEq, Op::kNe, Op::kLt, Op::kLe, Op::kGt, Op::kGe};
  return std::ranges::count(kComparisons, call.op()) != 0;
}

// A step's number.
Expr PositionIn(Planner& planner, const Axes& axes) {
  Expr position = planner.Int(0);
  for (const Axis& axis : axes) position = position * axis.extent + axis.var;
  return planner.SimplifyIndex(position);
}

struct Selection {
  Expr candidate;
  // kMin or kMax.
  Op best;
  bool prefers_last, restarts_at_nan;
};

// Tells what a step does by trying it on each way in which a candidate can compare with the best.
class Prober {
 public:
  Prober(Planner& planner, const Stage& stage, const Accumulator& best, Expr candidate)
      : p_(planner), stage_(stage), best_(best), candidate_(candidate) {}

  std::optional<Selection> Run() {
    const Verdict greater = Try(0, 1), less = Try(1, 0), tie = Try(0, 0);
    const bool is_float = IsFloat(candidate_.type());
    const Verdict nan = is_float ? Try(0, kNan) : kKeeps;
    if (std::max({greater, less, tie, nan}) == kUnclear || greater == less ||
        (nan == kTakes && Try(kNan, 0) != kTakes) || (nan == kTakes && Try(kNan, kNan) != kTakes) ||
        (is_float && (!best_.init.Is<Constant>() || std::isnan(ValueOf(best_.init).AsDouble())))) {
      return std::nullopt;
    }
    return Selection{candidate_, greater == kTakes ? Op::kMax : Op::kMin, tie == kTakes,
                     nan == kTakes};
  }

 private:
  enum Verdict : uint8_t { kKeeps, kTakes, kUnclear };

  Expr Number(double value) const {
    return MakeConstant(p_.store(), Value::FromDouble(Type::kFloat64, value));
  }

  // Whether `held` is always less than `now`, being the number of an earlier step or negative.
  bool IsEarlier(Expr held, Expr now) {
    // Narrowing a step's number never makes it greater.
    if (AsCall(held, Op::kCast) && held.type() == kIndexType) held = held.children()[0];
    const auto sum = std::ranges::find(stage_.accumulators, held, &Accumulator::var);
    if (sum == stage_.accumulators.end() || !IsSigned(held.type()) ||
        ConstantInt(sum->init).value_or(0) >= 0 ||
        !p_.ProveEqual(now, PositionIn(p_, stage_.reduce))) {
      return false;
    }
    const Expr taken = p_.Simplify(Convert(held.type(), now));
    return taken_.try_emplace(held, taken).first->second == taken;
  }

  // Decides the comparisons in `node` for these two values.
  Node Assume(Node node, double best, double candidate) {
    const Call call = node.As<Call>();
    if (!call || call.args().size() != 2) return node;
    for (const int side : {0, 1}) {
      const Expr a = call.args()[side], b = call.args()[1 - side];
      const auto on = [&](double first, double second) {
        if (side == 1) std::swap(first, second);
        return p_.Simplify(Apply(call.op(), {Number(first), Number(second)}));
      };
      const bool is_contest = a == best_.var && b == candidate_;
      if (IsComparison(call) && is_contest) return on(best, candidate);
      if (IsComparison(call) && IsEarlier(a, b)) return on(0, 1);
      if ((call.op() == Op::kMin || call.op() == Op::kMax) && is_contest) {
        return on(best, candidate) == Number(best) ? a : b;
      }
    }
    return node;
  }

  Verdict Try(double best, double candidate) {
    std::optional<Verdict> common;
    for (const Accumulator& sum : stage_.accumulators) {
      const Expr next =
          p_.Simplify(Rewrite(sum.next, [&](Node node) { return Assume(node, best, candidate); }));
      const auto is_in_next = [&](const Accumulator& other) { return Mentions(next, other.var); };
      const Verdict own = next == sum.var ? kKeeps : kTakes;
      if (own == kTakes && (std::ranges::any_of(stage_.accumulators, is_in_next) ||
                            taken_.try_emplace(sum.var, next).first->second != next)) {
        return kUnclear;
      }
      // Between equals, it makes no difference which value stays.
      if (sum.var == best_.var && best == candidate) continue;
      if (common.value_or(own) != own) return kUnclear;
      common = own;
    }
    return common.value_or(kKeeps);
  }

  Planner& p_;
  const Stage& stage_;
  const Accumulator& best_;
  const Expr candidate_;
  // What each accumulator becomes whenever a candidate is taken.
  NodeMap<Expr> taken_ = {{best_.var, p_.Simplify(candidate_)}};
};

std::optional<Selection> FindSelection(Planner& planner, const Stage& stage) {
  for (const Accumulator& best : stage.accumulators) {
    const std::vector<Call> calls = Collect<Call>(best.next);
    const auto contest = std::ranges::find_if(calls, [&](Call call) {
      return call.args().size() == 2 && std::ranges::count(call.args(), best.var) == 1;
    });
    if (contest == calls.end()) continue;
    const Expr candidate = contest->args()[contest->args()[0] == best.var ? 1 : 0];
    if (const auto found = Prober(planner, stage, best, candidate).Run()) return found;
  }
  return std::nullopt;
}

// The condition on which every accumulator is overwritten, as a flag is, if none depends on any.
Expr FindOverwriting(const Stage& stage) {
  const Call first = AsCall(stage.accumulators[0].next, Op::kSelect);
  const auto reads_one = [&](Expr expr) {
    return std::ranges::any_of(stage.accumulators,
                               [&](const Accumulator& sum) { return Mentions(expr, sum.var); });
  };
  if (!first || reads_one(first.args()[0])) return {};
  const bool all_follow = std::ranges::all_of(stage.accumulators, [&](const Accumulator& sum) {
    const Call choice = AsCall(sum.next, Op::kSelect);
    return choice && choice.args()[0] == first.args()[0] && !reads_one(choice.args()[1]) &&
           choice.args()[2] == sum.var;
  });
  return all_follow ? Expr(first.args()[0]) : Expr();
}

class Expander {
 public:
  Expander(Planner& planner, const Stage& stage, Sequence& sequence)
      : p_(planner), stage_(stage), sequence_(sequence) {}

  void Run(const Selection& selection) {
    const Expr x = selection.candidate, position = Narrow(PositionIn(p_, stage_.reduce));
    const Expr none = Like(position, -1), never = Narrow(p_.Count(stage_.reduce));
    Nodes deciding;
    Expr counts = Eq(x, x);
    if (selection.restarts_at_nan) {
      deciding.push_back(Reduce("last_nan", Op::kMax, none, Select(Ne(x, x), position, none)));
      counts = counts & Gt(position, deciding.back());
    }
    const Expr worst = Worst(selection);
    const Expr best = Reduce("best", selection.best, worst, Select(counts, x, worst));
    const Expr absent = selection.prefers_last ? none : never;
    deciding.push_back(Reduce("winner", selection.prefers_last ? Op::kMax : Op::kMin, absent,
                              Select(counts & Eq(x, best), position, absent)));
    Replay(deciding);
  }

  void RunLastWhere(Expr condition) {
    const Expr position = Narrow(PositionIn(p_, stage_.reduce)), none = Like(position, -1);
    Replay({Reduce("winner", Op::kMax, none, Select(condition, position, none))});
  }

 private:
  // A vector holds twice as many of these.
  Expr Narrow(Expr step) const {
    return p_.Bounds(p_.Count(stage_.reduce)).high <= INT32_MAX ? Convert(Type::kInt32, step)
                                                                : step;
  }

  // Ends with a stage that takes only these steps, where they are in range.
  void Replay(const Nodes& deciding) {
    const Expr never = p_.Count(stage_.reduce);
    Point state;
    for (const Accumulator& sum : stage_.accumulators) state[sum.var] = sum.init;
    for (const Expr found : deciding) {
      const Expr step = Convert(kIndexType, found);
      Point point = PointAt(stage_.reduce, step);
      point.insert(state.begin(), state.end());
      for (const Accumulator& sum : stage_.accumulators) {
        state[sum.var] =
            Select(Ge(step, 0) & Lt(step, never), Substitute(sum.next, point), point.at(sum.var));
      }
    }
    Stage last = {.spatial = stage_.spatial, .outputs = stage_.outputs, .origin = stage_.origin};
    last.Substitute(state);
    for (Stage& stage : stages_) sequence_.steps.push_back({std::move(stage)});
    sequence_.steps.push_back({std::move(last)});
  }

  Expr Worst(const Selection& selection) const {
    const Type type = selection.candidate.type();
    const bool is_max = selection.best == Op::kMax;
    if (IsFloat(type) && Info(type).has_infinity) {
      return Like(selection.candidate, is_max ? -HUGE_VAL : HUGE_VAL);
    }
    return MakeConstant(p_.store(), is_max ? Value::Lowest(type) : Value::Highest(type));
  }

  // Adds a stage, and gives the element that holds a point's result.
  Expr Reduce(std::string_view name, Op op, Expr init, Expr term) {
    const Load result = NewTensorOver(stage_.spatial, p_.store(), name, term.type());
    const Var sum = MakeVar(p_.store(), name, term.type());
    sequence_.temporaries.insert(result.buffer());
    sequence_.steps.push_back({.statement = MakeAllocate(result.buffer())});
    stages_.push_back({.spatial = stage_.spatial,
                       .reduce = stage_.reduce,
                       .accumulators = {{sum, init, Apply(op, {sum, term})}},
                       .outputs = {Output::To(result, sum)},
                       .origin = stage_.origin});
    return result;
  }

  Planner& p_;
  const Stage& stage_;
  Sequence& sequence_;
  std::vector<Stage> stages_;
};

}  // namespace

void ExpandSelections(Planner& planner, Sequence& sequence,
                      absl::FunctionRef<bool(const Stage&)> worth) {
  for (Step& step : std::exchange(sequence.steps, {})) {
    const std::optional<Stage>& stage = step.stage;
    const bool pays = stage && !FindCombiners(*stage) && !stage->IsRagged() && worth(*stage);
    if (const auto selection = pays ? FindSelection(planner, *stage) : std::nullopt) {
      Expander(planner, *stage, sequence).Run(*selection);
    } else if (const Expr condition = pays ? FindOverwriting(*stage) : Expr()) {
      Expander(planner, *stage, sequence).RunLastWhere(condition);
    } else {
      sequence.steps.push_back(std::move(step));
    }
  }
}

}  // namespace kiln
