// That common kernels get the code that makes them fast. tests/bench measures how fast.
#include <gmock/gmock.h>

#include <cmath>
#include <thread>

#include "absl/strings/substitute.h"
#include "core/compiler.h"
#include "tests/core/harness.h"

namespace kiln::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

std::string Shown(const std::string& script, std::string_view stage,
                  std::string_view target = "cpu:x86-64-v3") {
  return Show(Canonical(script), target, {}, {.stage = stage})->text();
}

// relu(A @ B + bias), through two temporaries.
std::string Dense(int rows, int columns, int depth) {
  return Script(absl::Substitute("A: T.Buffer(($0, $2)), B: T.Buffer(($2, $1)), bias: "
                                 "T.Buffer(($1,)), C: T.Buffer(($0, $1))",
                                 rows, columns, depth),
                absl::Substitute(R"(product = T.alloc_buffer(($0, $1))
shifted = T.alloc_buffer(($0, $1))
for i, j in T.grid($0, $1):
  product[i, j] = 0.0
  for k in range($2):
    product[i, j] += A[i, k] * B[k, j]
for i, j in T.grid($0, $1):
  shifted[i, j] = product[i, j] + bias[j]
for i, j in T.grid($0, $1):
  C[i, j] = T.max(shifted[i, j], 0.0))",
                                 rows, columns, depth));
}

TEST(Schedule, AContractionIsPackedAndTakesItsEpilogue) {
  EXPECT_THAT(Shown(Dense(200, 700, 900), "lowered"),
              AllOf(HasSubstr("packed_b"), HasSubstr("T.parallel"), Not(HasSubstr("product")),
                    Not(HasSubstr("shifted"))));
  EXPECT_TRUE(Kernel(Dense(13, 35, 9)).AgreesEverywhere());
  const Kernel large(Dense(301, 531, 403));
  EXPECT_TRUE(large.CompilesTo(large.RunCompiled({.target = HostTarget(), .schedule = false})));
}

TEST(Schedule, VectorsAndTilesComeFromTheTarget) {
  const std::string script = Dense(512, 512, 512);
  EXPECT_THAT(Shown(script, "asm"),
              AllOf(ContainsRegex("vfmadd...ps.*ymm"), Not(HasSubstr("zmm"))));
  EXPECT_THAT(Shown(script, "asm", "cpu:x86-64-v4"), ContainsRegex("vfmadd...ps.*zmm2[0-9]"));
  for (const char* target : {"cpu:x86-64-v3", "cpu:x86-64-v4"}) {
    EXPECT_THAT(Shown(script, "asm", target), Not(ContainsRegex("vfmadd[^\n]*%r[sb]p")))
        << "sums spill";
  }
}

TEST(Schedule, AShortSumReadsItsRowsInPlace) {
  EXPECT_THAT(Shown(Dense(128, 512, 64), "lowered"), Not(HasSubstr("packed_a")));
  EXPECT_THAT(Shown(Dense(128, 512, 900), "lowered"), HasSubstr("packed_a"));
}

