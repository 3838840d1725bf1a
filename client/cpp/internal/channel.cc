#include "client/cpp/internal/channel.h"

#include <atomic>
#include <chrono>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/progress_reporter.h"
#include "client/cpp/internal/wire_errors.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/impl/proto_utils.h"
#include "grpcpp/security/credentials.h"

namespace kiln::client {
namespace {

using google::protobuf::MessageLite;
using Stub = grpc::GenericStub;

// How often a waiting call looks up.
constexpr std::chrono::milliseconds kTick{50};
constexpr absl::Duration kProgressTimeout = absl::Seconds(1);
constexpr int kPingMilliseconds = 5000;
// On a slow link, a ping waits behind megabytes of a tensor.
constexpr int kPingTimeoutMilliseconds = 10'000;
constexpr char kRequestId[] = "x-request-id";

Route RouteTo(const Replica& replica, const Credentials& credentials) {
  const bool asked_for = !credentials.server_ca.empty() || !credentials.client_cert.empty();
  const bool tls = replica.tcp && (asked_for || !(replica.local || credentials.insecure));
  return {.address = replica.address,
          .local = replica.local,
          .tls = tls,
          .client_certificate = tls && !credentials.client_cert.empty(),
          .token = !credentials.token.empty()};
}

std::shared_ptr<grpc::Channel> Dial(const Replica& replica, const ChannelOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetMaxReceiveMessageSize(-1);
  // A shared connection would also share its back-off after a failure.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingMilliseconds);
  // gRPC heeds only the second.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMilliseconds);
  arguments.SetInt("grpc.http2.ping_timeout_ms", kPingTimeoutMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Despite its name, the time that connecting may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                   static_cast<int>(absl::ToInt64Milliseconds(kPromptReply)));
  if (replica.tcp) arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, replica.address);
  const Credentials given = options.credentials.Renewed();
  return grpc::CreateCustomChannel(
      replica.target,
      RouteTo(replica, given).tls
          ? grpc::SslCredentials({given.server_ca, given.client_key, given.client_cert})
          : grpc::InsecureChannelCredentials(),
      arguments);
}

// What a failure to connect says about TLS, if anything. gRPC tells only in words.
std::string_view TlsAdvice(std::string_view details, const Route& route) {
  const auto says = [&](auto... phrases) {
    return (absl::StrContainsIgnoreCase(details, phrases) || ...);
  };
  if (says("certificate verify failed")) {
    return "its certificate is not trusted; give the CA that signed it (KILN_SERVER_CA)";
  }
  if (says("hostname verification", "not in peer certificate"))
    return "its certificate is for another name";
  if (says("wrong version number")) {
    return "it does not speak TLS; give no CA, and beyond loopback set KILN_INSECURE";
  }
  if (!says("closed", "reset", "broken pipe", "end of TCP stream", "alert")) return "";
  if (!route.tls) {
    return "it hung up; if it speaks TLS, give the CA that signed its certificate (KILN_SERVER_CA)";
  }
  if (route.client_certificate) return "it hung up on TLS; it may not trust the client certificate";
  return "it hung up on TLS; it may want a client certificate (KILN_CLIENT_CERT, KILN_CLIENT_KEY)";
}

std::string Trailer(const grpc::ClientContext& context, const char* name) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find(name);
  return found == trailers.end() ? "" : std::string(found->second.begin(), found->second.end());
}

grpc::ByteBuffer Serialize(const MessageLite& message) {
  grpc::ByteBuffer bytes;
  bool owned = false;
  grpc::SerializationTraits<MessageLite>::Serialize(message, &bytes, &owned);
  return bytes;
}

bool Parse(grpc::ByteBuffer& bytes, MessageLite& message) {
  return grpc::SerializationTraits<MessageLite>::Deserialize(&bytes, &message).ok();
}

// Lets one thread wait for a call's operations, each of which is its own tag.
class Operations {
 public:
  struct Operation {
    bool pending = false;
    bool ok = false;

