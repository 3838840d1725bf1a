// mutation_test.cc checks that equality agrees with the digest.
#include "core/formats/compare.h"

#include "core/ir/builder.h"
#include "tests/formats/helpers.h"

namespace kiln {
namespace {

// "path | line text | line text", or "equal".
std::string Compare(std::string_view a, std::string_view b) {
  Store left, right;
  const std::optional<Difference> found = FindDifference(MustRead(left, a), MustRead(right, b));
  if (!found) return "equal";
  return absl::StrCat(found->path, " | ", found->a.line, " ", found->a.text, " | ", found->b.line,
                      " ", found->b.text);
}

TEST(Compare, GivesThePathLinesAndTextsOfTheFirstDifference) {
  constexpr std::string_view kCases[][3] = {
      {"for j in range(8): A[j] = x", "\nfor k in range(8): A[k] = x", "equal"},
      {"A[0] = x\nA[1] = x + 1.0\nA[2] = 0", "A[0] = x\n\nA[1] = x + 2.0\nA[2] = 1",
       "f.body.statements[1].value.args[1] | 4 T.float32(1.0) | 5 T.float32(2.0)"},
      {"A[0] = x + x", "A[0] = x * x", "f.body.value.op | 3 x + x | 3 x * x"},
      {"for j in range(8): pass", "for j in T.parallel(8): pass",
       "f.body.loop_kind | 3 for j in range(8): | 3 for j in T.parallel(8):"},
      {"if i > 0:\n A[0] = x", "if i > 0:\n A[0] = x\n A[1] = x",
       "f.body.then_body.statements[1] | 3 nothing | 5 A[1] = x"},
      {"for j, k in T.grid(8, 8): N[j, k] = 0", "for k, j in T.grid(8, 8): N[j, k] = 0",
       "f.body.body.body.indices[0] | 3 j: T.int32  # paired with k: T.int32 | "
       "3 j: T.int32  # paired with k: T.int32"},
  };
  for (const auto& [a, b, expected] : kCases) EXPECT_EQ(Compare(Kernel(a), Kernel(b)), expected);
}

TEST(Compare, PairsEntriesByNameAndFollowsCalls) {
  const std::string f = "@T.prim_func\ndef f(): pass\n", g = "@T.prim_func\ndef g(): pass\n";
  EXPECT_EQ(Compare(f + g, g + f + "@T.prim_func(private=True)\ndef h(): pass\n"), "equal");
  EXPECT_EQ(Compare(f, f + g), "g | 0 nothing | 4 def g():");
  const std::string module = DataFile("memory.txt");
  EXPECT_EQ(Compare(module, absl::StrReplaceAll(module, {{"first", "head"}})), "equal");
  EXPECT_THAT(Compare(module, absl::StrReplaceAll(module, {{"j > 5", "j > 6"}})),
              testing::MatchesRegex(R"(main\.body.*\.value\.callee\.body.* \| 9 5 \| 9 6)"));
}

TEST(Compare, LoopsOverDepthAndMeetsWhatIsSharedOnce) {
  Store store;
  const auto doubled = [&](int last) {
    const Var v = MakeVar(store, "v");
    Expr value = v;
    for (int i = 0; i < 100'000; ++i) value = value + value;
    return Function::Make(
        store,
        {.name = "f", .parameters = {v}, .body = Evaluate::Make(store, {.value = value + last})});
  };
  EXPECT_FALSE(FindDifference(doubled(1), doubled(1)));
  EXPECT_EQ(FindDifference(doubled(1), doubled(2)).value().path, "f.body.value.args[1]");
}

}  // namespace
}  // namespace kiln
