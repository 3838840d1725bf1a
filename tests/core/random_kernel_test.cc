// KILN_SEEDS="FIRST COUNT" runs other or more seeds.
#include "tests/core/random_kernel.h"

#include <cstdlib>
#include <ranges>
#include <sstream>

#include "tests/core/harness.h"

namespace kiln::test {
namespace {

// Whole numbers stay exact unless a chain of products outgrows the mantissa.
constexpr double kTolerance = 1e-5;

auto Seeds(uint32_t count) {
  uint32_t first = 0;
  if (const char* chosen = std::getenv("KILN_SEEDS")) std::istringstream(chosen) >> first >> count;
  return std::views::iota(first, first + count);
}

TEST(RandomKernels, EveryPassAndTargetAgreesWithTheInterpreter) {
  for (const uint32_t seed : Seeds(120)) {
    const RandomKernel random = MakeRandomKernel(seed, 3000);
    ASSERT_TRUE(Kernel(random.script, random.symbols).AgreesEverywhere(kTolerance))
        << "seed " << seed << "\n"
        << random.script;
  }
}

// Sizes at which blocks, strips and threads come into play, and the interpreter is too slow.
TEST(RandomKernels, LargeOnesAgreeWithTheLoopsAsWritten) {
  for (const uint32_t seed : Seeds(40)) {
    const RandomKernel random = MakeRandomKernel(seed, 2'000'000);
    const Kernel kernel(random.script, random.symbols);
    ASSERT_TRUE(kernel.CompilesTo(kernel.RunCompiled({HostTarget(), false}), kTolerance))
        << "seed " << seed << "\n"
        << random.script;
  }
}

}  // namespace
}  // namespace kiln::test
