#include "core/ir/builder.h"
#include "tests/formats/helpers.h"

namespace kiln {
namespace {

TEST(Printer, WhatItPrintsReadsBackTheSame) {
  ExpectPrintsFaithfully(Sampler("txt"));
  ExpectPrintsFaithfully(Sampler("json"));
  for (const std::string_view body : {
           "for j in T.unroll(T.int8(100), T.int8(100) + T.int8(100)): A[j] = x",
           "with T.sblock(): v = T.axis.scan(i, u, dtype='int64')",
           "with T.sblock(): v = T.axis.S((i, i + 2), u, dtype='int64')",
           "with T.sblock(): T.writes(N[u, T.int64(2):i])",
           "S = T.alloc_buffer((), 'bool')\nS[()] = ~(not S[()]) and (S[()] or True)",
           "A[0] = 1e-45; A[1] = 16777217; A[2] = 3.4028235e38; T.evaluate(d + 5e-324 + 1 / 3)",
           "N[0, 0] = T.min_value('int32') - i // -1",
       }) {
    ExpectPrintsFaithfully(Kernel(body));
  }
}

TEST(Printer, PrintsAFunctionAsTvmDoes) {
  constexpr std::string_view kScript = R"(# from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def rows(A: T.Buffer(("n", 4), "float32"), B: T.Buffer(("n",), "float32")):
    n = T.int32()
    T.func_attr({"tirx.noalias": True})
    for i, k in T.grid(n, 4):
        with T.sblock("sum"):
            vi, vk = T.axis.remap("SR", [i, k])
            T.reads(A[vi, vk])
            T.writes(B[vi])
            with T.init():
                B[vi] = T.float32(0.0)
            B[vi] = B[vi] + A[vi, vk]
)";
  Store store;
  EXPECT_EQ(PrintScript(MustRead(store, kScript).functions()[0]), kScript);
}

TEST(Printer, NamesLoweredIrApart) {
  Store store;
  const Var lane = MakeVar(store, ""), first = MakeVar(store, "for"),
            second = MakeVar(store, "for");
  const Buffer buffer = MakeBuffer(store, "2.T", Type::kFloat32, {MakeInt(store, 8)});
  const Expr element = MakeLoad(buffer, {first + second});
  const Stmt loop =
      MakeFor(lane, MakeInt(store, 8),
              MakeAssign(buffer, {lane}, Apply(Op::kMulAdd, {element, element, element})),
              LoopKind::kLanes);
  EXPECT_EQ(PrintScript(MakeSeq(store, {loop, loop})),
            Repeat("for v in T.lanes(T.int64(8)):\n"
                   "    _2_T[v] = T.mul_add(_2_T[for_ + for__1], _2_T[for_ + for__1], "
                   "_2_T[for_ + for__1])\n",
                   2));
}

TEST(Printer, LoopsOverAChainOfCalls) {
  Store store;
  const Var v = MakeVar(store, "v");
  Expr chain = v;
  for (int i = 0; i < 100'000; ++i) chain = Max(chain, v);
  EXPECT_TRUE(PrintScript(chain) == Repeat("T.max(", 100'000) + "v" + Repeat(", v)", 100'000));
}

}  // namespace
}  // namespace kiln
