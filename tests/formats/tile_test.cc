// Tile calls and pipelines, in each form of source.
#include "core/ir/tile.h"

#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/formats/compare.h"
#include "core/formats/dump.h"
#include "core/formats/protobuf/wire.h"
#include "core/ir/builder.h"
#include "core/ir/traversal.h"
#include "tests/formats/helpers.h"

namespace kiln {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
using Pair = std::pair<std::string_view, std::string_view>;

// A kernel whose body starts on line 8.
std::string Tiles(std::string_view body) {
  return Kernel(absl::StrCat(R"(T.device_entry(); b = T.cta_id([2]); t = T.thread_id([256])
s = T.alloc_shared((8, 8)); w = T.alloc_shared((8, 8)); r = T.alloc_shared((8,))
cube = T.alloc_shared((2, 8, 8)); one = T.alloc_local((1,)); gate = T.alloc_shared((2,), "uint64")
lanes = T.alloc_local((8, 8), layout=T.TileLayout(T.S[(32, 2):(1 @ Axis.laneid, 1)]))
wide = T.alloc_local((8, 32), layout=T.TileLayout(T.S[256:1 @ Axis.tx]))
)",
                             body));
}

TEST(Tiles, EveryPrimitiveIsReadAndPrintedAtEveryScope) {
  const auto example = [](const Parameter& parameter, bool reduces) -> std::string {
    if (parameter.takes == Takes::kText) {
      return absl::StrCat("'", parameter.choices.substr(0, parameter.choices.find(' ')), "'");
    }
    if (parameter.takes == Takes::kFormula) return "lambda j, k: j < k";
    if (parameter.takes == Takes::kWrittenTile) return reduces ? "r" : "s";
    if (parameter.takes == Takes::kTile || parameter.takes == Takes::kTileOrScalar) return "w";
    return parameter.takes == Takes::kAxes ? "0" : parameter.omitted == "False" ? "True" : "x";
  };
  std::set<std::string> digests;
  for (const OperatorInfo& info : Operators()) {
    if (!info.name.starts_with("tile.")) continue;
    const std::span<const Parameter> parameters = info.signature.parameters();
    const bool has_axes = std::ranges::count(parameters, Takes::kAxes, &Parameter::takes) != 0;
    std::vector<std::string> positional, named, aliased;
    for (const Parameter& parameter : parameters) {
      const bool is_reduced = has_axes && (parameter.name == "red" || parameters[1].name != "red");
      positional.push_back(example(parameter, is_reduced));
      named.insert(named.begin(), absl::StrCat(parameter.name, "=", positional.back()));
      aliased.push_back(absl::StrCat(parameter.alias.empty() ? parameter.name : parameter.alias,
                                     "=", positional.back()));
    }
    for (const std::string_view scope : kTileScopeNames) {
      const auto source = [&](const std::vector<std::string>& operands) {
        return Tiles(absl::StrCat("Tx.", scope, info.name.substr(4), "(",
                                  absl::StrJoin(operands, ", "), ")"));
      };
      ExpectPrintsFaithfully(source(positional));
      const std::string digest = DigestOf(source(positional));
      EXPECT_EQ(DigestOf(source(named)), digest) << info.name;
      EXPECT_EQ(DigestOf(source(aliased)), digest) << info.name;
      EXPECT_TRUE(digests.insert(digest).second) << info.name;
    }
  }
  EXPECT_EQ(digests.size(), 30 * kTileScopeNames.size());
}

