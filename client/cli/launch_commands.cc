// `kiln run` and `kiln bench`.
#include <algorithm>
#include <format>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "client/cli/bindings.h"
#include "client/cli/commands.h"
#include "client/cli/elements.h"
#include "client/cli/files.h"
#include "client/cli/module_argument.h"

namespace kiln::client {
namespace {

// Without --repeat, a kernel runs for about this long.
constexpr double kBenchSeconds = 0.3;
constexpr double kMinRuns = 3;
constexpr double kMaxRuns = 10'000;
// For a symbolic size that was not given.
constexpr int64_t kBenchSize = 128;

// The arguments of one launch, and the arrays that they refer to: one for each parameter.
struct Operands {
  std::vector<Array> arrays;
  std::vector<Argument> arguments;
  LaunchOptions options;
};

// Tensors that were given no value become Outputs. Unless `invent_inputs`, only written ones may.
absl::StatusOr<Operands> Gather(const Kernel& kernel, const Bindings& bindings,
                                bool invent_inputs) {
  Operands operands{.arrays = std::vector<Array>(kernel.parameters().size())};
  KILN_ASSIGN_OR_RETURN(operands.options, bindings.OptionsFor(kernel));
  if (invent_inputs) {
    for (const std::string& size : bindings.UnknownSizes(kernel)) {
      operands.options.symbols[size] = kBenchSize;
    }
  }
  for (const Parameter& parameter : kernel.parameters()) {
    Array& array = operands.arrays[operands.arguments.size()];
    std::optional<Argument> argument;
    if (parameter.tensor) {
      KILN_ASSIGN_OR_RETURN(std::optional<Array> given, bindings.TensorFor(parameter));
      if (given) {
        argument = ArrayView(array = *std::move(given));
      } else if (parameter.written || invent_inputs) {
        argument = Output{&array};
      }
    } else {
      KILN_ASSIGN_OR_RETURN(argument, bindings.ScalarFor(parameter));
      // An integer may be a size, which no guess would suit.
      if (!argument && invent_inputs && absl::StrContains(parameter.dtype, "float")) argument = 1.0;
    }
    if (!argument) return Missing(kernel, parameter);
    operands.arguments.push_back(*std::move(argument));
  }
  return operands;
}

absl::StatusOr<Kernel> Entry(const Module& compiled, const std::string& name) {
  if (!name.empty()) return compiled.Find(name);
  if (compiled.kernels().size() == 1) return compiled.kernels().front();
  if (absl::StatusOr<Kernel> main = compiled.Find("main"); main.ok()) return main;
  return absl::InvalidArgumentError("choose a kernel with --entry: " + compiled.ListKernels());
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

// Returns each run's seconds, sorted.
absl::StatusOr<std::vector<double>> Measure(const Kernel& kernel, Operands& operands, int repeat) {
  // This run, on zeros, reveals the shapes that were not given and roughly how long a run takes.
  KILN_ASSIGN_OR_RETURN(std::vector<double> seconds,
                        kernel.Time(operands.arguments, 1, operands.options));
  for (Argument& argument : operands.arguments) {
    if (const auto* output = std::get_if<Output>(&argument)) {
      Array& array = *output->array;
      KILN_ASSIGN_OR_RETURN(array, SampleArray(array.type));
      argument = ArrayView(array);
    }
  }
  if (repeat == 0) {
    repeat = static_cast<int>(std::clamp(kBenchSeconds / seconds.front(), kMinRuns, kMaxRuns));
  }
  KILN_ASSIGN_OR_RETURN(seconds, kernel.Time(operands.arguments, repeat, operands.options));
  std::ranges::sort(seconds);
  return seconds;
}

std::string FormatSeconds(double seconds) {
  return seconds < 1e-3 ? absl::StrFormat("%.2f us", seconds * 1e6)
                        : absl::StrFormat("%.2f ms", seconds * 1e3);
}

}  // namespace

absl::StatusOr<Report> RunCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const Bindings bindings, Bindings::Parse(invocation));
  KILN_ASSIGN_OR_RETURN(const auto argument, ModuleArgument::Resolve(invocation));
  KILN_ASSIGN_OR_RETURN(const Module compiled, argument.Compile(invocation));
  KILN_ASSIGN_OR_RETURN(const Kernel kernel, Entry(compiled, invocation.entry));
  KILN_ASSIGN_OR_RETURN(Operands operands, Gather(kernel, bindings, /*invent_inputs=*/false));
  std::optional<Report> returned;
  if (kernel.result().empty()) {
    KILN_RETURN_IF_ERROR(kernel(operands.arguments, operands.options));
  } else {
    KILN_ASSIGN_OR_RETURN(const Scalar value,
                          kernel.Evaluate(operands.arguments, operands.options));
    returned = Summary(kernel.result(), value);
  }

