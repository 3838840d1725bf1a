#include "server/daemon/frontend/services.h"

#include <unistd.h>

#include "kiln/v1/cache.pb.h"
#include "kiln/v1/service.pb.h"
#include "server/daemon/admin/diagnose.h"
#include "server/daemon/admin/explain.h"
#include "server/daemon/admin/inventory.h"
#include "server/daemon/dashboard/kernel_views.h"
#include "server/daemon/frontend/session_stream.h"
#include "server/daemon/modules/inspection.h"
#include "server/daemon/modules/libraries.h"
#include "server/daemon/tuning/tune.h"

// The call NAME, whose Method has the remaining fields. `answer` may use the lambda's parameters.
#define KILN_UNARY(NAME, answer, ...)                                                      \
  service->AddUnary<v1::NAME##Request, v1::NAME##Response>(                                \
      {.name = #NAME, __VA_ARGS__}, [&]([[maybe_unused]] const v1::NAME##Request& request, \
                                        [[maybe_unused]] const Caller& caller,             \
                                        [[maybe_unused]] const Tenant& tenant) { return answer; })

namespace kiln::server {
namespace {

absl::StatusOr<v1::CancelResponse> Cancel(Daemon& daemon, const v1::CancelRequest& request) {
  KILN_RETURN_IF_ERROR(daemon.sessions().Cancel(request));
  return v1::CancelResponse();
}

v1::StatusResponse StatusAt(Daemon& daemon, const Address& address,
                            const v1::StatusRequest& request) {
  v1::StatusResponse status = daemon.Status();
  if (request.cuda()) *status.mutable_cuda() = daemon.CudaStatus();
  status.set_address(address.ToString());
  return status;
}

v1::StopResponse Stop(const std::function<void()>& stop) {
  stop();
  v1::StopResponse response;
  response.set_pid(getpid());
  return response;
}

v1::WatchResponse Watch(Monitor& monitor, const v1::WatchRequest& request, const Tenant& tenant) {
  std::optional<std::string_view> only;
  if ((tenant.rights & kAdmin) == 0) only = tenant.name;
  v1::WatchResponse response = monitor.Watch(request, only);
  response.set_tenant(tenant.name);
  for (const std::string_view right : NamesOf(tenant.rights)) response.add_rights(right);
  return response;
}

}  // namespace

std::unique_ptr<GatedService> MakeKilnService(Daemon& daemon, Gate& gate, const Address& address,
                                              const std::function<void()>& stop) {
  auto service = std::make_unique<GatedService>("kiln.v1.KilnService", gate);
  Modules& modules = daemon.modules();
  KILN_UNARY(Compile, modules.Compile(request, caller), .rights = kCompile, .web = true);
  KILN_UNARY(Digest, modules.Digest(request, caller), .rights = kCompile);
  KILN_UNARY(Open, modules.Open(request.handle(), caller), .rights = kCompile | kLaunch);
  KILN_UNARY(Show, Show(modules, request, caller), .rights = kCompile, .web = true);
  KILN_UNARY(Format, Format(modules, request, caller), .rights = kEveryRight);
  KILN_UNARY(Compare, Compare(modules, request, caller), .rights = kCompile);
  KILN_UNARY(ListOperators, ListOperators(modules, caller), .rights = kCompile);
  KILN_UNARY(Run, daemon.sessions().Run(request, caller), .rights = kLaunch);
  KILN_UNARY(Cancel, Cancel(daemon, request), .rights = kLaunch, .free = true);
  KILN_UNARY(Progress, modules.progress().Read(caller.tenant, request.request_id()), .free = true);
  KILN_UNARY(Status, StatusAt(daemon, address, request), .free = true, .web = true);
  KILN_UNARY(Diagnose, Diagnose(daemon, caller), .rights = kEveryRight);
  KILN_UNARY(Stop, Stop(stop), .rights = kAdmin, .free = true);

  service->AddStream<v1::PutWeightsRequest, v1::PutWeightsResponse>(
      {"PutWeights", kCompile}, [&](auto& stream, const Caller&) -> absl::Status {
        const auto receive = [&](v1::PutWeightsRequest& part) { return stream.Receive(part); };
        KILN_RETURN_IF_ERROR(modules.PutWeights(receive));
        return stream.Send({}) ? absl::OkStatus() : CallerGone();
      });
  service->AddStream<v1::SessionRequest, grpc::ByteBuffer>(
      {"Session", kLaunch}, [&](SessionStream& stream, const Caller& caller) {
        return ServeSession(daemon.sessions(), stream, caller);
      });
  return service;
}

std::unique_ptr<GatedService> MakeCacheService(Daemon& daemon, Gate& gate) {
  auto service = std::make_unique<GatedService>("kiln.v1.CacheService", gate);
  KILN_UNARY(Explain, Explain(daemon, request, caller), .rights = kCompile, .web = true);
  KILN_UNARY(List, Inventory(daemon).List(request), .rights = kAdmin, .web = true);
  KILN_UNARY(Describe, Inventory(daemon).Describe(request, caller), .rights = kAdmin, .web = true);
  KILN_UNARY(Evict, Inventory(daemon).Evict(request), .rights = kAdmin);
  KILN_UNARY(Verify, Inventory(daemon).Verify(request, caller), .rights = kAdmin);

  service->AddStream<v1::ExportRequest, v1::ExportResponse>(
      {"Export", kAdmin}, [&](auto& stream, const Caller&) {
        v1::ExportRequest request;
        if (!stream.Receive(request)) return CallerGone();
        return Inventory(daemon).Export(
            request, [&](const v1::ExportResponse& response) { return stream.Send(response); });
      });
  service->AddStream<v1::ImportRequest, v1::ImportResponse>(
      {"Import", kAdmin}, [&](auto& stream, const Caller&) -> absl::Status {
        const auto receive = [&](v1::ImportRequest& request) { return stream.Receive(request); };
        KILN_ASSIGN_OR_RETURN(const v1::ImportResponse response, Inventory(daemon).Import(receive));
        return stream.Send(response) ? absl::OkStatus() : CallerGone();
      });
  return service;
}

std::unique_ptr<GatedService> MakeLibraryService(Daemon& daemon, Gate& gate) {
  auto service = std::make_unique<GatedService>("kiln.v1.LibraryService", gate);
  service->AddStream<v1::LinkRequest, v1::LinkResponse>(
      {"Link", kCompile}, [&](auto& stream, const Caller& caller) {
        v1::LinkRequest request;
        if (!stream.Receive(request)) return CallerGone();
        return LinkLibrary(daemon.modules(), request, caller,
                           [&](const v1::LinkResponse& response) { return stream.Send(response); });
      });
  return service;
}

std::unique_ptr<GatedService> MakeTuneService(Daemon& daemon, Gate& gate) {
  auto service = std::make_unique<GatedService>("kiln.v1.TuneService", gate);
  KILN_UNARY(Tune, Tune(daemon, request, caller), .rights = kCompile, .further_rights = kLaunch);
  return service;
}

std::unique_ptr<GatedService> MakeDashboardService(Daemon& daemon, Gate& gate, Website& website,
                                                   Monitor& monitor, Ceilings& ceilings) {
  auto service = std::make_unique<GatedService>("kiln.v1.DashboardService", gate);
  KILN_UNARY(OpenDashboard, website.Open(request, caller), .rights = kEveryRight);
  KILN_UNARY(Watch, Watch(monitor, request, tenant), .free = true, .web = true);
  KILN_UNARY(ShowKernel, ShowKernel(daemon, request, caller), .rights = kAdmin, .web = true);
  KILN_UNARY(ExplainKernel, ExplainKernel(daemon, request.key(), caller), .rights = kAdmin,
             .web = true);
  KILN_UNARY(ProfileKernel, ProfileKernel(daemon, request.key(), caller), .rights = kAdmin,
             .web = true);
  KILN_UNARY(Measure, ceilings.Measure(request, caller), .rights = kLaunch | kAdmin, .web = true);
  return service;
}

}  // namespace kiln::server
