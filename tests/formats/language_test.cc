// Each construct is checked against the plainest script that means the same.
#include <utility>

#include "absl/strings/match.h"
#include "core/ir/traversal.h"
#include "tests/formats/helpers.h"

namespace kiln {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using Pair = std::pair<std::string_view, std::string_view>;

std::string Printed(std::string_view source, const ReadOptions& options = {}) {
  Store store;
  const ReadResult result = ReadSource(store, source, options);
  if (result.module) return PrintScript(result.module);
  return absl::StrCat(result.diagnostics[0].line, ": ", result.diagnostics[0].message);
}

void ExpectSame(std::string_view written, std::string_view plain) {
  ExpectPrintsFaithfully(written);
  EXPECT_EQ(DigestOf(written), DigestOf(plain)) << written << Printed(written) << Printed(plain);
}

void ExpectSameBodies(std::span<const Pair> cases, std::string_view prelude = "") {
  for (const auto& [written, plain] : cases) {
    ExpectSame(absl::StrCat(prelude, Kernel(written)), Kernel(plain));
  }
}

TEST(Language, ConstantPythonIsEvaluatedWhileReading) {
  constexpr Pair kCases[] = {
      {"len(S) + len('né') + len(D)", "7"},
      {"min(S) + max(1, 9, 2) + abs(-3) + sum(S, 10)", "33"},
      {"int(2.9) + int('7') + int(float('2.5') * 2) + int(A.shape[0] // 2)", "18"},
      {"S[::-1][0] * 100 + S[1:][0] * 10 + (S + S)[-3]", "432"},
      {"sum(a * b for a, b in zip(S, reversed(S)))", "25"},
      {"[j * k for j in range(5, 0, -2) for k in S if k != 3][-1]", "4"},
      {"[k for k, _ in enumerate([0] * 3)][2]", "2"},
      {"D['b'] if 'b' in D and 5 not in S else undefined", "2"},
      {"1 if NONE is None or undefined else 2", "1"},
      {"T.Cast(f'int{8 * S[0]}', i) + T.Cast('uint' + str(8), i)", "T.int16(i) + T.uint8(i)"},
      {"1 if A.dtype == 'float32' and N.dtype != T.float32 else 0", "1"},
      {"max(i, 0, u) + abs(x)", "T.max(T.max(i, 0), u) + T.fabs(x)"},
      {R"(1 if '\x41b\xe9\\x' == 'Abé' + r'\x' else 0)", "1"},
      {"FIRST + REST[1]", "6"},
      {"1 if float(str(1 / 3)) == 1 / 3 and f'{2.0}' == '2.0' else 0", "1"},
      {"1 if (i > 0) & (True | False) else 0", "1 if (i > 0) & True else 0"},
  };
  for (const auto& [written, plain] : kCases) {
    ExpectSame(absl::StrCat("S = (2, 3, 4)\nD = {'a': 1, 'b': 2}\nNONE = None\nFIRST, *REST = S\n",
                            Kernel(absl::StrCat("N[0, 0] = ", written))),
               Kernel(absl::StrCat("N[0, 0] = ", plain)));
  }
}

TEST(Language, OneNameMayGatherTheVariablesOfAGrid) {
  constexpr Pair kCases[] = {
      {"for ij in T.grid(*N.shape): N[ij] = ij[1]", "for a, b in T.grid(8, 8): N[a, b] = b"},
      {"for a, *rest in T.grid(2, 3, 4): N[rest] = a",
       "for a, b, c in T.grid(2, 3, 4): N[b, c] = a"},
  };
  ExpectSameBodies(kCases);
}

TEST(Language, ALocalInAParametersShapeIsRefusedOnItsLine) {
  for (const char* local : {"n = 16", "n: T.let = 16"}) {
    EXPECT_THAT(RefusalOf(absl::StrCat("@T.prim_func\ndef f(a: T.handle):\n ", local,
                                       "\n A = T.match_buffer(a, (n,))\n")),
                testing::StartsWith("4:6: a parameter's shape cannot use a local"));
  }
}

TEST(Language, TheRarerTypesAreRefusedByName) {
  EXPECT_THAT(RefusalOf(Kernel("A[0] = T.Cast('int4x2', i)")),
              HasSubstr("does not support the dtype 'int4x2'"));
}

TEST(Language, AFunctionSeesTheConstantsOfItsOwnLine) {
  ExpectSame(
      "K = 1\nif K > 0:\n K += 1\nelse:\n K = undefined\nassert K == 2\n"
      "@T.prim_func\ndef f(A: T.Buffer(4)): A[0] = g() + K\n"
      "K = 3\n@T.prim_func(private=True)\ndef g() -> T.int32: return K\n",
      "@T.prim_func(private=True)\ndef g() -> T.int32: return 3\n"
      "@T.prim_func\ndef f(A: T.Buffer(4)): A[0] = g() + 2\n");
}

TEST(Language, GivenConstantsReplaceDefinitions) {
  const std::string script =
      "M = unreadable()\nK, L = 1, 2\n@T.prim_func\ndef f(A: T.Buffer((M, K, L, *S), DTYPE)): pass";
  EXPECT_EQ(Printed(script, {.constants = {{"M", "2 ** 3"},
                                           {"K", "5"},
                                           {"S", "(6,)"},
                                           {"DTYPE", "float16"},
                                           {"UNUSED", "(("}}}),
            Printed("@T.prim_func\ndef f(A: T.Buffer((8, 5, 2, 6), 'float16')): pass"));
  EXPECT_EQ(Printed(Kernel("A[0] = M"), {.constants = {{"M", "i + 1"}}}),
            "3: 'i' is not defined (in the constant 'M', used on line 3)");
}

TEST(Language, AConstantMayHaveSeveralNames) {
  const std::string function = "@T.prim_func\ndef f(A: T.Buffer((M, K, L))): pass";
  ExpectSame("M = 1\nM = K = L = M + 1\n" + function, "M, K, L = 2, 2, 2\n" + function);
  ExpectSame("M = K = L = T.int32()\n" + function, "M = T.int32()\nK, L = M, M\n" + function);
  EXPECT_EQ(Printed("M = K = L = 2\n" + function, {.constants = {{"M", "8"}}}),
            Printed("M, K, L = 8, 2, 2\n" + function));
}

TEST(Language, AKernelsNameDoesNotChooseTheDialect) {
  const auto module = [](std::string_view name) {
    return absl::StrCat("@I.ir_module\nclass M:\n @T.prim_func(private=True)\n def ", name,
                        "(A: T.Buffer(8)):\n  s = 0.0\n  for i in range(8): s += A[i]\n  A[0] = s\n"
                        " @T.prim_func\n def main(A: T.Buffer(8)): M.",
                        name, "(A)");
  };
  ExpectSame(module("block"), module("total"));
  ExpectSame(module("allocate"), module("total"));
}

TEST(Language, ABlockIsClassicWhateverNamesItsModule) {
  const auto script = [](std::string_view imports, std::string_view t) {
    return absl::StrCat(imports, "\n@", t, ".prim_func\ndef f(A: ", t, ".Buffer(8)):\n with ", t,
                        ".block():\n  s = A[0]\n  for i in range(2): s = s + 1.0\n  A[1] = s");
  };
  ExpectSame(script("import tvm", "tvm.script.tir"), script("", "T"));
  ExpectSame(script("from tvm.script import tirx as S", "S"), script("", "T"));
}

TEST(Language, WhatIsUnderTheMainGuardIsSkipped) {
  ExpectSame(Kernel("pass") + R"(
if "__main__" == __name__:
    import numpy as np
    try:
        async def run(*args, **kwargs): yield {1, 2} @ (y := lambda: rb'\')')
    except Exception as error:
        print(f"{error!r:>{10}}")
)",
             Kernel("pass"));
}

