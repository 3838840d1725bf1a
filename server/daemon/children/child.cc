#include "server/daemon/children/child.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/common/child_main.h"
#include "server/common/segments.h"

namespace kiln::server {
namespace {

constexpr timeval kWatchdogPeriod{.tv_usec = 20'000};

std::string SignalName(int signal) {
  constexpr std::pair<int, std::string_view> kNames[] = {
      {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},   {SIGILL, "SIGILL"},
      {SIGKILL, "SIGKILL"}, {SIGSEGV, "SIGSEGV"}, {SIGTERM, "SIGTERM"}, {SIGTRAP, "SIGTRAP"},
  };
  for (const auto& [number, name] : kNames) {
    if (number == signal) return std::string(name);
  }
  return absl::StrCat("signal ", signal);
}

bool IsMember(std::string_view argument) {
  return argument == kMemberArgument || argument == kCudaMemberArgument;
}

// The daemon's variables hold secrets, and none of them is in a kernel's key. So a child gets only
// those that say where its library and its GPUs are, and a member its transports' settings.
std::vector<std::string> VariablesFor(std::string_view argument) {
  std::vector<std::string> variables;
  const auto pass = [&](const char* name) {
    if (const char* value = std::getenv(name)) variables.push_back(absl::StrCat(name, "=", value));
  };
  if (!argument.empty()) pass("LD_LIBRARY_PATH");
  if (IsMember(argument)) {
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string_view text = *entry;
      if (text.starts_with("UCX_") || text.starts_with("UCC_") || text.starts_with("NCCL_")) {
        variables.emplace_back(text);
      }
    }
  }
  if (argument == kCudaArgument || argument == kCudaMemberArgument) {
    pass("CUDA_VISIBLE_DEVICES");
    pass("CUDA_DEVICE_ORDER");
    variables.emplace_back("CUDA_CACHE_DISABLE=1");
  }
  return variables;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Child>> Spawner::SpawnHere(const Executable& executable,
                                                          std::string argument) {
  const auto failure = [&](int error) {
    return absl::UnavailableError(
        absl::ErrnoToStatus(error, "cannot start " + executable.path.native()).message());
  };
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return failure(errno);
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(ours.get(), SOL_SOCKET, option, &kWatchdogPeriod, sizeof kWatchdogPeriod);
  }

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
  // In a group of its own, so that Ctrl-C in the daemon's terminal is not taken for a crash.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t no_signals;
  sigemptyset(&no_signals);
  posix_spawnattr_setsigmask(&attributes, &no_signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);

  std::string name = executable.path;
  char* const arguments[] = {name.data(), argument.empty() ? nullptr : argument.data(), nullptr};
  std::vector<std::string> variables = VariablesFor(argument);
  std::vector<char*> environment(variables.size() + 1);
  for (size_t i = 0; i < variables.size(); ++i) environment[i] = variables[i].data();
  pid_t pid = 0;
  const int error = posix_spawn(&pid, absl::StrCat("/proc/self/fd/", executable.file.get()).c_str(),
                                &actions, &attributes, arguments, environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return failure(error);
  census_.Add(pid, executable);
  return std::make_unique<Child>(pid, Channel(std::move(ours)), census_, IsMember(argument));
}

bool Child::IsAlive() const {
  siginfo_t ended{};
  return pid_ != 0 && waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 &&
         ended.si_pid == 0;
}

std::string Child::Kill() {
  if (pid_ == 0) return "";
  const bool for_memory = census_.Remove(pid_);
  // A process that is already dying keeps its own cause of death.
  kill(pid_, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  if (is_member_) RemoveSegmentsOf(pid_, started_);
  pid_ = 0;
  if (for_memory) return "SIGKILL, since the daemon was out of memory (--total-memory)";
  if (WIFEXITED(status)) return absl::StrCat("exit code ", WEXITSTATUS(status));
  return absl::StrCat(SignalName(WTERMSIG(status)), " (", strsignal(WTERMSIG(status)), ")");
}

Spawner::~Spawner() {
  {
    const absl::MutexLock lock(mutex_);
    tasks_.emplace_back();
  }
  thread_.join();
}

absl::StatusOr<std::unique_ptr<Child>> Spawner::Spawn(const Executable& executable,
                                                      std::string_view argument) {
  Task task([&] { return SpawnHere(executable, std::string(argument)); });
  auto child = task.get_future();
  {
    const absl::MutexLock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  return child.get();
}

void Spawner::Serve() {
  const auto has_task = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !tasks_.empty(); };
  while (true) {
    Task task;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_task));
      task = std::move(tasks_.front());
      tasks_.pop_front();
    }
    if (!task.valid()) return;
    task();
  }
}

}  // namespace kiln::server
