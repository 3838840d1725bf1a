#include "server/daemon/admin/diagnose.h"

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/bytes_text.h"
#include "base/cuda_version.h"
#include "server/daemon/modules/inspection.h"

namespace kiln::server {
namespace {

struct Outcome {
  v1::Verdict verdict;
  std::string detail;
};

Outcome Fine(const auto&... words) { return {v1::VERDICT_OK, absl::StrCat(words...)}; }
Outcome Warning(const auto&... words) { return {v1::VERDICT_WARNING, absl::StrCat(words...)}; }
Outcome Failure(const auto&... words) { return {v1::VERDICT_FAILURE, absl::StrCat(words...)}; }

Outcome CheckCompiler(Daemon& daemon, const Caller& caller) {
  const absl::Status status = ListOperators(daemon.modules(), caller).status();
  if (RetryDelay(status)) return Warning(status.message());
  if (!status.ok()) return Failure(status.message(), "; see the daemon's log");
  return Fine(daemon.compiler().workers(), " workers, toolchain ",
              daemon.compiler().toolchain().substr(0, 12),
              daemon.config().cache_only ? "; it compiles nothing (--cache-only)" : "");
}

Outcome CheckExecutor(Daemon& daemon) {
  const absl::Status status = daemon.Readiness();
  if (!status.ok()) return Failure(status.message(), "; see the daemon's log");
  return Fine(daemon.host().cpu(), ", ", daemon.host().threads(), " threads, ",
              BytesText(daemon.config().session.memory), " for each session");
}

// With no GPU, a daemon that lacks NVRTC is most likely meant for CPUs alone.
Outcome CheckNvrtc(const v1::CudaStatus& cuda) {
  if (cuda.nvrtc_version() == 0) {
    return cuda.gpus().empty() ? Fine("none: ", cuda.nvrtc()) : Warning(cuda.nvrtc());
  }
  return Fine(CudaVersionText(cuda.nvrtc_version()), ", from ", cuda.nvrtc());
}

Outcome CheckGpus(const v1::CudaStatus& cuda) {
  if (cuda.gpus().empty()) return Fine("none: ", cuda.gpu_problem());
  std::string text;
  for (int number = 0; const v1::Gpu& gpu : cuda.gpus()) {
    absl::StrAppend(&text, number++, ": ", gpu.name(), " (", gpu.architecture(), ", ",
                    BytesText(gpu.memory_bytes()), "); ");
  }
  absl::StrAppend(&text, "the driver supports CUDA ", CudaVersionText(cuda.driver_version()));
  if (DriverRuns(cuda.driver_version(), cuda.nvrtc_version())) return Fine(text);
  return Warning(text, ", but kernels need ", CudaVersionText(cuda.nvrtc_version()),
                 "; update the driver");
}

Outcome CheckConfinement(const v1::HostReport& host) {
  if (host.confined()) return Fine(host.confinement());
  return Warning("kernels can do all that the daemon's user can: ", host.confinement());
}

Outcome CheckMeshes(Daemon& daemon) {
  const absl::StatusOr<v1::HostReport> member = daemon.executors().SurveyMeshes();
  if (!member.ok()) return Warning("none: ", member.status().message());
  const std::string& network = daemon.config().mesh_network;
  const std::string text = absl::StrCat(
      "UCC ", member->ucc(),
      network.empty() ? ", within this host; --mesh-network lets them span hosts"
                      : absl::StrCat(", also between hosts, in clear, through ", network));
  if (member->landlock_problem().empty()) return Fine(text);
  return Fine(text, "; only seccomp confines members (", member->landlock_problem(), ")");
}

Outcome CheckDisk(Daemon& daemon) {
  const Config& config = daemon.config();
  if (const absl::Status status = daemon.cache().disk().TryWriting(); !status.ok()) {
    return Warning(status.message(), "; kernels last only until a restart. Change --cache-dir");
  }
  const uint64_t used = daemon.cache().stats(Tier::kDisk).bytes;
  const std::string usage = absl::StrCat(config.cache_dir.native(), " holds ", BytesText(used),
                                         " of ", BytesText(config.disk_cache.bytes));
  std::error_code error;
  const uint64_t available = std::filesystem::space(config.cache_dir, error).available;
  if (error || used + available >= config.disk_cache.bytes) return Fine(usage);
  return Warning(usage, ", but only ", BytesText(available), " is free; lower --cache-size");
}

Outcome CheckCluster(Daemon& daemon) {
  ClusterTier* cluster = daemon.cache().cluster();
  if (cluster == nullptr) return Fine("none: the cache is this daemon's own");
  cluster->store().Run(RedisCommand{"PING"});  // So that its health is as of now.
  const std::string where = cluster->store().address().ToString();
  if (const absl::Status health = cluster->store().health(); !health.ok()) {
    return Warning(where, " is down, so this daemon compiles for itself: ", health.message());
  }
  if (const absl::Status health = cluster->store().write_health(); !health.ok()) {
    return Warning(where, " takes no writes, so new kernels are not shared: ", health.message());
  }
  if (daemon.config().cluster.secret.empty()) {
    return Warning("whoever can write to ", where, " can forge kernels; set KILN_CLUSTER_SECRET");
  }
  if (cluster->damaged() > 0) {
    return Warning(cluster->damaged(), " entries of ", where, " had a wrong MAC; check that every ",
                   "daemon has the same --cluster-secret, and who else can write there");
  }
  if (cluster->errors() == 0) return Fine(where, " is up");
  return Fine(where, " is up, after ", cluster->errors(), " errors; the log has their causes");
}

bool IsExposed(const Config& config) { return config.listen && !config.listen->IsLocal(); }

Outcome CheckTransport(const Config& config) {
  if (!config.access.tls_client_ca.empty()) return Fine("mutual TLS");
  if (config.access.has_tls()) return Fine("TLS");
  if (IsExposed(config)) return Warning("calls cross the network in clear; set --tls-cert");
  return Fine("in clear, within this host");
}

Outcome CheckAccess(const Config& config) {
  if (config.access.has_tokens()) return Fine("by token");
  if (!config.access.tls_client_ca.empty()) return Fine("any certified client has every right");
  if (IsExposed(config)) return Warning("anyone on the network has every right; set --tokens");
  return Fine(config.listen ? "whoever can connect has every right" : "only this user can connect");
}

}  // namespace

v1::DiagnoseResponse Diagnose(Daemon& daemon, const Caller& caller) {
  v1::DiagnoseResponse response;
  const auto add = [&](std::string_view part, const Outcome& outcome) {
    v1::Finding& finding = *response.add_findings();
    finding.set_part(part);
    finding.set_verdict(outcome.verdict);
    finding.set_detail(outcome.detail);
  };
  add("compiler", CheckCompiler(daemon, caller));
  add("executor", CheckExecutor(daemon));
  const v1::CudaStatus cuda = daemon.CudaStatus();
  add("nvrtc", CheckNvrtc(cuda));
  add("gpu", CheckGpus(cuda));
  add("confinement", CheckConfinement(daemon.host()));
  add("mesh", CheckMeshes(daemon));
  add("disk", CheckDisk(daemon));
  add("cluster", CheckCluster(daemon));
  add("transport", CheckTransport(daemon.config()));
  add("access", CheckAccess(daemon.config()));
  return response;
}

}  // namespace kiln::server
