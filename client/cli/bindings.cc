#include "client/cli/bindings.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/files.h"
#include "client/cpp/status_macros.h"

namespace kiln::client {
namespace {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

std::optional<Argument> ParseNumber(std::string_view text) {
  if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return integer;
  if (uint64_t natural = 0; absl::SimpleAtoi(text, &natural)) return natural;
  if (double real = 0; absl::SimpleAtod(text, &real)) return real;
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "true" || word == "false") return int64_t{word == "true"};
  return std::nullopt;
}

bool HasParameter(const Kernel& kernel, std::string_view name) {
  return std::ranges::count(kernel.parameters(), name, &Parameter::name) != 0;
}

bool InShapes(const Kernel& kernel, std::string_view name) {
  for (const Parameter& parameter : kernel.parameters()) {
    for (const std::string& extent : parameter.shape) {
      for (const std::string_view word : absl::StrSplit(extent, absl::ByAnyChar(" (),"))) {
        if (word == name) return true;
      }
    }
  }
  return false;
}

}  // namespace

absl::StatusOr<Bindings> Bindings::Parse(const Invocation& invocation) {
  Bindings bindings;
  bindings.timeout_seconds_ = invocation.timeout_seconds;
  for (const std::string& assignment : invocation.assignments) {
    const std::pair<std::string, std::string> sides =
        absl::StrSplit(assignment, absl::MaxSplits('=', 1));
    if (sides.first.empty() || sides.second.empty()) {
      return Invalid("expected NAME=FILE or NAME=NUMBER, got '", assignment, "'");
    }
    if (!bindings.assignments_.insert(sides).second) {
      return Invalid("'", sides.first, "' is given twice");
    }
  }
  for (const std::string& path : invocation.inputs) {
    KILN_ASSIGN_OR_RETURN(NamedArrays arrays, LoadSafetensors(path));
    bindings.inputs_->merge(arrays);
    if (!arrays.empty()) return Invalid(path, ": '", arrays.begin()->first, "' is given twice");
  }
  return bindings;
}

absl::StatusOr<std::optional<Array>> Bindings::TensorFor(const Parameter& parameter) const {
  const auto assigned = assignments_.find(parameter.name);
  if (assigned == assignments_.end()) {
    const auto input = inputs_->find(parameter.name);
    return input == inputs_->end() ? std::nullopt : std::optional(input->second);
  }
  const std::string& path = assigned->second;
  if (ParseNumber(path)) {
    return Invalid("'", parameter.name, "': expected a file that holds ", parameter.TypeText(),
                   ", got ", path);
  }
  if (!path.ends_with(".safetensors")) {
    KILN_ASSIGN_OR_RETURN(Array array, LoadNpy(path, ParseDType(parameter.dtype)));
    return std::optional(std::move(array));
  }
  KILN_ASSIGN_OR_RETURN(NamedArrays arrays, LoadSafetensors(path));
  const auto found = arrays.size() == 1 ? arrays.begin() : arrays.find(parameter.name);
  if (found == arrays.end()) return Invalid(path, " has no tensor '", parameter.name, "'");
  return std::optional(std::move(found->second));
}

absl::StatusOr<std::optional<Argument>> Bindings::ScalarFor(const Parameter& parameter) const {
  const auto assigned = assignments_.find(parameter.name);
  if (assigned == assignments_.end()) return std::optional<Argument>();
  std::optional<Argument> number = ParseNumber(assigned->second);
  if (number) return number;
  return Invalid("'", parameter.name, "': expected a scalar ", parameter.dtype, ", got '",
                 assigned->second, "'");
}

absl::StatusOr<LaunchOptions> Bindings::OptionsFor(const Kernel& kernel) const {
  LaunchOptions options;
  if (timeout_seconds_ != 0) options.timeout = absl::Seconds(timeout_seconds_);
  for (const auto& [name, value] : assignments_) {
    if (HasParameter(kernel, name) || absl::SimpleAtoi(value, &options.symbols[name])) continue;
    if (InShapes(kernel, name)) {
      return Invalid("'", name, "': expected an integer, got '", value, "'");
    }
    const auto append = [](std::string* out, const Parameter& one) { out->append(one.name); };
    return Invalid(kernel.name(), " has no parameter '", name, "'; it has ",
                   absl::StrJoin(kernel.parameters(), ", ", append));
  }
  return options;
}

Bindings Bindings::NarrowedTo(const Kernel& kernel) const {
  Bindings narrowed = *this;
  std::erase_if(narrowed.assignments_, [&](const auto& assignment) {
    return !HasParameter(kernel, assignment.first) && !InShapes(kernel, assignment.first);
  });
  return narrowed;
}

absl::Status Missing(const Kernel& kernel, const Parameter& parameter) {
  return Invalid(kernel.name(), " needs '", parameter.name, "', a ", parameter.TypeText(),
                 "; give ", parameter.name, parameter.tensor ? "=FILE.npy" : "=NUMBER");
}

}  // namespace kiln::client
