#include "core/analysis/simplifier.h"

#include <gtest/gtest.h>

#include <random>

#include "core/analysis/lanes.h"
#include "core/formats/printer.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::test {
namespace {

class SimplifierTest : public testing::Test {
 protected:
  Expr Int(int64_t number) { return MakeInt(store_, number); }

  Store store_;
  Var n_ = MakeVar(store_, "n");
  Buffer rows_ = MakeBuffer(store_, "A", Type::kFloat32, {n_, Int(2), Int(6)});
  Simplifier simplifier_{Function::Make(
      store_, {.symbols = {n_}, .parameters = {rows_}, .body = MakeSeq(store_, {})})};
};

TEST_F(SimplifierTest, UndoesASymbolicReshape) {
  const Var i = simplifier_.NewCounter("i", n_ * 3), j = simplifier_.NewCounter("j", Int(4));
  const Expr place = i * 4 + j;
  const Nodes indices = {FloorMod(FloorDiv(place, 12), n_), FloorDiv(FloorMod(place, 12), 6),
                         FloorMod(place, 6)};
  EXPECT_EQ(simplifier_.Offset(rows_, indices).ToExpr(store_), place);
}

TEST_F(SimplifierTest, SettlesComparisonsByRange) {
  const Var i = simplifier_.NewCounter("i", n_);
  EXPECT_EQ(simplifier_.Simplify(Lt(i, n_)), MakeBool(store_, true));
  EXPECT_EQ(simplifier_.Simplify(Eq(i, n_)), MakeBool(store_, false));
  EXPECT_EQ(simplifier_.Simplify(Lt(i + 1, n_)), Lt(i + 1, n_));
}

TEST_F(SimplifierTest, ClassifiesLanes) {
  const Var v = simplifier_.NewCounter("v", Int(100)),
            lane = simplifier_.NewCounter("lane", Int(8));
  const auto form = [&](Expr offset) {
    return AnalyzeLanes(simplifier_, simplifier_.Index(offset), lane, 8).form;
  };
  const Expr i = v * 8 + lane;
  EXPECT_EQ(form(FloorDiv(i, 32)), LaneLayout::kUniform);
  EXPECT_EQ(form(FloorDiv(i, 32) * 999 + FloorMod(i, 32)), LaneLayout::kContiguous);
  EXPECT_EQ(form(i * 2), LaneLayout::kShuffled);
  EXPECT_EQ(form(Int(799) - i), LaneLayout::kShuffled);
  EXPECT_EQ(form(i * n_), LaneLayout::kScattered);
}

Value ValueAt(Expr expr, const NodeMap<Node>& point) {
  return ValueOf(FoldToConstant(Substitute(expr, point)));
}

TEST_F(SimplifierTest, ProvesNothingFromACoefficientThatWraps) {
  const Var i = simplifier_.NewCounter("i", Int(4)), j = simplifier_.NewCounter("j", Int(1 << 30));
  const NodeMap<Node> point = {{i, Int(2)}, {j, Int(0)}};
  const auto simplified_value = [&](Expr expr) {
    return ValueAt(simplifier_.Simplify(expr), point).AsInt();
  };
  EXPECT_EQ(simplified_value(Gt(Min(i * (1 << 30), 3) * (int64_t{1} << 40), 0)), 1);
  EXPECT_EQ(simplified_value(FloorDiv(FloorDiv(j, 1 << 20) + i * (int64_t{1} << 44), 3)),
            (int64_t{1} << 45) / 3);
}

TEST_F(SimplifierTest, KeepsTheValueOfRandomExpressionsEvenIfTheyWrap) {
  std::mt19937 random(7);
  const Var i = simplifier_.NewCounter("i", Int(12)), j = simplifier_.NewCounter("j", n_);
  const Var any = MakeVar(store_, "any");
  const auto pick = [&](const auto& choices) { return choices[random() % std::size(choices)]; };
  constexpr int64_t kNumbers[] = {
      0, 1, 2, 3, 4, 6, 8, 12, 24, -1, -5, 1103515245, INT64_MAX, 1 << 30, int64_t{1} << 44};
  constexpr Op kOps[] = {Op::kAdd,      Op::kAdd,      Op::kSub,      Op::kMul,
                         Op::kMul,      Op::kFloorDiv, Op::kFloorDiv, Op::kFloorMod,
                         Op::kFloorMod, Op::kTruncDiv, Op::kTruncMod, Op::kMin,
                         Op::kMax,      Op::kLt,       Op::kGe,       Op::kEq};
  const std::function<Expr(int, Type)> grow = [&](int depth, Type type) {
    if (depth == 0) return Convert(type, pick(Nodes{i, i, j, j, n_, any, Int(pick(kNumbers))}));
    const Type inner = random() % 8 == 0 ? Type::kInt32 : type;
    const Expr right = random() % 2 == 0 ? MakeInt(store_, pick(kNumbers), inner)
                                         : grow(static_cast<int>(random() % depth), inner);
    return Convert(type, Apply(pick(kOps), {grow(depth - 1, inner), right}));
  };
  for (int round = 0; round < 30'000; ++round) {
    const Expr expr = grow(1 + round % 5, kIndexType), simple = simplifier_.Simplify(expr);
    for (int sample = 0; sample < 6; ++sample) {
      const int64_t n = pick(std::array<int64_t, 5>{1, 2, 7, 50, int64_t{1} << 40});
      const NodeMap<Node> point = {
          {n_, Int(n)},
          {i, Int(static_cast<int64_t>(random() % 12))},
          {j, Int(sample == 0 ? n - 1 : static_cast<int64_t>(random()) % n)},
          {any, Int(pick(kNumbers))}};
      ASSERT_EQ(ValueAt(simple, point), ValueAt(expr, point))
          << PrintScript(expr) << " became " << PrintScript(simple) << " with n = " << n;
    }
  }
}

}  // namespace
}  // namespace kiln::test
