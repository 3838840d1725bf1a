#include "client/cpp/client.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "client/cpp/connection.h"
#include "client/cpp/kernel_state.h"
#include "client/cpp/user_daemon.h"
#include "client/cpp/wire_errors.h"
#include "utf8_validity.h"

namespace kiln::client {
namespace {

// Leniently, beyond ASCII. No script could use any other name, so it would be ignored in silence.
bool IsIdentifier(std::string_view name) {
  const auto in_word = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || !absl::ascii_isascii(c);
  };
  return !name.empty() && !absl::ascii_isdigit(name[0]) && std::ranges::all_of(name, in_word);
}

absl::Status Describe(const Source& source, v1::Source& out) {
  // In the order of Dialect.
  constexpr v1::Dialect kDialects[] = {v1::DIALECT_CLASSIC, v1::DIALECT_CURRENT, v1::DIALECT_FORK};
  out.set_data(source.data);
  if (source.dialect) out.set_dialect(kDialects[static_cast<int>(*source.dialect)]);
  for (const auto& [name, constant] : source.constants) {
    if (!utf8_range::IsStructurallyValid(absl::StrCat(name, "=", constant.expression()))) {
      return absl::InvalidArgumentError(
          absl::StrCat("the constant ", absl::CHexEscape(name), " is not UTF-8"));
    }
    if (!IsIdentifier(name)) {
      return absl::InvalidArgumentError("a constant's name must be an identifier, not '" + name +
                                        "'");
    }
    (*out.mutable_constants())[name] = constant.expression();
  }
  return absl::OkStatus();
}

template <typename Request>
absl::Status Describe(const Source& source, const CompileOptions& options, Request& request) {
  if (options.opt != 1 && options.opt != 2) {
    return absl::InvalidArgumentError(absl::StrCat("opt must be 1 or 2, not ", options.opt));
  }
  // In the order of Check.
  constexpr v1::BoundsCheck kChecks[] = {v1::BOUNDS_CHECK_DATA, v1::BOUNDS_CHECK_ALL,
                                         v1::BOUNDS_CHECK_NONE};
  request.set_target(options.target);
  request.mutable_options()->set_opt(options.opt);
  request.mutable_options()->set_check(kChecks[static_cast<int>(options.check)]);
  request.mutable_options()->set_fast_math(options.fast_math);
  return Describe(source, *request.mutable_source());
}

absl::StatusOr<Listing> ShowListing(Connection& connection, v1::ShowRequest& request,
                                    const ShowOptions& what, std::string_view file) {
  request.set_stage(what.stage);
  request.set_kernel(what.kernel);
  request.set_after(what.after);
  KILN_ASSIGN_OR_RETURN(const v1::ShowResponse response, connection.Call(request));
  KILN_RETURN_IF_ERROR(CompileError({{file, response.diagnostics()}}));
  Listing listing{response.text()};
  for (const v1::PassReport& pass : response.passes()) {
    listing.passes.push_back(
        {pass.kernel(), pass.name(), pass.seconds(), pass.nodes(), pass.changed()});
  }
  return listing;
}

absl::StatusOr<std::shared_ptr<Resource>> NewResource(Connection& connection) {
  KILN_ASSIGN_OR_RETURN(std::shared_ptr<Session> session, connection.CurrentSession());
  return std::make_shared<Resource>(std::move(session));
}

}  // namespace

absl::StatusOr<Client> Client::Connect(ConnectOptions options) {
  if (const char* address = std::getenv("KILN_ADDRESS"); address && options.address.empty()) {
    options.address = address;
  }
  if (options.address.empty() && !options.start_daemon) {
    KILN_ASSIGN_OR_RETURN(options.address, UserDaemonAddress(/*start=*/false));
  }
  auto connection = std::make_shared<Connection>(std::move(options.address));
  KILN_RETURN_IF_ERROR(connection->CurrentChannel().status());
  return Client(std::move(connection));
}

absl::StatusOr<Module> Client::Compile(const Source& source, const CompileOptions& options) const {
  v1::CompileRequest request;
  KILN_RETURN_IF_ERROR(Describe(source, options, request));
  KILN_ASSIGN_OR_RETURN(v1::CompileResponse response, connection_->Call(request));
  KILN_RETURN_IF_ERROR(CompileError({{source.name, response.diagnostics()}}));
  return MakeModule(*response.mutable_module(), std::move(request));
}

absl::StatusOr<std::string> Client::Digest(const Source& source) const {
  v1::DigestRequest request;
  KILN_RETURN_IF_ERROR(Describe(source, *request.mutable_source()));
  KILN_ASSIGN_OR_RETURN(const v1::DigestResponse response, connection_->Call(request));
  KILN_RETURN_IF_ERROR(CompileError({{source.name, response.diagnostics()}}));
  return response.digest();
}

