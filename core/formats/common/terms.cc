#include "core/formats/common/terms.h"

#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/formats/common/python.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/refuse.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

// Void unless the node is a number or a bool, or a vector of them.
Type ElementOf(Node node) {
  return node.Is<AnyExpr>() && IsScalar(node.type().element()) ? node.type().element() : Type();
}

bool IsComparison(Op op) {
  return std::ranges::any_of(python::kInfixes, [&](const python::Infix& infix) {
    return infix.op == op && infix.precedence == python::Precedence::kComparison;
  });
}

// In a comparison a bare number takes the other side's type, if that leaves its value alone.
Term ComparedWith(Term term, Term other) {
  const Type type = ElementOf(other.node);
  if (!term.is_bare || other.is_bare || type == Type::kVoid) return term;
  const bool adapts = IsFloat(type) || (IsInteger(term.node.type()) &&
                                        python::Fits(ValueOf(term.node).AsInt(), type));
  return adapts ? Term{Convert(type, term.node)} : term;
}

// A constant, plus multiples of other expressions. It wraps, as they do.
struct Sum {
  void Add(Expr expr, uint64_t factor) {
    const Call call = expr.As<Call>();
    if (expr.Is<Constant>()) {
      constant += factor * Constant(expr).bits();
    } else if (AsCall(call, Op::kAdd) || AsCall(call, Op::kSub)) {
      Add(call.args()[0], factor);
      Add(call.args()[1], call.op() == Op::kAdd ? factor : -factor);
    } else if (AsCall(call, Op::kMul) && call.args()[1].Is<Constant>()) {
      Add(call.args()[0], factor * Constant(call.args()[1]).bits());
    } else if (AsCall(call, Op::kMul) && call.args()[0].Is<Constant>()) {
      Add(call.args()[1], factor * Constant(call.args()[0]).bits());
    } else if ((terms[expr] += factor) == 0) {
      terms.erase(expr);
    }
  }

  uint64_t constant = 0;
  NodeMap<uint64_t> terms;
};

// A slice such as `i * 4 + 1:i * 4 + 5` must show its length to be a vector.
Expr Difference(Expr start, Expr stop) {
  constexpr uint32_t kMaxSize = 256;
  if (start.tree_size() > kMaxSize || stop.tree_size() > kMaxSize || stop.has_effect()) {
    return stop - start;
  }
  Sum sum;
  sum.Add(stop, 1);
  sum.Add(start, -1);
  return sum.terms.empty() ? MakeNumber(stop.store(), sum.constant, stop.type()) : stop - start;
}

// TVM prints a range as `start:start + extent`, which this undoes.
absl::StatusOr<Expr> ExtentBetween(Expr start, Expr stop) {
  if (ConstantInt(start) == 0) return stop;
  if (start == stop) return Like(start, 0);
  if (const Call sum = AsCall(stop, Op::kAdd)) {
    if (sum.args()[0] == start) return sum.args()[1];
    if (sum.args()[1] == start) return sum.args()[0];
  }
  if (!start.Is<Constant>() || !stop.Is<Constant>()) return Difference(start, stop);
  const WideInt extent = ValueOf(stop).AsInt() - ValueOf(start).AsInt();
  if (python::Fits(extent, stop.type())) return MakeNumber(stop.store(), extent, stop.type());
  if (extent > 0) return Refuse("the length of this range does not fit ", Name(stop.type()));
  return Like(stop, 0);
}

}  // namespace

Term Term::BareInteger(Store& store, WideInt number) {
  return {MakeNumber(store, number, python::LiteralType(number)), true};
}

Term Term::BareFloat(Store& store, double number) {
  return {MakeConstant(store, Value::FromDouble(Type::kFloat64, number)), true};
}

Node Term::Alone() const {
  return is_bare && IsFloat(node.type()) ? Convert(Type::kFloat32, node) : node;
}

Nodes Meet(std::span<const Term> terms) {
  Nodes nodes;
  nodes.reserve(terms.size());
  Type common = Type::kBool;
  for (const Term& term : terms)
    common = Promote(common, ElementOf(nodes.emplace_back(term.Alone())));
  for (size_t i = 0; i < terms.size(); ++i) {
    if (terms[i].is_bare && IsFloat(nodes[i].type())) nodes[i] = Convert(common, terms[i].node);
  }
  return nodes;
}

absl::StatusOr<Expr> ApplyInfix(Op op, Term a, Term b) {
  const Nodes args =
      IsComparison(op) ? Meet({{ComparedWith(a, b), ComparedWith(b, a)}}) : Meet({{a, b}});
  if (op == Op::kDiv) {
    const Type type = Promote(ElementOf(args[0]), ElementOf(args[1]));
    if (IsUnsigned(type)) op = Op::kTruncDiv;
    if (IsSigned(type)) return Refuse("'/' does not divide integers: use '//', truncdiv or a cast");
  }
  return PromoteAndApply(op, args);
}

// As TVM negates; unlike 0 - x, it gives -0.0 for 0.0.
absl::StatusOr<Expr> Negate(Node value) {
  const Type type = ElementOf(value);
  if (!IsFloat(type) && !IsInteger(type)) {
    return Refuse("'-' takes a number, not ", DescribeOperand(value));
  }
  const Expr product = value * -1;
  return value.Is<Constant>() ? FoldToConstant(product) : product;
}

Node AsCondition(Node value) {
  const Type type = ElementOf(value);
  if (type == Type::kVoid || type == Type::kBool) return value;
  return value.Is<Constant>() ? Convert(Type::kBool, value) : Ne(value, 0);
}

absl::StatusOr<Range> RangeBetween(Node start, Node stop) {
  for (const Node bound : {start, stop}) {
    if (!bound || (bound.Is<AnyExpr>() && IsInteger(bound.type()))) continue;
    return Refuse("a bound of a range must be an integer, not ", DescribeOperand(bound));
  }
  const Type type = start ? Promote(start.type(), stop.type()) : stop.type();
  const Expr begin = start ? Convert(type, start) : Like(stop, 0);
  const absl::StatusOr<Expr> extent = ExtentBetween(begin, Convert(type, stop));
  if (!extent.ok()) return extent.status();
  return Range::Make(stop.store(), {.begin = begin, .extent = *extent});
}

Range PointRange(Expr index) {
  Store& store = index.store();
  return Range::Make(store, {.begin = index, .extent = MakeInt(store, 1, Type::kInt32)});
}

Region AsRegion(Node place) {
  if (place.Is<Buffer>()) return MakeRegion(place);
  const Load element = place.As<Load>();
  if (!element) return place.As<Region>();
  Nodes ranges;
  for (const Expr index : element.indices()) ranges.push_back(PointRange(index));
  return Region::Make(place.store(), {.buffer = element.buffer(), .ranges = std::move(ranges)});
}

Node FoldedIfConstant(Node node) {
  const Expr folded = node.Is<AnyExpr>() ? FoldToConstant(node) : Expr();
  return folded ? folded : node;
}

Stmt OnLine(Stmt statement, uint32_t line) {
  std::vector<FieldValue> values;
  for (const FieldInfo& field : Info(statement.kind()).fields) {
    const size_t i = values.size();
    if (field.form == FieldInfo::kNumber) {
      values.push_back({.number = statement.NumberOf(i)});
    } else if (field.form == FieldInfo::kText) {
      values.push_back({.text = statement.TextOf(i)});
    } else {
      values.push_back({.nodes = statement.ChildrenOf(i)});
    }
  }
  return statement.store().Make(statement.kind(), statement.type(), values, line);
}

}  // namespace kiln
