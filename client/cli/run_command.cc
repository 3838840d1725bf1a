// `kiln run`.
#include <algorithm>
#include <format>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "client/cli/commands.h"
#include "client/cli/elements.h"
#include "client/cli/mesh_flags.h"
#include "client/cli/module_argument.h"
#include "client/cli/operands.h"
#include "client/cli/tensor_files.h"
#include "client/cpp/internal/names.h"

namespace kiln::client {
namespace {

// What a launch leaves to print or to save.
struct Outcome {
  std::vector<std::pair<std::string, Array>> outputs;
  std::optional<Report> returned;
};

absl::StatusOr<std::string> DefaultEntry(const Module& compiled) {
  if (compiled.programs().size() == 1) return compiled.programs().front().name();
  if (compiled.FindProgram("main").ok() || compiled.Find("main").ok()) return "main";
  if (!compiled.programs().empty()) {
    return absl::InvalidArgumentError("choose a program with --entry: " +
                                      ListNames(compiled.programs()));
  }
  if (compiled.kernels().size() == 1) return compiled.kernels().front().name();
  return absl::InvalidArgumentError("choose a kernel with --entry: " +
                                    ListNames(compiled.kernels()));
}

Report Summary(const std::string& name, const Array& array) {
  const Statistics statistics = Summarize(array);
  std::string text = absl::StrCat(name, ": ", array.type.ToString(), " = ", Preview(array));
  if (ElementCount(array) > 1) {
    absl::StrAppend(&text, "  min ", statistics.min, ", max ", statistics.max, ", mean ",
                    statistics.mean);
    if (statistics.nan_count != 0) absl::StrAppend(&text, ", ", statistics.nan_count, " NaN");
  }
  return {text + "\n", Json::Object({{"dtype", Info(array.type.dtype).name},
                                     {"shape", Json::List(array.type.shape)},
                                     {"min", statistics.min},
                                     {"max", statistics.max},
                                     {"mean", statistics.mean},
                                     {"nan_count", statistics.nan_count}})};
}

Report Summary(const std::string& dtype, const Scalar& returned) {
  const auto describe = [&](auto value) {
    // A float's digits are those that its own type needs.
    const std::string text = std::is_floating_point_v<decltype(value)> && dtype != "float64"
                                 ? std::format("{}", static_cast<float>(value))
                                 : std::format("{}", value);
    return Report{absl::StrCat("returned ", dtype, " = ", text, "\n"), value};
  };
  return std::visit(describe, returned);
}

absl::Status TakeWritten(const Entry& entry, Operands& operands, Outcome& outcome) {
  for (size_t i = 0; i < operands.arrays.size(); ++i) {
    const Parameter& parameter = entry.parameters()[i];
    if (!parameter.written) continue;
    if (const auto* tensor = std::get_if<MeshTensor>(&operands.arguments[i])) {
      KILN_ASSIGN_OR_RETURN(operands.arrays[i], tensor->Read());
    }
    outcome.outputs.emplace_back(parameter.name, std::move(operands.arrays[i]));
  }
  return absl::OkStatus();
}

absl::StatusOr<Outcome> Launch(const Kernel& kernel, Operands& operands, const Invocation&) {
  Outcome outcome;
  if (kernel.result().empty()) {
    KILN_RETURN_IF_ERROR(kernel(operands.arguments, operands.options));
  } else {
    KILN_ASSIGN_OR_RETURN(const Scalar value,
                          kernel.Evaluate(operands.arguments, operands.options));
    outcome.returned = Summary(kernel.result(), value);
  }
  KILN_RETURN_IF_ERROR(TakeWritten(kernel, operands, outcome));
  return outcome;
}

// A size is an int64 of no dimensions.
Array AsArray(Program::Fetched value) {
  if (auto* array = std::get_if<Array>(&value)) return std::move(*array);
  const auto bytes = std::as_bytes(std::span(&std::get<int64_t>(value), 1));
  return {{DType::kInt64, {}}, {bytes.begin(), bytes.end()}};
}

absl::StatusOr<Outcome> Launch(const Program& program, Operands& operands,
                               const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(auto values, program.Fetch(operands.arguments, operands.options));
  Outcome outcome;
  for (size_t i = 0; i < values.size(); ++i) {
    std::string name = program.results()[i].name;
    const auto takes_name = [&](const Parameter& one) { return one.written && one.name == name; };
    while (std::ranges::any_of(program.parameters(), takes_name)) name += "_";
    outcome.outputs.emplace_back(name, AsArray(std::move(values[i])));
  }
  // That file has room for one tensor, which is the result if there is one.
  if (values.empty() || !IsNpyPath(invocation.output)) {
    KILN_RETURN_IF_ERROR(TakeWritten(program, operands, outcome));
  }
  return outcome;
}

// `kind` is what the JSON calls the entry.
template <typename Callable>
absl::StatusOr<Report> RunEntry(const Client& client, const Module& compiled, const Callable& entry,
                                const char* kind, const Bindings& bindings, const MeshFlags& flags,
                                const Invocation& invocation) {
  // What a kernel writes is its output. What a program writes is its state, and so an input too.
  const Invent invent = std::is_same_v<Callable, Kernel> ? Invent::kWritten : Invent::kNothing;
  KILN_ASSIGN_OR_RETURN(Operands operands, Gather(entry, bindings, invent));
  KILN_RETURN_IF_ERROR(flags.CheckUsedBy({entry}));
  KILN_ASSIGN_OR_RETURN(operands.options.mesh, flags.Start(client, compiled));
  KILN_RETURN_IF_ERROR(Spread(entry, flags.placements, operands));
  KILN_ASSIGN_OR_RETURN(Outcome outcome, Launch(entry, operands, invocation));
  NamedArrays arrays;
  std::string text;
  Json::Members outputs;
  for (auto& [name, array] : outcome.outputs) {
    // It takes longer than the transfer, so only if it will be printed.
    if (invocation.json || invocation.output.empty()) {
      Report summary = Summary(name, array);
      text += summary.text;
      outputs.emplace_back(name, std::move(summary.json));
    }
    arrays.emplace(name, std::move(array));
  }
  if (!invocation.output.empty()) {
    KILN_RETURN_IF_ERROR(SaveArrays(invocation.output, arrays));
    text.clear();
  }
  Json::Members members = {{"handle", compiled.handle()},
                           {kind, entry.name()},
                           {"origin", entry.origin()},
                           {"outputs", Json::Object(outputs)}};
  if (outcome.returned) {
    text += outcome.returned->text;
    members.emplace_back("returned", outcome.returned->json);
  }
  return Report{text, Json::Object(members)};
}

}  // namespace

absl::StatusOr<Report> RunCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const Bindings bindings, Bindings::Parse(invocation));
  KILN_ASSIGN_OR_RETURN(const MeshFlags flags, MeshFlags::Parse(invocation));
  KILN_ASSIGN_OR_RETURN(const auto argument, ModuleArgument::Resolve(invocation));
  KILN_ASSIGN_OR_RETURN(const Module compiled, argument.Compile(invocation));
  std::string name = invocation.entry;
  if (name.empty()) {
    KILN_ASSIGN_OR_RETURN(name, DefaultEntry(compiled));
  }
  if (const absl::StatusOr<Program> program = compiled.FindProgram(name); program.ok()) {
    return RunEntry(argument.client, compiled, *program, "program", bindings, flags, invocation);
  }
  KILN_ASSIGN_OR_RETURN(const Kernel kernel, compiled.Find(name));
  return RunEntry(argument.client, compiled, kernel, "kernel", bindings, flags, invocation);
}

}  // namespace kiln::client
