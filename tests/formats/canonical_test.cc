#include <set>
#include <vector>

#include "core/formats/protobuf/wire.h"
#include "core/ir/builder.h"
#include "core/ir/traversal.h"
#include "kiln/v1/ir.pb.h"
#include "tests/formats/helpers.h"

namespace kiln {
namespace {

using ::testing::HasSubstr;

// Neither may ever change. tests/compatibility pins the rest of the language.
TEST(Digest, IsTheSameEverywhere) {
  Store store;
  const v1::CanonicalModule module = Canonicalize(MustRead(store, Sampler("txt")));
  EXPECT_EQ(module.functions(0).digest(),
            "a8fe0f918be61810ba964f09afcf3e07a2683de856d6d3c9ff80e384c35971ea");
  EXPECT_EQ(module.digest(), "2d706876a6c490b51099d6a4508d62ce1ac2e1899b56ead0cbb03cdf82b82355");
}

TEST(Digest, IgnoresHowThingsAreWritten) {
  constexpr std::pair<std::string_view, std::string_view> kSame[] = {
      {"for j in range(8): A[j] = x", "\n\nfor k in T.serial(0, 8, step=1):\n A[k] = x"},
      {"A[1] = N[2, 3]", "A[T.int64(1)] = N[T.uint8(2), 3]"},
      {"B = T.alloc_buffer((2,))", "C = T.alloc_buffer(T.int64(2), elem_offset=0, align=64)"},
      {"B = T.alloc_buffer(2)\nA[0] = B[0]",
       "with T.sblock('root'):\n T.where(True)\n B = T.sblock_alloc_buffer(2)\n A[0] = B[0]"},
      {"T.func_attr({'tirx.noalias': True, 'a': 1})",
       "T.func_attr({'a': 0, 'a': 1, 'tir.noalias': T.bool(True), 'global_symbol': 'f'})"},
      {"A[0] = float('nan')", "A[0] = T.Cast('float32', T.float64('-nan'))"},
      {"A[0] = x", "A[0] = x\nA[1] = T.undef()\nA[T.ramp(0, 1, 4)] = T.undef('float32')\nreturn"},
      {"T.atomic_add(N.data, 1)", "A[T.atomic_add(N.data, 1)] = T.undef()"},
      {"T.prefetch(T.address_of(A[1]))", "T.prefetch(T.address_of(A[T.int64(1)]))"},
      {"B = T.match_buffer(A[2:4], (2,))\nB[0] = x",
       "with T.sblock('root'):\n B = T.match_buffer(A[2:4], (2,))\n B[0] = x"},
      {"m = T.int32(); s = T.int32()\nB = T.match_buffer(A[0:i], (m,), strides=(s,))",
       "s = T.int32(); m = T.int32()\nB = T.match_buffer(A[0:i], (m,), strides=(s,))"},
  };
  for (const auto& [a, b] : kSame) EXPECT_EQ(DigestOf(Kernel(a)), DigestOf(Kernel(b))) << b;
}

TEST(Digest, CountsAllElse) {
  const std::vector<std::string_view> bodies = {
      "A[0] = 0.0",
      "A[0] = -0.0",
      "A[0] = x + A[0]",
      "A[0] = A[0] + x",
      "for j, k in T.grid(8, 8): N[j, k] = 0",
      "for j, k in T.grid(8, 8): N[k, j] = 0",
      "for j in range(8): pass",
      "for j in range(T.int64(8)): pass",
      "for j in T.parallel(8): pass",
      "for j in T.serial(8, annotations={'a': 1}): pass",
      "for j in T.thread_binding(8, 'threadIdx.x'): pass",
      "for j in T.thread_binding(8, 'threadIdx.y'): pass",
      "B = T.alloc_buffer(1)",
      "B = T.alloc_shared(1)",
      "assert i > 0, 'a'",
      "assert i > 0, 'b'",
      "T.masked_store(A, 0.0, 0, i > 0)",
      "T.masked_store(A, 0.0, 0, i > 1)",
      "T.atomic_add(A.data, x)",
      "pass",
      "if i > 0: pass",
      "if i > 0: return",
  };
  std::set<std::string> digests;
  for (const std::string_view body : bodies) digests.insert(DigestOf(Kernel(body)));
  EXPECT_EQ(digests.size(), bodies.size());
}

TEST(Digest, OfAModuleCoversItsPublicNamesInAnyOrder) {
  const auto function = [](std::string_view name) {
    return absl::StrCat("@T.prim_func\ndef ", name, "(i: T.int32): i\n");
  };
  const std::string hidden = "@T.prim_func(private=True)\ndef hidden(): pass\n";
  Store store;
  const v1::CanonicalModule module =
      Canonicalize(MustRead(store, function("b") + hidden + function("a")));
  ASSERT_EQ(module.functions_size(), 2);
  EXPECT_EQ(module.functions(0).names().function(), "a");
  EXPECT_EQ(module.functions(0).digest(), module.functions(1).digest());
  EXPECT_EQ(module.digest(), DigestOf(function("a") + function("b")));
  EXPECT_NE(module.digest(), DigestOf(function("a") + function("c")));
}

TEST(Digest, CoversWhatACalleeDoesAndNotWhatItIsCalled) {
  const auto digest = [](std::string_view decorator, std::string_view name,
                         std::string_view value) {
    Store store;
    const std::string source = absl::StrCat(
        "@I.ir_module\nclass Module:\n ", decorator, "\n def ", name, "() -> T.int32: return ",
        value, "\n @T.prim_func\n def a(A: T.Buffer((1,), 'int32')): A[0] = Module.", name, "()\n");
    return Canonicalize(MustRead(store, source)).functions(0).digest();
  };
  EXPECT_EQ(digest("@T.prim_func", "g", "1"), digest("@T.prim_func(private=True)", "h", "1"));
  EXPECT_NE(digest("@T.prim_func", "g", "1"), digest("@T.prim_func", "g", "2"));
}

TEST(Canonical, ACalleeSharesNoNameWithItsCaller) {
  Store store;
  const Var i = MakeVar(store, "i");
  const auto function = [&](Expr value) {
    return Function::Make(
        store, {.name = "f", .parameters = {i}, .body = Evaluate::Make(store, {.value = value})});
  };
  const Function shared = function(Invoke::Make(store, {.callee = function(i), .args = {i}}));
  const std::string bytes = WriteWire(shared);
  EXPECT_EQ(Collect<Var>(MustRead(store, bytes)).size(), 2);
  ExpectPrintsFaithfully(bytes);
}

TEST(Canonical, TheNameTableExplainsTheNumbers) {
  Store store;
  const Module module = MustRead(store, Kernel("for j in range(8):\n A[j] = x"));
  const v1::CanonicalFunction canonical = Canonicalize(module).functions(0);
  const Function bare = LoadCanonical(store, canonical.ir()).value();
  EXPECT_EQ(Buffer(bare.parameters()[1]).name(), "");
  EXPECT_EQ(canonical.names().names().at(bare.parameters()[1].origin()), "N");
  EXPECT_EQ(canonical.names().lines().at(Collect<Assign>(bare).at(0).origin()), 4);
  EXPECT_EQ(PrintScript(LoadCanonical(store, canonical.ir(), &canonical.names()).value()),
            PrintScript(module.functions()[0]));
}

TEST(Canonical, OnlyAVerifiedFunctionLoads) {
  Store store;
  const Stmt stray = Evaluate::Make(store, {.value = MakeVar(store, "stray")});
  EXPECT_THAT(
      LoadCanonical(store, WriteWire(Function::Make(store, {.body = stray}))).status().message(),
      HasSubstr("outside its scope"));
  EXPECT_FALSE(LoadCanonical(store, WriteWire(MustRead(store, Kernel("pass")))).ok());
  EXPECT_FALSE(LoadCanonical(store, "").ok());
}

TEST(Wire, KeepsNamesAndLines) {
  Store store, other;
  const Module module = MustRead(store, Sampler("txt"));
  const std::string bytes = WriteWire(module);
  EXPECT_EQ(PrintScript(MustRead(other, bytes)), PrintScript(module));
  EXPECT_EQ(WriteWire(MustRead(other, bytes)), bytes);
}

// As a third party would write `def f(i: T.int32): T.evaluate(i * i); T.evaluate(i * i)`.
v1::NodeTable HandWritten() {
  v1::NodeTable table;
  table.set_version(1);
  for (const char* text : {"Var", "int32", "Call", "mul", "Evaluate", "Seq", "Function", "f"}) {
    table.add_strings(text);
  }
  const auto add = [&](uint32_t kind, uint32_t type, std::initializer_list<uint64_t> fields) {
    v1::TableNode& node = *table.add_nodes();
    node.set_kind(kind);
    node.set_type(type);
    node.mutable_fields()->Assign(fields.begin(), fields.end());
  };
  add(1, 2, {0});
  add(3, 2, {4, 2, 1, 1});
  add(5, 0, {2});
  add(6, 0, {2, 3, 3});
  add(7, 0, {8, 0, 0, 1, 1, 0, 4});
  return table;
}

std::string AsFile(const v1::NodeTable& table) {
  return std::string("\x89KILN\r\n\0", 8) + table.SerializeAsString();
}

TEST(Wire, CanBeWrittenFromItsSpecification) {
  EXPECT_EQ(DigestOf(AsFile(HandWritten())),
            DigestOf("@T.prim_func\ndef f(i: T.int32): i * i; i * i"));
}

// As between a Kiln that has given each kind one more field, and one that has not.
TEST(Wire, ALastFieldThatIsZeroMayBeWrittenOrNot) {
  Store store;
  const std::string bytes = WriteWire(MustRead(store, Sampler("txt")));
  v1::NodeTable table;
  ASSERT_TRUE(table.ParseFromString(bytes.substr(8)));
  for (v1::TableNode& node : *table.mutable_nodes()) {
    EXPECT_TRUE(node.fields().empty() || *node.fields().rbegin() != 0);
    node.add_fields(0);
  }
  EXPECT_EQ(WriteWire(MustRead(store, AsFile(table))), bytes);
}

// It would print as a String, and so a lockfile would hold a script with another digest.
TEST(Wire, AWordStandsOnlyInACall) {
  Store store;
  const Node note = Annotation::Make(store, {.key = "note", .value = MakeWord(store, "x")});
  const Function function =
      Function::Make(store, {.name = "f", .annotations = {note}, .body = MakeSeq(store, {})});
  EXPECT_THAT(RefusalOf(WriteWire(function)), HasSubstr("Annotation.value cannot hold Word"));
}

TEST(Wire, AMistakeIsNamed) {
  using Table = v1::NodeTable;
  const std::pair<void (*)(Table&), std::string_view> cases[] = {
      {[](Table& t) { t.set_version(2); }, "its version is 2, and this Kiln reads 1; a newer Kiln"},
      {[](Table& t) { t.clear_nodes(); }, "no nodes"},
      {[](Table& t) { t.set_strings(2, "Cal"); }, "node 2 has the unknown kind 'Cal'; a newer"},
      {[](Table& t) { t.set_strings(3, "times"); },
       "node 2 has the unknown operator 'times'; a newer"},
      {[](Table& t) { t.set_strings(7, ""); }, "a function has no name"},
      {[](Table& t) { t.mutable_nodes(0)->set_type(9); }, "node 1 cites string 9, of 8"},
      {[](Table& t) { t.mutable_nodes(2)->set_fields(0, 3); }, "node 3 cites node 3"},
      {[](Table& t) { t.mutable_nodes(2)->add_fields(1); }, "node 3 has too many fields"},
      {[](Table& t) { t.mutable_nodes(2)->clear_fields(); }, "Evaluate.value cannot hold nothing"},
      {[](Table& t) { t.mutable_nodes(3)->set_fields(0, UINT64_MAX); }, "node 4 has too few"},
      {[](Table& t) { t.mutable_nodes(3)->set_fields(1, 1); }, "Seq.statements cannot hold Var"},
      {[](Table& t) { t.mutable_nodes()->RemoveLast(); }, "cannot hold Seq"},
  };
  for (const auto& [spoil, message] : cases) {
    Table table = HandWritten();
    spoil(table);
    EXPECT_THAT(RefusalOf(AsFile(table)), HasSubstr(message));
  }
}

}  // namespace
}  // namespace kiln
