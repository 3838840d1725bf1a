// Each reader gets thousands of slightly wrong sources. It may accept or refuse them, but what it
// accepts must survive every round trip.
#include <random>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/log/globals.h"
#include "absl/strings/ascii.h"
#include "core/formats/wire.h"
#include "kiln/v1/ir.pb.h"
#include "tests/formats/helpers.h"

namespace kiln {
namespace {

using Random = std::mt19937;
constexpr int kRounds = 4000;

void ExpectSound(Module module) {
  const v1::CanonicalFunction function = Canonicalize(module).functions(0);
  Store store;
  EXPECT_EQ(LoadCanonical(store, function.ir()).status(), absl::OkStatus());
  for (const std::string& again : {PrintScript(module), WriteWire(module)}) {
    EXPECT_EQ(Canonicalize(MustRead(store, again)).functions(0).digest(), function.digest())
        << PrintScript(module);
  }
}

void ExpectSurvives(const std::string& original,
                    absl::FunctionRef<void(std::string&, Random&)> mutate) {
  Random random(1);
  int accepted = 0;
  for (int round = 0; round < kRounds && !testing::Test::HasFailure(); ++round) {
    std::string source = original;
    for (size_t edits = 1 + random() % 2; edits > 0; --edits) mutate(source, random);
    Store store;
    const ReadResult result = ReadSource(store, source);
    ASSERT_EQ(static_cast<bool>(result.module), result.diagnostics.empty());
    if (result.module) {
      ++accepted;
      ExpectSound(result.module);
      continue;
    }
    // Protobuf refuses to parse a string that is not UTF-8.
    v1::Diagnostic sent;
    sent.set_message(result.diagnostics[0].message + result.diagnostics[0].source_line);
    EXPECT_TRUE(v1::Diagnostic().ParseFromString(sent.SerializeAsString())) << source;
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kRounds);
}

void ChangeBytes(std::string& source, Random& random) {
  const size_t at = random() % source.size(), removed = random() % 3, added = random() % 2;
  source.replace(at, removed, added, static_cast<char>(random()));
}

// The start and length of a run of letters and digits, or else of one character.
std::pair<size_t, size_t> WordAt(std::string_view text, size_t at) {
  size_t end = at + 1;
  if (absl::ascii_isalnum(text[at])) {
    while (at > 0 && absl::ascii_isalnum(text[at - 1])) --at;
    while (end < text.size() && absl::ascii_isalnum(text[end])) ++end;
  }
  return {at, end - at};
}

// Puts one word in the place of another, a number for a number, so that more is left to parse.
void ChangeWord(std::string& source, Random& random) {
  const auto [at, length] = WordAt(source, random() % source.size());
  size_t from = 0;
  do from = random() % source.size();
  while (absl::ascii_isdigit(source[from]) != absl::ascii_isdigit(source[at]) ||
         absl::ascii_isalpha(source[from]) != absl::ascii_isalpha(source[at]));
  const auto [start, size] = WordAt(source, from);
  source.replace(at, length, source.substr(start, size));
}

void ChangeField(std::string& source, Random& random) {
  constexpr size_t kMagicSize = 8;
  v1::NodeTable table;
  ASSERT_TRUE(table.ParseFromString(source.substr(kMagicSize)));
  const size_t index = random() % table.nodes_size();
  v1::TableNode& node = *table.mutable_nodes(index);
  if (random() % 8 == 0) {
    node.set_type(random() % table.strings_size());
  } else {
    const size_t field = random() % node.fields_size();
    node.set_fields(field, random() % (index + 1));
  }
  source = source.substr(0, kMagicSize) + table.SerializeAsString();
}

TEST(Mutation, Script) {
  ExpectSurvives(Sampler("txt"), ChangeBytes);
  ExpectSurvives(Sampler("txt"), ChangeWord);
}

TEST(Mutation, Json) {
  ExpectSurvives(Sampler("json"), ChangeBytes);
  ExpectSurvives(Sampler("json"), ChangeWord);
}

TEST(Mutation, Wire) {
  // Protobuf logs each string that is not UTF-8.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  Store store;
  const std::string bytes = WriteWire(MustRead(store, Sampler("txt")));
  ExpectSurvives(bytes, ChangeBytes);
  ExpectSurvives(bytes, ChangeField);
}

}  // namespace
}  // namespace kiln
