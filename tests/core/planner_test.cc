// What a plan does and leaves out, told in its own words.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/compiler.h"
#include "core/runtime/plan.h"
#include "tests/core/harness.h"

namespace kiln::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr std::string_view kAdd = R"(
    @T.prim_func(private=True)
    def add(A: T.Buffer((4,)), B: T.Buffer((4,)), C: T.Buffer((4,))):
        for i in range(4):
            C[i] = A[i] + B[i]
)";
constexpr std::string_view kOthers = R"(
    @T.prim_func(private=True)
    def bump(A: T.Buffer((4,))):
        for i in range(4):
            A[i] = A[i] + 1
    @T.prim_func(private=True)
    def copy(A: T.Buffer((4,)), B: T.Buffer((4,))):
        for i in range(4):
            B[i] = A[i]
    @T.prim_func(private=True)
    def spread(A: T.Buffer((4,)), B: T.Buffer((1000000,))):
        for i in range(1000000):
            B[i] = A[i % 4]
)";

// In `body`, "@f(a, b)" calls a kernel that makes a tensor like x, and WEIGHT is such a constant.
std::string Program(std::string_view body, std::string_view kernels = "",
                    std::string_view type = "(4,)") {
  std::string script =
      absl::StrCat("@I.ir_module\nclass Module:", kAdd, kOthers, kernels,
                   "    @R.function\n    def main(x: R.Tensor(", type, ", 'float32')):\n");
  for (const std::string_view line : absl::StrSplit(body, "; ")) {
    const std::string spelt =
        line.find('@') == std::string_view::npos
            ? std::string(line)
            : absl::StrReplaceAll(line, {{"@", "R.call_tir(Module."},
                                         {"(", ", ("},
                                         {")", ",), R.Tensor((4,), 'float32'))"}});
    absl::StrAppend(&script, "        ",
                    absl::StrReplaceAll(spelt, {{"WEIGHT", "R.const([1, 2, 3, 4], 'float32')"}}),
                    "\n");
  }
  return script;
}

std::string PlanOf(const std::string& script) {
  v1::CanonicalFunction function = Canonical(script);
  function.mutable_names()->clear_lines();
  const absl::StatusOr<v1::Listing> listing = Show(function, "interpreter", {}, {.stage = "plan"});
  return listing.ok() ? listing->text() : listing.status().ToString();
}

v1::KernelImage ImageOf(const std::string& script) {
  return Compile(Canonical(script).ir(), "interpreter", {}).value();
}

TEST(Planner, FreesEachTensorAfterItsLastUse) {
  EXPECT_EQ(PlanOf(Program("a = @add(x, x); b = @add(a, x); c = @add(b, a); return c")), R"(main:
  each run:
    a: float32[4] = add(x, x, a)
    b: float32[4] = add(a, x, b)
    c: float32[4] = add(b, a, c); frees b, a
    return c
)");
}

TEST(Planner, DropsWhatNothingUsesButNotAWriteToAParameter) {
  const std::string script = Program(
      "w = WEIGHT; a = @add(x, w); Module.bump(a); Module.bump(R.reshape(x, (4,))); return ()");
  EXPECT_THAT(PlanOf(script), AllOf(HasSubstr("bump(x"), Not(HasSubstr("add")),
                                    Not(HasSubstr("bump(a")), Not(HasSubstr("weight"))));
  EXPECT_TRUE(ImageOf(script).signature().parameters(0).tensor().written());
}

TEST(Planner, RunsCallsOnWeightsOnce) {
  EXPECT_THAT(
      PlanOf(Program("w = WEIGHT; a = @add(w, w); b = @add(a, a); c = @add(b, x); return c")),
      HasSubstr(R"(  once, at load:
    a: float32[4] = add(w, w, a); frees w
    b: float32[4] = add(a, a, b); frees a
  each run:
    c: float32[4] = add(b, x, c)
)"));
}

TEST(Planner, RepeatsCallsOnWeightsWhoseResultsAreWrittenOrHuge) {
  EXPECT_THAT(PlanOf(Program("w = WEIGHT; a = @add(w, w); Module.bump(a); return a")),
              HasSubstr("each run:\n    a: float32[4] = add(w, w, a)"));
  EXPECT_THAT(PlanOf(Program(
                  "return R.call_tir(Module.spread, (WEIGHT,), R.Tensor((1000000,), 'float32'))")),
              AllOf(HasSubstr("spread("), Not(HasSubstr("once"))));
}

TEST(Planner, RepeatsACallWhoseEmptyTensorHasASymbolicExtent) {
  constexpr std::string_view kWidth = R"(
    @T.prim_func(private=True)
    def width(A: T.Buffer((0, "n")), B: T.Buffer((1,), "int64")):
        B[0] = n
)";
  EXPECT_THAT(PlanOf(Program("n = x.shape[0]; return R.call_tir(Module.width, (), "
                             "[R.Tensor((0, n), 'float32'), R.Tensor((1,), 'int64')])",
                             kWidth, "('n',)")),
              AllOf(HasSubstr("width("), Not(HasSubstr("once"))));
}