TEST(Language, OperatorsComeFromTheirTable) {
  constexpr Pair kCases[] = {
      {"A[0] = T.atan2(y=x, x=A[1])", "A[0] = T.atan2(A[1], x)"},
      {"A[0] = T.power(x, x, dtype='float32')", "A[0] = T.pow(x, x)"},
      {"A[0] = T.reinterpret(i, ty=T.f32)", "A[0] = T.reinterpret('float32', i)"},
      {"A[0] = T.Cast(i, ty='f16')", "A[0] = T.float16(i)"},
      {"A[0] = T.call_intrin('float32', 'tir.exp', x)", "A[0] = T.exp(x)"},
      {"A[0] = T.call_llvm_pure_intrin(T.llvm_lookup_intrinsic_id('llvm.sqrt'), x, "
       "dtype='float32')",
       "A[0] = T.sqrt(x)"},
      {"A[0] = T.call_pure_extern('float32', 'erff', x)", "A[0] = T.erf(x)"},
      {"A[0] = T.call_extern('pow', d, 0.1, dtype='float64')", "A[0] = T.pow(d, 0.1)"},
      {"A[0] = T.if_then_else(i, x, 0)", "A[0] = x if i != 0 else 0"},
  };
  ExpectSameBodies(kCases);
}

TEST(Language, EveryOperatorIsAMemberOfT) {
  for (const OperatorInfo& info : Operators()) {
    const std::string_view object =
        info.name.starts_with("pipeline.") ? "pipeline = Tx.alloc_pipeline('cta'); " : "T.";
    const std::string said = Printed(Kernel(absl::StrCat(object, info.name, "()")));
    EXPECT_EQ(absl::StrContains(said, "is not defined"), info.presence == Presence::kInternal)
        << said;
    EXPECT_THAT(said, Not(HasSubstr("is not a value"))) << "it needs an explicit builder";
  }
}