TEST(Tiles, SpellingsOfOneCallShareADigest) {
  constexpr Pair kCases[] = {
      {"Tx.copy(s, w)", "T.tile.copy(s[0:8, :], w[:8, 0:])"},
      {"Tx.copy(s, w)", "Tx.thread.copy(s, w, workspace={}, dispatch=None)"},
      {"Tx.wg.copy(s, w)", "T.warpgroup.copy(s, w)"},
      {"Tx.copy(s, w, None, 'vector')", "Tx.copy(s, w, hints={'dispatch': 'vector'})"},
      {"Tx.copy(s, w, a=1, b=2)", "Tx.copy(s, w, b=2, a=1)"},
      {"Tx.copy(r, cube[b, 3:4, :])", "Tx.copy(r, cube[b:b + 1, 3, :])"},
      {"Tx.copy(r[0:4], A[(b + 1) * 2:(b + 3) * 2])",
       "Tx.copy(r[0:4], A[(b + 1) * 2:(b + 1) * 2 + 4])"},
      {"Tx.copy(s, cube[b, :, :])", "Tx.copy(s, cube[b])"},
      {"Tx.add(s, s, cube[b, 0:1, :])", "row = cube[b, 0:1]; Tx.add(s, s, row)"},
      {"Tx.exp(s)", "Tx.exp(s, s, None, None)"},
      {"Tx.exp(one)", "Tx.exp(one[0])"},
      {"Tx.add(s, s, one)", "Tx.add(s, s, one[0])"},
      {"Tx.fill(s, 0.5)", "Tx.fill(s, T.float32(0.5))"},
      {"Tx.sum(r, s)", "Tx.sum(r, s, [1], 0)"},
      {"Tx.sum(r, cube, (-2, 0))", "Tx.sum(r, cube, axes=[0, 1])"},
      {"Tx.gemm(s, w, w, s)", "Tx.gemm(s, w, w, s, False, False, T.float32(1), 0.0)"},
      {"Tx.gemm_async(s, w, w, accum=True)", "T.tile.gemm_async(s, w, w, False, False, True)"},
      {"Tx.reduce_negate(r, s, 'max')",
       "T.tile.reduce_negate(r, s, [-1], False, I.Op('tirx.tile.max'))"},
      {"Tx.select(cube[0, :, :], s, 0, lambda j, k: j < k)",
       "Tx.select(cube[0, :, :], s, 0, lambda _, y, z, more=0: y < z)"},
      {"p = Tx.alloc_pipeline('wg', name_hint='a')\np.consumer_wait()",
       "q = T.tile.alloc_pipeline('warpgroup', 0, False)\nq.consumer_wait(T.int64(0))"},
  };
  for (const auto& [a, b] : kCases) EXPECT_EQ(DigestOf(Tiles(a)), DigestOf(Tiles(b))) << a;
  EXPECT_EQ(DigestOf("from tvm.script.tirx import tile as X\n" + Tiles("X.cta.zero(s)")),
            DigestOf(Tiles("Tx.cta.zero(s)")));
}

TEST(Tiles, AnExtentIsConstantWhereverItsEndsShowIt) {
  for (const std::string_view slice :
       {"(b + 1) * 4:(b + 2) * 4", "y:y + 4", "4 - b * 4:8 - 4 * b"}) {
    Store store;
    const Module module = MustRead(store, Tiles(absl::StrCat("y = i\nTx.zero(A[", slice, "])")));
    const Region region = Collect<TileCall>(module).at(0).operands()[0];
    EXPECT_EQ(ConstantInt(Range(region.ranges()[0]).extent()), 4) << slice;
  }
}

TEST(Tiles, ABareFloatKeepsItsDigitsBesideDoubles) {
  const auto fill = [](std::string_view value) {
    return DigestOf(
        Tiles(absl::StrCat("D = T.alloc_local((4,), 'float64')\nTx.fill(D, ", value, ")")));
  };
  EXPECT_EQ(fill("0.1"), fill("T.float64(0.1)"));
}

TEST(Tiles, JsonAndScriptAgree) {
  EXPECT_EQ(DigestOf(DataFile("tiles.json")), DigestOf(DataFile("tiles.txt")));
  ExpectPrintsFaithfully(DataFile("tiles.txt"));
}

TEST(Tiles, ABlockReadsAndWritesTheRegionsOfItsCalls) {
  const auto block = [](std::string_view header) {
    return DigestOf(Kernel(
        absl::StrCat("B = T.alloc_buffer((8,)); C = T.alloc_buffer((8,))\nfor j in range(8):\n "
                     "with T.sblock():\n  ",
                     header, "\n  Tx.cast(A[2:6], N[j, 0:4])\n  Tx.sum(C[j], B, accum=True)")));
  };
  EXPECT_EQ(block("pass"), block("T.reads(N[j, 0:4], C[j], B); T.writes(A[2:6], C[j])"));
}

