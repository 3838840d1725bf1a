// `kiln bench`.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "client/cli/commands.h"
#include "client/cli/elements.h"
#include "client/cli/mesh_flags.h"
#include "client/cli/module_argument.h"
#include "client/cli/operands.h"
#include "client/cli/words.h"

namespace kiln::client {
namespace {

// Without --repeat, a kernel runs for about this long.
constexpr double kBenchSeconds = 0.3;
constexpr double kMinRuns = 3;
constexpr double kMaxRuns = 10'000;

// Returns each run's seconds, sorted.
absl::StatusOr<std::vector<double>> Measure(const Entry& entry, Operands& operands,
                                            const MeshFlags& flags, int repeat) {
  KILN_RETURN_IF_ERROR(Spread(entry, flags.placements, operands));
  // This run, on zeros, reveals the shapes that were not given and roughly how long a run takes.
  KILN_ASSIGN_OR_RETURN(std::vector<double> seconds,
                        entry.Time(operands.arguments, 1, operands.options));
  for (Argument& argument : operands.arguments) {
    if (const auto* output = std::get_if<Output>(&argument)) {
      Array& array = *output->array;
      KILN_ASSIGN_OR_RETURN(array, SampleArray(array.type));
      argument = ArrayView(array);
    }
  }
  KILN_RETURN_IF_ERROR(Spread(entry, flags.placements, operands));
  if (repeat == 0) {
    repeat = static_cast<int>(std::clamp(kBenchSeconds / seconds.front(), kMinRuns, kMaxRuns));
  }
  KILN_ASSIGN_OR_RETURN(seconds, entry.Time(operands.arguments, repeat, operands.options));
  std::ranges::sort(seconds);
  return seconds;
}

// The kernels are timed in runs of their own, since a GPU must then wait for each. Adds
// them to `rows`, and returns their table.
absl::StatusOr<std::string> Breakdown(const Program& program, const Operands& operands, int repeat,
                                      std::vector<Json>& rows) {
  KILN_ASSIGN_OR_RETURN(const std::vector<KernelTime> times,
                        program.Profile(operands.arguments, repeat, operands.options));
  double total = 0;
  for (const KernelTime& kernel : times) total += kernel.seconds;
  std::string text =
      absl::StrFormat("\n%12s %12s %7s  kernel of %s\n", "time", "share", "calls", program.name());
  for (const auto& [name, calls, seconds] : times) {
    const double share = total > 0 ? seconds / total : 0;
    absl::StrAppendFormat(&text, "%12s %11.1f%% %7d  %s\n", FormatSeconds(seconds), share * 100,
                          calls, name);
    rows.push_back(Json::Object({{"name", name},
                                 {"program", program.name()},
                                 {"calls", calls},
                                 {"median_seconds", seconds},
                                 {"share", share}}));
  }
  return text;
}

}  // namespace

absl::StatusOr<Report> BenchCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const Bindings bindings, Bindings::Parse(invocation));
  KILN_ASSIGN_OR_RETURN(const MeshFlags flags, MeshFlags::Parse(invocation));
  KILN_ASSIGN_OR_RETURN(const auto argument, ModuleArgument::Resolve(invocation));
  KILN_ASSIGN_OR_RETURN(const Module compiled, argument.Compile(invocation));
  KILN_ASSIGN_OR_RETURN(const auto entries, EntriesToTime(compiled, invocation.entry));
  KILN_ASSIGN_OR_RETURN(const std::vector<Bindings> shares, bindings.ShareAmong(entries));
  KILN_RETURN_IF_ERROR(flags.CheckUsedBy(entries));
  KILN_ASSIGN_OR_RETURN(const std::optional<Mesh> mesh, flags.Start(argument.client, compiled));

  std::string wholes, breakdowns;
  std::vector<Json> kernels, programs;
  for (size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    KILN_ASSIGN_OR_RETURN(Operands operands, Gather(entry, shares[i], Invent::kAll));
    operands.options.mesh = mesh;
    KILN_ASSIGN_OR_RETURN(const auto seconds, Measure(entry, operands, flags, invocation.repeat));
    std::string label = entry.name();
    Json::Members sizes;
    for (const auto& [name, size] : operands.options.symbols) {
      absl::StrAppend(&label, " ", name, "=", size);
      sizes.emplace_back(name, size);
    }
    const double median = seconds[seconds.size() / 2];
    absl::StrAppendFormat(&wholes, "%12s %12s %7d  %s\n", FormatSeconds(median),
                          FormatSeconds(seconds.front()), seconds.size(), label);
    const Json::Members row = {{"name", entry.name()},
                               {"sizes", Json::Object(sizes)},
                               {"runs", seconds.size()},
                               {"median_seconds", median},
                               {"min_seconds", seconds.front()}};
    const absl::StatusOr<Program> program = compiled.FindProgram(entry.name());
    if (program.ok()) {
      KILN_ASSIGN_OR_RETURN(
          const std::string table,
          Breakdown(*program, operands, static_cast<int>(seconds.size()), kernels));
      breakdowns += table;
    }
    (program.ok() ? programs : kernels).push_back(Json::Object(row));
  }
  const std::string heading = absl::StrFormat("%12s %12s %7s  %s\n", "median", "fastest", "runs",
                                              programs.empty() ? "kernel" : "program");
  return Report{absl::StrCat(heading, wholes, breakdowns),
                Json::Object({{"handle", compiled.handle()},
                              {"target", compiled.target()},
                              {"kernels", Json::List(kernels)},
                              {"programs", Json::List(programs)}})};
}

}  // namespace kiln::client
