#include "core/schedule/gpu/independence.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "core/ir/statements.h"
#include "core/schedule/digits.h"

namespace kiln {
namespace {

// Each is tried again whenever another proves independent.
constexpr size_t kMaxLoops = 16;
constexpr size_t kMaxPairs = 4096;

// The elements that the nest touches only to add atomically, without looking at what was there.
// Such additions may come in any order.
NodeSet BlindSums(For nest) {
  NodeSet observed, sums;
  Walk(nest, [&](Node node) {
    if (const Assign assign = node.As<Assign>()) {
      observed.insert(MakeLoad(assign.buffer(), assign.fields().indices));
    }
    std::span<const Node> operands = node.children();
    if (node.Is<Let>()) operands = operands.first(1);
    if (AsCall(node, Op::kAtomicAddElement)) operands = operands.subspan(1);
    observed.insert(operands.begin(), operands.end());
    return true;
  });
  for (const Let let : Collect<Let>(nest)) {
    const Call atomic = AsCall(let.value(), Op::kAtomicAddElement);
    if (!atomic) continue;
    (observed.contains(let.var()) ? observed : sums).insert(atomic.args()[0]);
  }
  absl::erase_if(sums, [&](Node element) { return observed.contains(element); });
  return sums;
}

// Of one buffer.
struct Uses {
  std::vector<Load> stores, all;
};

// By the buffer's id: proofs make nodes, so their order counts.
std::map<uint32_t, Uses> UsesIn(Stmt statement) {
  std::map<uint32_t, Uses> found;
  Walk(statement, [&](Node node) {
    if (const Assign assign = node.As<Assign>()) {
      Uses& uses = found[assign.buffer().id()];
      uses.all.emplace_back(
          uses.stores.emplace_back(MakeLoad(assign.buffer(), assign.fields().indices)));
    } else if (const Load load = node.As<Load>()) {
      found[load.buffer().id()].all.push_back(load);
    } else if (const Call atomic = AsCall(node, Op::kAtomicAddElement)) {
      const Load element = atomic.args()[0];
      found[element.buffer().id()].stores.push_back(element);
    }
    return true;
  });
  return found;
}

// The stores of each statement, with what each other one does to the same buffer.
std::vector<Uses> UsesAcross(const Nodes& statements) {
  std::vector<std::map<uint32_t, Uses>> each;
  std::ranges::transform(statements, std::back_inserter(each), UsesIn);
  std::vector<Uses> pairs;
  for (const auto& writer : each) {
    for (const auto& [id, own] : writer) {
      for (const auto& other : each) {
        if (&other != &writer && other.contains(id))
          pairs.push_back({own.stores, other.at(id).all});
      }
    }
  }
  return pairs;
}

class DependenceTester {
 public:
  DependenceTester(Planner& planner, For nest, std::vector<Uses> uses)
      : p_(planner), sums_(BlindSums(nest)), uses_(std::move(uses)) {
    NodeSet allocated;
    Walk(nest, [&](Node node) {
      if (const For loop = node.As<For>()) {
        p_.SetRange(loop.var(), loop.extent());
        varying_.insert(loop.var());
      } else if (const Let let = node.As<Let>()) {
        varying_.insert(let.var());
      } else if (node.Is<Assign>()) {
        varying_.insert(Assign(node).buffer());
      } else if (node.Is<Allocate>()) {
        allocated.insert(Allocate(node).buffer());
      } else if (const Call atomic = AsCall(node, Op::kAtomicAddElement)) {
        varying_.insert(Load(atomic.args()[0]).buffer());
        is_opaque_ |= atomic.type() != atomic.args()[0].type();
      } else if (node.Is<Call>()) {
        is_opaque_ |= Info(Call(node).op()).effect == Effect::kOpaque;
      }
      return true;
    });
    std::erase_if(uses_, [&](const Uses& uses) {
      return uses.stores.empty() || allocated.contains(uses.stores[0].buffer());
    });
  }

  // Whether two steps that differ in this loop, and agree in the fixed ones, touch no element of
  // which either writes one.
  bool IsIndependent(const Axis& loop) {
    return !is_opaque_ &&
           std::ranges::all_of(uses_, [&](const Uses& uses) { return AreSafe(loop, uses); });
  }

  void Fix(Var var) { varying_.erase(var); }

 private:
  using Places = std::vector<Polynomial>;

  bool AreSafe(const Axis& loop, const Uses& uses) {
    const auto are_separated = [&](const Places& places) { return Separates(loop, places); };
    std::vector<Load> together = uses.all;
    together.insert(together.end(), uses.stores.begin(), uses.stores.end());
    if (InSomeDimension(together, are_separated)) return true;
    const auto differ = [&](const Places& two) {
      return IsAlwaysBelow(two[0], two[1]) || IsAlwaysBelow(two[1], two[0]) || are_separated(two);
    };
    return uses.stores.size() * uses.all.size() <= kMaxPairs &&
           std::ranges::all_of(uses.stores, [&](Load store) {
             return std::ranges::all_of(uses.all, [&](Load other) {
               return (sums_.contains(store) && sums_.contains(other)) ||
                      InSomeDimension({store, other}, differ);
             });
           });
  }

