// kilnd: queues, caches and supervises. Modules and kernels are left to its children.

#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <variant>

#include "base/status_macros.h"
#include "server/daemon/attach.h"
#include "server/daemon/children/installation.h"
#include "server/daemon/config/address.h"
#include "server/daemon/config/config.h"
#include "server/daemon/daemon.h"
#include "server/daemon/frontend/grpc_server.h"
#include "server/daemon/frontend/logging.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

constexpr timespec kTick{.tv_sec = 1};
constexpr timespec kDrainTick{.tv_nsec = 20'000'000};

// Returns the signals that stop the daemon, now blocked in every thread that it will start.
sigset_t PrepareProcess(const Config& config) {
  StartLogging(config);
  // Each session takes five descriptors, or more.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  // Keep a transfer's buffers between chunks. Only the first arena is ever trimmed fully, but with
  // one alone, hits wait for its lock.
  mallopt(M_ARENA_MAX, 4);
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);

  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  return stop_signals;
}

// Tells one file at a path from a later one.
std::optional<ino_t> Inode(const std::filesystem::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? std::optional(status.st_ino) : std::nullopt;
}

absl::Status CheckConfinement(const Config& config, const Address& address,
                              const v1::HostReport& host) {
  if (host.confined()) return absl::OkStatus();
  const std::string trouble = "executors are not confined: " + host.confinement();
  if (!address.IsLocal() && !config.insecure) {
    return absl::FailedPreconditionError(trouble + ". Pass --insecure if all clients are trusted");
  }
  spdlog::warn("{}", trouble);
  return absl::OkStatus();
}

// Returns the signal that came, or 0 if the daemon was idle for too long.
int ServeUntilSignal(Daemon& daemon, GrpcServer& server, const sigset_t& stop_signals) {
  const std::filesystem::path& path = server.address().socket;
  const std::optional<ino_t> socket = Inode(path);
  while (true) {
    if (const int signal = sigtimedwait(&stop_signals, nullptr, &kTick); signal > 0) return signal;
    const absl::Duration idle = server.IdleTime();
    if (idle > daemon.config().idle_timeout) return 0;
    if (idle > absl::Seconds(1) && Inode(path) != socket) {
      // Nobody can connect any more. An orderly stop would have gRPC remove the path, which may by
      // now be a successor's.
      spdlog::info("stopping, since {} was removed", path.native());
      std::_Exit(0);
    }
    daemon.Tick();
    server.Tick();
  }
}

// Takes no new work, and waits for the rest until the timeout or another signal.
void Drain(Daemon& daemon, GrpcServer& server, const sigset_t& stop_signals) {
  spdlog::info("draining for up to {}", absl::FormatDuration(daemon.config().drain_timeout));
  server.CloseDoors();
  const Stopwatch draining;
  do {
    daemon.sessions().Drain();
  } while (sigtimedwait(&stop_signals, nullptr, &kDrainTick) < 0 &&
           server.IdleTime() == absl::ZeroDuration() &&
           draining.Elapsed() < daemon.config().drain_timeout);
}

// The caller holds the lock of the address's socket, if it has one.
absl::Status Serve(const Config& config, const Installation& installation, const Address& address) {
  const sigset_t stop_signals = PrepareProcess(config);
  KILN_ASSIGN_OR_RETURN(const std::unique_ptr<Daemon> daemon, Daemon::Start(config, installation));
  KILN_RETURN_IF_ERROR(CheckConfinement(config, address, daemon->host()));
  const auto stop = [&] {
    kill(getpid(), SIGINT);
    unlink(address.socket.c_str());
  };
  KILN_ASSIGN_OR_RETURN(const std::unique_ptr<GrpcServer> server,
                        GrpcServer::Start(*daemon, address, stop));
  std::string addresses = server->address().ToString();
  spdlog::info("listening on {}, with the cache in {}", addresses, config.cache_dir.native());
  if (const auto& http = server->http_address()) addresses += "\nhttp://" + http->ToString();
  std::puts(addresses.c_str());
  std::fflush(stdout);

  const int signal = ServeUntilSignal(*daemon, *server, stop_signals);
  unlink(address.socket.c_str());
  if (signal == SIGTERM) Drain(*daemon, *server, stop_signals);
  spdlog::info("stopping");
  daemon->Stop();
  daemon->cache().Sync();
  return absl::OkStatus();
}

int Report(const absl::Status& status) {
  if (status.ok()) return 0;
  std::fprintf(stderr, "kilnd: %s\n", std::string(status.message()).c_str());
  return 1;
}

absl::Status Main(const Config& config) {
  // Whoever started this may have ignored it, and then no child could be waited for.
  std::signal(SIGCHLD, SIG_DFL);
  KILN_ASSIGN_OR_RETURN(const Installation installation, Installation::Find("/proc/self/exe"));
  KILN_ASSIGN_OR_RETURN(const Address address,
                        config.listen ? absl::StatusOr<Address>(*config.listen)
                                      : Address::ForUser(installation.build_id, config.cache_dir));
  const auto serve = [&] { return Serve(config, installation, address); };

  if (config.mode == Config::Mode::kServe) {
    if (address.socket.empty()) return serve();
    KILN_ASSIGN_OR_RETURN(const std::optional<Descriptor> lock, ClaimSocket(address.socket));
    return lock ? serve() : absl::AlreadyExistsError(address.ToString() + " is already in use");
  }
  if (config.mode == Config::Mode::kAttach) {
    KILN_RETURN_IF_ERROR(Attach(address.socket, [&] { return Report(serve()); }));
  }
  std::puts(address.ToString().c_str());
  return absl::OkStatus();
}

}  // namespace
}  // namespace kiln::server

int main(int argc, char** argv) {
  const std::variant<kiln::server::Config, int> parsed = kiln::server::ParseConfig(argc, argv);
  if (const int* exit_code = std::get_if<int>(&parsed)) return *exit_code;
  return kiln::server::Report(kiln::server::Main(std::get<kiln::server::Config>(parsed)));
}
