#include "core/formats/graph/weights.h"

#include <string>

#include "core/formats/compare.h"
#include "core/formats/protobuf/wire.h"
#include "core/formats/sketch.h"
#include "core/ir/builder.h"
#include "core/ir/traversal.h"
#include "tests/formats/program_helpers.h"

namespace kiln {
namespace {

using std::string_literals::operator""s;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

std::string Returning(std::string_view value) { return Program(absl::StrCat("return ", value)); }

std::string Citing(std::string_view bytes) {
  return Returning(absl::StrCat("R.call_pure_packed('kiln.weight', R.str('", Sha256(bytes),
                                "'), ty_args=R.Tensor((2,), 'int8'))"));
}

// As protobuf: a program that returns this weight.
std::string WireOf(Weight weight) {
  Store& store = weight.store();
  const Stmt yield = Yield::Make(store, {.value = MakeStorage(weight.buffer())});
  return WriteWire(
      Function::Make(store, {.name = "main", .body = MakeSeq(store, {weight, yield})}));
}

TEST(Weights, ConstantsHaveNumPysBytes) {
  for (const auto& [constant, bytes] : {
           std::pair("R.const(1)", "\1\0\0\0"s),
           {"R.const(-2.0)", "\0\0\0\xC0"s},
           {"R.const([True, False])", "\1\0"s},
           {"R.const([[1, 2], [3, -4]], 'int8')", "\1\2\3\xFC"s},
           {"R.const(2**64 - 1, 'uint64')", std::string(8, '\xFF')},
           {"R.const([-0.0, '-inf', 0.1], 'float16')", "\0\x80\0\xFC\x66\x2E"s},
           {"R.const(float('nan'), 'bfloat16')", "\xC0\x7F"s},
           {"R.const(1, 'float8_e4m3fn')", "8"s},
           {"R.const([], 'float64')", ""s},
       }) {
    Store store;
    EXPECT_THAT(Canonicalize(MustRead(store, Returning(constant))).weights(),
                ElementsAre(Pair(Sha256(bytes), bytes)))
        << constant;
    ExpectPrintsFaithfully(Returning(constant));
  }
}

TEST(Weights, StayOutOfTheCanonicalForm) {
  Store store;
  const v1::CanonicalModule held =
      Canonicalize(MustRead(store, Returning("R.const([1, 2], 'int8')")));
  const v1::CanonicalModule cited = Canonicalize(MustRead(store, Citing("\3\4")));
  EXPECT_EQ(held.digest(), cited.digest());
  EXPECT_THAT(cited.weights(), IsEmpty());

  const v1::CanonicalFunction& main = held.functions(0);
  ASSERT_EQ(main.names().weights_size(), 1);
  const Function named = *LoadCanonical(store, main.ir(), &main.names());
  const Weight weight = Collect<Weight>(named).at(0);
  EXPECT_EQ(main.names().weights().at(weight.origin()), Sha256("\1\2"));
  EXPECT_EQ(weight.hash(), Sha256("\1\2"));
  EXPECT_EQ(Sketch(named), Sketch(*LoadCanonical(store, main.ir())));

  const v1::CanonicalModule printed = Canonicalize(MustRead(store, PrintScript(named)));
  EXPECT_EQ(printed.digest(), held.digest());
  EXPECT_THAT(printed.functions(0).names().weights(),
              ElementsAre(Pair(weight.origin(), Sha256("\1\2"))));
}

TEST(Weights, ADifferenceInThemAloneIsReported) {
  Store store;
  const Module module = MustRead(store, Returning("R.const([1, 2], 'int8')"));
  EXPECT_FALSE(FindDifference(module, MustRead(store, Citing("\1\2"))));
  const std::optional<Difference> difference =
      FindDifference(module, MustRead(store, Citing("\3\4")));
  ASSERT_TRUE(difference);
  EXPECT_THAT(difference->path, EndsWith(".hash"));
  EXPECT_EQ(difference->b.line, kFirstLine);
  EXPECT_THAT(difference->b.text, HasSubstr(Sha256("\3\4")));
}

TEST(Weights, AnyBytesSurvivePrintingAndProtobuf) {
  std::string bytes;
  for (int i = 0; i < 512; ++i) bytes += static_cast<char>(i * 37);
  for (const TypeInfo& info : std::span(kTypes).subspan(1)) {
    for (const int count : {2, 32}) {
      Store store;
      const std::string_view data = std::string_view(bytes).substr(0, 2 * count * Bytes(info.type));
      ExpectPrintsFaithfully(
          WireOf(HoldWeight(store, info.type, {MakeInt(store, 2), MakeInt(store, count)}, data)));
    }
  }
}

TEST(Weights, ProtobufCannotMisnameThem) {
  Store store;
  const Weight weight = HoldWeight(store, Type::kInt8, {MakeInt(store, 2)}, "\1\2");
  const auto refusal = [&](std::string_view hash, std::string_view data) {
    return RefusalOf(WireOf(weight.With({hash, data, weight.buffer()})));
  };
  EXPECT_EQ(refusal(weight.hash(), ""), "accepted");
  EXPECT_THAT(refusal(weight.hash(), "\3\4"), HasSubstr("not the SHA-256 of its bytes"));
  EXPECT_THAT(refusal("../x", ""), HasSubstr("not the SHA-256 of its bytes"));
  EXPECT_THAT(refusal(Sha256("\1"), "\1"), HasSubstr("needs 2 bytes, not 1"));
}

}  // namespace
}  // namespace kiln
