#include "client/cli/assignments.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace kiln::client {

absl::StatusOr<Assignments> ParseAssignments(const std::vector<std::string>& words,
                                             std::string_view form) {
  Assignments assignments;
  for (const std::string& word : words) {
    const std::pair<std::string, std::string> sides = absl::StrSplit(word, absl::MaxSplits('=', 1));
    if (sides.first.empty() || sides.second.empty()) {
      return absl::InvalidArgumentError(absl::StrCat("expected ", form, ", got '", word, "'"));
    }
    if (!assignments.insert(sides).second) {
      return absl::InvalidArgumentError("the command line gives '" + sides.first + "' twice");
    }
  }
  return assignments;
}

}  // namespace kiln::client
