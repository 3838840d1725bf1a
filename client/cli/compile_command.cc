// `kiln compile`.
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "client/cli/commands.h"
#include "client/cli/module_argument.h"
#include "client/cli/words.h"

namespace kiln::client {
namespace {

Json Describe(const std::vector<Parameter>& parameters) {
  std::vector<Json> items;
  for (const Parameter& parameter : parameters) {
    Json::Members members = {{"name", parameter.name}, {"dtype", parameter.dtype}};
    if (parameter.tensor) {
      members.emplace_back("shape", Json::List(parameter.shape));
      members.emplace_back("written", parameter.written);
    }
    items.push_back(Json::Object(members));
  }
  return Json::List(items);
}

Json::Members Facts(const Entry& entry) {
  return {{"name", entry.name()},
          {"origin", entry.origin()},
          {"key", entry.key()},
          {"parameters", Describe(entry.parameters())}};
}

Json Describe(const Kernel& kernel) {
  Json::Members members = Facts(kernel);
  if (!kernel.result().empty()) members.emplace_back("result", kernel.result());
  if (const auto tuning = kernel.tuning())
    members.emplace_back("tuning", DescribeTuning(*tuning).json);
  return Json::Object(members);
}

Json Describe(const Program& program) {
  Json::Members members = Facts(program);
  members.emplace_back("results", Describe(program.results()));
  return Json::Object(members);
}

}  // namespace

absl::StatusOr<Report> CompileCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const auto argument, ModuleArgument::Resolve(invocation));
  KILN_ASSIGN_OR_RETURN(const Module compiled, argument.Compile(invocation));
  if (!invocation.output.empty()) KILN_RETURN_IF_ERROR(compiled.Export(invocation.output));
  std::string text = compiled.handle() + "\n";
  std::vector<Json> programs, kernels;
  for (const Program& program : compiled.programs()) {
    absl::StrAppendFormat(&text, "  %-8s  %s (program)\n", program.origin(), program.name());
    programs.push_back(Describe(program));
  }
  for (const Kernel& kernel : compiled.kernels()) {
    absl::StrAppendFormat(&text, "  %-8s  %s%s\n", kernel.origin(), kernel.name(),
                          kernel.tuning() ? " (tuned)" : "");
    kernels.push_back(Describe(kernel));
  }
  return Report{text, Json::Object({{"handle", compiled.handle()},
                                    {"digest", compiled.digest()},
                                    {"target", compiled.target()},
                                    {"kernels", Json::List(kernels)},
                                    {"programs", Json::List(programs)}})};
}

}  // namespace kiln::client
