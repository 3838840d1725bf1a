// What a kernel means where an optimisation could change it.
#include <gmock/gmock.h>

#include <cmath>

#include "absl/strings/str_cat.h"
#include "tests/core/harness.h"

namespace kiln::test {
namespace {

constexpr char kMatmul[] = R"(for i, j, k in T.grid(n, n, m):
  with T.sblock("C"):
    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
    with T.init():
      C[vi, vj] = 0.0
    C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj])";
constexpr char kMatrices[] = "A: T.Buffer((n, m)), B: T.Buffer((m, n)), C: T.Buffer((n, n))";

TEST(Semantics, TheInterpreterMultipliesMatrices) {
  Kernel kernel(Script(kMatrices, kMatmul), {{"n", 2}, {"m", 2}});
  Fill(kernel.input(0), {1, 2, 3, 4});
  Fill(kernel.input(1), {5, 6, 7, 8});
  EXPECT_THAT(Numbers(kernel.Interpret().tensors[2]), testing::ElementsAre(19, 22, 43, 50));
}

TEST(Semantics, AnEmptyReductionLeavesItsOutput) {
  Kernel kernel(Script(kMatrices, kMatmul), {{"n", 9}, {"m", 0}});
  EXPECT_EQ(kernel.Interpret().tensors[2], kernel.input(2));
  EXPECT_TRUE(kernel.AgreesEverywhere());
}

TEST(Semantics, OverlappingArgumentsRunInTheWrittenOrder) {
  Kernel kernel(Script(kMatrices, kMatmul, /*noalias=*/false), {{"n", 4}, {"m", 4}});
  kernel.Alias(2, 0);
  EXPECT_TRUE(kernel.AgreesEverywhere());
}

TEST(Semantics, NestsAgreeWithTheInterpreter) {
  constexpr const char* kBodies[] = {
      // Each step needs the one before.
      "for i, j in T.grid(n, 39):\n  B[i, j + 1] = B[i, j] + A[i, j]",
      "for i, j in T.grid(n, 39):\n  B[i, j] = B[i, j + 1]",
      "for i, j in T.grid(20, 20):\n  B[0, i + j] = B[0, i + j] + A[i, j]",
      "for i, j in T.grid(n, n):\n  B[i, j] = B[j, i]",
      // A temporary must keep what its source held when it was made.
      "t = T.alloc_buffer((n, 40))\nfor i, j in T.grid(n, 40):\n  t[i, j] = A[i, j]\n"
      "for i, j in T.grid(n, 40):\n  A[i, j] = 5.0\nfor i, j in T.grid(n, 40):\n  B[i, j] = t[i, "
      "j]",
      "t = T.alloc_buffer((n, 40))\nfor i, j in T.grid(n, 40):\n  t[i, j] = B[i, 39 - j]\n"
      "for i, j in T.grid(n, 40):\n  B[i, j] = t[i, j]",
      // The second stage needs rows that the first makes later.
      "for i, j in T.grid(n, 40):\n  A[i, j] = A[i, j] * 2.0\nfor i, j in T.grid(n, 40):\n  B[i, "
      "j] = A[n - 1 - i, j]",
      // One counter spread over two indices, without and with collisions.
      "for v in range(n * 40):\n  B[v // 40, v % 40] = A[v // 40, v % 40] + 1.0",
      "for v in range(n * 40):\n  B[v // 40, v % 20] = B[v // 40, v % 20] * 2.0 + A[v // 40, v % "
      "40]",
      "for c, v in T.grid(2, n * n):\n  B[v // n, v % n + c] = A[(c * n * n + v) // n % n, (c * n "
      "* n + v) % n]",
      // Values swap through names.
      "for i, j in T.grid(n, 40):\n  a: T.let = A[i, j]\n  A[i, j] = B[i, j]\n  B[i, j] = a",
      "for i, j in T.grid(n, 40):\n  A[i, j] = 2.0\n  B[i, j] = A[i, j] + B[i, j]",
      // Locals, carried from step to step or not.
      "last = 0.0\nfor i, j in T.grid(n, 40):\n  B[i, j] = last\n  last = A[i, j]",
      "for i in range(n):\n  s = 0.0\n  for k in range(40):\n    s += A[i, k]\n    B[i, k] = s",
      "for i in range(n):\n  s = B[i, 1]\n  q = 1.0\n  for k in range(40):\n    x = A[i, k]\n    x "
      "= x * x\n    q += s\n    s += x\n  B[i, 1] = q - s",
      "for i in range(n):\n  a = B[i, 0]\n  for k in range(40):\n    B[i, 0] += A[i, k] * a\n  "
      "A[i, 0] = a",
      "for i in range(n):\n  count = T.Cast('int32', A[i, 0]) + 3\n  for k in range(count):\n    "
      "B[i, 0] += A[i, k]",
      // In place, beside a transposed input.
      "for i, j in T.grid(n, n):\n  B[i, j] = B[i, j] + A[j, i]",
      "for i, j in T.grid(n, n):\n  B[i, j] = A[j, i]\n  A[j, i] = 4.0",
      // Triangles, and ranges that are empty or run backwards.
      "for i in range(n):\n  B[i, 0] = 1.0\n  for k in range(i):\n    B[i, 0] += A[i, k]",
      "for i in range(n):\n  for j in range(i, n):\n    B[i, j] = A[j, i]",
      "for i, j in T.grid(n, n - 30):\n  B[i, j] = A[i, j]",
      "for i in range(3, n, 4):\n  for j in range(1, 40, 3):\n    B[i, j] = A[i, j]",
      // The condition guards the load.
      "for i, j in T.grid(n, 40):\n  B[i, j] = T.Select(i + 1 < n and j >= 3, A[i + 1, j - 3], "
      "0.0)",
      "for i, j in T.grid(n, 40):\n  B[i, j] = A[i + n, 0] if j + i * n < 0 - n * i else A[i, j]",
      "for i, j in T.grid(n, 40):\n  if A[i, j] > 0.0:\n    B[i, j] = 1.0",
      // A counter wraps when it is used as a value.
      "for i, j in T.grid(n, 40):\n  B[i, j] = T.Cast('float32', (j * 1103515245 + 12345) % 100)",
      "for j in range(40):\n  B[0, j] = A[0, (j * 1103515245) % 37]",
      // A schedule that the author wrote.
      "for i in T.parallel(n):\n  for u in T.unroll(2):\n    for j in T.vectorized(19):\n"
      "      if A[i, j] < 1.0:\n        B[i, j * 2 + u] = A[i, 38 - j]\n      else:\n        B[i, "
      "j * 2 + u] = 7.0",
      "for i in T.parallel(n):\n  for j in T.vectorized(40):\n    B[i, 0] += A[i, j]",
      "for i in range(n):\n  j = 0\n  while j < 39 and A[i, j] < 3.0:\n    j += 1\n  B[i, j] = 9.0",
  };
  for (const char* body : kBodies) {
    EXPECT_TRUE(Kernel(Script("A: T.Buffer((n, 40)), B: T.Buffer((n, 40))", body), {{"n", 21}})
                    .AgreesEverywhere())
        << body;
  }
}

