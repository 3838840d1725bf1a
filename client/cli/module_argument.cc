#include "client/cli/module_argument.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "client/cpp/status_macros.h"

namespace kiln::client {
namespace {

bool IsHandle(const std::string& word) {
  constexpr size_t kHandleDigits = 64;
  return word.size() == kHandleDigits && std::ranges::all_of(word, absl::ascii_isxdigit) &&
         access(word.c_str(), F_OK) != 0;
}

}  // namespace

absl::StatusOr<ModuleArgument> ModuleArgument::Resolve(const Invocation& invocation) {
  std::optional<Source> source;
  if (!IsHandle(invocation.module)) {
    KILN_ASSIGN_OR_RETURN(source, ReadSource(invocation.module));
  } else if (invocation.options != CompileOptions()) {
    return absl::InvalidArgumentError("a handle brings its own target and options");
  }
  KILN_ASSIGN_OR_RETURN(Client client, Client::Connect({.address = invocation.address}));
  return ModuleArgument{std::move(client), std::move(source)};
}

absl::StatusOr<Module> ModuleArgument::Compile(const Invocation& invocation) const {
  return source ? client.Compile(*source, invocation.options) : client.Open(invocation.module);
}

}  // namespace kiln::client
