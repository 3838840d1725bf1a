#include "absl/strings/str_join.h"
#include "core/ir/traversal.h"
#include "tests/formats/helpers.h"

namespace kiln {
namespace {

std::string InBlock(std::string_view body) {
  return Kernel(
      absl::StrCat("p: T.let = T.address_of(A[1])\nwith T.sblock():\n v = T.axis.S(8, i)\n ",
                   absl::StrReplaceAll(body, {{"\n", "\n "}})));
}

// "reads -> writes" of a block with the axis `v` around `body`.
std::string RegionsOf(std::string_view body) {
  ExpectPrintsFaithfully(InBlock(body));
  Store store;
  const Block block = Collect<Block>(MustRead(store, InBlock(body))).at(0);
  const auto print = [](std::string* out, Node region) { *out += PrintScript(region); };
  return absl::StrJoin(block.reads(), " ", print) + " -> " +
         absl::StrJoin(block.writes(), " ", print);
}

TEST(Regions, AreThoseThatTvmInfers) {
  constexpr std::string_view kCases[][2] = {
      {"A[v] = A[v] + N[v, i]", "A[v] N[v, i] -> A[v]"},
      {"with T.init(): A[v] = 0\nA[v] = A[v] + N[v, i]", "N[v, i] -> A[v]"},
      {"A[0] = N[v, 1] + N[v - 1, 4]", "N[v - 1:v - 1 + 2, 1:5] -> A[0]"},
      {"for j, k in T.grid(2, 3): N[v * 2 + j, 7 - k] = 0", " -> N[v * 2:v * 2 + 2, 5:8]"},
      {"for j in range(16): N[j // 4, j % 4] = 0", " -> N[0:4, 0:4]"},
      {"for j in range(v, i): A[j] = 0", " -> A[v:v + (i - v)]"},
      {"w: T.let = v + 1\nA[w] = 0", " -> A[v + 1]"},
      {"A[T.ramp(v, 2, 3)] = T.broadcast(x, 3)", " -> A[v:v + 5]"},
      {"A[N[v, 0]] = 0", "N[v, 0] -> A[N[v, 0]]"},
      {"for j in range(2): A[N[v, j]] = 0", "N[v, 0:2] -> A[0:8]"},
      {"B = T.sblock_alloc_buffer(2)\nB[0] = x\nA[v] = B[0]", " -> A[v]"},
      {"W = T.match_buffer(N[v, 2:6], (4,), 'int32')\nW[1] = 0", " -> N[v, 3]"},
      {"for j in range(4):\n with T.sblock():\n  w = T.axis.S(8, j + 2)\n  N[v, w] = 0",
       " -> N[v, 2:6]"},
      {"T.reads(N[0, 0])\nA[v] = A[0]", "N[0, 0] -> A[v]"},
  };
  for (const auto& [body, expected] : kCases) EXPECT_EQ(RegionsOf(body), expected) << body;
}

TEST(Regions, CoverWhatTheHeaderCannotName) {
  constexpr std::string_view kCases[][2] = {
      {"at = v\nA[at] = 0", " -> A[0:8]"},
      {"N[0, 0] = v\nA[N[0, 0]] = 0", "N[0, 0] -> N[0, 0] A[0:8]"},
      {"n = T.int32()\nW = T.match_buffer(N[v, 2:6], (n,), 'int32')\nW[n - 1] = 0",
       " -> N[v, 2:6]"},
      {"for j in range(4): A[u + T.uint8(j)] = 0", " -> A[0:8]"},
      {"T.atomic_add(T.address_of(N[v, 0]), 1)", "N[0:8, 0:8] -> N[0:8, 0:8]"},
      {"B = T.decl_buffer((1,), data=p)\nB[0] = 0", "A[0:8] -> A[0:8]"},
  };
  for (const auto& [body, expected] : kCases) EXPECT_EQ(RegionsOf(body), expected) << body;
}

TEST(Regions, DoNotRepeatWhatAChainOfNamesStandsFor) {
  std::string body = "w0: T.let = v\n";
  for (int k = 1; k <= 100; ++k) {
    absl::StrAppend(&body, "w", k, ": T.let = w", k - 1, " * w", k - 1, "\n");
  }
  EXPECT_EQ(RegionsOf(body + "A[w100] = 0"), " -> A[0:8]");
}

}  // namespace
}  // namespace kiln
