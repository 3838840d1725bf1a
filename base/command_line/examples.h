#pragma once

#include <initializer_list>
#include <string_view>

#include "CLI/CLI.hpp"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace kiln {

// Whole lines for a shell. tests/e2e/cli/test_help.py runs each.
using Examples = std::initializer_list<std::string_view>;

// Ends a command's help with its examples, and then with `notes`.
inline void SetExamples(CLI::App& command, Examples examples, std::string_view notes = "") {
  command.get_formatter()->enable_footer_formatting(false);
  command.footer(absl::StrCat("EXAMPLES:\n  ", absl::StrJoin(examples, "\n  "),
                              notes.empty() ? "" : "\n\n", notes));
}

}  // namespace kiln
