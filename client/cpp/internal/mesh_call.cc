#include "client/cpp/internal/mesh_call.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "client/cpp/internal/wire.h"
#include "client/cpp/internal/wire_errors.h"

namespace kiln::client {
namespace {

uint64_t NanosecondsInKernels(const BatchResult& member) {
  uint64_t total = 0;
  for (const v1::KernelTimings& kernel : member.kernel_timings) {
    total = std::accumulate(kernel.nanoseconds().begin(), kernel.nanoseconds().end(), total);
  }
  return total;
}

// A run lasts until its slowest member is done.
BatchResult Merge(std::vector<BatchResult> results) {
  const auto busiest = std::ranges::max_element(results, {}, NanosecondsInKernels);
  std::swap(results.front().kernel_timings, busiest->kernel_timings);
  BatchResult merged = std::move(results.front());
  for (const BatchResult& other : std::span(results).subspan(1)) {
    for (size_t run = 0; run < std::min(merged.seconds.size(), other.seconds.size()); ++run) {
      merged.seconds[run] = std::max(merged.seconds[run], other.seconds[run]);
    }
  }
  return merged;
}

}  // namespace

std::optional<Mesh> MeshOf(const std::vector<Argument>& arguments, const LaunchOptions& options) {
  if (options.mesh) return options.mesh;
  for (const Argument& argument : arguments) {
    if (const auto* tensor = std::get_if<MeshTensor>(&argument)) return tensor->mesh();
  }
  return std::nullopt;
}

absl::StatusOr<BatchResult> MeshCall::Run(const Mesh& mesh, Entry::State& entry,
                                          const std::vector<Argument>& arguments,
                                          const LaunchOptions& options, uint32_t timed_runs,
                                          std::optional<Amend> amend) {
  return MeshCall(mesh, entry, arguments, options).Execute(timed_runs, {}, amend);
}

absl::StatusOr<std::vector<Program::Result>> MeshCall::RunProgram(
    const Mesh& mesh, const Program& program, const std::vector<Argument>& arguments,
    const LaunchOptions& options, const std::vector<std::string>& placements) {
  const std::vector<Parameter>& results = program.results();
  std::vector<Resources> shards(results.size());
  const auto ask = [&](const std::shared_ptr<Session>& session, Batch&, v1::Launch& launch) {
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].tensor) continue;
      shards[i].push_back(std::make_shared<Resource>(session, Resource::kTensor));
      launch.add_results(shards[i].back()->id());
    }
  };
  MeshCall call(mesh, *program.state(), arguments, options);
  KILN_ASSIGN_OR_RETURN(const BatchResult ran, call.Execute(/*timed_runs=*/0, placements, ask));
  if (std::cmp_not_equal(ran.results.values_size(), results.size())) {
    return absl::InternalError("the daemon sent no results");
  }
  std::vector<Program::Result> values;
  for (const v1::Results::Value& value : ran.results.values()) {
    const size_t i = values.size();
    if (!results[i].tensor) {
      values.emplace_back(value.integer());
      continue;
    }
    const mesh::Grid& grid = mesh.state_->grid;
    KILN_ASSIGN_OR_RETURN(TensorType type, TypeOf(results[i], value));
    KILN_ASSIGN_OR_RETURN(auto placement,
                          ReadPlacement(value.placement(), grid, type.shape.size()));
    values.emplace_back(MeshTensor(std::make_shared<const MeshTensor::State>(
        mesh.state_, Layout{grid, std::move(placement), std::move(type)}, std::move(shards[i]))));
  }
  return values;
}

// Arrays move in rounds of their own, so that no member waits at an exchange for another's.
absl::StatusOr<BatchResult> MeshCall::Execute(uint32_t timed_runs,
                                              const std::vector<std::string>& results,
                                              std::optional<Amend> amend) {
  Team& team = mesh_.team;
  for (size_t i = 0; i < std::min(arguments_.size(), entry_.parameters.size()); ++i) {
    KILN_ASSIGN_OR_RETURN(placements_.emplace_back(),
                          PlacementOf(entry_.parameters[i], arguments_[i]));
  }
  std::vector<Call> calls;
  for (uint32_t member = 0; member < team.size(); ++member) {
    KILN_ASSIGN_OR_RETURN(Call call, Call::BindMember(entry_, team.session(member), member,
                                                      arguments_, options_, timed_runs));
    calls.push_back(std::move(call));
  }
  KILN_ASSIGN_OR_RETURN(const Resources kernels, Load(results));

  std::vector<Batch> uploads, launches, reads;
  Resources temporaries;
  for (uint32_t member = 0; member < team.size(); ++member) {
    Batch batch;
    v1::Launch& launch = calls[member].AddTo(batch, kernels[member]->id());
    launch.set_read_result(true);
    if (amend) (*amend)(team.session(member), batch, launch);
    for (const uint64_t id : batch.temporaries) {
      temporaries.push_back(
          std::make_shared<Resource>(team.session(member), Resource::kTensor, id));
    }
    uploads.push_back({.uploads = std::move(batch.uploads), .place = team.place(member)});
    launches.push_back({.request = std::move(batch.request)});
    reads.push_back({.reads = std::move(batch.reads)});
  }
  if (!uploads.front().uploads.empty()) {
    KILN_RETURN_IF_ERROR(team.Transfer(uploads, options_.timeout).status());
  }
  KILN_ASSIGN_OR_RETURN(std::vector<BatchResult> ran, team.Run(launches, options_.timeout));
  if (!reads.front().reads.empty()) {
    KILN_RETURN_IF_ERROR(UpdateArrays(calls.front(), launches, std::move(reads)));
  }
  return Merge(std::move(ran));
}

