// Collects the mistakes in a script.
//
// The stages of the reader do not unwind at a mistake. They report it, and go on with a harmless
// stand-in until they next ask `failed()`. What follows a first mistake is not reported.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/formats/diagnostics.h"

namespace kiln::script {

class Reporter {
 public:
  explicit Reporter(std::string_view script) : script_(script) {}

  // Out of line, to keep the frames of recursive callers small.
  [[gnu::cold, gnu::noinline]] void Report(Location location, const auto&... words) {
    if (!failed()) diagnostics_.push_back(Diagnose(script_, location, absl::StrCat(words...)));
  }

  bool failed() const { return !diagnostics_.empty(); }
  std::vector<Diagnostic> Take() && { return std::move(diagnostics_); }

 private:
  std::string_view script_;
  std::vector<Diagnostic> diagnostics_;
};

}  // namespace kiln::script
