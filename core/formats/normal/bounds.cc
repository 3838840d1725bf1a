#include "core/formats/normal/bounds.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/formats/common/python.h"
#include "core/formats/common/terms.h"
#include "core/ir/builder.h"

namespace kiln {
namespace {

// It bounds the recursion here, and what substitution can make of a chain of names.
constexpr uint32_t kMaxBoundSize = 256;

Bounds Between(Expr low, Expr high) {
  const auto is_usable = [](Expr end) { return end && end.tree_size() <= kMaxBoundSize; };
  return is_usable(low) && is_usable(high) ? Bounds{low, high} : Bounds{};
}

// Other types wrap by design.
bool IsIndexType(Type type) { return type == Type::kInt32 || type == Type::kInt64; }

// A constant, plus multiples of other expressions in order of first use.
class LinearForm {
 public:
  explicit LinearForm(Expr expr) : like_(expr) { Add(expr, 1); }

  // Null if a coefficient does not fit.
  Expr Build() const {
    if (!fits_) return {};
    Expr sum;
    for (const auto& [term, factor] : terms_) {
      if (factor > 0) sum = sum ? sum + Multiple(term, factor) : Multiple(term, factor);
    }
    if (!sum) {
      sum = Number(constant_);
    } else if (constant_ != 0) {
      sum = constant_ > 0 ? sum + Number(constant_) : sum - Number(-constant_);
    }
    for (const auto& [term, factor] : terms_) {
      if (factor < 0) sum = sum - Multiple(term, -factor);
    }
    return sum;
  }

 private:
  void Add(Expr expr, WideInt factor) {
    if (!fits_) return;
    const std::span<const Node> args = expr.children();
    if (expr.Is<Constant>()) {
      constant_ = Checked(constant_ + factor * *ConstantInt(expr));
    } else if (AsCall(expr, Op::kAdd) || AsCall(expr, Op::kSub)) {
      Add(args[0], factor);
      Add(args[1], AsCall(expr, Op::kAdd) ? factor : -factor);
    } else if (AsCall(expr, Op::kMul) && std::ranges::any_of(args, &Node::Is<Constant>)) {
      const size_t scale = args[1].Is<Constant>() ? 1 : 0;
      Add(args[1 - scale], Checked(factor * *ConstantInt(args[scale])));
    } else if (const auto found = std::ranges::find(terms_, expr, &Term::first);
               found != terms_.end()) {
      found->second = Checked(found->second + factor);
    } else {
      terms_.emplace_back(expr, factor);
    }
  }

  WideInt Checked(WideInt number) {
    fits_ &= python::Fits(number, like_.type()) && python::Fits(-number, like_.type());
    return number;
  }
  Expr Number(WideInt number) const { return MakeNumber(like_.store(), number, like_.type()); }
  Expr Multiple(Expr term, WideInt factor) const {
    return factor == 1 ? term : term * Number(factor);
  }

  using Term = std::pair<Expr, WideInt>;

