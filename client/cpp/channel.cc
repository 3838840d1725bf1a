#include "client/cpp/channel.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "kiln/v1/service.grpc.pb.h"

namespace kiln::client {
namespace {

using Stub = v1::KilnService::Stub;

constexpr std::chrono::seconds kPromptReply{4};

absl::StatusOr<std::string> GrpcTarget(std::string_view address) {
  if (std::string_view path = address; absl::ConsumePrefix(&path, "unix:") && !path.empty()) {
    // gRPC reads a URI.
    return "unix:" + absl::StrReplaceAll(absl::StripPrefix(path, "//"),
                                         {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}});
  }
  const size_t colon = address.rfind(':');
  const auto in_host = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("._-[]:").find(c) != std::string_view::npos;
  };
  uint32_t port = 0;
  if (colon == 0 || colon == std::string_view::npos || !std::ranges::all_of(address, in_host) ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > UINT16_MAX) {
    return absl::InvalidArgumentError(
        absl::StrCat("bad address '", address, "': expected unix:PATH or HOST:PORT"));
  }
  return absl::StrCat("dns:///", address);
}

absl::Status Translate(const grpc::Status& status, std::string_view address) {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  if (code == absl::StatusCode::kUnavailable || code == absl::StatusCode::kCancelled ||
      code == absl::StatusCode::kDeadlineExceeded) {
    return absl::UnavailableError(
        absl::StrCat("no daemon answers at ", address, ": ", status.error_message()));
  }
  return {code, status.error_message()};
}

class GrpcStream final : public Stream {
 public:
  GrpcStream(Stub& stub, std::string address)
      : address_(std::move(address)), call_(stub.Session(&context_)) {}

  ~GrpcStream() override {
    context_.TryCancel();
    if (!finished_) Finish().IgnoreError();
  }

  bool Write(const v1::SessionRequest& request) override { return call_->Write(request); }
  bool Read(v1::SessionResponse& response) override { return call_->Read(&response); }

  absl::Status Finish() override {
    finished_ = true;
    // The status comes after every unread response.
    for (v1::SessionResponse unread; Read(unread);) {
    }
    const absl::Status status = Translate(call_->Finish(), address_);
    return status.ok() ? absl::UnavailableError("the daemon ended the session") : status;
  }

 private:
  const std::string address_;
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::ClientReaderWriter<v1::SessionRequest, v1::SessionResponse>> call_;
  bool finished_ = false;
};

class GrpcChannel final : public Channel {
 public:
  GrpcChannel(const std::shared_ptr<grpc::Channel>& channel, std::string address)
      : stub_(channel), address_(std::move(address)) {}

  absl::StatusOr<v1::CompileResponse> Call(const v1::CompileRequest& request) override {
    return Unary(&Stub::Compile, request);
  }
  absl::StatusOr<v1::DigestResponse> Call(const v1::DigestRequest& request) override {
    return Unary(&Stub::Digest, request);
  }
  absl::StatusOr<v1::OpenResponse> Call(const v1::OpenRequest& request) override {
    return Unary(&Stub::Open, request);
  }
  absl::StatusOr<v1::ShowResponse> Call(const v1::ShowRequest& request) override {
    return Unary(&Stub::Show, request);
  }
  absl::StatusOr<v1::FormatResponse> Call(const v1::FormatRequest& request) override {
    return Unary(&Stub::Format, request);
  }
  absl::StatusOr<v1::CompareResponse> Call(const v1::CompareRequest& request) override {
    return Unary(&Stub::Compare, request);
  }
  absl::StatusOr<v1::ListOperatorsResponse> Call(const v1::ListOperatorsRequest& request) override {
    return Unary(&Stub::ListOperators, request);
  }
  absl::StatusOr<v1::CancelResponse> Call(const v1::CancelRequest& request) override {
    return Unary(&Stub::Cancel, request, kPromptReply);
  }
  absl::StatusOr<v1::StatusResponse> Call(const v1::StatusRequest& request) override {
    return Unary(&Stub::Status, request, kPromptReply);
  }
  absl::StatusOr<v1::StopResponse> Call(const v1::StopRequest& request) override {
    return Unary(&Stub::Stop, request, kPromptReply);
  }

  std::unique_ptr<Stream> OpenSession() override {
    return std::make_unique<GrpcStream>(stub_, address_);
  }

 private:
  template <typename Request, typename Response>
  absl::StatusOr<Response> Unary(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                              Response*),
                                 const Request& request,
                                 std::optional<std::chrono::seconds> timeout = std::nullopt) {
    grpc::ClientContext context;
    if (timeout) context.set_deadline(std::chrono::system_clock::now() + *timeout);
    Response response;
    const grpc::Status status = (stub_.*method)(&context, request, &response);
    if (!status.ok()) return Translate(status, address_);
    return response;
  }

  Stub stub_;
  const std::string address_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Channel>> Channel::Create(const std::string& address) {
  const absl::StatusOr<std::string> target = GrpcTarget(address);
  if (!target.ok()) return target.status();
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetMaxReceiveMessageSize(-1);
  // A shared connection would also share its back-off after a failure.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return std::make_shared<GrpcChannel>(
      grpc::CreateCustomChannel(*target, grpc::InsecureChannelCredentials(), arguments), address);
}

}  // namespace kiln::client
