#include "client/cli/module_argument.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status_macros.h"
#include "client/cli/assignments.h"
#include "client/cli/tensor_files.h"
#include "client/cli/words.h"

namespace kiln::client {
namespace {

constexpr size_t kHandleDigits = 64;

// A handle, or the start of one as `kiln cache ls` prints it.
bool IsId(const std::string& word) {
  return word.size() >= kShortIdDigits && std::ranges::all_of(word, absl::ascii_isxdigit) &&
         access(word.c_str(), F_OK) != 0;
}

}  // namespace

absl::StatusOr<Source> LoadSource(const std::string& path, const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(Source source, ReadSource(path == "-" ? "/dev/stdin" : path));
  source.dialect = invocation.dialect;
  KILN_ASSIGN_OR_RETURN(const Assignments definitions,
                        ParseAssignments(invocation.definitions, "-D NAME=VALUE"));
  for (const auto& [name, expression] : definitions) {
    source.constants[name] = Constant::Expression(expression);
  }
  return source;
}

absl::StatusOr<Client> ConnectToOne(ConnectOptions options) {
  if (absl::StrContains(options.address, ',')) {
    return absl::InvalidArgumentError("this command acts on one daemon; name it with --address");
  }
  options.fail_over = false;
  return Client::Connect(options);
}

absl::StatusOr<ModuleArgument> ModuleArgument::Resolve(const Invocation& invocation) {
  std::optional<Source> source;
  if (!IsId(invocation.module)) {
    KILN_ASSIGN_OR_RETURN(source, LoadSource(invocation.module, invocation));
  } else if (invocation.module.size() != kHandleDigits) {
    return absl::InvalidArgumentError(
        invocation.module +
        " is no file, and a handle has 64 digits; `kiln cache show` prints them all");
  } else if (invocation.options != CompileOptions() || !invocation.definitions.empty() ||
             invocation.dialect) {
    return absl::InvalidArgumentError(
        "a handle brings its own target, options, constants and dialect");
  }
  KILN_ASSIGN_OR_RETURN(Client client, Client::Connect(invocation.connection));
  return ModuleArgument{std::move(client), std::move(source)};
}

absl::StatusOr<Module> ModuleArgument::Compile(const Invocation& invocation) const {
  Weights weights;
  for (const std::string& path : invocation.weights) {
    KILN_ASSIGN_OR_RETURN(NamedArrays arrays, LoadSafetensors(path));
    for (auto& [name, array] : arrays) weights.push_back(std::make_shared<Array>(std::move(array)));
  }
  return source ? client.Compile(*source, invocation.options, weights)
                : client.Open(invocation.module, weights);
}

absl::StatusOr<std::vector<Entry>> EntriesToTime(const Module& compiled, const std::string& name) {
  const std::vector<Program>& programs = compiled.programs();
  if (name.empty() && !programs.empty())
    return std::vector<Entry>(programs.begin(), programs.end());
  if (name.empty()) return std::vector<Entry>(compiled.kernels().begin(), compiled.kernels().end());
  if (const auto program = compiled.FindProgram(name); program.ok()) {
    return std::vector<Entry>{*program};
  }
  KILN_ASSIGN_OR_RETURN(const Kernel kernel, compiled.Find(name));
  return std::vector<Entry>{kernel};
}

}  // namespace kiln::client