absl::StatusOr<mesh::Placement> MeshCall::PlacementOf(const Parameter& parameter,
                                                      const Argument& argument) const {
  const auto refusal = [&](const auto&... words) {
    return LaunchError(v1::ERROR_KIND_BAD_ARGUMENT,
                       absl::StrCat(entry_.compiled.name(), ": '", parameter.name, "'", words...));
  };
  if (std::holds_alternative<Tensor>(argument)) {
    return refusal(" is a tensor of one device, but the call is on a mesh");
  }
  if (const auto* tensor = std::get_if<MeshTensor>(&argument)) {
    if (tensor->state_->mesh.get() != &mesh_) return refusal(" is a tensor of another mesh");
    // The placement would make no sense of the parameter.
    if (!parameter.tensor || tensor->type().shape.size() != parameter.shape.size()) {
      return refusal(": expected ", parameter.TypeText(), ", got ", tensor->type().ToString());
    }
    return tensor->state_->layout.placement;
  }
  if (!parameter.tensor) return mesh::Placement();
  const auto* output = std::get_if<Output>(&argument);
  absl::StatusOr<mesh::Placement> placement =
      ReadPlacement(output ? output->placement : "", mesh_.grid, parameter.shape.size());
  if (!placement.ok()) return refusal(": ", placement.status().message());
  if (std::ranges::any_of(*placement, &mesh::Spread::is_partial)) {
    return refusal(" has no value yet, and so cannot be partial");
  }
  return placement;
}

absl::StatusOr<Resources> MeshCall::Load(const std::vector<std::string>& results) {
  v1::Sharding sharding;
  sharding.mutable_mesh()->Assign(mesh_.grid.shape().begin(), mesh_.grid.shape().end());
  for (const mesh::Placement& placement : placements_) {
    sharding.add_parameters(mesh::ToString(placement));
  }
  sharding.mutable_results()->Assign(results.begin(), results.end());

  const absl::MutexLock lock(mesh_.mutex);
  Resources& loaded = mesh_.loaded[entry_.weak_from_this()][sharding.SerializeAsString()];
  if (!loaded.empty()) return loaded;
  std::erase_if(mesh_.loaded, [](const auto& one) { return one.first.expired(); });

  Team& team = mesh_.team;
  Resources kernels = mesh_.Reserve(Resource::kKernel);
  std::vector<Batch> batches(team.size());
  for (uint32_t member = 0; member < team.size(); ++member) {
    v1::Load& load = AddLoad(entry_, kernels[member]->id(), batches[member].request);
    load.set_gpu(team.place(member).gpu);
    sharding.set_member(member);
    *load.mutable_sharding() = sharding;
  }
  // A load may compile, which is for the daemon to time.
  absl::Status status = team.Run(batches, absl::InfiniteDuration()).status();
  if (const Submission& submission = entry_.provenance->submission;
      absl::IsNotFound(status) && submission.can_restore()) {
    KILN_RETURN_IF_ERROR(team.Submit(submission));
    status = team.Run(batches, absl::InfiniteDuration()).status();
  }
  KILN_RETURN_IF_ERROR(status);
  return loaded = std::move(kernels);
}

absl::Status MeshCall::UpdateArrays(const Call& first, const std::vector<Batch>& launches,
                                    std::vector<Batch> reads) {
  Team& team = mesh_.team;
  const auto output_id = [&](uint32_t member, size_t i) {
    return launches[member].request.commands(0).launch().arguments(i).new_tensor();
  };
  // The caller's own arrays are replicated, so member 0 has them whole.
  for (Batch& batch : std::span(reads).subspan(1)) batch.reads.clear();
  std::vector<size_t> outputs;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (!std::holds_alternative<Output>(arguments_[i])) continue;
    outputs.push_back(i);
    for (uint32_t member = 1; member < team.size(); ++member) {
      reads[member].reads.push_back(output_id(member, i));
    }
  }
  KILN_ASSIGN_OR_RETURN(std::vector<BatchResult> results, team.Transfer(reads, options_.timeout));
  for (const size_t i : outputs) {
    std::vector<Array> shards;
    for (uint32_t member = 0; member < team.size(); ++member) {
      shards.push_back(std::move(results[member].arrays[output_id(member, i)]));
    }
    const Layout layout = Layout::Of(mesh_.grid, placements_[i], shards);
    KILN_ASSIGN_OR_RETURN(results.front().arrays[output_id(0, i)], layout.Join(std::move(shards)));
  }
  first.UpdateArrays(results.front());
  return absl::OkStatus();
}

}  // namespace kiln::client
