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
#include "server/daemon/address.h"
#include "server/daemon/attach.h"
#include "server/daemon/config.h"
#include "server/daemon/daemon.h"
#include "server/daemon/grpc_server.h"
#include "server/daemon/program.h"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

constexpr timespec kTick{.tv_sec = 1};

// Returns the signals that stop the daemon, now blocked in every thread that it will start.
sigset_t PrepareProcess(const Config& config) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("kilnd"));
  spdlog::set_level(spdlog::level::from_str(config.log_level));
  // Each session takes two descriptors.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  // Keep a transfer's buffers between chunks, in the one arena that malloc_trim empties fully.
  mallopt(M_ARENA_MAX, 1);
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

// The caller holds the lock of the address's socket, if it has one.
absl::Status Serve(const Config& config, const Installation& installation, const Address& address) {
  const sigset_t stop_signals = PrepareProcess(config);
  KILN_ASSIGN_OR_RETURN(const std::unique_ptr<Daemon> daemon, Daemon::Start(config, installation));
  const auto stop = [&] {
    kill(getpid(), SIGTERM);
    unlink(address.socket.c_str());
  };
  KILN_ASSIGN_OR_RETURN(const std::unique_ptr<GrpcServer> server,
                        GrpcServer::Start(*daemon, address, config.max_source, stop));
  const std::optional<ino_t> socket = Inode(address.socket);
  spdlog::info("listening on {}, with the cache in {}", server->address().ToString(),
               config.cache_dir.native());
  std::puts(server->address().ToString().c_str());
  std::fflush(stdout);

  while (sigtimedwait(&stop_signals, nullptr, &kTick) < 0) {
    const absl::Duration idle = server->IdleTime();
    if (idle > config.idle_timeout) break;
    if (idle > absl::Seconds(1) && Inode(address.socket) != socket) {
      // Nobody can connect any more. An orderly stop would have gRPC remove the path, which may by
      // now be a successor's.
      spdlog::info("stopping, since {} was removed", address.socket.native());
      std::_Exit(0);
    }
    daemon->Tick();
  }
  spdlog::info("stopping");
  unlink(address.socket.c_str());
  daemon->Stop();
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
                        config.listen.empty()
                            ? Address::ForUser(installation.build_id, config.cache_dir)
                            : Address::Parse(config.listen, config.insecure));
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
