#include "core/formats/common/spellings.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/ir/type.h"

namespace kiln {
namespace {

constexpr size_t kMaxWordBytes = 48;

// The insertions, deletions, replacements and swaps of neighbours that make one of the other. Case
// is free.
size_t EditDistance(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) {
    return absl::ascii_tolower(a[i - 1]) == absl::ascii_tolower(b[j - 1]);
  };
  std::array<size_t, kMaxWordBytes + 1> older{}, old{}, row{};
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older = old;
    old = row;
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + !same(i, j)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row[b.size()];
}

}  // namespace

void Suggestion::Consider(std::string_view known) {
  const auto [shorter, longer] = std::minmax({known.size(), unknown_.size()});
  if (known == unknown_ || longer > kMaxWordBytes) return;
  // A third of a word may be wrong, or any amount of its end, as in "maximum" for "max".
  const bool is_stem = shorter >= 3 && known.substr(0, shorter) == unknown_.substr(0, shorter);
  const size_t allowed = std::min(distance_, is_stem ? longer : (unknown_.size() + 1) / 3);
  if (longer - shorter > allowed) return;
  const size_t distance = EditDistance(unknown_, known);
  if (distance > allowed) return;
  // Of two that are as near, the one that starts alike.
  const auto rank = [&](std::string_view word) {
    return std::pair(word.substr(0, 1) != unknown_.substr(0, 1), word);
  };
  if (distance < distance_ || rank(known) < rank(best_)) best_ = known;
  distance_ = distance;
}

std::string Suggestion::Text() const {
  return best_.empty() ? "" : absl::StrCat("; did you mean '", best_, "'?");
}

bool LaunchesThreads(std::string_view key) {
  return key == "thread_extent" || key == "virtual_thread";
}

std::string WhyNotAType(std::string_view name) {
  constexpr std::string_view kRare[] = {
      "int4",          "uint4",       "float4_e2m1fn",   "float6_e2m3fn",      "float6_e3m2fn",
      "float8_e3m4",   "float8_e4m3", "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz",
      "float8_e8m0fnu"};
  if (std::ranges::count(kRare, name.substr(0, name.find('x'))) != 0) {
    return absl::StrCat("Kiln does not support the dtype '", name, "': keep its bits in a uint8");
  }
  Suggestion suggestion(name);
  std::string all;
  for (const TypeInfo& info : std::span(kTypes).subspan(1)) {
    suggestion.Consider(info.name);
    absl::StrAppend(&all, info.name, ", ");
  }
  return absl::StrCat("unknown dtype '", name, "' (Kiln has ", all, "and vectors of up to ",
                      kMaxLanes, " lanes)", suggestion.Text());
}

}  // namespace kiln