    void* Start() {
      pending = true;
      return this;
    }
  };

  // None may be pending.
  ~Operations() {
    queue_.Shutdown();
    Await({.pending = true});  // Returns once the queue has drained.
  }

  grpc::CompletionQueue* queue() { return &queue_; }

  // Returns whether it succeeded.
  bool Await(const Operation& operation) {
    AwaitUntil(operation, gpr_inf_future(GPR_CLOCK_REALTIME));
    return operation.ok;
  }

  // Returns whether it has ended.
  template <typename Time>
  bool AwaitUntil(const Operation& operation, Time deadline) {
    void* tag = nullptr;
    bool ok = false;
    while (operation.pending &&
           queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT) {
      *static_cast<Operation*>(tag) = {.pending = false, .ok = ok};
    }
    return !operation.pending;
  }

 private:
  grpc::CompletionQueue queue_;
};

class GrpcChannel final : public Channel, public std::enable_shared_from_this<GrpcChannel> {
 public:
  GrpcChannel(const Replica& replica, const ChannelOptions& options)
      : replica_(replica), options_(options), stub_(Dial(replica, options)) {}

  const Replica& replica() const override { return replica_; }
  Route route() const override { return RouteTo(replica_, options_.credentials); }
  const ProgressCallback& progress() const override { return options_.progress; }

  Stub& stub() { return stub_; }

  void Introduce(grpc::ClientContext& context) const {
    context.AddMetadata("kiln-client", options_.client_name);
    const std::string& token = options_.credentials.token;
    if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
  }

  absl::Status Translate(const grpc::Status& status, const grpc::ClientContext& context) const {
    if (status.ok()) return absl::OkStatus();
    const auto code = static_cast<absl::StatusCode>(status.error_code());
    const std::string details = status.error_message();
    if (code != absl::StatusCode::kUnavailable && code != absl::StatusCode::kCancelled &&
        code != absl::StatusCode::kDeadlineExceeded) {
      return DaemonError({code, details}, Trailer(context, kRequestId),
                         Trailer(context, "grpc-retry-pushback-ms"));
    }
    const bool connecting = replica_.tcp && details.starts_with("failed to connect");
    const std::string_view advice = connecting ? TlsAdvice(details, route()) : "";
    const std::string where = replica_.ToString();
    // gRPC gives the cause after a preamble that ends with the target.
    const std::vector<std::string> parts = absl::StrSplit(details, replica_.target + ": ");
    const std::string& cause = parts.back();
    return absl::UnavailableError(
        advice.empty() ? absl::StrCat("no daemon answers at ", where, ": ", cause)
                       : absl::StrCat("cannot connect to ", where, ": ", advice, "\n  ", cause));
  }

 private:
  absl::Status Unary(const std::string& path, const MessageLite& request, MessageLite& response,
                     const CallOptions& options) override {
    Operations operations;
    grpc::ClientContext context;
    Introduce(context);
    if (options.timeout != absl::InfiniteDuration()) {
      context.set_deadline(absl::ToChronoTime(absl::Now() + options.timeout));
    }
    std::string name;
    if (progress() &&
        (path == Rpc<v1::CompileRequest>::kPath || path == Rpc<v1::OpenRequest>::kPath)) {
      name = absl::StrCat(options_.client_name, "-", absl::Hex(absl::GetCurrentTimeNanos()), "-",
                          ++calls_named_);
      context.AddMetadata(kRequestId, name);
    }

    const auto call =
        stub_.PrepareUnaryCall(&context, path, Serialize(request), operations.queue());
    call->StartCall();
    grpc::ByteBuffer reply;
    grpc::Status status;
    Operations::Operation finish;
    call->Finish(&reply, &status, finish.Start());

    ProgressReporter reporter(progress());
    while (!operations.AwaitUntil(finish, std::chrono::system_clock::now() + kTick)) {
      if (options.cancelled && options.cancelled()) {
        context.TryCancel();
        operations.Await(finish);
        return absl::CancelledError("the call was cancelled");
      }
      if (!name.empty() && reporter.due()) ReportCompile(name, reporter);
    }
    if (status.ok() && !Parse(reply, response)) return absl::InternalError("a malformed reply");
    return Translate(status, context);
  }

