#include "core/passes/gpu/reduction_step.h"

#include <cmath>
#include <utility>

#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/statements.h"

namespace kiln {
namespace {

// A difference is a sum.
Op OperatorOf(Call step) { return step.op() == Op::kSub ? Op::kAdd : step.op(); }

Expr IdentityOf(Call step) {
  const Type type = step.type();
  switch (OperatorOf(step)) {
    case Op::kAdd:
    case Op::kOr:
    case Op::kBitOr:
    case Op::kBitXor:
      return Like(step, 0);
    case Op::kMul:
    case Op::kAnd:
      return Like(step, 1);
    case Op::kBitAnd:
      return MakeNumber(step.store(), -1, type);
    case Op::kMin:
      return IsFloat(type) ? Like(step, INFINITY)
                           : MakeConstant(step.store(), Value::Highest(type));
    case Op::kMax:
      return IsFloat(type) ? Like(step, -INFINITY)
                           : MakeConstant(step.store(), Value::Lowest(type));
    default:
      return {};
  }
}

// What `step` combines `element` with, by one operator or one choice. Null if there is no such
// thing.
Expr TermOf(Call step, Expr element, const NodeSet& outputs) {
  const bool is_choice = step.args().size() == 3;
  if (!is_choice && !IdentityOf(step)) return {};
  for (Call link = step;;) {
    const std::span<const Node> last = link.args().last(2);
    const bool is_second = link.op() != Op::kSub && MentionsOneOf(last[1], outputs);
    const Expr next = last[is_second], term = last[!is_second];
    if (MentionsOneOf(term, outputs)) return {};
    if (next == element) {
      const bool is_alone = link == step && step.op() != Op::kSub;
      return is_alone ? term : Expr(Substitute(step, {{element, IdentityOf(step)}}));
    }
    if (is_choice || !next.Is<Call>() || OperatorOf(next) != OperatorOf(step)) return {};
    link = next;
  }
}

// A step may widen its element, and narrow the result.
Expr WithoutNarrowing(Expr value) {
  const Expr wide = AsCall(value, Op::kCast) ? Expr(value.children()[0]) : value;
  const bool narrows =
      IsFloat(wide.type()) == IsFloat(value.type()) && Bits(wide.type()) > Bits(value.type());
  return narrows && value.type() != Type::kBool ? wide : value;
}

}  // namespace

std::optional<Stores> ReadStores(Stmt body) {
  Stores stores;
  NodeMap<Node> known;
  for (const Stmt statement : StatementsOf(body)) {
    if (const Let let = statement.As<Let>()) {
      const Expr value = Substitute(let.value(), known);
      known[let.var()] = value;
      continue;
    }
    const Assign assign = statement.As<Assign>();
    if (!assign || assign.has_effect() || assign.has_vector()) return std::nullopt;
    const Expr element = MakeLoad(assign.buffer(), IndicesOf(assign));
    if (known.contains(element)) return std::nullopt;
    stores.elements.push_back(element);
    known[element] = stores.values.emplace_back(Substitute(assign.value(), known));
  }
  return stores;
}

std::optional<Reduction> Reduction::Of(const Stores& step, const std::optional<Stores>& init) {
  Reduction reduction;
  reduction.elements = step.elements;
  NodeSet outputs;
  for (const Load element : step.elements) outputs.insert(element.buffer());
  NodeMap<Node> operands;
  for (size_t i = 0; i < step.elements.size(); ++i) {
    const Call value = WithoutNarrowing(step.values[i]).As<Call>();
    if (!value) return std::nullopt;
    const Expr element = Convert(value.type(), step.elements[i]);
    const Expr term = TermOf(value, element, outputs);
    if (!term) return std::nullopt;
    Expr identity = IdentityOf(value);
    if (value.args().size() == 3 && init && init->elements == step.elements) {
      identity = FoldToConstant(Convert(value.type(), init->values[i]));
    }
    if (!identity) return std::nullopt;
    reduction.terms.push_back(term);
    reduction.identities.push_back(identity);
    operands[element] = reduction.a_.emplace_back(MakeVar(term.store(), "a", term.type()));
    operands[term] = reduction.b_.emplace_back(MakeVar(term.store(), "b", term.type()));
  }
  NodeSet own(reduction.a_.begin(), reduction.a_.end());
  own.insert(reduction.b_.begin(), reduction.b_.end());
  for (size_t i = 0; i < step.values.size(); ++i) {
    const Call value = WithoutNarrowing(step.values[i]);
    const Expr formula = value.args().size() == 2
                             ? Apply(OperatorOf(value), {reduction.a_[i], reduction.b_[i]})
                             : Substitute(value, operands);
    const auto is_foreign = [&](Node n) { return n.Is<AnyParameter>() && !own.contains(n); };
    if (Any(formula, is_foreign)) return std::nullopt;
    reduction.formulas_.push_back(formula);
  }
  return reduction;
}

Nodes Reduction::Combine(const Nodes& a, const Nodes& b) const {
  NodeMap<Node> operands;
  for (size_t i = 0; i < a.size(); ++i) {
    operands.insert({{a_[i], Convert(a_[i].type(), a[i])}, {b_[i], b[i]}});
  }
  Nodes results;
  for (const Expr formula : formulas_) results.push_back(Substitute(formula, operands));
  return results;
}

Stmt Reduction::Accumulate(const Nodes& sums, const Nodes& values, uint32_t origin) const {
  Store& store = sums[0].store();
  Nodes statements, results = Combine(sums, values);
  for (size_t i = 0; sums.size() > 1 && i < sums.size(); ++i) {
    const Var next = MakeVar(store, "next", results[i].type());
    statements.push_back(MakeLet(next, std::exchange(results[i], next), origin));
  }
  for (size_t i = 0; i < sums.size(); ++i) {
    statements.push_back(AssignElement(sums[i], results[i], origin));
  }
  return MakeSeq(store, statements);
}

}  // namespace kiln
