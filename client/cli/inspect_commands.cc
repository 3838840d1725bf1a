// `kiln show`, `kiln diff` and `kiln fmt`.
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "client/cli/commands.h"
#include "client/cli/mesh_flags.h"
#include "client/cli/module_argument.h"
#include "client/cli/words.h"
#include "client/cpp/internal/files.h"

namespace kiln::client {
namespace {

std::string PassTable(const std::vector<PassReport>& passes) {
  std::string text;
  for (size_t i = 0; i < passes.size();) {
    const std::string& kernel = passes[i].kernel;
    absl::StrAppendFormat(&text, "%s%s\n  %-20s %9s %9s  %s\n", i == 0 ? "" : "\n", kernel, "pass",
                          "ms", "nodes", "changed");
    double total = 0;
    for (; i < passes.size() && passes[i].kernel == kernel; ++i) {
      const PassReport& pass = passes[i];
      absl::StrAppendFormat(&text, "  %-20s %9.3f %9s  %s\n", pass.name, pass.seconds * 1e3,
                            pass.nodes == 0 ? "-" : absl::StrCat(pass.nodes),
                            pass.changed ? "yes" : "no");
      total += pass.seconds;
    }
    absl::StrAppendFormat(&text, "  %-20s %9.3f\n", "total", total * 1e3);
  }
  return text;
}

Json Describe(const PassReport& pass) {
  return Json::Object({{"kernel", pass.kernel},
                       {"name", pass.name},
                       {"seconds", pass.seconds},
                       {"nodes", pass.nodes},
                       {"changed", pass.changed}});
}

absl::Status CheckFormatOutput(const Invocation& invocation) {
  if (invocation.output.ends_with(".gz")) {
    return absl::InvalidArgumentError(invocation.output + ": the output is not compressed");
  }
  const bool shown = invocation.output.empty() && (invocation.json || isatty(STDOUT_FILENO) != 0);
  if (shown && invocation.form == Form::kProtobuf) {
    return absl::InvalidArgumentError("the protobuf form is not text; name a file with -o");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Report> ShowCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const MeshFlags flags, MeshFlags::Parse(invocation));
  KILN_ASSIGN_OR_RETURN(const auto argument, ModuleArgument::Resolve(invocation));
  const ShowOptions what{.stage = invocation.stage,
                         .entry = invocation.entry,
                         .after = invocation.after,
                         .mesh = flags.shape,
                         .placements = flags.placements,
                         .member = invocation.member};
  KILN_ASSIGN_OR_RETURN(const Listing listing,
                        argument.source
                            ? argument.client.Show(*argument.source, what, invocation.options)
                            : argument.client.ShowHandle(invocation.module, what));
  const std::string text = what.stage == "passes" ? PassTable(listing.passes) : listing.text;
  std::vector<Json> passes;
  for (const PassReport& pass : listing.passes) passes.push_back(Describe(pass));
  return Report{
      text.ends_with('\n') ? text : text + "\n",
      Json::Object(
          {{"stage", what.stage}, {"text", listing.text}, {"passes", Json::List(passes)}})};
}

absl::StatusOr<Report> DiffCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const Source a, LoadSource(invocation.module, invocation));
  KILN_ASSIGN_OR_RETURN(const Source b, LoadSource(invocation.other_module, invocation));
  KILN_ASSIGN_OR_RETURN(const Client client, Client::Connect(invocation.connection));
  KILN_ASSIGN_OR_RETURN(const std::optional<Difference> difference, client.Diff(a, b));
  if (!difference) return Report{"", Json::Object({{"equal", true}})};
  const Report in_a = DescribeSide(a.name, difference->a);
  const Report in_b = DescribeSide(b.name, difference->b);
  return Report{
      .text = absl::StrCat("the modules differ at ", difference->path, "\n", in_a.text, in_b.text),
      .json = Json::Object(
          {{"equal", false}, {"path", difference->path}, {"a", in_a.json}, {"b", in_b.json}}),
      .exit_code = kFailure};
}

absl::StatusOr<Report> FormatCommand(const Invocation& invocation) {
  KILN_RETURN_IF_ERROR(CheckFormatOutput(invocation));
  KILN_ASSIGN_OR_RETURN(const Source source, LoadSource(invocation.module, invocation));
  KILN_ASSIGN_OR_RETURN(const Client client, Client::Connect(invocation.connection));
  KILN_ASSIGN_OR_RETURN(const std::string data, client.Format(source, invocation.form));
  if (invocation.output.empty()) {
    return Report{data, Json::Object({{"text", invocation.json ? data : ""}})};
  }
  KILN_RETURN_IF_ERROR(SaveFile(invocation.output, {data}));
  return Report{"", Json::Object({{"output", invocation.output}, {"bytes", data.size()}})};
}

}  // namespace kiln::client
