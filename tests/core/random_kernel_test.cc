#include "tests/core/random_kernel.h"

#include "absl/strings/str_cat.h"
#include "core/formats/canonical.h"
#include "core/formats/printer.h"
#include "core/formats/protobuf/wire.h"
#include "core/formats/source.h"
#include "core/ir/traversal.h"
#include "tests/core/simulation.h"

namespace kiln::test {
namespace {

// Whole numbers stay exact unless a chain of products outgrows the mantissa.
constexpr double kTolerance = 1e-5;

// Few names, so that most of them clash.
Module Renamed(Module module) {
  size_t count = 0;
  return Rewrite(module, [&](Node node) {
    const std::string name = absl::StrCat("name", count++ % 5);
    const auto rename = [&](auto named) -> Node {
      auto fields = named.fields();
      fields.name = name;
      return named.With(fields);
    };
    if (node.Is<Var>()) return rename(Var(node));
    if (node.Is<Buffer>()) return rename(Buffer(node));
    return node.Is<Block>() ? rename(Block(node)) : node;
  });
}

// The compiler is given only the bytes that a digest hashes, so one digest means one result.
testing::AssertionResult HasOneDigestInEveryForm(Module module) {
  const std::string digest = Canonicalize(module).digest();
  const std::pair<const char*, std::string> forms[] = {{"printed", PrintScript(module)},
                                                       {"protobuf", WriteWire(module)},
                                                       {"renamed", PrintScript(Renamed(module))}};
  for (const auto& [form, source] : forms) {
    Store store;
    const ReadResult read = ReadSource(store, source);
    if (read.module && Canonicalize(read.module).digest() == digest) continue;
    return testing::AssertionFailure()
           << "the " << form << " form "
           << (read.module ? "differs"
                           : absl::StrCat("fails on line ", read.diagnostics[0].line, ": ",
                                          read.diagnostics[0].message))
           << "\n"
           << source;
  }
  return testing::AssertionSuccess();
}

// Every kernel meets the interpreter, opt=1 and opt=2; some, every pass and vector width too.
testing::AssertionResult Holds(const RandomKernel& random, uint32_t seed, double tolerance) {
  const Kernel kernel(random.script, random.symbols);
  const PassOptions options = {.target = AllTargets()[seed % 3],
                               .checked = static_cast<CheckedIndices>(seed / 3 % 3)};
  const Outcome expected = kernel.Interpret();
  testing::AssertionResult result = Same(kernel.RunCompiled(options), expected, tolerance);
  if (result)
    result =
        Same(kernel.RunCompiled({.target = HostTarget(), .schedule = false}), expected, tolerance);
  if (!result || seed % 16 == 0) {
    if (testing::AssertionResult closer = kernel.AgreesEverywhere(tolerance); !closer)
      result = closer;
  }
  if (result) result = HasOneDigestInEveryForm(kernel.module());
  return result << "\nseed " << seed << "\n" << random.script;
}

TEST(RandomKernels, ChainsOfStagesHaveOneResultAndOneDigest) {
  for (const uint32_t seed : Seeds(150))
    EXPECT_TRUE(Holds(MakeRandomKernel(seed, 3000), seed, kTolerance));
}

TEST(RandomKernels, ProgramsHaveOneResultAndOneDigest) {
  for (const uint32_t seed : Seeds(250)) EXPECT_TRUE(Holds(MakeRandomProgram(seed), seed, 0));
}

// Mostly as `sim` is used, and now and then without the schedule or with fewer checks.
testing::AssertionResult HoldsOnSim(const RandomKernel& random, uint32_t seed, double tolerance) {
  const Kernel kernel(random.script, random.symbols);
  const v1::Options options = OptionsWith(
      seed % 8 == 7 ? 1 : 2, seed % 3 == 0 ? v1::BOUNDS_CHECK_NONE : v1::BOUNDS_CHECK_ALL);
  return Simulation(random.script, options).Gives(kernel, kernel.Interpret(), tolerance)
         << "\nseed " << seed << "\n"
         << random.script;
}

// Some are large enough for teams of several warps.
TEST(RandomKernels, ChainsOfStagesHaveTheSameResultOnSim) {
  for (const uint32_t seed : Seeds(24)) {
    EXPECT_TRUE(
        HoldsOnSim(MakeRandomKernel(seed, seed % 5 == 4 ? 100'000 : 3000), seed, kTolerance));
  }
}

TEST(RandomKernels, ProgramsHaveTheSameResultOnSim) {
  for (const uint32_t seed : Seeds(24)) EXPECT_TRUE(HoldsOnSim(MakeRandomProgram(seed), seed, 0));
}

TEST(RandomKernels, ProgramsUseEachConstructOften) {
  constexpr int kPrograms = 100;
  std::map<Kind, int> uses;
  int vectors = 0;
  for (uint32_t seed = 0; seed < kPrograms; ++seed) {
    const RandomKernel random = MakeRandomProgram(seed);
    const Kernel kernel(random.script, random.symbols);
    for (const Kind kind : {Kind::kAddress, Kind::kInvoke, Kind::kView, Kind::kMatch, Kind::kWhile,
                            Kind::kJump, Kind::kReturn, Kind::kBlock}) {
      uses[kind] += kernel.function().Contains(kind);
    }
    vectors += kernel.function().has_vector();
  }
  for (const auto& [kind, count] : uses) EXPECT_GE(count, kPrograms / 10) << Info(kind).name;
  EXPECT_GE(vectors, kPrograms / 2);
}

// Sizes at which blocks, strips and threads come into play, and the interpreter is too slow.
TEST(RandomKernels, LargeOnesAgreeWithTheLoopsAsWritten) {
  for (const uint32_t seed : Seeds(40)) {
    const RandomKernel random = MakeRandomKernel(seed, 2'000'000);
    const Kernel kernel(random.script, random.symbols);
    ASSERT_TRUE(kernel.CompilesTo(kernel.RunCompiled({.target = HostTarget(), .schedule = false}),
                                  kTolerance))
        << "seed " << seed << "\n"
        << random.script;
  }
}

TEST(RandomKernels, LargeOnesAgreeWithTheCpuOnSim) {
  for (const uint32_t seed : Seeds(10)) {
    const RandomKernel random = MakeRandomKernel(seed, 1'000'000);
    const Kernel kernel(random.script, random.symbols);
    const Outcome expected = kernel.RunCompiled({.target = HostTarget(), .schedule = false});
    EXPECT_TRUE(Simulation(random.script).Gives(kernel, expected, kTolerance))
        << "seed " << seed << "\n"
        << random.script;
  }
}

}  // namespace
}  // namespace kiln::test