TEST(Schedule, AWindowOverFiltersInPanelsCopiesAndSpillsNothing) {
  const std::string script =
      Script("X: T.Buffer((8, 5, 26)), W: T.Buffer((2, 8, 3, 3, 16)), Y: T.Buffer((32, 3, 24))",
             R"(for o, h, w in T.grid(32, 3, 24):
  Y[o, h, w] = 0.0
  for c, r, s in T.grid(8, 3, 3):
    Y[o, h, w] += X[c, h + r, w + s] * W[o // 16, c, r, s, o % 16])");
  EXPECT_THAT(Shown(script, "lowered"), AllOf(HasSubstr("block_c"), Not(HasSubstr("packed_"))));
  EXPECT_THAT(Shown(script, "asm"), Not(ContainsRegex("vbroadcastss[^\n]*\n\tvmovaps[^\n]*%rsp")));
  const Kernel kernel(script);
  EXPECT_TRUE(kernel.CompilesTo(kernel.Interpret()));
}

TEST(Schedule, SmallWholeNumbersAreNotRoundedToNarrowFloats) {
  const auto script = [](int mask) {
    return Script("Q: T.Buffer((64,), 'int32'), B: T.Buffer((64,))",
                  absl::Substitute("for i in range(64):\n  B[i] = T.Cast('float32', "
                                   "T.Cast('float16', (Q[i] * 1021) & $0) - T.float16(7))",
                                   mask));
  };
  EXPECT_THAT(Shown(script(15), "asm"), Not(HasSubstr("vcvtps2ph")));
  for (const int mask : {15, 2041, 4095}) EXPECT_TRUE(Kernel(script(mask)).AgreesEverywhere());
}

TEST(Schedule, FewRowsComputeTheirFactorOnce) {
  const std::string script =
      Script("A: T.Buffer((n, 20)), B: T.Buffer((20, m)), C: T.Buffer((n, m))",
             R"(for i, j in T.grid(n, m):
  C[i, j] = 0.0
  for k in range(20):
    C[i, j] += (A[i, k] * 2.0 + 1.0) * B[k, j])");
  EXPECT_THAT(Shown(script, "lowered"), HasSubstr("whole_a"));
  const Kernel kernel(script, {{"n", 2}, {"m", 11}});
  EXPECT_TRUE(kernel.CompilesTo(kernel.Interpret()));
}

TEST(Schedule, SeesThroughLocals) {
  const std::string script =
      Script("A: T.Buffer((20, 30)), B: T.Buffer((30, 40)), C: T.Buffer((800,))", R"(depth = 30
for i, j in T.grid(20, 40):
  place = i * 40 + j
  total = 0.0
  for k in range(depth):
    a = A[i, k]
    total += a * B[k, j]
  total = total * 2.0
  C[place] = total + C[place])");
  EXPECT_THAT(Shown(script, "lowered"), HasSubstr("tile_m"));
  EXPECT_TRUE(Kernel(script).AgreesEverywhere());
}

TEST(Schedule, CostlyWorkThatRepeatsIsTabulated) {
  const std::string script =
      Script("A: T.Buffer((8, n, 16)), at: T.Buffer((n,)), B: T.Buffer((8, n, 16))",
             "for h, i, d in T.grid(8, n, 16):\n  B[h, i, d] = A[h, i, d] * T.cos(at[i] / "
             "T.pow(100.0, T.Cast('float32', d) / 16.0))");
  EXPECT_THAT(Shown(script, "lowered"), HasSubstr("table"));
  EXPECT_TRUE(Kernel(script, {{"n", 5}}).AgreesEverywhere(1e-6));
}

TEST(Schedule, APairwiseTermIsWrittenOutOnlyIfItIsSmall) {
  const auto script = [](std::string_view points, std::string_view function) {
    return absl::Substitute(
        Script("X: T.Buffer(($0,)), V: T.Buffer(($0, 256)), Y: T.Buffer(($0, 256))",
               "for i, c, j in T.grid($0, 256, $0):\n  Y[i, c] += T.$1(X[i] - X[j]) * V[j, c]"),
        points, function);
  };
  EXPECT_THAT(Shown(script("3000", "exp"), "lowered"), HasSubstr("table"));
  EXPECT_THAT(Shown(script("3000", "abs"), "lowered"), HasSubstr("whole_a"));
  for (const char* function : {"exp", "abs"}) {
    EXPECT_THAT(Shown(script("60000", function), "lowered"),
                AllOf(Not(HasSubstr("table")), Not(HasSubstr("whole_a"))));
  }
  const Kernel symbolic(script("n", "exp"), {{"n", 7}});
  EXPECT_THAT(symbolic.Lowered({HostTarget()}), Not(HasSubstr("table")));
  EXPECT_TRUE(Same(symbolic.RunCompiled({HostTarget()}), symbolic.Interpret(), 1e-5));
}

TEST(Schedule, ASmallTensorThatTwoAxesIndexMakesNoLargeTable) {
  const std::string script =
      Script("X: T.Buffer((120000,)), V: T.Buffer((60000, 256)), Y: T.Buffer((60000, 256))",
             "for i, c, j in T.grid(60000, 256, 60000):\n"
             "  Y[i, c] += T.exp(X[i - j + 60000]) * V[j, c]");
  EXPECT_THAT(Shown(script, "lowered"), AllOf(Not(HasSubstr("table")), Not(HasSubstr("whole_a"))));
}

TEST(Schedule, AProductIntoPartOfItsOutputIsScheduled) {
  const std::string script =
      Script("A: T.Buffer((n, n)), B: T.Buffer((n, n)), C: T.Buffer((m, n))",
             "for i, j, k in T.grid(n, n, n):\n  C[i, j] += A[i, k] * B[k, j]");
  EXPECT_THAT(Shown(script, "lowered"), HasSubstr("T.parallel"));
  EXPECT_TRUE(Kernel(script, {{"n", 9}, {"m", 11}}).AgreesEverywhere(1e-5));
}

TEST(Schedule, SmallWorkGetsNoThreads) {
  EXPECT_THAT(Shown(Dense(8, 8, 8), "lowered"), Not(HasSubstr("T.parallel")));
}

TEST(Schedule, ACopyGetsThreadsForItsBytes) {
  const auto copy = [](std::string_view type) {
    return Shown(Script(absl::Substitute(
                            "A: T.Buffer((128, 384), '$0'), B: T.Buffer((128, 400), '$0')", type),
                        "for i, j in T.grid(128, 384):\n  B[i, j] = A[i, j]"),
                 "lowered");
  };
  EXPECT_THAT(copy("float32"), HasSubstr("T.parallel"));
  EXPECT_THAT(copy("int8"), Not(HasSubstr("T.parallel")));
}

TEST(Schedule, AnImageIsPaddedByTheThreadsThatReadIt) {
  const std::string script =
      Script("X: T.Buffer((24, 56, 56)), W: T.Buffer((32, 24, 3, 3)), Y: T.Buffer((32, 56, 56))",
             R"(P = T.alloc_buffer((24, 58, 58))
for c, h, w in T.grid(24, 58, 58):
  P[c, h, w] = T.if_then_else(1 <= h and h < 57 and 1 <= w and w < 57, X[c, h - 1, w - 1], 0.0)
for o, h, w in T.grid(32, 56, 56):
  Y[o, h, w] = 0.0
  for c, r, s in T.grid(24, 3, 3):
    Y[o, h, w] += P[c, h + r, w + s] * W[o, c, r, s])");
  // A thread's tasks are neighbours, so it gets whole rows of every channel.
  EXPECT_THAT(Show(Canonical(script), "cpu:x86-64-v3", {}, {.stage = "script", .after = "schedule"})
                  ->text(),
              HasSubstr("P[task % T.int64(24), task // T.int64(24),"));
}

TEST(Schedule, SoftmaxRunsRowByRowWithoutLibraryCalls) {
  const std::string script =
      Script("A: T.Buffer((n, 300)), B: T.Buffer((n, 300))", R"(top = T.alloc_buffer((n,))
powers = T.alloc_buffer((n, 300))
total = T.alloc_buffer((n,))
for i in range(n):
  top[i] = -1e30
  for k in range(300):
    top[i] = T.max(top[i], A[i, k])
for i, j in T.grid(n, 300):
  powers[i, j] = T.exp(A[i, j] - top[i])
for i in range(n):
  total[i] = 0.0
  for k in range(300):
    total[i] += powers[i, k]
for i, j in T.grid(n, 300):
  B[i, j] = powers[i, j] / total[i])");
  EXPECT_THAT(Shown(script, "lowered"), ContainsRegex(R"(powers = [^\n]*\(T.int64\(1216\),\))"));
  EXPECT_THAT(Shown(script, "asm"),
              AllOf(ContainsRegex("vmaxps.*ymm"), HasSubstr("prefetch"), Not(HasSubstr("expf"))));
  EXPECT_TRUE(Kernel(script, {{"n", 11}}).AgreesEverywhere(1e-5));
}

TEST(Schedule, ExpGivesTheSameBitsWithAScalingInstruction) {
  const std::string script = Script("A: T.Buffer((9001,)), B: T.Buffer((9001,))",
                                    "for i in range(9001):\n  B[i] = T.exp(A[i])");
  EXPECT_THAT(Shown(script, "asm", "cpu:x86-64-v4"), HasSubstr("vscalefps"));
  std::vector<double> numbers = {-INFINITY, INFINITY, NAN, -0.0, -3e38, 3e38, -1e9, 1e-40};
  while (numbers.size() < 9001) numbers.push_back(static_cast<double>(numbers.size()) / 40 - 120);
  Kernel kernel(script);
  Fill(kernel.input(0), numbers);
  EXPECT_TRUE(Same(kernel.RunCompiled({.target = AllTargets().back()}),
                   kernel.RunCompiled({.target = HostTarget()})));
}

TEST(Schedule, FourBitWeightsAreLookedUp) {
  for (const auto& [type, shift, mask] :
       {std::tuple("uint8", 4, 15), {"int8", 6, 15}, {"uint32", 29, 15}, {"int64", 3, 5}}) {
    const std::string script = Script(
        absl::Substitute("Q: T.Buffer((300,), '$0'), B: T.Buffer((300,))", type),
        absl::Substitute("for i in range(300):\n  word = Q[i] + T.Cast('$0', i * 2654435761)\n"
                         "  B[i] = T.Cast('float32', word >> T.$0($1) & T.$0($2)) - 7.5",
                         type, shift, mask));
    const Kernel kernel(script);
    EXPECT_TRUE(kernel.CompilesTo(kernel.Interpret())) << type;
  }
  const std::string script = Script(
      "Q: T.Buffer((64,), 'uint8'), B: T.Buffer((64,))",
      "for i in range(64):\n  B[i] = T.Cast('float32', Q[i] >> T.uint8(4) & T.uint8(15)) - 8.0");
  EXPECT_THAT(Shown(script, "asm", "cpu:x86-64-v4"),
              AllOf(ContainsRegex("vperm(ps|d)"), Not(HasSubstr("vcvt"))));
  Kernel kernel(script);
  Fill(kernel.input(0), {0, 17, 127, 128, 200, 255, 96});
  EXPECT_TRUE(kernel.CompilesTo(kernel.Interpret()));
}

TEST(Schedule, ATransposeMovesWholeVectors) {
  const std::string script = Script("A: T.Buffer((100, 75)), B: T.Buffer((75, 100))",
                                    "for i, j in T.grid(75, 100):\n  B[i, j] = A[j, i]");
  EXPECT_THAT(Shown(script, "asm"),
              AllOf(HasSubstr("ymm"), Not(HasSubstr("vmovss\t%xmm")), Not(HasSubstr("vinsertps"))));
  EXPECT_TRUE(Kernel(script).AgreesEverywhere());
}

TEST(Schedule, ATransposeWithRoomHasTilesOfWholeVectors) {
  const std::string script = Script("A: T.Buffer((90, 37)), B: T.Buffer((37, 90))",
                                    "for i, j in T.grid(37, 90):\n  B[i, j] = A[j, i]");
  EXPECT_THAT(Shown(script, "lowered", "cpu:x86-64-v4"), HasSubstr("T.int64(256),"));
  EXPECT_TRUE(Kernel(script).AgreesEverywhere());
}

TEST(Schedule, ASymbolicReshapeIsACopy) {
  const std::string script =
      Script("A: T.Buffer((n, m, m)), B: T.Buffer((n * m * m,))",
             "for i in range(n * m * m):\n  B[i] = A[i // m // m % n, i // m % m, i % m]");
  EXPECT_THAT(Shown(script, "lowered"), Not(ContainsRegex("A\\[[^\n]*(//|%) m")));
  for (const int m : {0, 1, 7}) {
    EXPECT_TRUE(Kernel(script, {{"n", 3}, {"m", m}}).AgreesEverywhere()) << m;
  }
}

TEST(Schedule, ALongSumIsSharedAmongThreads) {
  const std::string script =
      Script("A: T.Buffer((n,)), B: T.Buffer(())", "for k in range(n):\n  B[()] += A[k]");
  EXPECT_THAT(Shown(script, "lowered"), HasSubstr("T.parallel"));
  for (const int n : {0, 1, 127, 5003}) {
    EXPECT_TRUE(Kernel(script, {{"n", n}}).AgreesEverywhere()) << n;
  }
}

TEST(Compiler, ConcurrentCompilesGiveTheSameBytes) {
  const std::string ir = Canonical(Dense(100, 90, 80)).ir();
  std::vector<std::string> objects(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(objects.size());
    for (std::string& object : objects) {
      threads.emplace_back([&] { object = Compile(ir, "cpu:x86-64-v3", {})->cpu_object(); });
    }
  }
  EXPECT_THAT(objects, testing::Each(AllOf(Not(testing::IsEmpty()), objects[0])));
}

TEST(Compiler, RefusesAnUnknownCpuAndGpuThreads) {
  const std::string ir = Canonical(Dense(2, 2, 2)).ir();
  EXPECT_THAT(Compile(ir, "cpu:pentium9", {}).status().message(),
              HasSubstr("unknown CPU 'pentium9'"));
  const std::string bound = Script(
      "A: T.Buffer((4,))", "for i in T.thread_binding(4, thread='threadIdx.x'):\n  A[i] = 1.0");
  EXPECT_THAT(Compile(Canonical(bound).ir(), "cpu:x86-64-v3", {})->refusals().at(0).message(),
              HasSubstr("threadIdx.x"));
}

}  // namespace
}  // namespace kiln::test