TEST(Tiles, AMistakeIsNamed) {
  constexpr Pair kCases[] = {
      {"Tx.exp(x)",
       "exp: dst must be a buffer or a region, not a value of type float32; use T.exp"},
      {"y = x; Tx.sqrt(y)", "use T.sqrt for expressions"},
      {"Tx.max(x)", "use T.max for expressions"},
      {"Tx.cast(s, 'float16')", "src must be a buffer or a region, not a string; use T.cast"},
      {"A[0] = Tx.min(A[1], A[2])", "gives no value; use T.min for expressions"},
      {"y = Tx.max(A[1], A[2])", "gives no value; use T.max for expressions"},
      {"y = cube[0]; A[0] = y", "'cube' has 3 dimensions, but 1 index is given"},
      {"Tx.fill(s, w)", "value must be a number or a bool, not a region"},
      {"Tx.add(s, w)", "needs the argument 'b'"},
      {"Tx.cta.cpoy(s, w)", "did you mean 'copy'?"},
      {"Tx.copy(s, w, scope='cta')", "as in Tx.cta.copy"},
      {"Tx.copy(s, N)", "dst is float32 but src is int32"},
      {"Tx.copy(s, cube)", "dst has the shape [8, 8] but src has [2, 8, 8]"},
      {"Tx.add(s, s, r[0:4])", "b has the shape [4], which does not broadcast"},
      {"Tx.gemm(s, w[:, 0:4], w, s)", "a [8, 4] by a [8, 8] matrix cannot give"},
      {"Tx.gemm(s, cube, w, s)", "A must be a matrix"},
      {"Tx.gemm(s, w, w, s, transpose_A=i)", "transpose_A must be True or False"},
      {"Tx.gemm_async(s, w, w, w[:, 0:3], w[:, 0:3])", "no whole blocks"},
      {"Tx.sum(r, cube)", "reducing those axes leaves [2, 8]"},
      {"Tx.sum(r, s, -3)", "axis -3 is out of range: 's' has 2 dimensions"},
      {"Tx.sum(r, s, [1, -1])", "axis 1 is given twice"},
      {"Tx.sum(r, s, i)", "expected a constant integer"},
      {"Tx.binary_chain(s, s, 1, 2, 'add', 'pow')", "op1 must be one of add, sub,"},
      {"Tx.select(s, s, 0, lambda j: j < 2)", "pred takes 1 index, but dst has 2 dimensions"},
      {"Tx.zero(r[4:9])", "dst reaches outside 'r' along dimension 0, whose extent is 8"},
      {"Tx.zero(r[i:i + 9])", "reaches outside"},
      {"Tx.zero(r[4:4])", "dst is empty"},
      {"Tx.zero(r[0:8:2])", "cannot have a step"},
      {"V = T.alloc_local((4,), 'float32x4'); Tx.zero(V)", "view it as float32"},
      {"Tx.select(s, 0, 1, T.atomic_add(N.data, 1) > 0)", "give its result a name first"},
      {"Tx.copy(s, lanes)", "src is spread along laneid over more than one thread"},
      {"Tx.wg.zero(wide)", "dst is spread along tx over more than one warpgroup"},
      {"Tx.copy_async(s, w, mbar=gate[0])", "mbar must be a pointer"},
      {"Tx.copy(s, w, oob='nan')", "oob can only be \"zero\""},
      {"Tx.zero(s, oob='zero')", "only a copy takes oob"},
      {"Tx.copy(s, w, dispatch=1)", "dispatch must be a string"},
      {"Tx.copy(s, w, workspace=w)", "workspace must be a dict of buffers"},
      {"Tx.fill(s, T.tile_index(0))", "only in the pred of a select"},
      {"Tx.compose_op()", "needs 'with'"},
      {"p = Tx.alloc_pipeline('block')", "thread_scope must be one of thread, warp,"},
      {"p = Tx.alloc_pipeline('cta', depth=1025)", "depth must be from 0 to 1024"},
      {"p = Tx.alloc_pipeline('cta', depth=-1)", "depth must be from 0 to 1024"},
      {"p = Tx.alloc_pipeline('cta', workspace={'a': 1})", "'a' must be a buffer"},
      {"p = Tx.alloc_pipeline('cta'); p.copy(s, w)", "'p' is no CopyPipeline"},
      {"p = Tx.alloc_pipeline('cta'); p.consumer_wiat()", "did you mean 'consumer_wait'?"},
      {"p = Tx.alloc_pipeline('cta'); p.consumer_wait(-1)", "cannot be negative"},
      {"p = Tx.alloc_pipeline('cta'); A[0] = p", "expected a number, not a pipeline"},
  };
  for (const auto& [body, words] : kCases) {
    EXPECT_THAT(RefusalOf(Tiles(body)), testing::AllOf(StartsWith("8:"), HasSubstr(words))) << body;
  }
}

TEST(Tiles, WhatOnlyLooksAmissIsAccepted) {
  for (const std::string_view body : {
           "Tx.copy(r, A[4:12], oob='zero')",
           "Tx.warp.zero(wide[b, :])",
           "Tx.wg.zero(wide[4:8, :])",
           "Tx.zero(lanes[0, 0:2])",
           "Tx.cta.add(s, s, lanes[0, 0])",
           "Tx.copy(r[0:i], A[0:4])",
           "Tx.sum(s, w, [])",
           "Tx.copy(s, w, hints={'src': 1, 'lambda': [2]})",
       }) {
    ExpectPrintsFaithfully(Tiles(body));
  }
}

