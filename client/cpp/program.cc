#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "client/cpp/internal/kernel_state.h"
#include "client/cpp/internal/mesh_call.h"
#include "client/cpp/internal/wire.h"
#include "client/cpp/module.h"

namespace kiln::client {
namespace {

void NamePlaces(const v1::Grouping& grouping, const std::string& name,
                std::vector<std::string>& names) {
  if (!grouping.tuple()) names.push_back(name);
  for (int i = 0; i < grouping.items_size(); ++i) {
    NamePlaces(grouping.items(i), absl::StrCat(name, "_", i), names);
  }
}

// What one launch returned, and the ids under which its session holds the tensors among that.
struct Outcome {
  BatchResult batch;
  std::shared_ptr<Session> session;
  std::vector<uint64_t> ids;
};

// With `fetch`, the tensors are read and freed in the same round trip.
absl::StatusOr<Outcome> RunForResults(Entry::State& program, const std::vector<Parameter>& results,
                                      const std::vector<Argument>& arguments,
                                      const LaunchOptions& options, bool fetch) {
  Outcome outcome;
  const auto ask = [&](const std::shared_ptr<Session>& session, Batch& batch, v1::Launch& launch) {
    outcome.session = session;
    outcome.ids.assign(results.size(), 0);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].tensor) continue;
      const uint64_t id = outcome.ids[i] = session->NewId();
      launch.add_results(id);
      if (!fetch) continue;
      batch.reads.push_back(id);
      batch.temporaries.push_back(id);
    }
  };
  absl::StatusOr<BatchResult> ran = Run(program, arguments, options, /*timed_runs=*/0, ask);
  if (!ran.ok()) {
    // What failed may have come after the launch.
    for (const uint64_t id : outcome.ids) {
      if (id != 0 && !fetch) outcome.session->Free(id);
    }
    return ran.status();
  }
  outcome.batch = *std::move(ran);
  if (static_cast<size_t>(outcome.batch.results.values_size()) != results.size()) {
    return absl::InternalError("the daemon sent no results");
  }
  return outcome;
}

absl::StatusOr<std::vector<Program::Fetched>> ReadAll(const std::vector<Program::Result>& results) {
  std::vector<Program::Fetched> values;
  for (const Program::Result& result : results) {
    if (const auto* tensor = std::get_if<MeshTensor>(&result)) {
      KILN_ASSIGN_OR_RETURN(values.emplace_back(), tensor->Read());
    } else {
      values.emplace_back(std::get<int64_t>(result));
    }
  }
  return values;
}

}  // namespace

Program::Program(std::shared_ptr<State> state, const v1::Program& compiled)
    : Entry(std::move(state)) {
  std::vector<Parameter> results = FromWire(compiled.results());
  std::vector<std::string> names;
  NamePlaces(compiled.grouping(), "output", names);
  for (size_t i = 0; i < std::min(results.size(), names.size()); ++i) results[i].name = names[i];
  results_ = std::make_shared<const std::vector<Parameter>>(std::move(results));
}

absl::StatusOr<std::vector<Program::Result>> Program::operator()(
    const std::vector<Argument>& arguments, const LaunchOptions& options) const {
  if (const std::optional<Mesh> mesh = MeshOf(arguments, options)) {
    return MeshCall::RunProgram(*mesh, *this, arguments, options);
  }
  KILN_ASSIGN_OR_RETURN(const Outcome outcome,
                        RunForResults(*state(), results(), arguments, options, /*fetch=*/false));
  std::vector<Result> values;
  for (const v1::Results::Value& value : outcome.batch.results.values()) {
    const Parameter& result = results()[values.size()];
    if (!result.tensor) {
      values.emplace_back(value.integer());
      continue;
    }
    auto resource =
        std::make_shared<Resource>(outcome.session, Resource::kTensor, outcome.ids[values.size()]);
    KILN_ASSIGN_OR_RETURN(TensorType type, TypeOf(result, value));
    values.emplace_back(
        Tensor(state()->provenance->connection, std::move(resource), std::move(type)));
  }
  return values;
}

absl::StatusOr<std::vector<Program::Fetched>> Program::Fetch(const std::vector<Argument>& arguments,
                                                             const LaunchOptions& options) const {
  if (MeshOf(arguments, options)) {
    KILN_ASSIGN_OR_RETURN(const std::vector<Result> spread, (*this)(arguments, options));
    return ReadAll(spread);
  }
  KILN_ASSIGN_OR_RETURN(Outcome outcome,
                        RunForResults(*state(), results(), arguments, options, /*fetch=*/true));
  std::vector<Fetched> values;
  for (const v1::Results::Value& value : outcome.batch.results.values()) {
    if (results()[values.size()].tensor) {
      values.emplace_back(std::move(outcome.batch.arrays[outcome.ids[values.size()]]));
    } else {
      values.emplace_back(value.integer());
    }
  }
  return values;
}

absl::StatusOr<std::vector<KernelTime>> Program::Profile(const std::vector<Argument>& arguments,
                                                         int repeat,
                                                         const LaunchOptions& options) const {
  if (repeat < 1) return absl::InvalidArgumentError("repeat must be positive");
  const auto ask = [](const std::shared_ptr<Session>&, Batch&, v1::Launch& launch) {
    launch.set_time_kernels(true);
  };
  KILN_ASSIGN_OR_RETURN(const BatchResult ran, Run(*state(), arguments, options, repeat, ask));
  std::vector<KernelTime> times;
  for (const v1::KernelTimings& kernel : ran.kernel_timings) {
    std::vector<uint64_t> runs(kernel.nanoseconds().begin(), kernel.nanoseconds().end());
    std::ranges::sort(runs);
    const double seconds = runs.empty() ? 0 : static_cast<double>(runs[runs.size() / 2]) / 1e9;
    times.push_back({kernel.name(), static_cast<int>(kernel.calls()), seconds});
  }
  std::ranges::stable_sort(times, std::greater(), &KernelTime::seconds);
  return times;
}

}  // namespace kiln::client
