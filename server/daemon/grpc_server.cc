#include "server/daemon/grpc_server.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "kiln/v1/service.grpc.pb.h"

namespace kiln::server {
namespace {

// Lets the reply to Stop leave before the connections close.
constexpr std::chrono::milliseconds kShutdownGrace{200};
// Beyond --max-source, so that a source that is somewhat too big is told the limit's name.
constexpr uint64_t kMessageSlack = uint64_t{256} << 20;

// A status travels as metadata, which is limited to 8 KiB and may triple in encoding.
grpc::Status ToGrpc(const absl::Status& status) {
  constexpr size_t kMostBytes = 2000;
  std::string message(status.message());
  if (message.size() > kMostBytes) {
    size_t end = kMostBytes;
    while (end > 0 && (message[end] & 0xC0) == 0x80) --end;  // Not within a character.
    message.replace(end, std::string::npos, "...");
  }
  return {static_cast<grpc::StatusCode>(status.raw_code()), message};
}

template <typename Response>
absl::Status Deliver(absl::StatusOr<Response> result, Response* response) {
  if (!result.ok()) return result.status();
  *response = *std::move(result);
  return absl::OkStatus();
}

auto Gone(const grpc::ServerContext* context) {
  return [context] { return context->IsCancelled(); };
}

class Frontend final : public GrpcServer, public v1::KilnService::Service {
 public:
  using Context = grpc::ServerContext;

  Frontend(Daemon& daemon, Address address, std::function<void()> stop)
      : daemon_(daemon), address_(std::move(address)), stop_(std::move(stop)) {}

  ~Frontend() override {
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  }

  absl::Status Listen(uint64_t max_source) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    // gRPC reads the address as a URI.
    const std::string uri =
        absl::StrReplaceAll(address_.ToString(), {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}});
    builder.AddListeningPort(uri, grpc::InsecureServerCredentials(), &address_.port);
    // Or a second daemon on the port would silently take half of the connections.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    constexpr uint64_t kMostMessage = std::numeric_limits<int>::max();
    builder.SetMaxReceiveMessageSize(
        std::min(std::min(max_source, kMostMessage) + kMessageSlack, kMostMessage));
    // With fewer, a thread is started and ended for most calls.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 8);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen on ", address_.ToString(),
                       ": it is in use, not allowed, or not this host's"));
    }
    server_->GetHealthCheckService()->SetServingStatus(v1::KilnService::service_full_name(), true);
    return absl::OkStatus();
  }

  const Address& address() const override { return address_; }

  absl::Duration IdleTime() const override {
    const absl::MutexLock lock(mutex_);
    return calls_ > 0 ? absl::ZeroDuration() : since_last_call_.Elapsed();
  }

  grpc::Status Compile(Context* context, const v1::CompileRequest* request,
                       v1::CompileResponse* response) override {
    return Call(
        [&] { return Deliver(daemon_.modules().Compile(*request, Gone(context)), response); });
  }

  grpc::Status Digest(Context*, const v1::DigestRequest* request,
                      v1::DigestResponse* response) override {
    return Call([&] { return Deliver(daemon_.modules().Digest(*request), response); });
  }

  grpc::Status Open(Context* context, const v1::OpenRequest* request,
                    v1::OpenResponse* response) override {
    return Call([&] {
      return Deliver(daemon_.modules().Open(request->handle(), Gone(context)), response);
    });
  }

  grpc::Status Show(Context* context, const v1::ShowRequest* request,
                    v1::ShowResponse* response) override {
    return Call([&] { return Deliver(daemon_.modules().Show(*request, Gone(context)), response); });
  }

  grpc::Status Format(Context*, const v1::FormatRequest* request,
                      v1::FormatResponse* response) override {
    return Call([&] { return Deliver(daemon_.modules().Format(*request), response); });
  }

  grpc::Status Compare(Context*, const v1::CompareRequest* request,
                       v1::CompareResponse* response) override {
    return Call([&] { return Deliver(daemon_.modules().Compare(*request), response); });
  }

  grpc::Status ListOperators(Context*, const v1::ListOperatorsRequest*,
                             v1::ListOperatorsResponse* response) override {
    return Call([&] { return Deliver(daemon_.modules().ListOperators(), response); });
  }

  grpc::Status Session(
      Context* context,
      grpc::ServerReaderWriter<v1::SessionResponse, v1::SessionRequest>* stream) override {
    const auto send = [&](const v1::SessionResponse& response) { return stream->Write(response); };
    const auto receive = [&](v1::SessionRequest& request) { return stream->Read(&request); };
    return Call([&] { return daemon_.Serve({send, Gone(context)}, receive); });
  }

  grpc::Status Cancel(Context*, const v1::CancelRequest* request, v1::CancelResponse*) override {
    return Call([&] { return daemon_.Cancel(*request); });
  }

  grpc::Status Run(Context* context, const v1::RunRequest* request,
                   v1::RunResponse* response) override {
    return Call([&] { return Deliver(daemon_.Run(*request, Gone(context)), response); });
  }

  grpc::Status Status(Context*, const v1::StatusRequest*, v1::StatusResponse* response) override {
    *response = daemon_.Status();
    response->set_address(address_.ToString());
    return grpc::Status::OK;
  }

  grpc::Status Stop(Context*, const v1::StopRequest*, v1::StopResponse* response) override {
    response->set_pid(getpid());
    stop_();
    return grpc::Status::OK;
  }

 private:
  // Runs a call that keeps the daemon from being idle.
  grpc::Status Call(absl::FunctionRef<absl::Status()> call) {
    CountCalls(1);
    const absl::Status status = call();
    CountCalls(-1);
    return ToGrpc(status);
  }

  void CountCalls(int change) {
    const absl::MutexLock lock(mutex_);
    calls_ += change;
    since_last_call_ = Stopwatch();
  }

  Daemon& daemon_;
  Address address_;
  const std::function<void()> stop_;
  mutable absl::Mutex mutex_;
  int calls_ ABSL_GUARDED_BY(mutex_) = 0;
  Stopwatch since_last_call_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Daemon& daemon,
                                                              const Address& address,
                                                              uint64_t max_source,
                                                              std::function<void()> stop) {
  auto service = std::make_unique<Frontend>(daemon, address, std::move(stop));
  if (absl::Status status = service->Listen(max_source); !status.ok()) return status;
  return service;
}

}  // namespace kiln::server