// The harness puts a guard page after each tensor.
TEST(Semantics, AnEmptyReductionDoesNotTouchAnElementOutsideItsOutput) {
  for (const char* body : {"for i in range(n):\n  for k in range(8 - i):\n    B[i] += A[i, k]",
                           "for i in range(n):\n  for k in range(8 - i):\n    if k == 0:\n"
                           "      B[i] = 0.0\n    B[i] += A[i, k]",
                           "for k, j in T.grid(m, 8):\n  C[0, j] += A[k, j]"}) {
    const Kernel kernel(Script("A: T.Buffer((n, 8)), B: T.Buffer((8,)), C: T.Buffer((m, 8))", body),
                        {{"n", 20}, {"m", 0}});
    EXPECT_TRUE(kernel.AgreesEverywhere()) << body;
  }
}

TEST(Semantics, StridesMayGiveSeveralIndicesOneElement) {
  for (const auto& [strides, sum] : {std::pair("(0, 0)", 120), {"(1, 1)", 5}, {"(4, 1)", 1}}) {
    const std::string body = absl::StrCat("t = T.alloc_buffer((4, 4), strides=", strides, R"()
for i, j in T.grid(4, 4):
  t[i, j] = 0.0
for i, j in T.grid(4, 4):
  t[i, j] += A[i, j]
A[0, 0] = t[0, 1])");
    EXPECT_EQ(FirstTensorAfter(Script("A: T.Buffer((4, 4))", body))[0], sum) << strides;
  }
}

TEST(Semantics, AnOutputThatIsTransposedOnTheWayInIsStillStored) {
  const Kernel kernel(
      Script("A: T.Buffer((2, 40, 9)), W: T.Buffer((2, 9, 24)), O: T.Buffer((40, 24, 2))",
             "for i, j, b, k in T.grid(40, 24, 2, 9):\n  O[i, j, b] += A[b, i, k] * W[b, k, j]"));
  EXPECT_TRUE(kernel.AgreesEverywhere());
}

