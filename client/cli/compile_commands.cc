// `kiln compile` and `kiln show`.
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/module_argument.h"
#include "client/cpp/status_macros.h"

namespace kiln::client {
namespace {

Json Describe(const Kernel& kernel) {
  std::vector<Json> parameters;
  for (const Parameter& parameter : kernel.parameters()) {
    Json::Members members = {{"name", parameter.name}, {"dtype", parameter.dtype}};
    if (parameter.tensor) {
      members.emplace_back("shape", Json::List(parameter.shape));
      members.emplace_back("written", parameter.written);
    }
    parameters.push_back(Json::Object(members));
  }
  return Json::Object({{"name", kernel.name()},
                       {"origin", kernel.origin()},
                       {"key", kernel.key()},
                       {"parameters", Json::List(parameters)}});
}

}  // namespace

absl::StatusOr<Report> CompileCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const auto argument, ModuleArgument::Resolve(invocation));
  KILN_ASSIGN_OR_RETURN(const Module compiled, argument.Compile(invocation));
  std::string text = compiled.handle() + "\n";
  std::vector<Json> kernels;
  for (const Kernel& kernel : compiled.kernels()) {
    absl::StrAppendFormat(&text, "  %-8s  %s\n", kernel.origin(), kernel.name());
    kernels.push_back(Describe(kernel));
  }
  return Report{text, Json::Object({{"handle", compiled.handle()},
                                    {"digest", compiled.digest()},
                                    {"target", compiled.target()},
                                    {"kernels", Json::List(kernels)}})};
}

absl::StatusOr<Report> ShowCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const auto argument, ModuleArgument::Resolve(invocation));
  const ShowOptions what{.stage = invocation.stage, .kernel = invocation.entry};
  KILN_ASSIGN_OR_RETURN(const std::string text,
                        argument.source
                            ? argument.client.Show(*argument.source, what, invocation.options)
                            : argument.client.ShowHandle(invocation.module, what));
  return Report{text.ends_with('\n') ? text : text + "\n",
                Json::Object({{"stage", invocation.stage}, {"text", text}})};
}

}  // namespace kiln::client