  NamedArrays written;
  std::string text;
  Json::Members outputs;
  for (size_t i = 0; i < operands.arrays.size(); ++i) {
    const Parameter& parameter = kernel.parameters()[i];
    if (!parameter.written) continue;
    // It takes longer than the transfer, so only if it will be printed.
    if (invocation.json || invocation.output.empty()) {
      Report summary = Summary(parameter.name, operands.arrays[i]);
      text += summary.text;
      outputs.emplace_back(parameter.name, std::move(summary.json));
    }
    written.emplace(parameter.name, std::move(operands.arrays[i]));
  }
  if (!invocation.output.empty()) {
    KILN_RETURN_IF_ERROR(SaveArrays(invocation.output, written));
    text.clear();
  }
  Json::Members members = {{"handle", compiled.handle()},
                           {"kernel", kernel.name()},
                           {"origin", kernel.origin()},
                           {"outputs", Json::Object(outputs)}};
  if (returned) {
    text += returned->text;
    members.emplace_back("returned", returned->json);
  }
  return Report{text, Json::Object(members)};
}

absl::StatusOr<Report> BenchCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const Bindings bindings, Bindings::Parse(invocation));
  KILN_ASSIGN_OR_RETURN(const auto argument, ModuleArgument::Resolve(invocation));
  KILN_ASSIGN_OR_RETURN(const Module compiled, argument.Compile(invocation));
  std::vector<Kernel> kernels = compiled.kernels();
  if (!invocation.entry.empty()) {
    KILN_ASSIGN_OR_RETURN(const Kernel kernel, compiled.Find(invocation.entry));
    kernels = {kernel};
  }
  if (kernels.size() > 1) KILN_RETURN_IF_ERROR(bindings.CheckUsedBy(kernels));

  std::string text = absl::StrFormat("%12s %12s %7s  %s\n", "median", "fastest", "runs", "kernel");
  std::vector<Json> rows;
  for (const Kernel& kernel : kernels) {
    const Bindings own = kernels.size() == 1 ? bindings : bindings.NarrowedTo(kernel);
    KILN_ASSIGN_OR_RETURN(Operands operands, Gather(kernel, own, /*invent_inputs=*/true));
    KILN_ASSIGN_OR_RETURN(const auto seconds, Measure(kernel, operands, invocation.repeat));
    std::string label = kernel.name();
    Json::Members sizes;
    for (const auto& [name, size] : operands.options.symbols) {
      absl::StrAppend(&label, " ", name, "=", size);
      sizes.emplace_back(name, size);
    }
    const double median = seconds[seconds.size() / 2];
    absl::StrAppendFormat(&text, "%12s %12s %7d  %s\n", FormatSeconds(median),
                          FormatSeconds(seconds.front()), seconds.size(), label);
    rows.push_back(Json::Object({{"name", kernel.name()},
                                 {"sizes", Json::Object(sizes)},
                                 {"runs", seconds.size()},
                                 {"median_seconds", median},
                                 {"min_seconds", seconds.front()}}));
  }
  return Report{text, Json::Object({{"handle", compiled.handle()},
                                    {"target", compiled.target()},
                                    {"kernels", Json::List(rows)}})};
}

}  // namespace kiln::client
