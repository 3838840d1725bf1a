#include "server/daemon/sessions/run.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/bytes_text.h"
#include "base/status_macros.h"
#include "server/daemon/requests/host_tensor.h"

namespace kiln::server {
namespace {

constexpr size_t kMostResultBytes = size_t{64} << 20;

// A kernel, or a program's entry and what that returns.
struct Entry {
  const v1::Kernel* kernel;
  const v1::Program* program = &v1::Program::default_instance();
};

absl::StatusOr<Entry> ChooseEntry(const v1::CompiledModule& module, std::string_view name) {
  std::vector<Entry> entries;
  for (const v1::Program& program : module.programs()) {
    entries.push_back({&program.entry(), &program});
  }
  if (name.empty() && entries.size() == 1) return entries[0];
  for (const v1::Kernel& kernel : module.kernels()) entries.push_back({&kernel});
  if (name.empty() && entries.size() == 1) return entries[0];
  for (const v1::Program& program : module.programs()) {
    for (const v1::Kernel& kernel : program.kernels()) entries.push_back({&kernel});
  }
  std::vector<std::string_view> names;
  for (const Entry& entry : entries) {
    if (entry.kernel->name() == name) return entry;
    names.push_back(entry.kernel->name());
  }
  return NoSuchKernel(name, names);
}

// Returns the argument. If `given` is a tensor, adds the commands that make it, starting from
// `blank`.
absl::StatusOr<v1::Argument> Pass(const v1::RunArgument* given, const v1::Parameter& parameter,
                                  const v1::Allocate& blank, v1::SessionRequest& commands) {
  const uint64_t id = blank.tensor();
  v1::Argument argument;
  if (given == nullptr) {
    if (!parameter.written()) return absl::InvalidArgumentError("it has no argument");
    argument.set_new_tensor(id);
  } else if (given->has_integer()) {
    argument.set_integer(given->integer());
  } else if (given->has_real()) {
    argument.set_real(given->real());
  } else if (given->has_tensor()) {
    v1::HostTensor tensor = given->tensor();
    if (tensor.dtype().empty()) tensor.set_dtype(parameter.dtype());
    KILN_RETURN_IF_ERROR(ValuesToData(tensor));
    v1::Allocate& allocate = *commands.add_commands()->mutable_allocate() = blank;
    allocate.set_dtype(tensor.dtype());
    *allocate.mutable_shape() = tensor.shape();
    v1::Write& write = *commands.add_commands()->mutable_write();
    write.set_tensor(id);
    write.set_data(std::move(*tensor.mutable_data()));
    argument.set_tensor(id);
  }
  return argument;
}

// A tensor's id is its position among the parameters, and then the program's results.
absl::StatusOr<v1::SessionRequest> Plan(const v1::RunRequest& request,
                                        const v1::CompiledModule& module, Entry entry) {
  const v1::Kernel& kernel = *entry.kernel;
  for (const auto& [name, argument] : request.arguments()) {
    if (std::ranges::count(kernel.parameters(), name, &v1::Parameter::name) > 0) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(kernel.name(), " has no parameter '", name, "'"));
  }
  v1::SessionRequest commands;
  v1::Load& load = *commands.add_commands()->mutable_load();
  load.set_handle(module.handle());
  load.set_gpu(request.gpu());
  load.set_name(kernel.name());
  load.set_digest(kernel.digest());
  *load.mutable_names() = kernel.names();

