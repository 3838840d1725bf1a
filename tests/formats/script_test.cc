#include <utility>

#include "core/ir/verifier.h"
#include "tests/formats/helpers.h"

namespace kiln {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
using Pair = std::pair<std::string_view, std::string_view>;

std::string PrintedBody(std::string_view source) {
  ExpectPrintsFaithfully(source);
  Store store;
  return PrintScript(Function(MustRead(store, source).functions()[0]).body());
}

TEST(Script, ExpressionsHavePythonsPrecedenceAndTheLanguagesTypes) {
  constexpr Pair kCases[] = {
      {"i - (i - 1) - 2 * (i + 1)", "i - (i - 1) - 2 * (i + 1)"},
      {"(i * i) + ((i & 1) << 2)", "i * i + ((i & 1) << 2)"},
      {"not i < 1 or (x < x) == (i > 0)", "not i < 1 or (x < x) == (i > 0)"},
      {"0 <= i < 8", "0 <= i and i < 8"},
      {"-x", "x * T.float32(-1.0)"},
      {"i + -7 // 2 + -7 % 2 + -2**2 + 0x1_0", "i + -4 + 1 + -4 + 16"},
      {"x + 1 / 4 + 7.5 % 2", "x + T.float32(0.25) + T.float32(1.5)"},
      {"i + 3000000000", R"(T.Cast("int64", i) + T.int64(3000000000))"},
      {"T.Add(1, 2)", "T.int32(1) + 2"},
      {"h * 2", "h * T.float16(2.0)"},
      {"h * 2.0", R"(T.Cast("float32", h) * T.float32(2.0))"},
      {"d * 0.1", "d * T.float64(0.1)"},
      {"u + 1", R"(T.Cast("int32", u) + 1)"},
      {"u < 9", "u < T.uint8(9)"},
      {"u < 300", R"(T.Cast("int32", u) < 300)"},
      {"h < 0.5", "h < T.float16(0.5)"},
      {"i < 0.5", R"(T.Cast("float32", i) < T.float32(0.5))"},
      {"u / u", "T.truncdiv(u, u)"},
      {"T.Div(x, x) + T.Mod(x, x)", "x / x + T.fmod(x, x)"},
      {"x if i else 1", "T.if_then_else(i != 0, x, T.float32(1.0))"},
      {"x if 2 > 1 else undefined", "x"},
      {"T.ceildiv(i, 4)", "(i + 4 - 1) // 4"},
      {"T.ceildiv(i, i)", "0 - (0 - i) // i"},
      {"T.abs(i) + T.floor(i) + T.likely(i)", "T.Select(i >= 0, i, 0 - i) + i + i"},
      {"T.min(h, T.max_value(h.dtype))", "T.min(h, T.float16(65504.0))"},
      {"T.max(x, -float('inf'))", R"(T.max(x, T.float32("-inf")))"},
      {"x.astype('int8')", R"(T.Cast("int8", x))"},
      {"N[*(1, i)] + N.shape[-1]", "N[1, i] + 8"},
      {"T.Let(i * i, where={i: N[0, 0]})", "N[0, 0] * N[0, 0]"},
  };
  for (const auto& [written, printed] : kCases) {
    EXPECT_EQ(PrintedBody(Kernel(absl::StrCat("T.evaluate(", written, ")"))),
              absl::StrCat("T.evaluate(", printed, ")\n"));
  }
}

TEST(Script, StatementsBecomeWhatTheyMean) {
  constexpr Pair kCases[] = {
      {"A[0] += i", "A[0] = A[0] + T.Cast(\"float32\", i)\n"},
      {"A[0] = -T.float32(0)", "A[0] = T.float32(-0.0)\n"},
      {"s = 0\ns += i",
       "s = T.alloc_buffer((1,), \"int32\", scope=\"local\")\ns[0] = 0\ns[0] = s[0] + i\n"},
      {"s = T.alloc_local((1,))\nif i: s = x",
       "s = T.alloc_buffer((1,), \"float32\", scope=\"local\")\nif i != 0:\n    s[0] = x\n"},
      {"A[0], A[1] = A[1], A[0]",
       "kept: T.let[T.float32] = A[1]\nkept_1: T.let[T.float32] = A[0]\n"
       "A[0] = kept\nA[1] = kept_1\n"},
      {"for j in T.serial(i, i + 4, step=2): pass",
       "for j in range(i, i + 4, 2):\n    T.evaluate(0)\n"},
      {"for j in T.thread_binding(4, 'blockIdx.x'): A[j] = x",
       "for j in T.thread_binding(4, thread=\"blockIdx.x\"):\n    A[j] = x\n"},
      {"for j in range(8):\n for k in range(j): A[k] = x",
       "for j in range(8):\n    for k in range(j):\n        A[k] = x\n"},
      {"if i > 0: A[0] = x\nelif i < 0: A[1] = x\nelse: pass",
       "if i > 0:\n    A[0] = x\nelif i < 0:\n    A[1] = x\n"},
      {"T.attr({'b': 1})\nT.attr(0, 'a', 'z')\nA[0] = x",
       "with T.attr({\"a\": \"z\", \"b\": 1}):\n    A[0] = x\n"},
      {R"(assert i > 0, ("RuntimeError", ["a\n", 'b"' "é"]))", "assert i > 0, \"a\\nb\\\"é\"\n"},
      {"with T.sblock():\n v = T.axis.R((2, 8), i)\n T.where(v < 5)\n T.reads([A[v:], N])",
       "with T.sblock(\"\"):\n    v = T.axis.reduce((2, 8), i)\n    T.where(i < 5)\n"
       "    T.reads(A[v:v + (8 - v)], N[0:8, 0:8])\n    T.writes()\n"},
  };
  for (const auto& [written, printed] : kCases) EXPECT_EQ(PrintedBody(Kernel(written)), printed);
}

TEST(Script, LocalsAreImmutableInTheClassicDialect) {
  EXPECT_EQ(PrintedBody("# from tvm.script import tir as T\n" + Kernel("s = i\ns = s + 1")),
            "s: T.let[T.int32] = i\ns_1: T.let[T.int32] = s + 1\n");
}

TEST(Script, EverySpellingOfASymbolIsOne) {
  const std::string digest = DigestOf(R"(
@T.prim_func
def f(a: T.handle, b: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n * 2,))
    B = T.match_buffer(b, [n], dtype="float32")
)");
  for (const std::string_view script : {
           "n = TypeVar('n')\n@T.prim_func\ndef f(A: T.Buffer((n * 2,)), B: T.Buffer(n)): ...",
           "n = T.Var('m', 'int64')\n@T.prim_func\ndef f(A: T.Buffer(n * 2), B: T.Buffer(n)): ...",
           "@T.prim_func\ndef f[n](A: T.Buffer((n * 2,)), B: T.Buffer((n,))): pass",
           "@T.prim_func\ndef f(A: T.Buffer(('n * 2',)), B: T.Buffer((n,))): pass",
           "@T.prim_func\ndef f(A: T.Buffer((n * 2,)), B: T.Buffer(('n',))): n = T.int64()",
       }) {
    EXPECT_EQ(DigestOf(script), digest) << script;
  }
}

TEST(Script, AFileAsPeopleSaveItIsTheCleanFile) {
  const std::string clean = Sampler("txt");
  for (const std::string& saved : {
           absl::StrReplaceAll(clean, {{"\n", "\r\n"}}),
           absl::StrReplaceAll(clean, {{"\n", "\r"}}),
           absl::StrReplaceAll(clean, {{"    ", "\t"}, {"\"", "'"}}),
           absl::StrReplaceAll(clean, {{"\n", "  # T.block(\"\n\f\n"}}),
           absl::StrReplaceAll(clean, {{" = ", " = \\\n"}, {"(", "(\n"}}),
           absl::StrReplaceAll(clean, {{"total", "合計"}, {"tirx.", "tirx\\x2e"}}),
           absl::StrReplaceAll("\n" + clean, {{"\n", "\n    "}}),
           "\uFEFF" + clean.substr(0, clean.size() - 1),
           "'''Notes \\d.'''\nfrom __future__ import annotations\nimport tvm\n"
           "from tvm.script import (ir as I, tirx as T,)\n" +
               clean + "if __name__ == '__main__':\n    print(f'{sampler}')\n",
           "ROWS, ONE = 2 ** 3, (1,)\n" + absl::StrReplaceAll(clean, {{"(8, 1)", "(ROWS, *ONE)"}}),
       }) {
    EXPECT_EQ(DigestOf(saved), DigestOf(clean)) << saved;
  }
}

TEST(Script, AMistakeInABodyIsPointedAt) {
  constexpr Pair kCases[] = {
      {"A[0] = gain", "3:12: 'gain' is not defined"},
      {"é = 1; A[é] = y", "3:19: 'y' is not defined"},
      {"for j in range(8): pass\nA[j] = x", "4:7: 'j' is out of scope"},
      {"A[0, 0] = x", "3:5: 'A' has 1 dimension, but 2 indices are given"},
      {"N[0][1] = i", "3:5: the indices of 'N' go in one pair of brackets"},
      {"y = z = x", "3:11: in a function, assign to one target at a time"},
      {"*A == x", "3:8: expected the end of the line, not '=='"},
      {"A[x] = x", "3:7: an index must be an integer, not float32"},
      {"N[0:2, 0:2] = x", "3:5: a region is a value only if"},
      {"A[0] = A", "3:12: expected a number, not the buffer 'A'"},
      {"A[0] = i / 2", "3:14: '/' does not divide integers"},
      {"A[0] = x // x", "3:14: floordiv takes an integer as 'a', not float32"},
      {"A[0] = 1 // 0", "3:14: division by zero"},
      {"A[0] = 9 ** 99", "3:14: the integer is too large"},
      {"A[0] = T.int8(128)", "3:19: the integer does not fit int8"},
      {"A[0] = 1x", "3:12: '1x' is not a number"},
      {"A[0] = T.sigmiod(x)", "3:12: 'T.sigmiod' is not defined"},
      {"A[0] = T.mul_add(x, x, x)", "3:12: 'T.mul_add' is not defined"},
      {"A[0] = T.atan2(x)", "3:12: atan2 takes 2 arguments, not 1"},
      {"A[0] = T.Cast('flaot32', x)", "3:19: unknown dtype 'flaot32'"},
      {"A[0] = T.exp(x\nA[1] = x", "3:17: the bracket '(' is never closed"},
      {"A[0] = 'x", "3:12: the string is never closed"},
      {"A[0] = “x”", "3:12: the character '“' is not allowed here"},
      {"for j in range(8)\n  pass", "3:22: expected ':', not the end of the line"},
      {"if i:\npass", "4:5: expected an indented suite"},
      {"pass\n  pass", "4:7: unexpected indentation"},
      {"if i:\n    pass\n  pass", "5:7: the indentation matches no enclosing level"},
      {"if i:\n    pass\n\tpass", "5:6: the indentation mixes tabs and spaces"},
      {"for j, k in T.grid(8): pass", "3:9: the loop has 2 variables for 1 extent"},
      {"for j in range(8, 0, -1): pass", "3:14: a step must be positive"},
      {"for j in T.serial(8, stride=2): pass", "3:26: serial has no argument named 'stride'"},
      {"v = T.axis.S(8, i)", "3:9: T.axis.S must be directly inside a block"},
      {"with T.sblock(): v = T.axis.remap('SS', [i])", "3:26: T.axis.remap has 2 kinds"},
      {"with T.sblock(): v = T.axis.remap('S', [i])", "3:45: expected a loop's variable"},
      {"A = T.alloc_buffer((1,))", "3:5: the buffer 'A' is declared twice"},
      {"B = T.alloc_buffer((-1,))", "3:24: an extent cannot be negative"},
      {"B = T.alloc_buffer(('i +',))", "3:25: expected an expression"},
      {"n = T.int32()\nA[n] = x", "4:7: nothing gives 'n' a value"},
      {"open('log')", "3:5: 'open' is not defined"},
  };
  for (const auto& [body, refusal] : kCases) {
    EXPECT_THAT(RefusalOf(Kernel(body)), StartsWith(refusal));
  }
}

TEST(Script, AMistakeInAFileIsPointedAt) {
  const std::pair<std::string, std::string_view> cases[] = {
      {"", "1:1: the source has no @T.prim_func function"},
      {"\nimport os", "2:1: cannot import 'os'"},
      {"S = list(range(T.cuda.clock64(), 5))", "1:10: expected a constant integer"},
      {"assert 1 < T.cuda.clock64() < 5", "1:29: expected a constant condition"},
      {"def f(): pass", "1:1: 'f' must have the one decorator @T.prim_func"},
      {"@T.prim_func(private=True)\ndef f(): pass", "2:1: the source has no public function"},
      {"@T.prim_func\ndef f(a): pass", "2:7: the parameter 'a' needs a type"},
      {"@T.prim_func\ndef f(A: T.Buffer('n + 1')): pass", "2:1: no argument defines 'n'"},
      {Kernel("pass") + Kernel("pass"), "5:1: two functions are named 'f'"},
      {"#\r\n# \xE9\n", "2:3: the source is not UTF-8 text: it has an invalid byte"},
      {std::string("#\0", 2), "1:2: the source is not UTF-8 text: it has a NUL byte"},
  };
  for (const auto& [source, refusal] : cases) EXPECT_THAT(RefusalOf(source), StartsWith(refusal));
}

TEST(Script, WhatIsNotSupportedIsNamed) {
  const std::pair<std::string, std::string_view> cases[] = {
      {Kernel("Tx.cta.copy_async(A, A, use_tma_reduce='add')"), "not support use_tma_reduce"},
      {Kernel("B = T.alloc_local(8, layout=T.TileLayout(T.S[8:1 @ Axis.TLane]))"), "this axis"},
      {Kernel("T.call_packed('f')"), "call_packed is not supported"},
      {Kernel("T.attr({'thread_extent': 8})"), "use T.launch_thread"},
      {Kernel("v = yield 1"), "'yield'"},
  };
  for (const auto& [source, name] : cases) EXPECT_THAT(RefusalOf(source), HasSubstr(name));
}

TEST(Script, ADiagnosticQuotesItsLineButNotAHugeOne) {
  Store store;
  EXPECT_EQ(ReadSource(store, "N = 1\r\nM = K  # é\r\n").diagnostics.at(0).source_line,
            "M = K  # é");
  const Diagnostic huge = ReadSource(store, "N = x" + Repeat("é", 100'000)).diagnostics.at(0);
  EXPECT_LT(huge.message.size() + huge.source_line.size(), 6000);
  EXPECT_THAT(huge.source_line, testing::EndsWith("é..."));
}

std::string NestedIfs(int depth) {
  std::string body;
  for (int i = 0; i < depth; ++i) absl::StrAppend(&body, "if i > 0:\n", std::string(i + 1, ' '));
  return body;
}

std::string Bracketed(int depth) {
  return "A[0] = " + Repeat("T.exp(x + ", depth) + "x" + Repeat(")", depth);
}

TEST(Script, InputAtTheLimitsIsRead) {
  ExpectPrintsFaithfully(Kernel(NestedIfs(kMaxStatementNesting) + Bracketed(kMaxBracketNesting)));
  ExpectPrintsFaithfully(Kernel("A[0] = x" + Repeat(" + A[1] * x", 20'000)));
  ExpectPrintsFaithfully(Kernel(Repeat("t: T.let = x\n", 20'000)));

  std::string module = "@I.ir_module\nclass Module:\n";
  for (int i = 0; i < 5000; ++i) {
    absl::StrAppend(&module, " @T.prim_func\n def f", i, "(A: T.Buffer('n')): A[0] = ", i, "\n");
  }
  Store store;
  EXPECT_EQ(Canonicalize(MustRead(store, module)).functions_size(), 5000);
}

TEST(Script, InputPastTheLimitsIsRefused) {
  constexpr int kMany = 50'000;
  const std::pair<std::string, std::string_view> cases[] = {
      {Kernel(NestedIfs(kMaxStatementNesting + 1) + "pass"), "256 nested statements"},
      {Kernel("if i: pass\n" + Repeat("elif i: pass\n", kMany)), "256 nested statements"},
      {Kernel(Repeat("T.attr({'a': 1})\n", kMany)), "256 nested statements"},
      {Kernel(Bracketed(kMaxBracketNesting + 1)), "1000 nested brackets"},
      {Kernel("A[0] = " + Repeat("-", kMany) + "x"), "1000 nested brackets"},
      {Kernel("A[0] = x" + Repeat(".astype('float32')", kMany)), "1000 nested brackets"},
      {Kernel("A[0] = " + Repeat("x if i else ", kMany) + "x"), "1000 nested brackets"},
      {"N = 1\n" + Repeat("N = (N,)\n", kMany), "1000 nested brackets"},
      {Kernel("y = T.meta_var(T.atomic_add(N.data, 1))\n" +
              Repeat("y = T.meta_var(N[0, y])\n", kMany) + "Tx.fill(A, y)"),
       "counting calls and macros in full"},
      {Kernel("y = T.meta_var(i" + Repeat(" + i", 1000) + ")\n" +
              Repeat("A[y:y + 2][0] = x\n", 6000)),
       "counting constants and macros at each use"},
      {"N = 1\n" + Repeat("N = (N, N)\n", 99), "10000000 nodes"},
      {Kernel("B = T.alloc_buffer(" + Repeat("T.abs(", 99) + "i" + Repeat(")", 100)),
       "10000000 nodes"},
      {Kernel("A[0] = " + Repeat("T.abs(", 99) + "i" + Repeat(")", 99)), "10000000 nodes"},
  };
  for (const auto& [source, limit] : cases) {
    EXPECT_THAT(RefusalOf(source), HasSubstr(limit)) << source.substr(0, 200);
  }
}

}  // namespace
}  // namespace kiln