  // The storage as a whole counts as one more dimension, and the only one if strides overlap.
  bool InSomeDimension(const std::vector<Load>& accesses,
                       absl::FunctionRef<bool(const Places&)> holds) {
    const Buffer buffer = accesses[0].buffer();
    const size_t rank = buffer.shape().size();
    for (size_t d = OverlapsItself(buffer) ? rank : 0; d <= rank; ++d) {
      Places places;
      for (const Load access : accesses) {
        Nodes indices = access.fields().indices;
        for (Expr& index : indices) {
          if (AsCall(index, Op::kCheckedIndex)) index = index.children()[0];
        }
        places.push_back(d < indices.size() ? p_.Index(indices[d]) : p_.Offset(buffer, indices));
      }
      if (holds(places)) return true;
    }
    return false;
  }

  // Whatever steps the two are in, as a pivot's row is above those that it clears.
  bool IsAlwaysBelow(const Polynomial& x, const Polynomial& y) {
    const Expr low = x.ToExpr(p_.store()), high = y.ToExpr(p_.store());
    if (Varies(x) && Varies(y)) return p_.Bounds(low).high < p_.Bounds(high).low;
    return p_.ProveAtMost(low + 1, high);
  }

  bool Varies(const Polynomial& value) const {
    return MentionsOneOf(value.ToExpr(p_.store()), varying_);
  }

  // Whether all of one step's places lie in a window that is no wider than a step moves it.
  bool Separates(const Axis& loop, Places places) {
    Polynomial step = places[0].Slope(loop.var).value_or(0);
    if (step == 0 || Varies(step)) return false;
    const Polynomial sign = p_.Bounds(step.ToExpr(p_.store())).high < 0 ? -1 : 1;
    step = step * sign;
    // Multiples of the loop's whole reach, such as an outer loop adds, keep windows apart.
    const Polynomial reach = step * p_.Index(loop.extent);
    for (Polynomial& place : places) {
      place = place * sign - step * Polynomial(loop.var);
      if (reach.terms().size() == 1 && reach.terms()[0].coefficient > 0) {
        place = place.Divide(reach.terms()[0]).rest;
      }
    }
    Polynomial common;
    for (const Polynomial::Term& term : places[0].terms()) {
      if (!Varies(Polynomial(term))) common = common + Polynomial(term);
    }
    Nodes offsets;
    int64_t least = Interval::kInfinity;
    for (const Polynomial& place : places) {
      offsets.push_back((place - common).ToExpr(p_.store()));
      least = std::min(least, p_.Bounds(offsets.back()).low);
    }
    return least > -Interval::kInfinity && std::ranges::all_of(offsets, [&](Expr offset) {
             return p_.ProveAtMost(offset - least + 1, step.ToExpr(p_.store()));
           });
  }

  Planner& p_;
  const NodeSet sums_;
  // The variables and buffers that may differ between the two steps in question.
  NodeSet varying_;
  // Of the buffers that the nest writes and does not allocate.
  std::vector<Uses> uses_;
  bool is_opaque_ = false;
};

}  // namespace

SortedNest SortLoops(Planner& planner, For nest, Evidence evidence) {
  std::vector<For> loops = {nest};
  while (loops.size() < kMaxLoops && loops.back().body().Is<For>()) {
    loops.emplace_back(loops.back().body());
  }
  const Stmt body = loops.back().body();
  Axes axes;
  for (const For loop : loops) axes.push_back({loop.var(), Max(loop.extent(), 0)});

  std::vector<Uses> uses;
  if (evidence == Evidence::kAcrossStatements) {
    uses = UsesAcross(StatementsOf(body));
  } else {
    std::ranges::copy(UsesIn(nest) | std::views::values, std::back_inserter(uses));
  }
  DependenceTester tester(planner, nest, std::move(uses));
  std::vector<bool> is_independent(loops.size());
  const auto qualifies = [&](size_t i) {
    const Expr extent = axes[i].extent;
    if (body.Contains(Kind::kReturn) || JumpsOut(loops[i].body(), JumpKind::kBreak) ||
        extent.has_load() || extent.may_fault() || MentionsAny(extent, axes)) {
      return false;
    }
    // A mark speaks only of one step of the loops around it.
    const auto outer_end = is_independent.begin() + static_cast<ptrdiff_t>(i);
    if (loops[i].loop_kind() == LoopKind::kParallel &&
        std::all_of(is_independent.begin(), outer_end, std::identity())) {
      return true;
    }
    return evidence != Evidence::kMarks && tester.IsIndependent(axes[i]);
  };
  for (size_t i = 0; i < loops.size();) {
    if (is_independent[i] || !qualifies(i)) {
      ++i;
      continue;
    }
    is_independent[i] = true;
    tester.Fix(axes[i].var);
    i = 0;
  }

  SortedNest sorted = {.body = body};
  for (size_t i = 0; i < loops.size(); ++i) {
    if (is_independent[i]) {
      sorted.independent.push_back({axes[i].var, planner.SimplifyIndex(axes[i].extent)});
    } else {
      sorted.ordered.push_back(loops[i]);
    }
  }
  if (is_independent.back() && JumpsOut(body, JumpKind::kContinue)) {
    sorted.body = MakeFor(MakeVar(planner.store(), "once"), planner.Int(1), body);
  }
  return sorted;
}

}  // namespace kiln
