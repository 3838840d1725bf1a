// `kiln tune`.
#include <deque>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "client/cli/bindings.h"
#include "client/cli/commands.h"
#include "client/cli/module_argument.h"
#include "client/cli/words.h"

namespace kiln::client {
namespace {

// The options borrow from `arrays`.
absl::Status AddExamples(const Entry& entry, const Bindings& bindings, TuneOptions& options,
                         std::deque<Array>& arrays) {
  KILN_ASSIGN_OR_RETURN(LaunchOptions launch, bindings.OptionsFor(entry));
  options.symbols.merge(launch.symbols);
  for (const Parameter& parameter : entry.parameters()) {
    if (options.arguments.contains(parameter.name)) continue;
    if (parameter.tensor) {
      KILN_ASSIGN_OR_RETURN(std::optional<Array> array, bindings.TensorFor(parameter));
      if (!array) continue;
      options.arguments.emplace(parameter.name, ArrayView(arrays.emplace_back(*std::move(array))));
      continue;
    }
    KILN_ASSIGN_OR_RETURN(const std::optional<Argument> number, bindings.ScalarFor(parameter));
    if (!number) continue;
    if (const auto* integer = std::get_if<int64_t>(&*number)) {
      options.arguments.emplace(parameter.name, *integer);
    } else if (const auto* real = std::get_if<double>(&*number)) {
      options.arguments.emplace(parameter.name, *real);
    } else {
      return absl::InvalidArgumentError("'" + parameter.name + "': an example must fit an int64");
    }
  }
  return absl::OkStatus();
}

Report Describe(const TunedKernel& kernel) {
  std::string text = absl::StrFormat("%-10s %s", kernel.outcome, kernel.name);
  Json::Members members = {{"name", kernel.name}, {"outcome", kernel.outcome}};
  if (kernel.tuning) {
    Report tuning = DescribeTuning(*kernel.tuning);
    absl::StrAppend(&text, ": ", tuning.text);
    members.emplace_back("tuning", std::move(tuning.json));
  } else {
    absl::StrAppend(&text, ": ", kernel.reason);
    members.emplace_back("reason", kernel.reason);
  }
  if (kernel.outcome == "faster" || kernel.outcome == "unchanged") {
    if (!kernel.complete) text += "; a larger budget would try more";
    members.emplace_back("complete", kernel.complete);
  }
  text += "\n";
  std::vector<Json> discarded;
  for (const auto& [choices, reason] : kernel.discarded) {
    absl::StrAppend(&text, "  discarded the choices ", absl::StrJoin(choices, ", "), ": ", reason,
                    "\n");
    discarded.push_back(Json::Object({{"choices", Json::List(choices)}, {"reason", reason}}));
  }
  members.emplace_back("discarded", Json::List(discarded));
  return {text, Json::Object(members)};
}

}  // namespace

absl::StatusOr<Report> TuneCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const Bindings bindings, Bindings::Parse(invocation));
  KILN_ASSIGN_OR_RETURN(const auto argument, ModuleArgument::Resolve(invocation));
  const Client& client = argument.client;
  TuneOptions options = {.entry = invocation.entry, .forget = invocation.forget};
  if (invocation.budget_seconds != 0) options.budget = absl::Seconds(invocation.budget_seconds);
  std::deque<Array> arrays;
  // Only the module says what each name is.
  if (!invocation.assignments.empty() || !invocation.inputs.empty()) {
    KILN_ASSIGN_OR_RETURN(const Module compiled,
                          argument.source ? client.Warm(*argument.source, invocation.options)
                                          : client.Open(invocation.module));
    KILN_ASSIGN_OR_RETURN(const auto entries, EntriesToTime(compiled, invocation.entry));
    KILN_ASSIGN_OR_RETURN(const std::vector<Bindings> shares, bindings.ShareAmong(entries));
    for (size_t i = 0; i < entries.size(); ++i) {
      KILN_RETURN_IF_ERROR(AddExamples(entries[i], shares[i], options, arrays));
    }
  }
  KILN_ASSIGN_OR_RETURN(const std::vector<TunedKernel> kernels,
                        argument.source ? client.Tune(*argument.source, options, invocation.options)
                                        : client.TuneHandle(invocation.module, options));
  std::string text;
  std::vector<Json> rows;
  for (const TunedKernel& kernel : kernels) {
    Report row = Describe(kernel);
    text += row.text;
    rows.push_back(std::move(row.json));
  }
  return Report{text, Json::Object({{"kernels", Json::List(rows)}})};
}

}  // namespace kiln::client