TEST(Planner, CopiesAWrittenWeightAndResultsThatWouldShareStorage) {
  EXPECT_THAT(PlanOf(Program("w = WEIGHT; Module.bump(w); return w")),
              HasSubstr("w.1: float32[4] = copy of w\n    bump(w.1)\n    return w.1"));
  EXPECT_THAT(PlanOf(Program("a = @add(x, x); return a, a, x")), HasSubstr("return a, a.1, x.1"));
}

TEST(Planner, AliasesACopyUnlessAWriteCouldTell) {
  const auto copies = [](std::string_view between) {
    return PlanOf(Program(absl::StrCat("a = @add(x, x); Module.bump(a); b = @copy(a); ", between,
                                       "c = @add(a, b); return c")))
               .find("copy(") != std::string::npos;
  };
  EXPECT_FALSE(copies(""));
  EXPECT_TRUE(copies("Module.bump(a); "));
  EXPECT_TRUE(copies("Module.bump(b); "));
  EXPECT_THAT(PlanOf(Program("Module.bump(x); a = @copy(x); return a")), HasSubstr("copy(x, a)"));
}

TEST(Planner, ChecksTheShapesOfACopyThatItAliases) {
  EXPECT_THAT(PlanOf(Program("return R.call_tir(Module.copy, (x,), R.Tensor(('n',), 'float32'))",
                             "", "('n',)")),
              AllOf(HasSubstr("check n == 4"), Not(HasSubstr("copy("))));
}

// Whether a call is left of a kernel that stores `element` of an (n, 6) tensor in an (n, 2, 3) one.
bool Runs(std::string_view element, std::string_view extents = "n, 2, 3") {
  const std::string kernel = absl::StrCat(R"(
    @T.prim_func(private=True)
    def moved(a: T.handle, b: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (n, 6)), T.match_buffer(b, (n, 2, 3))
        for i, j, k in T.grid()",
                                          extents, "):\n            B[i, j, k] = ", element, "\n");
  const std::string plan =
      PlanOf(Program("return R.call_tir(Module.moved, (x,), R.Tensor(('n', 2, 3), 'float32'))",
                     kernel, "('n', 6)"));
  EXPECT_THAT(plan, AllOf(HasSubstr("return"), Not(HasSubstr("check"))));
  return plan.find("moved(") != std::string::npos;
}

TEST(Planner, AliasesOnlyKernelsThatKeepEveryElementInOrder) {
  EXPECT_FALSE(Runs("A[i, j * 3 + k]"));
  EXPECT_FALSE(Runs("A[(i * 6 + j * 3 + k) // 6 % n, (i * 6 + j * 3 + k) % 6]"));
  EXPECT_TRUE(Runs("A[i, k * 2 + j]"));
  EXPECT_TRUE(Runs("A[(i + 1) % n, j * 3 + k]"));
  EXPECT_TRUE(Runs("A[i, j * 3 + k] * 2"));
  EXPECT_TRUE(Runs("A[i, j * 3 + k]", "n, 2, 2"));
}

TEST(Planner, ACalleeHasTheDigestAndTheNamesThatItHasAlone) {
  const std::string script = Program("a = @add(x, x); b = @add(a, a); return b");
  const v1::CanonicalFunction alone = Canonical(absl::StrCat(
      "@I.ir_module\nclass Module:", absl::StrReplaceAll(kAdd, {{"(private=True)", ""}})));
  const v1::KernelImage image = ImageOf(script);
  ASSERT_EQ(image.plan().callees_size(), 1);
  EXPECT_EQ(image.plan().callees(0).digest(), alone.digest());
  EXPECT_EQ(runtime::CalleeNames(image.plan().callees(0), Canonical(script).names()).DebugString(),
            alone.names().DebugString());
}

TEST(Planner, RefusesASizeThatIsTooLongToWriteOut) {
  std::string body = "s = x.shape[0]; ";
  for (int i = 0; i < 14; ++i) body += "s = T.max(s * 3, s + 1); ";
  const v1::KernelImage image = ImageOf(Program(body + "return s", "", "('n',)"));
  ASSERT_EQ(image.refusals_size(), 1);
  EXPECT_THAT(image.refusals(0).message(), HasSubstr("a size has over 4096 terms"));
}

}  // namespace
}  // namespace kiln::test