absl::StatusOr<Module> Client::Open(const std::string& handle) const {
  v1::OpenRequest request;
  request.set_handle(handle);
  KILN_ASSIGN_OR_RETURN(v1::OpenResponse response, connection_->Call(request));
  return MakeModule(*response.mutable_module(), {});
}

absl::StatusOr<Listing> Client::Show(const Source& source, const ShowOptions& what,
                                     const CompileOptions& options) const {
  v1::ShowRequest request;
  KILN_RETURN_IF_ERROR(Describe(source, options, request));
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
  KILN_RETURN_IF_ERROR(Describe(source, *request.mutable_source()));
  request.set_form(form == Form::kProtobuf ? "protobuf" : "script");
  KILN_ASSIGN_OR_RETURN(const v1::FormatResponse response, connection_->Call(request));
  KILN_RETURN_IF_ERROR(CompileError({{source.name, response.formatted().diagnostics()}}));
  return response.formatted().data();
}

absl::StatusOr<std::optional<Difference>> Client::Diff(const Source& a, const Source& b) const {
  v1::CompareRequest request;
  KILN_RETURN_IF_ERROR(Describe(a, *request.mutable_a()));
  KILN_RETURN_IF_ERROR(Describe(b, *request.mutable_b()));
  KILN_ASSIGN_OR_RETURN(const v1::CompareResponse response, connection_->Call(request));
  const v1::Comparison& comparison = response.comparison();
  KILN_RETURN_IF_ERROR(
      CompileError({{a.name, comparison.a_diagnostics()}, {b.name, comparison.b_diagnostics()}}));
  if (!comparison.has_difference()) return std::nullopt;
  const auto side = [](const v1::Difference::Side& one) {
    return Difference::Side{one.text(), static_cast<int>(one.line())};
  };
  const v1::Difference& found = comparison.difference();
  return Difference{found.path(), side(found.a()), side(found.b())};
}

absl::StatusOr<v1::OperatorTable> Client::Operators() const {
  KILN_ASSIGN_OR_RETURN(const auto response, connection_->Call(v1::ListOperatorsRequest()));
  return response.table();
}

absl::StatusOr<Tensor> Client::Upload(const ArrayView& array) const {
  KILN_RETURN_IF_ERROR(array.Validate());
  KILN_ASSIGN_OR_RETURN(std::shared_ptr<Resource> resource, NewResource(*connection_));
  KILN_RETURN_IF_ERROR(resource->session().RunAside({.uploads = {{resource->id(), array}}}));
  return Tensor(connection_, std::move(resource), array.type());
}

absl::StatusOr<Tensor> Client::Zeros(const TensorType& type) const {
  KILN_ASSIGN_OR_RETURN(std::shared_ptr<Resource> resource, NewResource(*connection_));
  Batch batch;
  AddAllocate(resource->id(), type, batch.request);
  KILN_RETURN_IF_ERROR(resource->session().RunAside(batch));
  return Tensor(connection_, std::move(resource), type);
}

absl::Status Client::Wait() const {
  KILN_ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, connection_->CurrentSession());
  return session->Run({}).status();
}

absl::Status Client::Cancel() const {
  KILN_ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, connection_->CurrentSession());
  return session->Cancel();
}

absl::StatusOr<v1::StatusResponse> Client::Status() const {
  return connection_->Call(v1::StatusRequest());
}

absl::StatusOr<int> Client::StopDaemon() const {
  // No retry, which could start a daemon only to stop it.
  KILN_ASSIGN_OR_RETURN(const std::shared_ptr<Channel> channel, connection_->CurrentChannel());
  KILN_ASSIGN_OR_RETURN(const v1::StopResponse response, channel->Call(v1::StopRequest()));
  return static_cast<int>(response.pid());
}

Module Client::MakeModule(v1::CompiledModule& compiled, v1::CompileRequest request) const {
  const auto provenance =
      std::make_shared<const Provenance>(connection_, compiled.handle(), std::move(request));
  Module result;
  result.handle_ = compiled.handle();
  result.digest_ = compiled.digest();
  result.target_ = compiled.target();
  for (v1::Kernel& kernel : *compiled.mutable_kernels()) {
    result.kernels_.emplace_back(std::make_shared<Kernel::State>(provenance, std::move(kernel)));
  }
  return result;
}

absl::StatusOr<Array> Tensor::Read() const {
  KILN_RETURN_IF_ERROR(connection_->CheckProcess());
  KILN_ASSIGN_OR_RETURN(BatchResult result, resource_->session().Run({.reads = {resource_->id()}}));
  return std::move(result.arrays[resource_->id()]);
}

}  // namespace kiln::client