  void ReportCompile(const std::string& request_id, ProgressReporter& reporter) {
    v1::ProgressRequest request;
    request.set_request_id(request_id);
    if (const auto counts = Call(request, {.timeout = kProgressTimeout}); counts.ok()) {
      reporter.Report({Progress::Doing::kCompiling, counts->done(), counts->total()});
    }
  }

  std::unique_ptr<Stream> StreamTo(const std::string& path) override;

  const Replica replica_;
  const ChannelOptions options_;
  Stub stub_;
  std::atomic<uint64_t> calls_named_ = 0;
};

// A read is always under way, so that what the daemon sends unasked is seen with no thread.
class GrpcStream final : public Stream {
 public:
  GrpcStream(std::shared_ptr<GrpcChannel> channel, const std::string& path)
      : channel_(std::move(channel)) {
    channel_->Introduce(context_);
    call_ = channel_->stub().PrepareCall(&context_, path, operations_.queue());
    call_->StartCall(write_.Start());
    operations_.Await(write_);
    call_->Read(&received_, read_.Start());
  }

  ~GrpcStream() override {
    Abort();
    if (!finished_) Finish().IgnoreError();
  }

  bool Write(const MessageLite& request) override {
    return StartWrite(Serialize(request)) && operations_.Await(write_);
  }

  bool WriteBytes(Parts parts) override {
    std::vector<grpc::Slice> slices;
    for (const std::string_view part : parts) slices.emplace_back(part.data(), part.size());
    return StartWrite({slices.data(), slices.size()});
  }

  bool ReadBytes(absl::FunctionRef<bool(Parts)> use) override {
    if (!operations_.Await(read_)) return false;
    std::vector<grpc::Slice> slices;
    const bool dumped = received_.Dump(&slices).ok();
    received_.Clear();
    call_->Read(&received_, read_.Start());
    std::vector<std::string_view> parts;
    for (const grpc::Slice& slice : slices) {
      parts.emplace_back(reinterpret_cast<const char*>(slice.begin()), slice.size());
    }
    if (dumped && use(parts)) return true;
    Abort();
    return false;
  }

  bool Readable() override {
    return operations_.AwaitUntil(read_, gpr_inf_past(GPR_CLOCK_REALTIME));
  }

  void EndWrites() override {
    if (operations_.Await(write_)) call_->WritesDone(write_.Start());
    operations_.Await(write_);
  }

  void Abort() override { context_.TryCancel(); }

  absl::Status Finish() override {
    finished_ = true;
    while (operations_.Await(read_)) {
      received_.Clear();
      call_->Read(&received_, read_.Start());
    }
    operations_.Await(write_);
    grpc::Status status;
    Operations::Operation finish;
    call_->Finish(&status, finish.Start());
    operations_.Await(finish);
    return channel_->Translate(status, context_);
  }

 private:
  bool StartWrite(const grpc::ByteBuffer& bytes) {
    if (!operations_.Await(write_)) return false;
    call_->Write(bytes, write_.Start());
    return true;
  }

  const std::shared_ptr<GrpcChannel> channel_;
  Operations operations_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  Operations::Operation read_, write_;
  grpc::ByteBuffer received_;
  bool finished_ = false;
};

std::unique_ptr<Stream> GrpcChannel::StreamTo(const std::string& path) {
  return std::make_unique<GrpcStream>(shared_from_this(), path);
}

}  // namespace

bool Stream::Read(MessageLite& response) {
  return ReadBytes([&](Parts parts) { return response.ParseFromString(absl::StrJoin(parts, "")); });
}

std::shared_ptr<Channel> Channel::Create(const Replica& replica, const ChannelOptions& options) {
  WatchForForks();
  return MakeParentOnly<GrpcChannel>(replica, options);
}

}  // namespace kiln::client