TEST(Language, VectorsHaveManySpellings) {
  constexpr Pair kCases[] = {
      {"A[0:4] = A[i * 4 + 1:i * 4 + 5] * 2",
       "A[T.ramp(0, 1, 4)] = A[T.ramp(i * 4 + 1, 1, 4)] * T.float32x4(2)"},
      {"N[i, 1:8:2] += 1", "N[i, T.ramp(1, 2, 4)] = N[i, T.ramp(1, 2, 4)] + T.broadcast(1, 4)"},
      {"A.vstore([4], -A.vload(0, 'float32x4'))", "A[4:8] = A[0:4] * -1"},
      {"A.vstore(0, A.vload([4], T.float32x4, predicate=N[0, :4] > 0), predicate=N[1, :4] > 0)",
       "T.masked_store(A, T.masked_load(A, T.ramp(4, 1, 4), N[0, :4] > 0), T.ramp(0, 1, 4), N[1, "
       ":4] > 0)"},
      {"v = A[:4]\nA[4:] = T.Shuffle([v], range(3, -1, -1))",
       "v = T.alloc_local(1, 'float32x4')\nv[0] = A[:4]\nA[4:] = T.Shuffle([v[0]], [3, 2, 1, 0])"},
  };
  ExpectSameBodies(kCases);
}

TEST(Language, ViewsAndPointersAreDeclarations) {
  constexpr Pair kCases[] = {
      {"B = N.view(-1, 4)\nB[1, 1] = i",
       "B = T.decl_buffer((16, 4), 'int32', data=N.data)\nB[1, 1] = i"},
      {"N.view('int8')[0, 31] = i", "B = T.Buffer((8, 32), 'int8', data=N.data)\nB[0, 31] = i"},
      {"B = N.permute(1, 0)", "B = T.decl_buffer((8, 8), 'int32', N.data, strides=(1, 8))"},
      {"B = T.decl_buffer((8, 8), 'int32', N.data, layout=T.TileLayout(T.S[(8, 8):(1, 8)]))",
       "B = N.permute(1, 0)"},
      {"B = T.match_buffer(N[2:4, 1:4])\nC = B.permute(1, 0)",
       "B = T.match_buffer(N[2:4, 1:4], (2, 3))\nC = T.decl_buffer((3, 2), 'int32', B.ptr_to([0, "
       "0]), (1, 8))"},
      {"p = A.ptr_to([2])\np = N.data", "p: T.let = T.address_of(A[2:4])\nq: T.let = N.data"},
      {"p = A.access_ptr('r', offset=i)",
       "p = T.tvm_access_ptr(T.type_annotation('float32'), A.data, i, 8, 1)"},
      {"with T.allocate([4], 'int8', 'local') as p, T.decl_buffer(4, 'int8', p) as B: B[0] = i",
       "S = T.alloc_local(4, 'int8')\nB = T.decl_buffer(4, 'int8', S.data)\nB[0] = i"},
      {"s = T.local_scalar('int32')\ns = i\np = s.source.data",
       "s: T.int32[1]\ns[0] = i\np = s.data"},
  };
  ExpectSameBodies(kCases);
}

