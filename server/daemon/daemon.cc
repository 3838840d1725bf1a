#include "server/daemon/daemon.h"

#include <malloc.h>
#include <unistd.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/common/resources.h"

namespace kiln::server {
namespace {

v1::TierStatus DescribeTier(const TierStats& stats, const Budget& budget) {
  v1::TierStatus tier;
  tier.set_entries(stats.entries);
  tier.set_bytes(stats.bytes);
  tier.set_byte_budget(budget.bytes);
  tier.set_hits(stats.hits);
  tier.set_misses(stats.misses);
  tier.set_evictions(stats.evictions);
  tier.set_errors(stats.errors);
  return tier;
}

std::string StateOf(ClusterTier* cluster) {
  if (cluster == nullptr) return "none";
  const absl::Status health = cluster->store().write_health();
  if (health.ok()) return "up";
  return absl::StrCat(cluster->store().health().ok() ? "read-only: " : "down: ", health.message());
}

}  // namespace

Daemon::Daemon(const Config& config, const Installation& installation,
               std::unique_ptr<ClusterTier> cluster)
    : config_(config),
      installation_(installation),
      cache_(config.cache_dir, config.memory_cache, config.disk_cache, std::move(cluster)),
      workers_(spawner_, installation.worker, config.compile, metrics_),
      executors_(spawner_, installation.executor, config.no_cuda_graphs),
      compiler_(cache_, tunings_, workers_, metrics_, installation.worker.hash, config.cache_only),
      rebuilder_(cache_, compiler_, workers_, config.cache_only ? 0 : config.rebuild) {}

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(const Config& config,
                                                      const Installation& installation) {
  std::unique_ptr<ClusterTier> cluster;
  if (config.cluster.address) {
    KILN_ASSIGN_OR_RETURN(cluster, ClusterTier::Join(config.cluster));
  }
  std::unique_ptr<Daemon> daemon(new Daemon(config, installation, std::move(cluster)));
  KILN_RETURN_IF_ERROR(daemon->executors_.Start());
  return daemon;
}

v1::StatusResponse Daemon::Status() {
  v1::StatusResponse status;
  status.set_pid(getpid());
  status.set_toolchain(compiler_.toolchain());
  status.set_cpu_target("cpu:" + host().cpu());
  status.set_cpu_threads(host().threads());
  status.set_uptime_seconds(absl::ToDoubleSeconds(uptime_.Elapsed()));
  status.set_resident_bytes(ResidentBytes(getpid()));
  status.set_cache_dir(config_.cache_dir.native());
  status.set_cache_only(config_.cache_only);
  *status.mutable_memory() = DescribeTier(cache_.stats(Tier::kMemory), config_.memory_cache);
  *status.mutable_disk() = DescribeTier(cache_.stats(Tier::kDisk), config_.disk_cache);
  *status.mutable_cluster() = DescribeTier(cache_.stats(Tier::kCluster), {});
  status.set_cluster_state(StateOf(cache_.cluster()));
  status.set_compiles(compiler_.compiles());
  status.set_rebuilds(rebuilder_.rebuilds());
  status.set_digests(compiler_.digests());
  status.set_running_jobs(workers_.running());
  status.set_queued_jobs(workers_.waiting());
  sessions_.CountLentLaunches();
  status.set_launches(services_.launches);
  status.set_executors_lost(services_.executors_lost);
  status.set_sessions(sessions_.size());
  return status;
}

v1::CudaStatus Daemon::CudaStatus() {
  v1::CudaStatus status = executors_.FindGpus();
  const absl::StatusOr<Nvrtc> nvrtc = workers_.FindNvrtc();
  if (nvrtc.ok()) status.set_nvrtc_version(nvrtc->report.version());
  status.set_nvrtc(nvrtc.ok() ? nvrtc->report.path() : nvrtc.status().message());
  return status;
}

std::string Daemon::RenderMetrics() {
  return metrics_.Render(Status(), {.workers = census_.ResidentBytesOf(installation_.worker),
                                    .executors = census_.ResidentBytesOf(installation_.executor)});
}

absl::Status Daemon::Readiness() const {
  return services_.draining ? absl::UnavailableError("the daemon is draining")
                            : executors_.health();
}

void Daemon::Tick() {
  cache_.Sync();
  workers_.Tend();
  executors_.CheckSpare();
  sessions_.EndOrphans();
  // Or the buffers of the largest source or transfer would stay resident for good.
  malloc_trim(0);
}

}  // namespace kiln::server
