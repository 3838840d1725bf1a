// `kiln compile`.
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "client/cli/commands.h"
#include "client/cli/module_argument.h"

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
  Json::Members members = {{"name", kernel.name()},
                           {"origin", kernel.origin()},
                           {"key", kernel.key()},
                           {"parameters", Json::List(parameters)}};
  if (!kernel.result().empty()) members.emplace_back("result", kernel.result());
  return Json::Object(members);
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

}  // namespace kiln::client