TEST(Language, StatementsHaveManySpellings) {
  constexpr Pair kCases[] = {
      {"while i:\n if x: T.evaluate(T.break_loop())\n T.Continue()\nT.ret(0)",
       "while i:\n if x: break\n continue\nreturn"},
      {"y: T.let[T.int32()] = u\nz: T.int64() = y", "y: T.let[T.int32] = u\nz: T.int64 = y"},
      {"with T.LetStmt(x) as y: A[0] = y", "y: T.let = x\nA[0] = y"},
      {"y = T.float32()\nwith T.let(y, 2): A[0] = y", "y: T.let[T.float32] = 2\nA[0] = y"},
      {"with T.Assert(i > 0, 'no'): A[0] = x", "assert i > 0, 'no'\nA[0] = x"},
      {"y = T.meta_var(A[i])\nA[0] = y + y", "A[0] = A[i] + A[i]"},
      {"m, n = T.meta_var((2, i))\nB = T.alloc_buffer((m, n))", "B = T.alloc_buffer((2, i))"},
      {"t = T.env_thread('threadIdx.x')\nT.launch_thread(t, 8)\nA[t] = x",
       "for t in T.thread_binding(8, 'threadIdx.x'): A[t] = x"},
      {"for j, k in T.grid((2, 4), 3): N[j, k] = 0",
       "for j in range(2, 6):\n for k in range(3): N[j, k] = 0"},
      {"if 1 > 2: y = undefined\nelse: y = x\nA[0] = y", "y = x\nA[0] = y"},
      {"A[T.atomic_add(N.data, 1)] += x", "j: T.let = T.atomic_add(N.data, 1)\nA[j] = A[j] + x"},
  };
  ExpectSameBodies(kCases);
}

TEST(Language, AMatchBindsTheSymbolsThatAreFree) {
  const std::string block = R"(
with T.sblock():
  B = T.match_buffer(N[i, 0:4], (n,), strides=["s"], offset_factor=1)
  B[0] = n + s)";
  const std::string source = Kernel("n = T.int32()" + block + block);
  ExpectPrintsFaithfully(source);
  Store store;
  const std::vector<Block> blocks = Collect<Block>(MustRead(store, source));
  ASSERT_EQ(blocks.size(), 2);
  for (const Block found : blocks) {
    ASSERT_EQ(found.matches().size(), 1);
    EXPECT_EQ(Match(found.matches()[0]).symbols().size(), 3);
  }
}

TEST(Language, StorageMayTakeItsSizeFromAMatchOrFromAnyWord) {
  ExpectPrintsFaithfully(Kernel(R"(with T.sblock():
  B = T.match_buffer(A[0:i], ('len',))
  C = T.sblock_alloc_buffer(('max(len, 1)',))
  C[0] = B[0])"));
}

constexpr std::string_view kMacros = R"(
SCALE = 2
@T.macro
def put(B, value=SCALE, *rest, at=0):
    B[at] = value + sum(rest)
@T.inline
def square(x):
    return x * x
@T.inline
def kept_square(value):
    x = value
    return square(x)
@T.macro()
def power(x, n):
    if n == 0: return 1
    return x * power(x, n - 1)
@T.macro(hygienic=False)
def clear():
    A[i] = 0
@T.inline
def bump(counter):
    counter += SCALE
)";

