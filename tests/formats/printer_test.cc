#include <set>

#include "core/formats/dump.h"
#include "core/formats/protobuf/wire.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/traversal.h"
#include "tests/formats/helpers.h"

namespace kiln {
namespace {

TEST(Printer, WhatItPrintsReadsBackTheSame) {
  ExpectPrintsFaithfully(Sampler("txt"));
  ExpectPrintsFaithfully(Sampler("json"));
  ExpectPrintsFaithfully(
      "@T.prim_func\ndef f[n, f](A: T.Buffer((n, f))): pass\n"
      "@T.prim_func\ndef g(A: T.Buffer(('n',)), n: T.int32): pass\n");
  for (const std::string_view body : {
           "for j in T.unroll(T.int8(100), T.int8(100) + T.int8(100)): A[j] = x",
           "with T.sblock(): v = T.axis.scan(i, u, dtype='int64')",
           "with T.sblock(): v = T.axis.S((i, i + 2), u, dtype='int64')",
           "with T.sblock(): T.writes(N[u, T.int64(2):i])",
           "S = T.alloc_buffer((), 'bool')\nS[()] = ~(not S[()]) and (S[()] or True)",
           "A[0] = 1e-45; A[1] = 16777217; A[2] = 3.4028235e38; T.evaluate(d + 5e-324 + 1 / 3)",
           "N[0, 0] = T.min_value('int32') - i // -1",
           "m: T.let = T.ramp(0, 1, 3) < i\nT.evaluate(T.Or(T.And(m, m), T.Not(m)))",
           "with T.sblock():\n T.reads()\n T.writes()\n v = T.axis.S(8, i)\n A[v] = x",
           "with T.sblock():\n T.where(i > 0)\n B = T.sblock_alloc_buffer(2)\n T.reads(B[0])",
           ("with T.sblock():\n T.where(i > 0)\n A[0] = x\n with T.sblock():\n"
            "  B = T.match_buffer(A[0:2], (2,))\n  T.reads()\n  T.writes()\n  B[0] = x"),
           "assert i > 0, 'T.block T.Tensor tvm_tirx'\nB = T.alloc_buffer(2)\nA[0] = B[0]",
       }) {
    ExpectPrintsFaithfully(Kernel(body));
  }
}

TEST(Printer, EveryKindOfNodeReadsBack) {
  // No source may hold these. mesh_test.cc prints them.
  std::set<Kind> seen = {Kind::kExchange, Kind::kShipment};
  for (const std::string_view name : {"sampler.txt", "memory.txt", "extensions.txt", "native.txt",
                                      "pipelines.txt", "program.txt", "mesh.txt"}) {
    ExpectPrintsFaithfully(DataFile(name));
    Store store;
    WalkBottomUp(MustRead(store, DataFile(name)), [&](Node node) {
      seen.insert(node.kind());
      EXPECT_NE(PrintHeading(node), "");
    });
  }
  for (size_t kind = 0; kind < Kinds().size(); ++kind) {
    EXPECT_TRUE(seen.contains(static_cast<Kind>(kind))) << "no script has a " << Kinds()[kind].name;
  }
}

// Each use of `op` on up to three of `operands`, with each of a few result types.
Nodes UsesOf(Op op, const Nodes& operands) {
  Store& store = operands[0].store();
  Nodes uses;
  std::vector<Nodes> lists = {{}};
  for (size_t i = 0; i < lists.size(); ++i) {
    for (const std::string_view given : {"int32", "float32", "int16x2", "handle", "int8x4*"}) {
      const absl::StatusOr<Type> type = ResultType({store, op, lists[i], *ParseType(given)});
      if (type.ok()) uses.push_back(Call::Make(store, {.op = op, .args = lists[i], .type = *type}));
    }
    if (lists[i].size() == 3) continue;
    for (const Node operand : operands) {
      lists.push_back(lists[i]);
      lists.back().push_back(operand);
    }
  }
  uses.erase(std::ranges::unique(uses).begin(), uses.end());
  return uses;
}

// The calls are not read from a script, so they include those that only protobuf could say.
TEST(Printer, EveryOperatorReadsBack) {
  Store store;
  const Var pointer = MakeVar(store, "p", kHandleType);
  Nodes operands, definitions;
  for (const std::string_view name :
       {"bool", "int32", "float32", "boolx4", "uint8x4", "float16x4", "handle", "float32*"}) {
    const Type type = *ParseType(name);
    operands.push_back(MakeVar(store, "v", type));
    definitions.push_back(MakeLet(
        operands.back(), type.is_pointer() ? Convert(type, pointer) : MakeNumber(store, 1, type)));
  }
  operands.insert(operands.end(), {MakeInt(store, 2, Type::kInt32), MakeInt(store, 3),
                                   MakeBool(store, true), MakeInt(store, 1, Type::kFloat32)});
  for (size_t op = 0; op < kOperatorCount; ++op) {
    // Those of GPUs take text, or more operands. native_test.cc has them.
    if (Operators()[op].presence != Presence::kNode || IsGpuOnly(static_cast<Op>(op))) continue;
    // It stands only in a select, which tile_test.cc has.
    if (static_cast<Op>(op) == Op::kTileIndex) continue;
    SCOPED_TRACE(Operators()[op].name);
    Nodes statements = definitions;
    for (const Expr use : UsesOf(static_cast<Op>(op), operands)) {
      statements.push_back(Evaluate::Make(store, {.value = use}));
    }
    EXPECT_GT(statements.size(), definitions.size());
    ExpectPrintsFaithfully(WriteWire(Function::Make(
        store, {.name = "f", .parameters = {pointer}, .body = MakeSeq(store, statements)})));
  }
}

TEST(Printer, AFunctionBringsItsCallees) {
  Store store;
  const Module module = MustRead(store, DataFile("memory.txt"));
  EXPECT_EQ(PrintScript(module.functions()[1]), PrintScript(module));
}

TEST(Dump, ListsEachNodeOnceByItsFields) {
  Store store;
  const Var x = MakeVar(store, "x", Type::kFloat32);
  EXPECT_EQ(DumpFields(Return::Make(store, {.value = x * x + 0.5})),
            "%1 = Var float32 name=\"x\"\n"
            "%2 = Call float32 op=mul args=[%1, %1]\n"
            "%3 = Constant float32 bits=1056964608  # T.float32(0.5)\n"
            "%4 = Call float32 op=add args=[%2, %3]\n"
            "%5 = Return value=%4\n");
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

TEST(Printer, PrintsInt64SymbolsAsTypeVars) {
  constexpr std::string_view kScript = R"script(# from typing import TypeVar
# from tvm.script import tirx as T

n = TypeVar("n")
@T.prim_func(s_tir=True)
def last(A: T.Buffer((n, "n + T.int64(1)"), "float32")):
    A[0, n] = T.float32(0.0)
)script";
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
