#include "client/cpp/module.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "client/cpp/errors.h"
#include "client/cpp/internal/call.h"
#include "client/cpp/internal/kernel_state.h"
#include "client/cpp/internal/mesh_call.h"
#include "client/cpp/internal/names.h"
#include "client/cpp/internal/wire.h"

namespace kiln::client {
namespace {

// Calls `run` with the kernel's id in `session`, and a batch that starts by loading it if need be.
absl::Status WithKernel(Entry::State& kernel, const std::shared_ptr<Session>& session,
                        absl::FunctionRef<absl::Status(uint64_t, Batch)> run) {
  std::shared_ptr<Resource> loaded;
  {
    const absl::MutexLock lock(kernel.mutex);
    loaded = kernel.loaded;
  }
  if (loaded && &loaded->session() == session.get()) return run(loaded->id(), {});

  const Provenance& provenance = *kernel.provenance;
  loaded = std::make_shared<Resource>(session, Resource::kKernel);
  Batch batch;
  AddLoad(kernel, loaded->id(), batch.request);
  absl::Status status = run(loaded->id(), batch);
  if (absl::IsNotFound(status) && provenance.submission.can_restore()) {
    // To the session's replica, whichever serves other calls.
    const CallOptions options = {.cancelled = provenance.connection->CancelledFromNow()};
    KILN_RETURN_IF_ERROR(provenance.submission.Send(session->channel(), options).status());
    status = run(loaded->id(), batch);
  }
  if (status.ok()) {
    const absl::MutexLock lock(kernel.mutex);
    kernel.loaded.swap(loaded);
  }
  return status;
}

// Binds the arguments and calls `launch`. A draining replica may neither know the kernel nor take
// its source; nothing has run then, so the next session gets the call.
absl::Status WithCall(const Entry::State& kernel, const std::vector<Argument>& arguments,
                      const LaunchOptions& options, uint32_t timed_runs,
                      absl::FunctionRef<absl::Status(const Call&)> launch) {
  for (bool first = true;; first = false) {
    KILN_ASSIGN_OR_RETURN(const Call call, Call::Bind(kernel, arguments, options, timed_runs));
    absl::Status status = launch(call);
    const bool unloaded =
        absl::IsNotFound(status) || (absl::IsUnavailable(status) && !LaunchFailureOf(status));
    if (!first || !unloaded || !call.session()->Spent()) return status;
  }
}

absl::Status EnqueueCall(Entry::State& kernel, const Call& call) {
  if (call.has_arrays()) {
    return absl::InvalidArgumentError(kernel.compiled.name() +
                                      ": Enqueue takes only Tensors and numbers");
  }
  return WithKernel(kernel, call.session(), [&](uint64_t id, const Batch& load) -> absl::Status {
    if (!load.request.commands().empty()) {
      KILN_RETURN_IF_ERROR(call.session()->RunAside(load));
    }
    Batch batch;
    call.AddTo(batch, id);
    call.session()->Enqueue(batch.request);
    return absl::OkStatus();
  });
}

absl::StatusOr<Scalar> ToScalar(const v1::Scalar& scalar) {
  if (scalar.has_truth()) return scalar.truth();
  if (scalar.has_integer()) return scalar.integer();
  if (scalar.has_unsigned_integer()) return scalar.unsigned_integer();
  if (scalar.has_real()) return scalar.real();
  return absl::InternalError("the daemon sent no result");
}

}  // namespace

v1::Load& AddLoad(const Entry::State& entry, uint64_t id, v1::SessionRequest& request) {
  v1::Load& load = *request.add_commands()->mutable_load();
  load.set_kernel(id);
  load.set_handle(entry.provenance->handle);
  load.set_gpu(entry.provenance->place.gpu);
  load.set_name(entry.compiled.name());
  load.set_digest(entry.compiled.digest());
  if (entry.compiled.has_names()) *load.mutable_names() = entry.compiled.names();
  return load;
}

absl::StatusOr<BatchResult> Run(Entry::State& entry, const std::vector<Argument>& arguments,
                                const LaunchOptions& options, uint32_t timed_runs,
                                std::optional<Amend> amend) {
  if (const std::optional<Mesh> mesh = MeshOf(arguments, options)) {
    return MeshCall::Run(*mesh, entry, arguments, options, timed_runs, amend);
  }
  BatchResult result;
  KILN_RETURN_IF_ERROR(WithCall(entry, arguments, options, timed_runs, [&](const Call& call) {
    return WithKernel(entry, call.session(), [&](uint64_t id, Batch batch) -> absl::Status {
      v1::Launch& launch = call.AddTo(batch, id);
      launch.set_read_result(true);
      if (amend) (*amend)(call.session(), batch, launch);
      KILN_ASSIGN_OR_RETURN(result, call.session()->Run(batch));
      call.UpdateArrays(result);
      return absl::OkStatus();
    });
  }));
  return result;
}

std::string Parameter::TypeText() const {
  return tensor ? absl::StrCat(dtype, "[", absl::StrJoin(shape, ", "), "]") : dtype;
}

Entry::State::State(std::shared_ptr<const Provenance> from, v1::Kernel kernel)
    : provenance(std::move(from)),
      compiled(std::move(kernel)),
      parameters(FromWire(compiled.parameters())) {}

const std::string& Entry::name() const { return state_->compiled.name(); }
const std::string& Entry::key() const { return state_->compiled.key(); }
const std::vector<Parameter>& Entry::parameters() const { return state_->parameters; }
const std::string& Kernel::result() const { return state()->compiled.result(); }

std::optional<Tuning> Kernel::tuning() const {
  if (!state()->compiled.has_tuning()) return std::nullopt;
  return FromWire(state()->compiled.tuning());
}

std::string Entry::origin() const { return OriginName(state_->compiled.origin()); }

absl::Status Kernel::operator()(const std::vector<Argument>& arguments,
                                const LaunchOptions& options) const {
  return Run(*state(), arguments, options, /*timed_runs=*/0).status();
}

absl::StatusOr<Scalar> Kernel::Evaluate(const std::vector<Argument>& arguments,
                                        const LaunchOptions& options) const {
  if (result().empty()) return absl::InvalidArgumentError(name() + " returns nothing");
  KILN_ASSIGN_OR_RETURN(const BatchResult ran, Run(*state(), arguments, options, /*timed_runs=*/0));
  return ToScalar(ran.returned);
}

absl::StatusOr<std::vector<double>> Entry::Time(const std::vector<Argument>& arguments, int repeat,
                                                const LaunchOptions& options) const {
  if (repeat < 1) return absl::InvalidArgumentError("repeat must be positive");
  KILN_ASSIGN_OR_RETURN(BatchResult ran, Run(*state(), arguments, options, repeat));
  return std::move(ran.seconds);
}

absl::Status Entry::Enqueue(const std::vector<Argument>& arguments,
                            const LaunchOptions& options) const {
  if (MeshOf(arguments, options)) {
    return absl::InvalidArgumentError(name() + ": a call on a mesh cannot be enqueued");
  }
  return WithCall(*state(), arguments, options, /*timed_runs=*/0,
                  [&](const Call& call) { return EnqueueCall(*state(), call); });
}

absl::StatusOr<Kernel> Module::Find(std::string_view name) const {
  const auto found = std::ranges::find(kernels_, name, &Entry::name);
  if (found != kernels_.end()) return *found;
  return absl::NotFoundError(
      absl::StrCat("the module has no kernel '", name, "'; it has ", ListNames(kernels_),
                   programs_.empty() ? "" : "; its programs are " + ListNames(programs_)));
}

absl::StatusOr<Program> Module::FindProgram(std::string_view name) const {
  const auto found = std::ranges::find(programs_, name, &Program::name);
  if (found != programs_.end()) return *found;
  return absl::NotFoundError(
      absl::StrCat("the module has no program '", name, "'; it has ", ListNames(programs_)));
}

}  // namespace kiln::client
