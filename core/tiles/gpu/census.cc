#include "core/tiles/gpu/census.h"

#include <algorithm>
#include <bit>

namespace kiln::tiles {
namespace {

// The operations that one proof may evaluate.
constexpr int64_t kMaxOperations = 4'000'000;

// An expression of variables and constants, in a form that is quick to evaluate often.
class Formula {
 public:
  static std::optional<Formula> Of(Expr expr) {
    if (expr.has_load() || expr.may_fault()) return std::nullopt;
    Formula formula;
    NodeMap<size_t> places;
    bool is_plain = true;
    WalkBottomUp(expr, [&](Node node) {
      places[node] = formula.values_.size();
      formula.values_.push_back(node.Is<Constant>() ? ValueOf(node) : Value{node.type()});
      if (node.Is<Var>()) formula.inputs_.emplace_back(node, places[node]);
      if (node.Is<Var>() || node.Is<Constant>()) return;
      const OperatorInfo* info = node.Is<Call>() ? &Info(Call(node).op()) : nullptr;
      is_plain &= info != nullptr && (info->evaluate != nullptr || info->effect == Effect::kLazy);
      if (!is_plain) return;
      Operation& operation = formula.operations_.emplace_back(Call(node).op(), places[node]);
      for (const Node operand : node.children()) operation.operands.push_back(places[operand]);
    });
    return is_plain ? std::optional(std::move(formula)) : std::nullopt;
  }

  Nodes Variables() const {
    Nodes variables;
    for (const auto& [var, place] : inputs_) variables.push_back(var);
    return variables;
  }
  int64_t size() const { return std::ssize(values_); }

  void Set(Node var, int64_t number) {
    for (const auto& [input, place] : inputs_) {
      if (input == var) values_[place] = Value::FromInt(var.type(), number);
    }
  }

  int64_t Evaluate() {
    for (const auto& [op, result, operands] : operations_) {
      absl::InlinedVector<Value, 3> args;
      for (const size_t operand : operands) args.push_back(values_[operand]);
      if (Info(op).effect != Effect::kLazy) {
        values_[result] = Info(op).evaluate(values_[result].type, args);
      } else if (const bool truth = args[0].bits != 0; args.size() == 3) {
        values_[result] = args[truth ? 1 : 2];
      } else {
        values_[result] = args[truth == (op == Op::kAnd) ? 1 : 0];
      }
    }
    return static_cast<int64_t>(values_.back().AsInt());
  }

 private:
  struct Operation {
    Op op;
    size_t result;
    absl::InlinedVector<size_t, 3> operands;
  };

