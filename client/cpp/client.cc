#include "client/cpp/client.h"

#include <map>

#include "base/status_macros.h"
#include "client/cpp/internal/connection.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/kernel_state.h"
#include "client/cpp/internal/wire.h"
#include "client/cpp/internal/wire_errors.h"

namespace kiln::client {
namespace {

absl::StatusOr<Listing> ShowListing(Connection& connection, v1::ShowRequest& request,
                                    const ShowOptions& what, std::string_view file) {
  KILN_RETURN_IF_ERROR(ToWire(what, request));
  KILN_ASSIGN_OR_RETURN(const v1::ShowResponse response, connection.Call(request));
  KILN_RETURN_IF_ERROR(CompileError({{file, response.diagnostics()}}));
  return FromWire(response);
}

absl::StatusOr<std::shared_ptr<Resource>> NewTensor(Connection& connection,
                                                    const std::string& target) {
  KILN_RETURN_IF_ERROR(CheckUtf8("target", target));
  KILN_ASSIGN_OR_RETURN(std::shared_ptr<Session> session, connection.CurrentSession());
  return std::make_shared<Resource>(std::move(session), Resource::kTensor);
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const ConnectOptions& options) {
  KILN_ASSIGN_OR_RETURN(std::shared_ptr<Connection> connection, Connection::Open(options));
  return Client(std::move(connection));
}

Route Client::route() const { return connection_->channel()->route(); }

absl::StatusOr<Module> Client::Compile(const Source& source, const CompileOptions& options,
                                       const Weights& weights) const {
  v1::CompileRequest request;
  KILN_RETURN_IF_ERROR(ToWire(source, options, request));
  KILN_ASSIGN_OR_RETURN(Submission submission, Submission::Make(std::move(request), weights));
  KILN_ASSIGN_OR_RETURN(v1::CompileResponse response, connection_->Submit(submission));
  KILN_RETURN_IF_ERROR(CompileError({{source.name, response.diagnostics()}}));
  return MakeModule(*response.mutable_module(), std::move(submission));
}

absl::StatusOr<Module> Client::Warm(const Source& source, const CompileOptions& options) const {
  v1::CompileRequest request;
  KILN_RETURN_IF_ERROR(ToWire(source, options, request));
  KILN_ASSIGN_OR_RETURN(v1::CompileResponse response, connection_->Call(request));
  KILN_RETURN_IF_ERROR(CompileError({{source.name, response.diagnostics()}}));
  KILN_ASSIGN_OR_RETURN(Submission submission, Submission::Make(std::move(request), {}));
  return MakeModule(*response.mutable_module(), std::move(submission));
}

absl::StatusOr<std::string> Client::Digest(const Source& source) const {
  v1::DigestRequest request;
  KILN_RETURN_IF_ERROR(ToWire(source, *request.mutable_source()));
  KILN_ASSIGN_OR_RETURN(const v1::DigestResponse response, connection_->Call(request));
  KILN_RETURN_IF_ERROR(CompileError({{source.name, response.diagnostics()}}));
  return response.digest();
}

absl::StatusOr<Module> Client::Open(const std::string& handle, const Weights& weights) const {
  KILN_RETURN_IF_ERROR(CheckUtf8("handle", handle));
  v1::OpenRequest request;
  request.set_handle(handle);
  KILN_ASSIGN_OR_RETURN(Submission submission, Submission::Make(std::move(request), weights));
  KILN_ASSIGN_OR_RETURN(v1::CompileResponse response, connection_->Submit(submission));
  return MakeModule(*response.mutable_module(), std::move(submission));
}

absl::StatusOr<Recipe> Client::RecipeOf(const std::string& handle) const {
  v1::FormatRequest request;
  request.set_handle(handle);
  KILN_ASSIGN_OR_RETURN(const v1::FormatResponse response, connection_->Call(request));
  KILN_RETURN_IF_ERROR(CompileError({{handle, response.formatted().diagnostics()}}));
  Recipe recipe{response.formatted().data(), response.digest(),
                FromWire(response.target(), response.options())};
  if (!response.formatted().renames_parameters()) return recipe;
  request.set_form("protobuf");
  KILN_ASSIGN_OR_RETURN(const v1::FormatResponse exact, connection_->Call(request));
  recipe.protobuf = exact.formatted().data();
  return recipe;
}

absl::StatusOr<std::vector<Explanation>> Client::Explain(const Source& source,
                                                         const CompileOptions& options) const {
  v1::ExplainRequest request;
  KILN_RETURN_IF_ERROR(ToWire(source, options, request));
  KILN_ASSIGN_OR_RETURN(const v1::ExplainResponse response, connection_->Call(request));
  KILN_RETURN_IF_ERROR(CompileError({{source.name, response.diagnostics()}}));
  std::vector<Explanation> explanations;
  for (const v1::Explanation& one : response.explanations()) explanations.push_back(FromWire(one));
  return explanations;
}

absl::StatusOr<std::vector<TunedKernel>> Client::Tune(const Source& source, const TuneOptions& how,
                                                      const CompileOptions& options) const {
  v1::TuneRequest request;
  KILN_RETURN_IF_ERROR(ToWire(source, options, request));
  KILN_RETURN_IF_ERROR(ToWire(how, request));
  KILN_ASSIGN_OR_RETURN(const v1::TuneResponse response, connection_->Call(request));
  KILN_RETURN_IF_ERROR(CompileError({{source.name, response.diagnostics()}}));
  return FromWire(response);
}

absl::StatusOr<std::vector<TunedKernel>> Client::TuneHandle(const std::string& handle,
                                                            const TuneOptions& how) const {
  v1::TuneRequest request;
  request.set_handle(handle);
  KILN_RETURN_IF_ERROR(ToWire(how, request));
  KILN_ASSIGN_OR_RETURN(const v1::TuneResponse response, connection_->Call(request));
  return FromWire(response);
}

absl::StatusOr<Listing> Client::Show(const Source& source, const ShowOptions& what,
                                     const CompileOptions& options) const {
  v1::ShowRequest request;
  KILN_RETURN_IF_ERROR(ToWire(source, options, request));
  return ShowListing(*connection_, request, what, source.name);
}

absl::StatusOr<Listing> Client::ShowHandle(const std::string& handle,
                                           const ShowOptions& what) const {
  v1::ShowRequest request;
  request.set_handle(handle);
  return ShowListing(*connection_, request, what, handle);
}

absl::StatusOr<std::string> Client::Format(const Source& source, Form form) const {
  v1::FormatRequest request;
  KILN_RETURN_IF_ERROR(ToWire(source, *request.mutable_source()));
  request.set_form(form == Form::kProtobuf ? "protobuf" : "script");
  KILN_ASSIGN_OR_RETURN(const v1::FormatResponse response, connection_->Call(request));
  KILN_RETURN_IF_ERROR(CompileError({{source.name, response.formatted().diagnostics()}}));
  return response.formatted().data();
}

absl::StatusOr<std::optional<Difference>> Client::Diff(const Source& a, const Source& b) const {
  v1::CompareRequest request;
  KILN_RETURN_IF_ERROR(ToWire(a, *request.mutable_a()));
  KILN_RETURN_IF_ERROR(ToWire(b, *request.mutable_b()));
  KILN_ASSIGN_OR_RETURN(const v1::CompareResponse response, connection_->Call(request));
  const v1::Comparison& comparison = response.comparison();
  KILN_RETURN_IF_ERROR(
      CompileError({{a.name, comparison.a_diagnostics()}, {b.name, comparison.b_diagnostics()}}));
  if (!comparison.has_difference()) return std::nullopt;
  return FromWire(comparison.difference());
}

absl::StatusOr<v1::OperatorTable> Client::Operators() const {
  KILN_ASSIGN_OR_RETURN(const auto response, connection_->Call(v1::ListOperatorsRequest()));
  return response.table();
}

absl::StatusOr<Tensor> Client::Upload(const ArrayView& array, const std::string& target) const {
  KILN_RETURN_IF_ERROR(array.Validate());
  KILN_ASSIGN_OR_RETURN(std::shared_ptr<Resource> resource, NewTensor(*connection_, target));
  KILN_RETURN_IF_ERROR(resource->session().RunAside(
      {.uploads = {{resource->id(), array}}, .place = {target, connection_->gpu()}}));
  return Tensor(connection_, std::move(resource), array.type());
}

absl::StatusOr<Tensor> Client::Zeros(const TensorType& type, const std::string& target) const {
  KILN_ASSIGN_OR_RETURN(std::shared_ptr<Resource> resource, NewTensor(*connection_, target));
  Batch batch;
  AddAllocate(resource->id(), type, {target, connection_->gpu()}, batch.request);
  KILN_RETURN_IF_ERROR(resource->session().RunAside(batch));
  return Tensor(connection_, std::move(resource), type);
}

absl::Status Client::Wait() const {
  KILN_RETURN_IF_ERROR(CheckNotForked());
  const std::shared_ptr<Session> session = connection_->last_session();
  return session ? session->Wait() : absl::OkStatus();
}

absl::Status Client::Cancel() const {
  KILN_RETURN_IF_ERROR(CheckNotForked());
  connection_->CancelCalls();
  const std::shared_ptr<Session> session = connection_->last_session();
  return session ? session->Cancel() : absl::OkStatus();
}

absl::StatusOr<v1::StatusResponse> Client::Status(bool cuda) const {
  constexpr absl::Duration kDriverStart = absl::Seconds(30);
  v1::StatusRequest request;
  request.set_cuda(cuda);
  return connection_->Call(request, cuda ? kDriverStart : kPromptReply);
}

absl::StatusOr<v1::DiagnoseResponse> Client::Diagnose() const {
  return connection_->Call(v1::DiagnoseRequest());
}

absl::StatusOr<v1::OpenDashboardResponse> Client::OpenDashboard() const {
  const Replica replica = connection_->channel()->replica();
  v1::OpenDashboardRequest request;
  if (replica.tcp) request.set_host(replica.address.substr(0, replica.address.rfind(':')));
  return connection_->Call(request);
}

absl::StatusOr<int> Client::StopDaemon() const {
  KILN_RETURN_IF_ERROR(CheckNotForked());
  // No retry, which could stop another replica, or start a daemon only to stop it.
  KILN_ASSIGN_OR_RETURN(const v1::StopResponse response,
                        connection_->channel()->Call(v1::StopRequest(), {.timeout = kPromptReply}));
  return static_cast<int>(response.pid());
}

absl::StatusOr<Module> Client::MakeModule(v1::CompiledModule& compiled,
                                          Submission submission) const {
  KILN_RETURN_IF_ERROR(
      connection_->recorder().Note(compiled.handle(), connection_->channel()->replica().address));
  const auto provenance =
      std::make_shared<const Provenance>(connection_, compiled.handle(), std::move(submission),
                                         Place{compiled.target(), connection_->gpu()});
  Module result;
  result.provenance_ = provenance;
  result.handle_ = compiled.handle();
  result.digest_ = compiled.digest();
  result.target_ = compiled.target();
  const auto state_of = [&](v1::Kernel& one) {
    return std::make_shared<Entry::State>(provenance, std::move(one));
  };
  std::map<std::string, v1::Kernel*> kernels;
  for (v1::Kernel& kernel : *compiled.mutable_kernels()) kernels.emplace(kernel.name(), &kernel);
  for (v1::Program& program : *compiled.mutable_programs()) {
    result.programs_.push_back(Program(state_of(*program.mutable_entry()), program));
    for (v1::Kernel& kernel : *program.mutable_kernels()) kernels.emplace(kernel.name(), &kernel);
  }
  for (const auto& [name, kernel] : kernels) result.kernels_.push_back(Kernel(state_of(*kernel)));
  return result;
}

absl::StatusOr<Array> Tensor::Read() const {
  KILN_RETURN_IF_ERROR(CheckNotForked());
  KILN_ASSIGN_OR_RETURN(BatchResult result, resource_->session().Run({.reads = {resource_->id()}}));
  return std::move(result.arrays[resource_->id()]);
}

}  // namespace kiln::client
