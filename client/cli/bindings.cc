#include "client/cli/bindings.h"

#include <algorithm>
#include <set>
#include <variant>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "client/cli/elements.h"
#include "client/cli/tensor_files.h"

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

bool HasParameter(const Entry& entry, std::string_view name) {
  return std::ranges::count(entry.parameters(), name, &Parameter::name) != 0;
}

// The names in extents such as "min(n, 4) * 2".
std::set<std::string> SymbolsOf(const Parameter& parameter) {
  std::set<std::string> symbols;
  for (const std::string& extent : parameter.shape) {
    for (std::string_view word : absl::StrSplit(extent, absl::ByAnyChar(" ),"))) {
      word.remove_prefix(word.rfind('(') + 1);
      if (word.find_first_not_of("0123456789+-*/%") != std::string_view::npos) {
        symbols.emplace(word);
      }
    }
  }
  return symbols;
}

bool InShapes(const Entry& entry, const std::string& name) {
  return std::ranges::any_of(entry.parameters(), [&](const Parameter& parameter) {
    return SymbolsOf(parameter).contains(name);
  });
}

bool Mentions(const Entry& entry, const std::string& name) {
  return HasParameter(entry, name) || InShapes(entry, name);
}

}  // namespace

absl::StatusOr<Bindings> Bindings::Parse(const Invocation& invocation) {
  Bindings bindings;
  bindings.timeout_seconds_ = invocation.timeout_seconds;
  KILN_ASSIGN_OR_RETURN(bindings.assignments_,
                        ParseAssignments(invocation.assignments, "NAME=FILE or NAME=NUMBER"));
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
  if (!absl::EndsWithIgnoreCase(path, ".safetensors")) {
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
  if (assigned == assignments_.end()) {
    const auto input = inputs_->find(parameter.name);
    if (input == inputs_->end()) return std::optional<Argument>();
    if (ElementCount(input->second) != 1) {
      return Invalid("'", parameter.name, "': expected a scalar ", parameter.dtype, ", got ",
                     input->second.type.ToString());
    }
    return std::visit([](auto number) { return std::optional<Argument>(number); },
                      NumberAt(input->second, 0));
  }
  std::optional<Argument> number = ParseNumber(assigned->second);
  if (number) return number;
  return Invalid("'", parameter.name, "': expected a scalar ", parameter.dtype, ", got '",
                 assigned->second, "'");
}

absl::StatusOr<LaunchOptions> Bindings::OptionsFor(const Entry& entry) const {
  LaunchOptions options;
  if (timeout_seconds_ != 0) options.timeout = absl::Seconds(timeout_seconds_);
  for (const auto& [name, value] : assignments_) {
    if (HasParameter(entry, name) || absl::SimpleAtoi(value, &options.symbols[name])) continue;
    if (InShapes(entry, name)) {
      return Invalid("'", name, "': expected an integer, got '", value, "'");
    }
    const auto append = [](std::string* out, const Parameter& one) { out->append(one.name); };
    return Invalid(entry.name(), " has no parameter '", name, "'; it has ",
                   absl::StrJoin(entry.parameters(), ", ", append));
  }
  return options;
}

absl::StatusOr<std::vector<Bindings>> Bindings::ShareAmong(
    const std::vector<Entry>& entries) const {
  std::vector<Bindings> shares(entries.size(), *this);
  // A lone entry may have symbols that are in no shape, and refuses other names itself.
  if (entries.size() <= 1) return shares;
  for (const auto& [name, value] : assignments_) {
    size_t dropped = 0;
    for (size_t i = 0; i < entries.size(); ++i) {
      if (!Mentions(entries[i], name)) dropped += shares[i].assignments_.erase(name);
    }
    if (dropped == entries.size()) {
      return Invalid("no kernel has a parameter or a size '", name, "'");
    }
  }
  return shares;
}

std::set<std::string> Bindings::UnknownSizes(const Entry& entry) const {
  std::set<std::string> unknown;
  std::set<std::string> implied;
  for (const Parameter& parameter : entry.parameters()) {
    const bool given = assignments_.contains(parameter.name) || inputs_->contains(parameter.name);
    (given ? implied : unknown).merge(SymbolsOf(parameter));
  }
  std::erase_if(unknown, [&](const std::string& name) {
    return implied.contains(name) || assignments_.contains(name) || HasParameter(entry, name);
  });
  return unknown;
}

absl::Status Bindings::Missing(const Entry& entry, const Parameter& parameter) const {
  constexpr size_t kMostListed = 8;
  std::vector<std::string> strays;
  for (const auto& [name, array] : *inputs_) {
    if (!HasParameter(entry, name)) strays.push_back(absl::StrCat("'", name, "'"));
  }
  if (strays.size() > kMostListed) {
    strays.resize(kMostListed);
    strays.emplace_back("...");
  }
  return Invalid(entry.name(), " needs '", parameter.name, "', a ", parameter.TypeText(), "; give ",
                 parameter.name, parameter.tensor ? "=FILE.npy" : "=NUMBER",
                 strays.empty() ? "" : ". These of --inputs match no parameter: ",
                 absl::StrJoin(strays, ", "));
}

}  // namespace kiln::client
