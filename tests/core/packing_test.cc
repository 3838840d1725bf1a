// Programs give the same results with their weights in panels, and get the kernels that pay.
#include <gmock/gmock.h>

#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "base/host_cpu.h"
#include "core/codegen/cpu/backend.h"
#include "tests/core/program_harness.h"

namespace kiln::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

Model OneLayer(std::string_view rows, int64_t depth, int64_t columns) {
  Model model;
  const std::string x = model.Input({absl::StrCat(rows, ", ", depth)});
  Dense(model, x, model.Weight({absl::StrCat(depth, ", ", columns)}), rows, depth, columns);
  return model;
}

// A product of random form, with a weight that is large enough to pack.
Model RandomProduct(std::mt19937& random) {
  const auto pick = [&](std::initializer_list<std::string> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const int64_t columns = 80 + static_cast<int64_t>(random() % 60);
  const int64_t depth = random() % 4 == 0 ? 2100 : 103 + static_cast<int64_t>(random() % 40);
  const std::string rows = pick({"n", "n", "n", "1", "2", "3", "8", "31"});
  const std::string dtype = pick({"float32", "float32", "float16", "bfloat16", "int8"});
  const std::string batch = pick({"1", "2"});
  const std::map<std::string, std::string> extents = {
      {"b", batch}, {"i", rows}, {"j", absl::StrCat(columns)}, {"k", absl::StrCat(depth)}};
  const auto shape = [&](const std::string& axes) { return absl::StrReplaceAll(axes, extents); };
  const std::string x = pick({"b, i, k", "b, i, k", "b, k, i"});
  const std::string w = pick({"k, j", "j, k", "b, k, j", "k, b, j"});
  const std::string y = pick({"b, i, j", "b, i, j", "i, b, j"});
  const std::string a = absl::Substitute(pick({"A[$0]", "A[$0]", "(A[$0] + 1.0)"}), x);
  const std::string b =
      absl::Substitute(pick({"T.Cast('float32', B[$0])", "T.Cast('float32', B[$0])",
                             "(T.Cast('float32', B[$0]) * C[j])"}),
                       w);
  Model model;
  model.Call(
      "product",
      {model.Input({shape(x)}), model.Weight({shape(w), dtype}), model.Weight({shape("j")})},
      {shape(y)},
      Sum(y, shape(y), "k", shape("k"), absl::Substitute(pick({"$0 * $1", "$1 * $0"}), a, b)));
  return model;
}

Model RandomConvolution(std::mt19937& random) {
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  const int window = between(2, 4), stride = between(1, 2), height = between(1, 7),
            width = between(3, 9);
  const int groups = between(1, 2), filters = groups == 1 ? between(80, 100) : 64;
  const int channels = 140 / (window * window) + between(1, 5);
  const std::map<std::string, std::string> extents = {
      {"b", "n"},
      {"o", absl::StrCat(groups * filters)},
      {"c", absl::StrCat(channels)},
      {"C", absl::StrCat(groups * channels)},
      {"h", absl::StrCat(height)},
      {"w", absl::StrCat(width)},
      {"H", absl::StrCat((height - 1) * stride + window)},
      {"W", absl::StrCat((width - 1) * stride + window)},
      {"r", absl::StrCat(window)},
      {"s", absl::StrCat(window)}};
  const auto shape = [&](std::string_view axes) { return absl::StrReplaceAll(axes, extents); };
  const bool channels_last = groups == 1 && between(0, 1) == 0;
  const std::string x = channels_last ? "b, H, W, C" : "b, C, H, W";
  const std::string w = channels_last ? "r, s, c, o" : "o, c, r, s";
  const std::string y = channels_last ? "b, h, w, o" : "b, o, h, w";
  const std::string element =
      absl::StrReplaceAll(x, {{"C", absl::StrCat("o // ", filters, " * ", channels, " + c")},
                              {"H", absl::StrCat("h * ", stride, " + r")},
                              {"W", absl::StrCat("w * ", stride, " + s")}});
  const std::string steps = channels_last ? "r, s, c" : "c, r, s";
  Model model;
  model.Call("convolution", {model.Input({shape(x)}), model.Weight({shape(w)})}, {shape(y)},
             Sum(y, shape(y), steps, shape(steps), absl::Substitute("A[$0] * B[$1]", element, w)));
  return model;
}

void ExpectPackedAlike(absl::FunctionRef<Model(std::mt19937&)> make, uint32_t seeds,
                       const std::vector<int64_t>& sizes) {
  for (uint32_t seed = 0; seed < seeds; ++seed) {
    std::mt19937 random(seed);
    const Model model = make(random);
    SCOPED_TRACE(absl::StrCat("seed ", seed, "\n", model.Script()));
    Program program(model, {AllTargets()[seed % 3]});
    ASSERT_EQ(program.Names().back(), "_packed");
    EXPECT_THAT(program.LastLowered(), Not(HasSubstr("packed_b")));
    EXPECT_TRUE(program.Agrees({sizes[seed / 3 % sizes.size()]}));
  }
}

TEST(Packing, RandomProductsKeepTheirResults) {
  ExpectPackedAlike(RandomProduct, 30, {1, 7, 2, 26, 0});
}

TEST(Packing, RandomConvolutionsKeepTheirResults) {
  ExpectPackedAlike(RandomConvolution, 12, {1, 3});
}

TEST(Packing, TheInterpreterAgrees) {
  Program program(OneLayer("n", 100, 90), {HostTarget()});
  EXPECT_THAT(program.Names(), ElementsAre("_pack", "_packed"));
  EXPECT_TRUE(program.Agrees({2}, /*interpreted=*/true));
}

TEST(Packing, BothFactorsAreReadInPlaceForAnyNumberOfRows) {
  Program program(OneLayer("n", 100, 90), {HostTarget()});
  EXPECT_THAT(program.LastLowered(),
              AllOf(HasSubstr("prefetch"), Not(HasSubstr("packed_a")), Not(HasSubstr("packed_b"))));
  EXPECT_TRUE(program.Agrees({1, 3, 8, 300}));
}

TEST(Packing, LayersShareKernelsAndCallsSharePanels) {
  Model model;
  const std::string first = model.Weight({"144, 144"}), second = model.Weight({"144, 144"});
  std::string x = model.Input({"n, 144"});
  for (const std::string& weight : {first, second, first})
    x = Dense(model, x, weight, "n", 144, 144);
  const Program program(model, {HostTarget()});
  ASSERT_THAT(program.Names(), ElementsAre("_pack", "_packed", "_pack", "_packed", "_packed"));
  const std::vector<KernelCall> calls = program.Calls();
  EXPECT_EQ(calls[0].callee(), calls[2].callee());
  EXPECT_EQ(calls[1].callee(), calls[3].callee());
  EXPECT_EQ(calls[1].args()[1], calls[4].args()[1]);
}

TEST(Packing, AWeightThatIsAlsoReadOtherwiseStays) {
  Model model;
  const std::string table = model.Weight({"96, 96"});
  const std::string x = model.Call("embed", {model.Input({"n, 96"}), table}, {"n, 96"},
                                   "for i, j in T.grid(n, 96):\n  Y[i, j] = A[i, j] + B[i, j]");
  Dense(model, x, table, "n", 96, 96);
  Program program(model, {HostTarget()});
  EXPECT_THAT(program.Names(), ElementsAre("embed", "_pack", "_packed"));
  EXPECT_TRUE(program.Agrees({5}));
}

TEST(Packing, AQuantisedWeightIsNeverExpanded) {
  Model model;
  const std::string wide = model.Call(
      "dequantize", {model.Weight({"90, 16", "uint32"}), model.Weight({"90, 4"})}, {"90, 128"},
      "for j, k in T.grid(90, 128):\n  Y[j, k] = T.Cast('float32', (A[j, k // 8] >> "
      "T.Cast('uint32', k % 8 * 4)) & T.uint32(15)) * B[j, k // 32]");
  const std::string turned = model.Call("transpose", {wide}, {"128, 90"},
                                        "for k, j in T.grid(128, 90):\n  Y[k, j] = A[j, k]");
  Dense(model, model.Input({"n, 128"}), turned, "n", 128, 90);
  for (const CpuTarget& target : AllTargets()) {
    Program program(model, {target});
    ASSERT_THAT(program.Names(), ElementsAre("_pack", "_pack", "_packed"));
    EXPECT_EQ(program.Calls()[0].results()[0].type(), Type::kUInt32);
    EXPECT_TRUE(program.Agrees({1, 9}));
  }
}

TEST(Packing, TheCallsThatWidenAWeightKeepTheirOrder) {
  Model model;
  const std::string scales = model.Call("scales", {model.Weight({"128"})}, {"128"},
                                        "for k in range(128):\n  Y[k] = A[k] + 1.0");
  const std::string zeros = model.Call("zeros", {model.Reshape(scales, "1, 128")}, {"128"},
                                       "for k in range(128):\n  Y[k] = A[0, k] * 2.0");
  const std::string scaled = model.Call(
      "widen", {model.Weight({"128, 90", "int8"}), zeros, scales}, {"128, 90"},
      "for k, j in T.grid(128, 90):\n  Y[k, j] = (T.Cast('float32', A[k, j]) - B[k]) * C[k]");
  Dense(model, model.Input({"n, 128"}), scaled, "n", 128, 90);
  Program program(model, {HostTarget()});
  EXPECT_THAT(program.Names(), ElementsAre("_pack", "_packed"));
  EXPECT_TRUE(program.Agrees({2}));
}

TEST(Packing, NarrowWeightsLieInWordsForDotProducts) {
  const bool runs_here = HostCpu(false) == "x86-64-v4+vnni+bf16";
  for (const auto& [dtype, wide, weight] :
       {std::tuple("int8", "int32", "j, k"), std::tuple("bfloat16", "float32", "k, j")}) {
    Model model;
    const std::string shape = absl::StrReplaceAll(weight, {{"j", "96"}, {"k", "88"}});
    model.Call("dense", {model.Input({"n, 88", dtype}), model.Weight({shape, dtype})},
               {"n, 96", wide},
               absl::Substitute("for i, j in T.grid(n, 96):\n  Y[i, j] = 0\n  for k in range(88):\n"
                                "    Y[i, j] += T.Cast('$0', A[i, k]) * T.Cast('$0', B[$1])",
                                wide, weight));
    Program program(model, {*DescribeCpu("x86-64-v4+vnni+bf16")});
    ASSERT_THAT(program.Names(), ElementsAre("_pack", "_packed"));
    EXPECT_THAT(program.LastLowered(), AllOf(HasSubstr("dot_b"), Not(HasSubstr("packed_b"))));
    EXPECT_TRUE(program.Agrees({0, 1, 11}, /*interpreted=*/!runs_here));
  }
}

TEST(Packing, AWindowsChannelsLieInWords) {
  Model model;
  model.Call(
      "convolution", {model.Input({"n, 6, 32", "uint8"}), model.Weight({"96, 32, 3", "int8"})},
      {"n, 4, 96", "int32"},
      "for b, x, o in T.grid(n, 4, 96):\n  Y[b, x, o] = 0\n  for r, c in T.grid(3, 32):\n"
      "    Y[b, x, o] += (T.Cast('int32', A[b, x + r, c]) - 3) * T.Cast('int32', B[o, c, r])");
  Program program(model, {*DescribeCpu("x86-64-v4+vnni+bf16")});
  ASSERT_THAT(program.Names(), ElementsAre("_pack", "_packed"));
  EXPECT_THAT(program.LastLowered(), AllOf(HasSubstr("dot_bytes"), Not(HasSubstr("packed_b"))));
  EXPECT_TRUE(program.Agrees({3}, /*interpreted=*/HostCpu(false) != "x86-64-v4+vnni+bf16"));
}

TEST(Packing, LeavesAloneWhatWouldNotGain) {
  const Model large = OneLayer("n", 100, 90);
  EXPECT_THAT(Program(large, {.target = HostTarget(), .schedule = false}).Names(),
              ElementsAre("dense"));
  EXPECT_THAT(Program(large, {.gpu = {.architecture = "sm_90a"}}).Names(), ElementsAre("dense"));
  EXPECT_THAT(Program(OneLayer("n", 16, 32), {HostTarget()}).Names(), ElementsAre("dense"));
  Model varying;
  Dense(varying, varying.Input({"n, 100"}), varying.Input({"100, 90"}), "n", 100, 90);
  EXPECT_THAT(Program(varying, {HostTarget()}).Names(), ElementsAre("dense"));
}

}  // namespace
}  // namespace kiln::test
