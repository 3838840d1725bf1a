// empty_service sync|callback|queue
//
// Answers Compile and Status with empty messages, through one of gRPC's three server APIs: the most
// that any daemon could do for the same clients. Prints its address, and serves until it is killed.

#include <cstdio>
#include <memory>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "kiln/v1/service.grpc.pb.h"

namespace kiln::v1 {
namespace {

// Clients ask for the status once, as they connect.
class SyncService : public KilnService::Service {
 public:
  grpc::Status Compile(grpc::ServerContext*, const CompileRequest*, CompileResponse*) override {
    return grpc::Status::OK;
  }
  grpc::Status Status(grpc::ServerContext*, const StatusRequest*, StatusResponse*) override {
    return grpc::Status::OK;
  }
};

class CallbackService : public KilnService::WithCallbackMethod_Compile<SyncService> {
  grpc::ServerUnaryReactor* Compile(grpc::CallbackServerContext* context, const CompileRequest*,
                                    CompileResponse*) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }
};

using QueueService = KilnService::WithAsyncMethod_Compile<SyncService>;

void Drain(QueueService& service, grpc::ServerCompletionQueue& queue) {
  struct Call {
    grpc::ServerContext context;
    CompileRequest request;
    grpc::ServerAsyncResponseWriter<CompileResponse> writer{&context};
    bool answered = false;
  };
  const auto expect = [&] {
    auto* call = new Call;
    service.RequestCompile(&call->context, &call->request, &call->writer, &queue, &queue, call);
  };
  constexpr int kExpectedCalls = 256;
  for (int i = 0; i < kExpectedCalls; ++i) expect();
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
    auto* call = static_cast<Call*>(tag);
    if (ok && !std::exchange(call->answered, true)) {
      call->writer.Finish({}, grpc::Status::OK, call);
    } else {
      delete call;
      expect();
    }
  }
}

int Serve(std::string_view api) {
  SyncService sync;
  CallbackService callback;
  QueueService queued;
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues;
  grpc::ServerBuilder builder;
  if (api == "sync") {
    builder.RegisterService(&sync);
    // With fewer, a thread is started and ended for most calls.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 16);
  } else if (api == "callback") {
    builder.RegisterService(&callback);
  } else if (api == "queue") {
    builder.RegisterService(&queued);
    queues.resize(std::thread::hardware_concurrency());
    for (auto& queue : queues) queue = builder.AddCompletionQueue();
  } else {
    std::fputs("usage: empty_service sync|callback|queue\n", stderr);
    return 2;
  }
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return 1;
  for (auto& queue : queues) std::thread(Drain, std::ref(queued), std::ref(*queue)).detach();
  std::printf("127.0.0.1:%d\n", port);
  std::fflush(stdout);
  server->Wait();
  return 0;
}

}  // namespace
}  // namespace kiln::v1

int main(int argc, char** argv) { return kiln::v1::Serve(argc == 2 ? argv[1] : ""); }
