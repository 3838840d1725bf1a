#include "server/daemon/modules/refusals.h"

#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/runtime/signature.h"

namespace kiln::server {
namespace {

constexpr int kMostReported = 100;

}  // namespace

void Refusals::Add(const google::protobuf::RepeatedPtrField<v1::Refusal>& refusals,
                   const v1::NameTable& names) {
  for (const v1::Refusal& refusal : refusals) {
    const uint32_t line = runtime::LineOf(names, refusal.node());
    found_.emplace(line, line != 0 ? refusal.message()
                                   : absl::StrCat("in function '", names.function(),
                                                  "': ", refusal.message()));
  }
}

Diagnostics Refusals::ToDiagnostics() const {
  Diagnostics diagnostics;
  for (const auto& [line, message] : found_ | std::views::take(kMostReported)) {
    v1::Diagnostic& diagnostic = *diagnostics.Add();
    diagnostic.set_line(line);
    diagnostic.set_message(message);
  }
  return diagnostics;
}

absl::Status MistakesError(const Diagnostics& diagnostics) {
  const auto append = [](std::string* out, const v1::Diagnostic& one) {
    if (one.line() > 0) absl::StrAppend(out, "line ", one.line(), one.column() > 0 ? ", " : ": ");
    if (one.column() > 0) absl::StrAppend(out, "column ", one.column(), ": ");
    absl::StrAppend(out, one.message());
    if (!one.code().empty()) absl::StrAppend(out, " [", one.code(), "]");
  };
  return absl::InvalidArgumentError(absl::StrJoin(diagnostics, "\n", append));
}

}  // namespace kiln::server
