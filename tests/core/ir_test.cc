#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "core/ir/builder.h"
#include "core/ir/traversal.h"
#include "core/ir/verifier.h"

namespace kiln::test {
namespace {

using ::testing::HasSubstr;

uint64_t Encode(Type type, double number) { return Value::FromDouble(type, number).bits; }

TEST(Value, NarrowFloatsHaveTheirPublishedEncodings) {
  EXPECT_EQ(Encode(Type::kFloat16, 1), 0x3C00U);
  EXPECT_EQ(Encode(Type::kFloat16, -65504), 0xFBFFU);
  EXPECT_EQ(Encode(Type::kFloat16, 65520), 0x7C00U);
  EXPECT_EQ(Encode(Type::kFloat16, 0x1p-24), 1U);
  EXPECT_EQ(Encode(Type::kBFloat16, 3.140625), 0x4049U);
  EXPECT_EQ(Encode(Type::kFloat8E4M3, 448), 0x7EU);
  EXPECT_EQ(Encode(Type::kFloat8E4M3, 465), 0x7FU);
  EXPECT_EQ(Encode(Type::kFloat8E5M2, 57344), 0x7BU);
  EXPECT_EQ(Encode(Type::kFloat8E5M2, INFINITY), 0x7CU);
}

TEST(Value, TiesRoundToEven) {
  EXPECT_EQ(Encode(Type::kFloat16, 2049), Encode(Type::kFloat16, 2048));
  EXPECT_EQ(Encode(Type::kFloat16, 2051), Encode(Type::kFloat16, 2052));
  EXPECT_EQ(Encode(Type::kFloat16, 0x1p-25), 0U);
}

TEST(Value, FloatsSaturateAndIntegersWrap) {
  EXPECT_EQ(Value::FromDouble(Type::kInt8, 1e9).AsInt(), 127);
  EXPECT_EQ(Value::FromDouble(Type::kUInt8, -7.5).AsInt(), 0);
  EXPECT_EQ(Value::FromDouble(Type::kInt32, -7.9).AsInt(), -7);
  EXPECT_EQ(Value::FromDouble(Type::kInt64, NAN).AsInt(), 0);
  EXPECT_EQ(Value::FromDouble(Type::kUInt64, INFINITY).bits, UINT64_MAX);
  EXPECT_EQ(Value::FromInt(Type::kInt8, 200).AsInt(), -56);
}

TEST(Type, PromotionPrefersFloatThenWiderThenUnsigned) {
  EXPECT_EQ(Promote(Type::kInt64, Type::kFloat16), Type::kFloat16);
  EXPECT_EQ(Promote(Type::kUInt8, Type::kInt32), Type::kInt32);
  EXPECT_EQ(Promote(Type::kInt32, Type::kUInt32), Type::kUInt32);
  EXPECT_EQ(Promote(Type::kBFloat16, Type::kFloat16), Type::kFloat16);
}

TEST(Store, InternsExpressionsButNotVariables) {
  Store store;
  const Var x = MakeVar(store, "x");
  EXPECT_EQ(x * 2 + 1, x * 2 + 1);
  EXPECT_NE(x + 1, Like(x, 1) + x);
  EXPECT_NE(Node(x), Node(MakeVar(store, "x")));
}

TEST(Traversal, HandlesDeepAndSharedExpressions) {
  Store store;
  const Var x = MakeVar(store, "x"), y = MakeVar(store, "y");
  Expr doubling = x;
  for (int i = 0; i < 200'000; ++i) doubling = doubling + doubling;
  const Expr renamed = Substitute(doubling, x, y);
  EXPECT_EQ(Collect<Call>(renamed).size(), 200'000U);
  EXPECT_TRUE(Mentions(renamed, y));
  EXPECT_FALSE(Mentions(renamed, x));
}

class VerifierTest : public testing::Test {
 protected:
  std::string Complaint(Stmt body, Provenance provenance = Provenance::kInput) {
    const Node function = Function::Make(store_, {.parameters = {buffer_}, .body = body});
    const std::optional<Violation> violation = Verify(function, provenance);
    return violation ? violation->message : "";
  }
  Stmt Put(Expr index) { return MakeAssign(buffer_, {index}, MakeInt(store_, 0)); }
  Stmt Loop(Stmt body) { return MakeFor(i_, MakeInt(store_, 4), body); }

  Store store_;
  Buffer buffer_ = MakeBuffer(store_, "A", Type::kFloat32, {MakeInt(store_, 4)});
  Var i_ = MakeVar(store_, "i");
};

TEST_F(VerifierTest, AcceptsALoop) { EXPECT_EQ(Complaint(Loop(Put(i_))), ""); }

TEST_F(VerifierTest, RefusesBadScopes) {
  EXPECT_THAT(Complaint(MakeSeq(store_, {Loop(Put(i_)), Put(i_)})), HasSubstr("outside its scope"));
  EXPECT_THAT(Complaint(Loop(Loop(Put(i_)))), HasSubstr("bound twice"));
}

TEST_F(VerifierTest, RefusesBadTypesAndFields) {
  EXPECT_THAT(Complaint(Put(MakeInt(store_, 1, Type::kFloat32))), HasSubstr("must be an integer"));
  EXPECT_THAT(Complaint(MakeAssign(buffer_, {}, MakeInt(store_, 0))), HasSubstr("1 dimensions"));
  EXPECT_THAT(Complaint(Loop(i_)), HasSubstr("For.body cannot hold Var"));
}

TEST_F(VerifierTest, KeepsInternalOperatorsFromInput) {
  const Stmt body = Loop(Put(Apply(Op::kCheckedIndex, {i_, i_, i_, i_, i_})));
  EXPECT_THAT(Complaint(body), HasSubstr("checked_index cannot be"));
  EXPECT_EQ(Complaint(body, Provenance::kPass), "");
}

}  // namespace
}  // namespace kiln::test
