#include "client/cpp/internal/call.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "client/cpp/internal/mesh_state.h"
#include "client/cpp/internal/wire.h"
#include "client/cpp/internal/wire_errors.h"

namespace kiln::client {
namespace {

bool Overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  const std::less<> before;
  return !a.empty() && !b.empty() && before(a.data(), b.data() + b.size()) &&
         before(b.data(), a.data() + a.size());
}

void SetWhole(const TensorType& type, v1::Argument& shard) {
  shard.mutable_whole()->mutable_shape()->Assign(type.shape.begin(), type.shape.end());
}

}  // namespace

template <typename... Parts>
absl::Status Call::Refusal(const Parts&... parts) const {
  return LaunchError(v1::ERROR_KIND_BAD_ARGUMENT,
                     absl::StrCat(kernel_->compiled.name(), ": ", parts...));
}

absl::StatusOr<Call> Call::Bind(const Entry::State& kernel, const std::vector<Argument>& arguments,
                                const LaunchOptions& options, uint32_t timed_runs) {
  KILN_ASSIGN_OR_RETURN(auto session, kernel.provenance->connection->CurrentSession());
  Call call(kernel, std::move(session), /*member=*/std::nullopt);
  KILN_RETURN_IF_ERROR(call.Fill(arguments, options, timed_runs));
  return call;
}

absl::StatusOr<Call> Call::BindMember(const Entry::State& kernel, std::shared_ptr<Session> session,
                                      uint32_t member, const std::vector<Argument>& arguments,
                                      const LaunchOptions& options, uint32_t timed_runs) {
  Call call(kernel, std::move(session), member);
  KILN_RETURN_IF_ERROR(call.Fill(arguments, options, timed_runs));
  return call;
}

absl::Status Call::Fill(const std::vector<Argument>& arguments, const LaunchOptions& options,
                        uint32_t timed_runs) {
  if (options.timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError("the timeout must be positive");
  }
  const std::vector<Parameter>& parameters = kernel_->parameters;
  if (arguments.size() != parameters.size()) {
    const auto name = [](std::string* out, const Parameter& one) { out->append(one.name); };
    return Refusal("expected ", parameters.size(), " arguments (",
                   absl::StrJoin(parameters, ", ", name), "), got ", arguments.size());
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    KILN_RETURN_IF_ERROR(Add(parameters[i], arguments[i]));
  }
  if (options.timeout != absl::InfiniteDuration()) {
    launch_.set_timeout_seconds(absl::ToDoubleSeconds(options.timeout));
  }
  for (const auto& [name, value] : options.symbols) {
    KILN_RETURN_IF_ERROR(CheckUtf8("symbol", name));
    (*launch_.mutable_symbols())[name] = value;
  }
  launch_.set_timed_runs(timed_runs);
  return absl::OkStatus();
}

v1::Launch& Call::AddTo(Batch& batch, uint64_t kernel) const {
  v1::Launch& launch = *batch.request.add_commands()->mutable_launch() = launch_;
  launch.set_kernel(kernel);
  batch.place = kernel_->provenance->place;
  for (const HostTensor& host : hosts_) {
    batch.uploads.emplace_back(host.id, host.array);
    if (host.written) batch.reads.push_back(host.id);
    batch.temporaries.push_back(host.id);
  }
  for (const auto& [id, array] : outputs_) {
    batch.reads.push_back(id);
    batch.temporaries.push_back(id);
  }
  return launch;
}

void Call::UpdateArrays(BatchResult& result) const {
  for (const HostTensor& host : hosts_) {
    if (!host.written) continue;
    const std::span<std::byte> bytes = host.array.mutable_bytes();
    std::ranges::copy(result.arrays[host.id].bytes | std::views::take(bytes.size()), bytes.begin());
  }
  for (const auto& [id, array] : outputs_) *array = std::move(result.arrays[id]);
}

absl::Status Call::Add(const Parameter& parameter, const Argument& argument) {
  v1::Argument& out = *launch_.add_arguments();
  if (const auto* array = std::get_if<ArrayView>(&argument)) {
    KILN_ASSIGN_OR_RETURN(const uint64_t id, HostId(parameter, *array));
    out.set_tensor(id);
    if (member_) SetWhole(array->type(), out);
  } else if (const auto* tensor = std::get_if<Tensor>(&argument)) {
    KILN_ASSIGN_OR_RETURN(const uint64_t id, ResidentId(parameter, *tensor));
    out.set_tensor(id);
  } else if (const auto* spread = std::get_if<MeshTensor>(&argument)) {
    out.set_tensor(spread->state_->shards[*member_]->id());
    SetWhole(spread->type(), out);
  } else if (const auto* output = std::get_if<Output>(&argument)) {
    out.set_new_tensor(outputs_.emplace_back(session_->NewId(), output->array).first);
  } else if (const auto* integer = std::get_if<int64_t>(&argument)) {
    out.set_integer(*integer);
  } else if (const auto* natural = std::get_if<uint64_t>(&argument)) {
    out.set_unsigned_integer(*natural);
  } else {
    out.set_real(std::get<double>(argument));
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> Call::ResidentId(const Parameter& parameter, const Tensor& tensor) const {
  if (tensor.connection_ != kernel_->provenance->connection) {
    return Refusal("'", parameter.name, "' is a tensor of another client");
  }
  if (&tensor.resource_->session() != session_.get()) {
    return LaunchError(v1::ERROR_KIND_TENSOR_LOST,
                       absl::StrCat(kernel_->compiled.name(), ": '", parameter.name,
                                    "' was lost with an earlier session"),
                       /*tensors_lost=*/true);
  }
  return tensor.resource_->id();
}

// One tensor stands in for all the appearances of an array.
absl::StatusOr<uint64_t> Call::HostId(const Parameter& parameter, const ArrayView& array) {
  if (const absl::Status valid = array.Validate(); !valid.ok()) {
    return Refusal("'", parameter.name, "': ", valid.message());
  }
  if (parameter.written && !array.writable()) {
    return Refusal("'", parameter.name, "' is written, but its array is read-only");
  }
  HostTensor* same = nullptr;
  for (HostTensor& host : hosts_) {
    if (!Overlap(host.array.bytes(), array.bytes())) continue;
    if (host.array.bytes().data() == array.bytes().data() && host.array.type() == array.type()) {
      same = &host;
    } else if (host.written || parameter.written) {
      return Refusal("'", host.parameter, "' and '", parameter.name,
                     "' are different views of overlapping memory, and one of them is written");
    }
  }
  if (same == nullptr) {
    return hosts_.emplace_back(session_->NewId(), array, parameter.name, parameter.written).id;
  }
  if (parameter.written) *same = {same->id, array, parameter.name, true};
  return same->id;
}

}  // namespace kiln::client