  v1::Allocate blank;
  blank.set_target(module.target());
  blank.set_gpu(request.gpu());
  v1::Launch launch;
  *launch.mutable_symbols() = request.symbols();
  launch.set_read_result(true);
  launch.set_timeout_seconds(request.timeout_seconds());
  for (int index = 0; index < kernel.parameters_size(); ++index) {
    const v1::Parameter& parameter = kernel.parameters(index);
    const auto given = request.arguments().find(parameter.name());
    blank.set_tensor(index);
    absl::StatusOr<v1::Argument> argument = Pass(
        given == request.arguments().end() ? nullptr : &given->second, parameter, blank, commands);
    if (!argument.ok()) {
      return absl::InvalidArgumentError(absl::StrCat(
          kernel.name(), ": parameter '", parameter.name(), "': ", argument.status().message()));
    }
    *launch.add_arguments() = *std::move(argument);
  }
  for (int index = 0; index < entry.program->results_size(); ++index) {
    if (entry.program->results(index).tensor())
      launch.add_results(kernel.parameters_size() + index);
  }
  *commands.add_commands()->mutable_launch() = launch;
  for (const uint64_t id : launch.results())
    commands.add_commands()->mutable_read()->set_tensor(id);
  for (int index = 0; index < kernel.parameters_size(); ++index) {
    if (kernel.parameters(index).written()) {
      commands.add_commands()->mutable_read()->set_tensor(index);
    }
  }
  commands.add_commands()->mutable_wait();
  return commands;
}

v1::HostTensor ToHostTensor(int64_t size) {
  v1::HostTensor tensor;
  tensor.set_dtype("int64");
  tensor.mutable_data()->assign(reinterpret_cast<const char*>(&size), sizeof size);
  return tensor;
}

}  // namespace

absl::StatusOr<v1::RunResponse> RunOnce(const v1::RunRequest& request, SessionServices& services,
                                        const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(const v1::CompileResponse compiled,
                        services.modules.CompileOrOpen(request, caller));
  if (!compiled.has_module()) return MistakesError(compiled.diagnostics());
  const v1::CompiledModule& module = compiled.module();
  KILN_ASSIGN_OR_RETURN(const Entry entry, ChooseEntry(module, request.kernel()));
  const auto& parameters = entry.kernel->parameters();
  KILN_ASSIGN_OR_RETURN(v1::SessionRequest commands, Plan(request, module, entry));

  v1::RunResponse response;
  response.set_handle(module.handle());
  absl::Status status = CallerGone();
  size_t result_bytes = 0;
  const auto collect = [&](const v1::SessionResponse& answers) {
    for (const v1::Reply& reply : answers.replies()) {
      if (reply.has_done()) {
        status = StatusOf(reply.done());
        continue;
      }
      if (reply.has_result()) {
        *response.mutable_returned() = reply.result();
        continue;
      }
      if (reply.has_results()) {
        // Each tensor among them then comes in chunks.
        for (const v1::Results::Value& value : reply.results().values()) {
          const int index = response.outputs_size();
          if (index == entry.program->results_size()) return false;
          v1::HostTensor& output = *response.add_outputs();
          if (!entry.program->results(index).tensor()) output = ToHostTensor(value.integer());
        }
        continue;
      }
      const v1::Chunk& chunk = reply.chunk();
      if (std::cmp_greater_equal(chunk.tensor(), parameters.size() + response.outputs_size())) {
        return false;
      }
      if ((result_bytes += chunk.data().size()) > kMostResultBytes) {
        status = absl::ResourceExhaustedError(absl::StrCat(
            "Run returns at most ", BytesText(kMostResultBytes), " of tensors; use Session"));
        return false;
      }
      const int index = static_cast<int>(chunk.tensor());
      v1::HostTensor& tensor = index < parameters.size()
                                   ? (*response.mutable_results())[parameters[index].name()]
                                   : *response.mutable_outputs(index - parameters.size());
      tensor.set_dtype(chunk.dtype());
      *tensor.mutable_shape() = chunk.shape();
      tensor.mutable_data()->append(chunk.data());
    }
    return true;
  };
  Session(services, {caller, collect}).Execute(std::move(commands));
  KILN_RETURN_IF_ERROR(status);
  for (auto& [name, tensor] : *response.mutable_results()) DataToValues(tensor);
  for (v1::HostTensor& tensor : *response.mutable_outputs()) DataToValues(tensor);
  return response;
}

}  // namespace kiln::server
