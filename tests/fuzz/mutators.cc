#include "tests/fuzz/mutators.h"

#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "kiln/v1/ir.pb.h"

namespace kiln {
namespace {

// The start and length of a run of letters and digits, or else of one character.
std::pair<size_t, size_t> WordAt(std::string_view text, size_t at) {
  size_t end = at + 1;
  if (absl::ascii_isalnum(text[at])) {
    while (at > 0 && absl::ascii_isalnum(text[at - 1])) --at;
    while (end < text.size() && absl::ascii_isalnum(text[end])) ++end;
  }
  return {at, end - at};
}

}  // namespace

void ChangeBytes(std::string& source, Random& random) {
  const size_t at = random() % (source.size() + 1), removed = random() % 3, added = random() % 2;
  source.replace(at, removed, added, static_cast<char>(random()));
}

void ChangeWord(std::string& source, Random& random) {
  if (source.empty()) return;
  const auto [at, length] = WordAt(source, random() % source.size());
  size_t from = 0;
  do from = random() % source.size();
  while (absl::ascii_isdigit(source[from]) != absl::ascii_isdigit(source[at]) ||
         absl::ascii_isalpha(source[from]) != absl::ascii_isalpha(source[at]));
  const auto [start, size] = WordAt(source, from);
  source.replace(at, length, source.substr(start, size));
}

void ChangeField(std::string& source, Random& random) {
  v1::NodeTable table;
  if (source.size() < kMagicSize || !table.ParseFromString(source.substr(kMagicSize))) return;
  if (table.nodes().empty()) return;
  const size_t index = random() % table.nodes_size();
  v1::TableNode& node = *table.mutable_nodes(index);
  if (node.fields().empty() || random() % 8 == 0) {
    node.set_type(random() % (table.strings_size() + 1));
  } else {
    const size_t field = random() % node.fields_size();
    node.set_fields(field, random() % (index + 1));
  }
  source = source.substr(0, kMagicSize) + table.SerializeAsString();
}

}  // namespace kiln