// Protobuf can say what no script can.
TEST(Tiles, TheVerifierJudgesEveryForm) {
  Store store;
  const Module module =
      MustRead(store, Tiles("p = Tx.alloc_pipeline('cta')\np.init()\nTx.sum(r, cube, [0, 1])"));
  const std::vector<TileCall> calls = Collect<TileCall>(module);
  const Node pipeline = calls.at(0).operands()[0], none = Tuple::Make(store, {});
  const Node other = MakeVar(store, "q", kPipelineType);
  const Nodes sum = calls.at(1).fields().operands;
  const Node descending = sum[2].WithChildren({{sum[2].children()[1], sum[2].children()[0]}});
  const auto call = [&](Op op, const Nodes& operands, TileScope scope = TileScope::kThread) {
    return TileCall::Make(store, {op, scope, operands});
  };
  const std::pair<Stmt, std::string_view> cases[] = {
      {call(Op::kAdd, {sum[0], sum[0]}), "cannot be the operator of a TileCall"},
      {call(Op::kTileSum, {sum[0]}), "there must be 4 operands, not 1"},
      {call(Op::kTileSum, {sum[0], sum[1], descending, sum[3]}), "the axes must ascend"},
      {call(Op::kTileSum, {sum[0], sum[3], sum[2], sum[3]}), "src must be a buffer or a region"},
      {call(Op::kTileZero, {sum[0], none}), "src must be a buffer or a region, not None"},
      {call(Op::kTileFill, {sum[0], pipeline}), "the pipeline 'p' is no value"},
      {call(Op::kPipelineInit, {pipeline}, TileScope::kCta), "no scope but its pipeline's"},
      {MakeSeq(store, {MakeLet(other, Like(other, 0)), call(Op::kPipelineInit, {other})}),
       "'q' is not a pipeline"},
  };
  for (const auto& [statement, words] : cases) {
    const Node changed = Substitute(module, {{calls[1], statement}});
    EXPECT_THAT(RefusalOf(WriteWire(changed)), HasSubstr(words));
  }
}

constexpr std::string_view kPipeline =
    R"(p = T.tile.alloc_copy_pipeline("cta", depth=2, separate_pc=True, name_hint="loads", workspace={"gates": gate}, schedule_config={"roles": 2}))";

TEST(Pipelines, AreReflectedPrintedAndSerialised) {
  Store store;
  const Module module = MustRead(store, Tiles(kPipeline));
  EXPECT_THAT(
      DumpFields(module),
      HasSubstr(
          R"(CopyPipeline thread_scope=3 depth=2 separate_pc=1 name_hint="loads" workspace=[%)"));
  EXPECT_THAT(PrintScript(module), HasSubstr(kPipeline));
  EXPECT_THAT(PrintScript(MustRead(store, WriteWire(module))), HasSubstr(kPipeline));
  const v1::CanonicalFunction canonical = Canonicalize(module).functions(0);
  const absl::StatusOr<Function> loaded = LoadCanonical(store, canonical.ir(), &canonical.names());
  ASSERT_TRUE(loaded.ok());
  EXPECT_THAT(PrintScript(*loaded), HasSubstr(kPipeline));
  ExpectPrintsFaithfully(DataFile("pipelines.txt"));
}

TEST(Pipelines, EachFieldButTheNameIsComparedAndHashed) {
  const std::pair<Pair, std::string_view> cases[] = {
      {{"\"cta\"", "\"warp\""}, ".thread_scope"},
      {{"depth=2", "depth=3"}, ".depth"},
      {{"True", "False"}, ".separate_pc"},
      {{": gate}", ": s}"}, ".workspace[0].value"},
      {{": 2}", ": 3}"}, ".schedule_config[0].value"},
      {{"alloc_copy_", "alloc_"}, ".statements["},
      {{"loads", "other"}, ""},
  };
  for (const auto& [change, path] : cases) {
    const std::string changed = Tiles(absl::StrReplaceAll(kPipeline, {change}));
    Store store;
    const std::optional<Difference> difference =
        FindDifference(MustRead(store, Tiles(kPipeline)), MustRead(store, changed));
    EXPECT_EQ(DigestOf(changed) == DigestOf(Tiles(kPipeline)), path.empty()) << change.second;
    EXPECT_EQ(!difference, path.empty()) << change.second;
    if (difference) EXPECT_THAT(difference->path, HasSubstr(path));
  }
}

TEST(Pipelines, EachCopyOfAFunctionHasItsOwn) {
  Store store;
  const Function function = MustRead(store, DataFile("pipelines.txt")).functions()[0];
  const Function copy = Instantiate(function);
  const Var var = Collect<CopyPipeline>(copy).at(0).var();
  EXPECT_FALSE(Mentions(function, var));
  EXPECT_EQ(Collect<TileCall>(copy).at(0).operands()[0], var);
}

}  // namespace
}  // namespace kiln
