// Each reader gets many slightly wrong sources. It may accept or refuse them, but what it
// accepts must survive every round trip, and equal the original just when its digest does.
#include "absl/log/globals.h"
#include "core/formats/compare.h"
#include "core/formats/protobuf/wire.h"
#include "tests/formats/helpers.h"
#include "tests/fuzz/mutators.h"

namespace kiln {
namespace {

constexpr int kRounds = 600;
constexpr std::string_view kScripts[] = {"sampler.txt", "memory.txt",    "extensions.txt",
                                         "tiles.txt",   "pipelines.txt", "program.txt",
                                         "mesh.txt"};

void ExpectSurvives(const std::string& original, Mutator mutate) {
  Store first_store;
  const Module first = MustRead(first_store, original);
  const std::string digest = Canonicalize(first).digest();
  Random random(1);
  int accepted = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::string source = original;
    for (size_t edits = 1 + random() % 2; edits > 0; --edits) mutate(source, random);
    ASSERT_EQ(FindFault(source), "");
    Store store;
    const Module module = ReadSource(store, source).module;
    if (!module) continue;
    ++accepted;
    ASSERT_EQ(FindDifference(first, module).has_value(), Canonicalize(module).digest() != digest)
        << PrintScript(module);
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kRounds);
}

TEST(Mutation, Script) {
  for (const std::string_view name : kScripts) {
    ExpectSurvives(DataFile(name), ChangeBytes);
    ExpectSurvives(DataFile(name), ChangeWord);
  }
}

TEST(Mutation, Json) {
  for (const std::string_view name :
       {"sampler.json", "memory.json", "memory_025.json", "tiles.json", "program.json",
        "program_025.json", "mesh.json"}) {
    ExpectSurvives(DataFile(name), ChangeBytes);
    ExpectSurvives(DataFile(name), ChangeWord);
  }
}

TEST(Mutation, Wire) {
  // Protobuf logs each string that is not UTF-8.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  for (const std::string_view name : kScripts) {
    Store store;
    const std::string bytes = WriteWire(MustRead(store, DataFile(name)));
    ExpectSurvives(bytes, ChangeBytes);
    ExpectSurvives(bytes, ChangeField);
  }
}

}  // namespace
}  // namespace kiln