TEST(Semantics, ArgmaxKeepsTheFirstOfEquals) {
  const Kernel kernel(
      Script("A: T.Buffer((33, 70)), top: T.Buffer((70,)), at: T.Buffer((70,), 'int64')",
             R"(for j, k in T.grid(70, 33):
  with T.sblock("argmax"):
    vj, vk = T.axis.remap("SR", [j, k])
    with T.init():
      top[vj] = -99.0
      at[vj] = T.int64(-1)
    keeps: T.let = top[vj] >= A[vk, vj]
    at[vj] = T.Select(keeps, at[vj], T.Cast("int64", vk))
    top[vj] = T.Select(keeps, top[vj], A[vk, vj]))"));
  EXPECT_TRUE(kernel.AgreesEverywhere());
}

TEST(Semantics, AMaximumSkipsNaN) {
  Kernel kernel(Script(
      "A: T.Buffer((3, 50)), B: T.Buffer((3,))",
      "for i in range(3):\n  B[i] = -9.0\n  for k in range(50):\n    B[i] = T.max(B[i], A[i, k])"));
  Fill(kernel.input(0), {1, NAN, 4, NAN, NAN, 2, NAN});
  EXPECT_THAT(Numbers(kernel.Interpret().tensors[1]), testing::Each(4));
  EXPECT_TRUE(kernel.AgreesEverywhere());
}

TEST(Semantics, HalfPrecisionSumsDoNotStall) {
  Kernel kernel(Script("A: T.Buffer((4096,), 'float16'), B: T.Buffer((), 'float16')",
                       "for k in range(4096):\n  B[()] += A[k]"));
  Fill(kernel.input(0), {1});
  Fill(kernel.input(1), {0});
  EXPECT_THAT(Numbers(kernel.Interpret().tensors[1]), testing::ElementsAre(2048));
  EXPECT_THAT(Numbers(kernel.RunCompiled({HostTarget()}).tensors[1]), testing::ElementsAre(4096));
}

TEST(Semantics, AHashWrapsEvenInAnIndex) {
  for (const char* hash : {"i * 1103515245 + 12345", "(seed * seed + i) // 3"}) {
    const Kernel kernel(
        Script("A: T.Buffer((n,), 'int32'), seed: T.int32",
               absl::StrCat("for i in range(T.int32(n)):\n  A[(", hash, ") % T.int32(n)] += i")),
        {{"n", 37}, {"seed", 1'000'003}});
    EXPECT_TRUE(kernel.AgreesEverywhere()) << hash;
  }
}

TEST(Semantics, ABoundWithAHugeConstantWraps) {
  const Kernel kernel(Script("A: T.Buffer((2,)), x: T.int32",
                             "for i in range(T.min(x - 2147483647, 2)):\n  A[i] = 9.0"),
                      {{"x", -4}});
  EXPECT_THAT(Numbers(kernel.RunCompiled({HostTarget()}).tensors[0]), testing::ElementsAre(9, 9));
}

TEST(Semantics, AFlatSumOfTwentyThousandTermsIsOrdinary) {
  std::string sum = "A[i]";
  for (int term = 1; term < 20'000; ++term) {
    absl::StrAppend(&sum, " + A[(i + ", term % 50, ") % 64]");
  }
  const Kernel kernel(
      Script("A: T.Buffer((64,)), B: T.Buffer((4,))", "for i in range(4):\n  B[i] = " + sum));
  EXPECT_TRUE(Same(kernel.RunCompiled({HostTarget()}), kernel.Interpret()));
}

TEST(Faults, AnIndexFromDataIsCheckedWhereverTheScheduleMovesIt) {
  constexpr const char* kBodies[] = {
      "for i, j in T.grid(30, 16):\n  B[i, j] = A[ids[i], j]",
      "for j, i in T.grid(1, 30):\n  B[i, j] = A[ids[i], j]",
      "for i, j, k in T.grid(30, 16, 16):\n  B[i, j] += A[ids[i], k] * A[k, j]",
      "for i in range(30):\n  A[ids[i], 0] += 1.0",
      "for i in range(30):\n  B[i, 0] = A[ids[i], 0] if ids[i] != 3 else 0.0",
  };
  for (const char* body : kBodies) {
    for (const int bad : {20, -1}) {
      SCOPED_TRACE(body);
      Kernel kernel(Script(
          "ids: T.Buffer((30,), 'int32'), A: T.Buffer((20, 16)), B: T.Buffer((30, 16))", body));
      Fill(kernel.input(0), {0, 19, 3});
      EXPECT_TRUE(kernel.AgreesEverywhere());
      kernel.input(0)[29] = Value::FromInt(Type::kInt32, bad);
      ExpectOutOfBounds(kernel.Interpret(), 5, bad, 20);
      for (const CpuTarget& target : AllTargets()) {
        ExpectOutOfBounds(kernel.RunCompiled({target}), 5, bad, 20);
      }
    }
  }
}

TEST(Faults, AnIndexThatAConditionExcludesIsNoFault) {
  Kernel kernel(Script("ids: T.Buffer((n,), 'int64'), A: T.Buffer((20,)), B: T.Buffer((n,))",
                       "for i in range(n):\n  B[i] = A[ids[i]] if ids[i] >= 0 else 0.0"),
                {{"n", 29}});
  EXPECT_TRUE(kernel.AgreesEverywhere());
}

TEST(Faults, ALoopBoundFromDataIsChecked) {
  Kernel kernel(Script("count: T.Buffer((), 'int32'), A: T.Buffer((20,))",
                       "for i in range(count[()]):\n  A[i] = 1.0"));
  Fill(kernel.input(0), {21});
  ExpectOutOfBounds(kernel.RunCompiled({HostTarget()}), 5, 20, 20);
}

TEST(Faults, AConstantThatIsOutsideIsCaughtIfItRuns) {
  const std::string script = Script("A: T.Buffer((n,))", "if n > 2:\n  A[0] = A[-1]");
  EXPECT_TRUE(Kernel(script, {{"n", 2}}).AgreesEverywhere());
  ExpectOutOfBounds(Kernel(script, {{"n", 3}}).RunCompiled({HostTarget()}), 5, -1, 3);
}

TEST(Faults, AThousandChecksAreNotUnrolled) {
  const auto lowered = [](std::string_view index) {
    return Kernel(Script("A: T.Buffer((1000,), 'int32'), B: T.Buffer((1000,))",
                         absl::StrCat("for i in T.unroll(1000):\n  B[", index, "] = 1.0")))
        .Lowered({HostTarget()});
  };
  EXPECT_THAT(lowered("i"), testing::Not(testing::HasSubstr("for ")));
  EXPECT_THAT(lowered("A[i]"), testing::HasSubstr("for "));
}

TEST(Faults, CheckAllCatchesACounter) {
  const Kernel kernel(Script("A: T.Buffer((4, 9)), B: T.Buffer((4, 9))",
                             "for i, j in T.grid(4, 9):\n  B[i, j] = A[i, j + 1]"));
  ExpectOutOfBounds(kernel.RunCompiled({.target = HostTarget(), .checked = CheckedIndices::kAll}),
                    5, 9, 9);
}

TEST(Faults, AnAssertionStopsTheKernel) {
  const Kernel kernel(Script("A: T.Buffer((n,))", "assert n < 3, 'too long'\nA[0] = 77.0"),
                      {{"n", 3}});
  for (const Outcome& outcome : {kernel.Interpret(), kernel.RunCompiled({HostTarget()})}) {
    ASSERT_TRUE(outcome.fault);
    EXPECT_EQ(outcome.fault->kind, static_cast<int64_t>(FaultKind::kAssertion));
    EXPECT_NE(outcome.tensors[0][0].AsDouble(), 77);
  }
}

TEST(Faults, AnAbsurdTemporaryIsOutOfMemory) {
  for (const char* shape : {"(count, count, count)", "(4194304, 4194304, 4194304)"}) {
    const Kernel kernel(
        Script("A: T.Buffer((1,)), count: T.int64",
               absl::StrCat("t = T.alloc_buffer(", shape,
                            ")\nwhile A[0] < 9.0:\n  t[1, 1, 1] = 9.0\n  A[0] = t[1, 1, 1]")),
        {{"count", 1 << 22}});
    for (const Outcome& outcome : {kernel.Interpret(), kernel.RunCompiled({HostTarget()})}) {
      ASSERT_TRUE(outcome.fault) << shape;
      EXPECT_EQ(outcome.fault->kind, static_cast<int64_t>(FaultKind::kOutOfMemory));
    }
  }
}

}  // namespace
}  // namespace kiln::test