  std::vector<Value> values_;
  std::vector<std::pair<Node, size_t>> inputs_;
  std::vector<Operation> operations_;
};

// Whether it is true for all values of the variables, each within its bounds.
bool IsAlwaysTrue(Formula& formula, std::span<const Node> variables, Simplifier& simplifier,
                  absl::FunctionRef<bool()> in_each_thread) {
  if (variables.empty()) return in_each_thread();
  const Interval bounds = simplifier.Bounds(variables[0]);
  for (int64_t value = bounds.low; value <= bounds.high; ++value) {
    formula.Set(variables[0], value);
    if (!IsAlwaysTrue(formula, variables.subspan(1), simplifier, in_each_thread)) return false;
  }
  return true;
}

}  // namespace

Census::Census(Kernel& kernel, const Team& team)
    : kernel(kernel), number_(kernel.simplifier.NewCounter("thread", kernel.Int(kernel.threads))) {
  std::vector<int64_t> numbers = *Tabulate(team.number);
  for (const Expr fact : kernel.facts) {
    const std::optional<std::vector<int64_t>> truths = Tabulate(fact);
    for (int64_t thread = 0; truths && thread < kernel.threads; ++thread) {
      if ((*truths)[thread] == 0) numbers[thread] = team.count;
    }
  }
  teams_.resize(team.count);
  for (int64_t thread = 0; thread < kernel.threads; ++thread) {
    if (numbers[thread] < team.count) teams_[numbers[thread]].push_back(thread);
  }
  std::erase(teams_, std::vector<int64_t>());
}

std::optional<std::vector<int64_t>> Census::Tabulate(Expr expr) const {
  std::optional<Formula> formula = Formula::Of(kernel.AtThread(expr, number_));
  const auto is_other = [&](Node var) { return var != number_; };
  if (!formula || std::ranges::any_of(formula->Variables(), is_other)) return std::nullopt;
  std::vector<int64_t> values;
  for (int64_t thread = 0; thread < kernel.threads; ++thread) {
    formula->Set(number_, thread);
    values.push_back(formula->Evaluate());
  }
  return values;
}

bool Census::Disagrees(Expr integer) const {
  const std::optional<std::vector<int64_t>> values = Tabulate(integer);
  return values && std::ranges::any_of(teams_, [&](const std::vector<int64_t>& team) {
           return std::ranges::any_of(
               team, [&](int64_t thread) { return (*values)[thread] != (*values)[team[0]]; });
         });
}

bool Census::Always(Expr claim, const Nodes& premises) const {
  claim = kernel.simplifier.Simplify(claim);
  if (ConstantInt(claim) == 1) return true;
  const std::vector<Var> needed = Collect<Var>(kernel.AtThread(claim, number_));
  // A premise about other variables would multiply the cases, and seldom helps.
  for (const Expr premise : premises) {
    const auto is_needed = [&](Var var) { return std::ranges::count(needed, var) != 0; };
    if (!premise.has_load() &&
        std::ranges::all_of(Collect<Var>(kernel.AtThread(premise, 0)), is_needed)) {
      claim = Apply(Op::kOr, {Apply(Op::kNot, {premise}), claim});
    }
  }
  std::optional<Formula> formula = Formula::Of(kernel.AtThread(claim, number_));
  if (!formula) return false;
  Nodes counters = formula->Variables();
  std::erase(counters, number_);
  WideInt operations = WideInt{formula->size()} * kernel.threads;
  for (const Var counter : counters) {
    if (!IsSigned(counter.type())) return false;
    const Interval bounds = kernel.simplifier.Bounds(counter);
    operations *= WideInt{bounds.high} - bounds.low + 1;
    if (operations > kMaxOperations) return false;
  }
  return IsAlwaysTrue(*formula, counters, kernel.simplifier, [&] {
    return std::ranges::all_of(teams_, [&](const std::vector<int64_t>& threads) {
      return std::ranges::all_of(threads, [&](int64_t thread) {
        formula->Set(number_, thread);
        return formula->Evaluate() != 0;
      });
    });
  });
}

Expr Census::Separate(const ThreadSet& yes, const ThreadSet& no) const {
  Store& store = kernel.store();
  if (no.none()) return MakeBool(store, true);
  auto clear_bits = static_cast<int64_t>(std::bit_ceil<uint64_t>(kernel.threads) - 1);
  for (int64_t thread = 0; thread < kernel.threads; ++thread) {
    if (yes[thread]) clear_bits &= ~thread;
  }
  bool bits_suffice = true;
  for (int64_t thread = 0; thread < kernel.threads; ++thread) {
    bits_suffice &= !no[thread] || (thread & clear_bits) != 0;
  }
  if (bits_suffice) return Eq(kernel.thread & clear_bits, 0);
  // Otherwise each warp has a mask of its lanes.
  Expr lanes;
  uint64_t latest = 0;
  for (int64_t first = 0; first < kernel.threads; first += kWarpThreads) {
    const uint64_t mask = (yes >> first & ThreadSet(UINT32_MAX)).to_ullong();
    if (lanes && mask == latest) continue;
    const Expr word = MakeNumber(store, latest = mask, Type::kUInt32);
    lanes = lanes ? Select(Ge(kernel.thread, first), word, lanes) : word;
  }
  return Ne(ShiftRight(lanes, Convert(Type::kUInt32, kernel.IdOn(LayoutAxis::kLane))) & 1, 0);
}

}  // namespace kiln::tiles
