#include "server/daemon/daemon.h"

#include <malloc.h>
#include <unistd.h>

#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/common/resources.h"
#include "server/daemon/run.h"
#include "server/daemon/target.h"

namespace kiln::server {
namespace {

std::string RandomName() {
  std::random_device entropy;
  std::string name;
  while (name.size() < 32) absl::StrAppend(&name, absl::Hex(entropy(), absl::kZeroPad8));
  return name;
}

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

}  // namespace

Daemon::Daemon(const Config& config, const Installation& installation)
    : config_(config),
      installation_(installation),
      cache_(config.cache_dir, config.memory_cache, config.disk_cache),
      workers_(spawner_, installation.worker, config.compile),
      executors_(spawner_, installation.executor),
      compiler_(cache_, workers_, installation.worker.hash) {}

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(const Config& config,
                                                      const Installation& installation) {
  std::unique_ptr<Daemon> daemon(new Daemon(config, installation));
  KILN_ASSIGN_OR_RETURN(daemon->host_, daemon->executors_.Start());
  daemon->modules_ = std::make_unique<Modules>(daemon->cache_, daemon->compiler_,
                                               daemon->host_.cpu(), config.max_source);
  daemon->services_ =
      std::make_unique<SessionServices>(*daemon->modules_, daemon->executors_, config.session);
  return daemon;
}

absl::Status Daemon::Serve(const Session::Client& client,
                           absl::FunctionRef<bool(v1::SessionRequest&)> receive) {
  Session session(*services_, client);
  KILN_ASSIGN_OR_RETURN(const std::string name, Register(&session));
  const absl::Cleanup unregister = [&] { Unregister(name); };
  v1::SessionResponse greeting;
  greeting.set_session(name);
  client.send(greeting);
  for (v1::SessionRequest request; receive(request);) session.Execute(std::exchange(request, {}));
  return absl::OkStatus();
}

absl::Status Daemon::Cancel(const v1::CancelRequest& request) {
  const absl::MutexLock lock(mutex_);
  const auto found = sessions_.find(request.session());
  if (found == sessions_.end() || found->second == nullptr) {
    return absl::NotFoundError("there is no such session");
  }
  found->second->Cancel(request.requests());
  return absl::OkStatus();
}

absl::StatusOr<v1::RunResponse> Daemon::Run(const v1::RunRequest& request, Abandoned abandoned) {
  KILN_ASSIGN_OR_RETURN(const std::string name, Register(nullptr));
  const absl::Cleanup unregister = [&] { Unregister(name); };
  return RunOnce(request, *services_, abandoned);
}

absl::StatusOr<std::string> Daemon::Register(Session* session) {
  std::string name = RandomName();
  const absl::MutexLock lock(mutex_);
  if (std::ssize(sessions_) >= config_.session.max_sessions) {
    return absl::ResourceExhaustedError(
        absl::StrCat(sessions_.size(), " sessions are open (--max-sessions); try again shortly"));
  }
  sessions_[name] = session;
  return name;
}

void Daemon::Unregister(const std::string& name) {
  const absl::MutexLock lock(mutex_);
  sessions_.erase(name);
}

v1::StatusResponse Daemon::Status() {
  v1::StatusResponse status;
  status.set_pid(getpid());
  status.set_toolchain(installation_.worker.hash);
  status.set_cpu_target(ResolveTarget("cpu", host_.cpu()));
  status.set_cpu_threads(host_.threads());
  status.set_uptime_seconds(absl::ToDoubleSeconds(uptime_.Elapsed()));
  status.set_resident_bytes(ResidentBytes(getpid()));
  status.set_cache_dir(config_.cache_dir.native());
  *status.mutable_memory() = DescribeTier(cache_.memory_stats(), config_.memory_cache);
  *status.mutable_disk() = DescribeTier(cache_.disk_stats(), config_.disk_cache);
  status.set_compiles(compiler_.compiles());
  status.set_digests(compiler_.digests());
  status.set_launches(services_->launches);
  status.set_executors_lost(services_->executors_lost);
  const absl::MutexLock lock(mutex_);
  status.set_sessions(sessions_.size());
  return status;
}

void Daemon::Tick() {
  cache_.Sync();
  workers_.Retire();
  // Or the buffers of the largest source or transfer would stay resident for good.
  malloc_trim(0);
}

}  // namespace kiln::server