TEST(Language, MacrosAreSubstituted) {
  constexpr Pair kCases[] = {
      {"put(A)\nput(A, x, 1, 2, at=i)\nput(value=3, B=A)", "A[0] = 2\nA[i] = x + 3\nA[0] = 3"},
      {"A[0] = square(A[1] + 1)", "A[0] = (A[1] + 1) * (A[1] + 1)"},
      {"A[0] = kept_square(A[1]) + x", "t = A[1]\nA[0] = t * t + x"},
      {"A[0] = power(x, 2)", "A[0] = x * (x * 1)"},
      {"clear()", "A[i] = 0"},
      {"SCALE = 5\nbump(SCALE)", "s = 5\ns += 2"},
      {"@T.inline\ndef local(j): A[j] = x\nfor x in range(2): local(x)",
       "for j in range(2): A[j] = x"},
      {"A[0] = kept_square(A[i]) if i < 8 else 0",
       "t: T.float32\nif i < 8: t = A[i]\nA[0] = t * t if i < 8 else 0"},
      {"while kept_square(A[0]) < 9: A[0] += 1",
       "while True:\n t = A[0]\n if not t * t < 9: break\n A[0] += 1"},
  };
  ExpectSameBodies(kCases, kMacros);
}

TEST(Language, FunctionsCallEachOtherInAnyOrder) {
  constexpr std::string_view kCallee = R"(
 @T.prim_func(private=True)
 def fill(b: T.handle, value: T.float32):
  B = T.match_buffer(b, ("n",))
  B[n - 1] = value)";
  const auto module = [](std::string_view before, std::string_view call, std::string_view after) {
    return absl::StrCat("@I.ir_module\nclass M:", before,
                        "\n @T.prim_func\n def main(A: T.Buffer(8)): ", call, after);
  };
  for (const std::string_view call :
       {"M.fill(A, 1)", "cls = M; cls.fill(A.data, 1.0)", "fill(value=1, b=A[:])"}) {
    ExpectSame(module("", call, kCallee), module(kCallee, "M.fill(A[0:8], T.float32(1))", ""));
  }
}

TEST(Language, ACalleeThatViewsItsParameterGetsOneRunOfElements) {
  const std::string callee = R"(@T.prim_func(private=True)
def flat(B: T.Buffer((2, 8), "int32")): B.view(16)[9] = 1
)";
  ExpectSame(callee + Kernel("flat(N[2:4, :])"),
             callee + Kernel("flat(T.decl_buffer((2, 8), 'int32', N.ptr_to([2, 0])))"));
  EXPECT_THAT(RefusalOf(callee + Kernel("flat(N.view(4, 16)[0:2, 0:8])")),
              HasSubstr("needs elements in one run"));
}

TEST(Language, TheDialectDecidesWhatAPlainNameIs) {
  const std::string plain = Kernel("s = i\nN[0, 0] = s"),
                    typed = Kernel("s: T.int32 = i\nN[0, 0] = s");
  const std::string immutable = Kernel("s: T.let = i\nN[0, 0] = s");
  const std::string fork = "# from tvm_tirx.script import tirx as T\n";
  ExpectSame(fork + plain, immutable);
  ExpectSame(fork + typed, plain);
  ExpectSame("from tvm.script import tir as T\n" + typed, immutable);
  ExpectSame("'tvm_tirx, import tir as T'\n" + plain, typed);
  ExpectSame(fork + Kernel("A[0] = h < 0.5"), Kernel("A[0] = T.float32(h) < 0.5"));
  EXPECT_EQ(Printed(plain, {.dialect = Dialect::kClassic}), Printed(immutable));
  EXPECT_EQ(Printed(fork + plain, {.dialect = Dialect::kCurrent}), Printed(plain));
  ExpectSame(R"(
n = T.dynamic("n")
@T.function
def f(A: T.Tensor((n,), T.int32)):
    B = T.alloc_tensor(ty_args=[T.Tensor((2,), "int32", scope="local")])
    C = T.decl_tensor(A.data, ty_args=[T.Tensor((1,), "int32")])
    C[0] = T.max_value(ty="int32")
)",
             R"(
@T.prim_func
def f(A: T.Buffer[(n,), "int32"]):
    n = T.int32()
    B = T.alloc_local(2, "int32")
    C = T.decl_buffer(1, "int32", data=A.data)
    C[0] = 2147483647
)");
}

}  // namespace
}  // namespace kiln