  const Expr like_;
  std::vector<Term> terms_;
  WideInt constant_ = 0;
  bool fits_ = true;
};

Expr Tidy(Expr expr) { return LinearForm(expr).Build(); }

// `op` is kMin or kMax.
Expr Extreme(Op op, Expr a, Expr b) {
  const std::optional<int64_t> excess = ConstantInt(Tidy(a - b));
  if (!excess) return Apply(op, {a, b});
  return (*excess <= 0) == (op == Op::kMin) ? a : b;
}

// Brings both to one type of index, if they have one.
bool Meet(Bounds& a, Bounds& b) {
  if (!a || !b) return false;
  const bool is_narrow = a.low.type() == Type::kInt32 && b.low.type() == Type::kInt32;
  a = ConvertBounds(is_narrow ? Type::kInt32 : Type::kInt64, a);
  b = ConvertBounds(is_narrow ? Type::kInt32 : Type::kInt64, b);
  return a && b;
}

Bounds Scale(Bounds bounds, Expr factor) {
  if (!bounds || !factor.Is<Constant>()) return {};
  if (ConstantInt(factor) < 0) std::swap(bounds.low, bounds.high);
  return Between(Tidy(bounds.low * factor), Tidy(bounds.high * factor));
}

// For a call of an index type, whose operands are not all points.
Bounds BoundsOfCall(Call call, std::span<const Bounds> args) {
  const Bounds a = args.front(), b = args.size() > 1 ? args[1] : Bounds();
  const bool has_divisor = b.is_point() && ConstantInt(b.low) > 0;
  switch (call.op()) {
    case Op::kAdd:
      return Sum(a, b);
    case Op::kSub:
      return b ? Sum(a, Scale(b, Like(b.low, -1))) : b;
    case Op::kMul:
      if (b.is_point()) return Scale(a, b.low);
      return a.is_point() ? Scale(b, a.low) : Bounds();
    case Op::kFloorDiv:
      if (!a || !has_divisor) return {};
      return Between(FoldedIfConstant(FloorDiv(a.low, b.low)),
                     FoldedIfConstant(FloorDiv(a.high, b.low)));
    case Op::kFloorMod:
      return has_divisor ? Between(Like(b.low, 0), Tidy(b.low - 1)) : Bounds();
    case Op::kMin:
    case Op::kMax:
      if (!a || !b) return {};
      return Between(Extreme(call.op(), a.low, b.low), Extreme(call.op(), a.high, b.high));
    case Op::kSelect:
    case Op::kIfThenElse:
      return Hull(b, args[2]);
    case Op::kCast:
      return a && IsInteger(a.low.type()) ? ConvertBounds(call.type().element(), a) : Bounds();
    case Op::kBroadcast:
      return a;
    case Op::kRamp: {
      if (!b) return {};
      const Bounds last = Scale(b, Like(b.low, call.type().lanes() - 1));
      return Sum(a, Hull(Bounds::Point(Like(b.low, 0)), last));
    }
    default:
      return {};
  }
}

}  // namespace

Bounds BoundsOf(Expr expr, absl::FunctionRef<Bounds(Expr)> of_leaf) {
  if (expr.Is<Constant>()) return Bounds::Point(expr);
  if (expr.Is<Var>()) return expr.type().is_vector() ? Bounds() : of_leaf(expr);
  if (expr.tree_size() > kMaxBoundSize || expr.has_effect()) return {};
  if (!expr.Is<Call>() && !expr.Is<Load>()) return {};
  std::vector<Bounds> args;
  Nodes lows;
  for (const Node child : expr.children()) {
    args.push_back(child.Is<Buffer>() ? Bounds::Point(child) : BoundsOf(child, of_leaf));
    lows.push_back(args.back().low);
  }
  if (!expr.has_vector() && std::ranges::all_of(args, &Bounds::is_point)) {
    const Expr point = expr.WithChildren(lows);
    return expr.Is<Load>() && !of_leaf(point) ? Bounds() : Between(point, point);
  }
  const bool is_index = expr.Is<Call>() && IsIndexType(expr.type().element());
  return is_index ? BoundsOfCall(expr, args) : Bounds();
}

Bounds Sum(Bounds a, Bounds b) {
  return Meet(a, b) ? Between(Tidy(a.low + b.low), Tidy(a.high + b.high)) : Bounds();
}

Bounds Hull(Bounds a, Bounds b) {
  if (a.low == b.low && a.high == b.high) return a;
  if (!Meet(a, b)) return {};
  return Between(Extreme(Op::kMin, a.low, b.low), Extreme(Op::kMax, a.high, b.high));
}

Bounds Span(Bounds begin, Bounds extent) {
  if (extent.is_point() && ConstantInt(extent.low) == 1) return begin;
  if (!Meet(begin, extent)) return {};
  return Between(begin.low, Tidy(begin.high + extent.high - 1));
}

Bounds ConvertBounds(Type type, Bounds bounds) {
  if (!bounds || bounds.low.type() == type) return bounds;
  const bool keeps_order = IsIndexType(type) && Bits(bounds.low.type()) < Bits(type);
  const auto fits = [&](Expr end) {
    return ConstantInt(end) && python::Fits(*ConstantInt(end), type);
  };
  if (!keeps_order && !(fits(bounds.low) && fits(bounds.high))) return {};
  return Between(Convert(type, bounds.low), Convert(type, bounds.high));
}

Range ToRange(Bounds bounds) {
  if (bounds.is_point()) return PointRange(bounds.low);
  if (!bounds || !IsIndexType(bounds.low.type())) return {};
  const Expr begin = Tidy(bounds.low);
  Expr extent = Tidy(bounds.high + 1 - bounds.low);
  if (!begin || !extent) return {};
  // A loop may run no times.
  if (ConstantInt(extent).value_or(0) < 0) extent = Like(extent, 0);
  return Range::Make(begin.store(), {.begin = begin, .extent = extent});
}

}  // namespace kiln
