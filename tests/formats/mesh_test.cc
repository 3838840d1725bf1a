#include <set>
#include <string>
#include <utility>

#include "core/formats/compare.h"
#include "core/formats/protobuf/wire.h"
#include "core/ir/builder.h"
#include "core/ir/error_codes.h"
#include "core/ir/traversal.h"
#include "core/ir/verifier.h"
#include "tests/formats/program_helpers.h"

namespace kiln {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using enum ErrorCode;

// The meshes are on line 3, the parameters on line 8, and the body starts on line 9.
std::string OnMesh(std::string_view body,
                   std::string_view parameters = "x: R.Tensor((4, 6), 'float32')",
                   std::string_view meshes = "R.device_mesh((2, 2), I.Range(0, 4))") {
  return absl::StrCat(R"(@I.ir_module
class Module:
    I.module_global_infos({"mesh": [)",
                      meshes, R"(]})
    @T.prim_func(private=True)
    def copy(A: T.Buffer((4, 6)), B: T.Buffer((4, 6))):
        B[0, 0] = A[0, 0]
    @R.function
    def main()",
                      parameters, "):\n        ", absl::StrReplaceAll(body, {{"\n", "\n        "}}),
                      "\n");
}

std::string Hinted(std::string_view placement, std::string_view mesh = "'mesh[0]'") {
  return OnMesh(absl::StrCat("return R.dist.annotate_sharding(x, ", mesh, ", '", placement, "')"));
}

// "hint S[0], R; move R, R; " for the Placed statements of `main`.
std::string PlacementsOf(std::string_view source) {
  ExpectPrintsFaithfully(source);
  Store store;
  std::string text;
  for (const Node statement : StatementsOf(MainOf(MustRead(store, source)).body())) {
    if (const Placed placed = statement.As<Placed>()) {
      absl::StrAppend(&text, placed.is_hint() ? "hint " : "move ",
                      placed.attrs().placement().spreads(), "; ");
    }
  }
  return text;
}

void ExpectOneMistake(std::string_view source, uint32_t line, ErrorCode code,
                      std::string_view words) {
  SCOPED_TRACE(source);
  Store store;
  const ReadResult result = ReadSource(store, source);
  ASSERT_EQ(result.diagnostics.size(), 1) << RefusalOf(source);
  EXPECT_EQ(result.diagnostics[0].line, line);
  EXPECT_EQ(Info(result.diagnostics[0].code).name, Info(code).name);
  EXPECT_THAT(result.diagnostics[0].message, HasSubstr(words));
}

TEST(Meshes, ScriptAndJsonAgree) {
  for (const std::string_view file : {"mesh.txt", "mesh.json", "mesh_025.json"}) {
    EXPECT_EQ(DigestOf(DataFile(file)), DigestOf(DataFile("mesh.txt"))) << file;
    ExpectPrintsFaithfully(DataFile(file));
  }
}

TEST(Meshes, AreDeclaredOnceWhenPrinted) {
  Store store;
  EXPECT_THAT(
      PrintScript(MustRead(store, DataFile("mesh.txt"))),
      AllOf(
          HasSubstr(R"(I.module_global_infos({"mesh": [R.dist.device_mesh((2, 2), I.Range(0, 4)), )"
                    R"(R.dist.device_mesh((2,), [7, 5])]}))"),
          HasSubstr(R"(R.dist.annotate_sharding(x, "mesh[0]", "S[0], R"))"),
          HasSubstr(R"(R.dist.redistribute(x_1, "mesh[1]", "R"))")));
}

TEST(Meshes, SpellingsShareADigest) {
  const std::string digest = DigestOf(Hinted("S[0], R"));
  for (const std::string& source : {
           Hinted(" S[00] ,R"),
           Hinted("S[0], R", "R.device_mesh([2, 2], [0, 1, 2, 3])"),
           Hinted("S[0], R", "R.dist.device_mesh(device_ids=range(4), shape=(2, 2))"),
           Hinted("S[0], R", "R.device_mesh((2, 2), R.Range(0, 4))"),
           OnMesh("return R.dist.annotate_sharding(input=x, placement='S[0], R', "
                  "device_mesh='mesh[0]')"),
           OnMesh("return x", "x: R.DTensor((4, 6), 'float32', 'mesh[0]', 'S[0], R')"),
           OnMesh("return x", "x: R.DTensor((4, 6), 'float32', 'mesh[1]', 'S[0], R')",
                  "R.device_mesh((1,), [9]), R.device_mesh((2, 2), I.Range(4))"),
       }) {
    EXPECT_EQ(DigestOf(source), digest) << source;
  }
  EXPECT_EQ(DigestOf(Hinted("P, R")), DigestOf(Hinted("P[sum], R")));
}

TEST(Meshes, EveryFieldCountsInTheDigest) {
  const std::string sources[] = {
      OnMesh("return x"),
      Hinted("S[0], R"),
      Hinted("S[1], R"),
      Hinted("R, S[0]"),
      Hinted("P[min], R"),
      Hinted("P[max], R"),
      Hinted("S[0], R", "R.device_mesh((4, 1), I.Range(0, 4))"),
      Hinted("S[0], R", "R.device_mesh((2, 2), [0, 1, 3, 2])"),
      Hinted("S[0], R", "R.device_mesh((2, 2), I.Range(4, 8))"),
      OnMesh("return R.dist.redistribute(x, 'mesh[0]', 'S[0], R')"),
  };
  std::set<std::string> digests;
  for (const std::string& source : sources) {
    EXPECT_TRUE(digests.insert(DigestOf(source)).second) << source;
    ExpectPrintsFaithfully(source);
  }
}

TEST(Meshes, ADifferenceHasItsPath) {
  Store left, right;
  const Module first = MustRead(left, Hinted("S[0], R"));
  const Difference placed = FindDifference(first, MustRead(right, Hinted("S[1], R"))).value();
  EXPECT_THAT(placed.path, EndsWith(".attrs.placement.spreads"));
  EXPECT_EQ(placed.b.text, R"("S[1], R")");
  const Module other = MustRead(right, Hinted("S[0], R", "R.device_mesh((2, 2), [0, 1, 2, 5])"));
  EXPECT_THAT(FindDifference(first, other).value().path, EndsWith(".device_mesh.devices[3]"));
}

TEST(Meshes, ADTensorIsAHintWhereverItStands) {
  constexpr std::pair<std::string_view, std::string_view> kCases[] = {
      {"y: ROWS = x\nz: ROWS = y\nreturn z", "hint S[0], R; "},
      {"return R.match_cast(x, ROWS)", "hint S[0], R; "},
      {"return R.dist.call_tir(Module.copy, x, ROWS)", "hint S[0], R; "},
      {"y: R.Tuple(R.Tensor, ROWS) = (x, x)\nreturn y", "hint S[0], R; "},
      {"y: ROWS = R.dist.redistribute(x, 'mesh[0]', 'S[0], R')\nreturn y", "move S[0], R; "},
      {"y: ROWS = R.dist.redistribute(x, 'mesh[0]', 'R, R')\nreturn y",
       "move R, R; hint S[0], R; "},
      {"return R.dist.const([1, 2], R.DTensor((2,), 'int8', 'mesh[0]', 'R, S[0]'))",
       "hint R, S[0]; "},
  };
  constexpr std::string_view kRows = "R.DTensor((4, 6), 'float32', 'mesh[0]', 'S[0], R')";
  for (const auto& [body, placements] : kCases) {
    EXPECT_EQ(PlacementsOf(OnMesh(absl::StrReplaceAll(body, {{"ROWS", kRows}}))), placements)
        << body;
  }
  EXPECT_EQ(
      PlacementsOf(absl::StrReplaceAll(
          OnMesh("return x"), {{"'float32')):", absl::StrCat("'float32')) -> ", kRows, ":")}})),
      "hint S[0], R; ");
  EXPECT_EQ(PlacementsOf(OnMesh("return R.dist.redistribute_replica_to_shard(x, 4, 1)",
                                "x: R.DTensor(('n', 6), 'int8', 'mesh[0]', 'R')",
                                "R.device_mesh((4,), I.Range(0, 4))")),
            "hint R; move S[1]; ");
}

TEST(Meshes, ABadPlacementIsNamedWithItsLine) {
  constexpr std::pair<std::string_view, std::string_view> kCases[] = {
      {"S[0]", "'S[0]' has the wrong length"},
      {"R, R, R", "each axis of the mesh 2x2, so 2, not 3"},
      {"R, S[2]", "splits axis 2, which is out of range for a tensor of rank 2"},
      {"S[-1], R", "has the entry 'S[-1]'"},
      {"S[99999999999], R", "has the entry 'S[99999999999]'"},
      {"", "has the entry ''"},
      {"P[sum], P[max]", "mixes two kinds"},
  };
  for (const auto& [placement, words] : kCases) {
    ExpectOneMistake(Hinted(placement), 9, kBadPlacement, words);
    ExpectOneMistake(OnMesh("return x", absl::StrCat("x: R.DTensor((4, 6), 'int8', 'mesh[0]', '",
                                                     placement, "')")),
                     8, kBadPlacement, words);
  }
  ExpectOneMistake(OnMesh("return x", "x: R.DTensor((4,), 'bool', 'mesh[0]', 'P, R')"), 8,
                   kBadPlacement, "only numbers can be partial");
}

TEST(Meshes, ABadMeshIsNamedWithItsLineAndOnlyThere) {
  constexpr std::pair<std::string_view, std::string_view> kCases[] = {
      {"(2, 2), [0, 1, 2, 1]", "the repeated device 1"},
      {"(2, 2), I.Range(0, 3)", "has room for 4 devices, but lists 3"},
      {"(2,), [0, -1]", "the negative device -1"},
      {"(), [0]", "from 1 to 32 axes, not 0"},
      {"(2, 0), []", "at least 1 device, not 0"},
      {"(2 ** 32, 2 ** 32), [0]", "exceeds the limit of 1024 devices"},
  };
  for (const auto& [arguments, words] : kCases) {
    ExpectOneMistake(
        OnMesh("return R.dist.annotate_sharding(x, 'mesh[0]', 'R, R')", "x: R.Tensor((4,), 'int8')",
               absl::StrCat("R.device_mesh(", arguments, ")")),
        3, kBadMesh, words);
  }
  ExpectOneMistake(Hinted("R, R", "'mesh[1]'"), 9, kBadMesh, "'mesh[1]' is not declared");
  ExpectOneMistake(Hinted("R, R", "'grid[0]'"), 9, kBadMesh, "0 items under 'grid'");
  ExpectOneMistake(Hinted("R, R", "'mesh'"), 9, kBadMesh, "is cited as in \"mesh[0]\"");
}

TEST(Meshes, OtherMisusesAreRefused) {
  constexpr std::pair<std::string_view, std::string_view> kCases[] = {
      {"R.dist.annotate_sharding(3, 'mesh[0]', 'R, R')", "takes a tensor"},
      {"R.dist.redistribute(x, (2, 2), 'R, R')", "R.device_mesh(shape, devices)"},
      {"R.dist.redistribute(x, 'mesh[0]')", "'placement'"},
      {"R.dist.redistribut(x)", "did you mean 'redistribute'"},
      {"R.match_cast(x, R.DTensor((4, 6), 'float32'))", "'device_mesh' and 'placement'"},
      {"R.dist.const(1, R.Tensor((), 'int8'))", "an R.DTensor"},
      {"R.dist.redistribute_replica_to_shard(x, 4, 0)", "takes an R.DTensor"},
      {"R.dist.redistribute_replica_to_shard(R.dist.redistribute(x, 'mesh[0]', 'R, R'), 4, 0)",
       "replicated on a mesh of one axis"},
      {"R.dist.call_tir_local_view(Module.copy, x, x)", "before TVM's distributed passes"},
      {"R.call_pure_packed('runtime.disco.allreduce', x)", "before TVM's distributed passes"},
  };
  for (const auto& [value, words] : kCases) {
    EXPECT_THAT(RefusalOf(OnMesh(absl::StrCat("return ", value))),
                AllOf(StartsWith("9:"), HasSubstr(words)))
        << value;
  }
  EXPECT_THAT(RefusalOf(Kernel("R.dist.redistribute(A, R.device_mesh((1,), [0]), 'R')")),
              HasSubstr("body of an @R.function"));
}

TEST(Meshes, JsonNamesItsMistakes) {
  const auto edited = [](std::string_view from, std::string_view to) {
    return absl::StrReplaceAll(DataFile("mesh.json"), {{from, to}});
  };
  ExpectOneMistake(edited(R"("int","data":7})", R"("int","data":5})"), 0, kBadMesh,
                   "the repeated device 5");
  ExpectOneMistake(edited(R"(Shape","data":[2,2])", R"(Shape","data":[4])"), 0, kBadPlacement,
                   "wrong length");
  ExpectOneMistake(edited(R"("axis":0,"kind":0)", R"("axis":2,"kind":0)"), 0, kBadPlacement,
                   "out of range");
  ExpectOneMistake(edited(R"("axis":0,"kind":0)", R"("axis":0,"kind":2)"), 0, kMalformed, "'kind'");
}

// A program that places its parameter, for tests that put other statements in its place.
class MeshNodes : public testing::Test {
 protected:
  Function ProgramOf(Stmt statement) {
    return WithBody(main_, MakeSeq(store_, {statement, main_.body().children()[1]}));
  }

  std::string WireOf(Stmt statement) { return WriteWire(ProgramOf(statement)); }

  Placed With(const Nodes& devices, std::string_view placement) {
    const DeviceMesh mesh = DeviceMesh::Make(store_, {{Int(2)}, devices});
    const Placement spreads = Placement::Make(store_, {std::string(placement)});
    return placed_.With({true, placed_.source(), DistributionAttrs::Make(store_, {mesh, spreads}),
                         placed_.buffer()});
  }

  Node Int(int64_t value, Type type = Type::kInt64) { return MakeInt(store_, value, type); }

  Store store_;
  const Function main_ = MainOf(MustRead(store_, Hinted("S[0], R")));
  const Placed placed_ = main_.body().children()[0];
};

TEST_F(MeshNodes, ProtobufIsNormalisedAndVerified) {
  EXPECT_EQ(DigestOf(WireOf(With({Int(0, Type::kInt32), Int(1)}, " P "))),
            DigestOf(Hinted("P[sum]", "R.device_mesh((2,), [0, 1])")));
  ExpectOneMistake(WireOf(With({Int(1), Int(1)}, "R")), 0, kBadMesh, "the repeated device 1");
  ExpectOneMistake(WireOf(With({Int(0), Int(1)}, "R, R")), 0, kBadPlacement, "wrong length");
  ExpectOneMistake(WireOf(With({Int(0), Int(1)}, "S[2]")), 0, kBadPlacement, "out of range");

  Buffer::Fields flat = placed_.source().fields();
  flat.shape = {Int(24)};
  const Stmt reshaping =
      placed_.With({true, placed_.source(), placed_.attrs(), Buffer::Make(store_, flat)});
  ExpectOneMistake(WireOf(reshaping), 0, kBadShape, "cannot change its shape");
}

TEST_F(MeshNodes, OnlyTheCompilerMakesAnExchange) {
  const auto shipment = [&](uint32_t member, Buffer buffer) {
    return Shipment::Make(store_, {member, buffer, Range::Make(store_, {Int(0), Int(24)})});
  };
  const Shipment sent = shipment(1, placed_.source()), received = shipment(2, placed_.buffer());
  const Stmt exchange = Exchange::Make(store_, {{sent}, {placed_.buffer()}, {received}});
  EXPECT_FALSE(Verify(ProgramOf(exchange), Provenance::kPass));
  EXPECT_THAT(PrintScript(ProgramOf(exchange)),
              testing::ContainsRegex(R"(exchange\(sends=\{1: x\.flat.*receives=\{2: lv\.flat)"));
  ExpectOneMistake(WireOf(exchange), 0, kMisplacedStatement, "only sharding makes an Exchange");

  const Stmt twice = Exchange::Make(store_, {{sent, sent}, {placed_.buffer()}, {received}});
  EXPECT_THAT(Verify(ProgramOf(twice), Provenance::kPass).value().message,
              HasSubstr("member 1 twice"));
}

}  // namespace
}  // namespace kiln
