#include "client/cpp/internal/user_daemon.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cpp/internal/variables.h"

namespace kiln::client {
namespace {

// Returns all that the program prints, on either stream.
absl::StatusOr<std::string> OutputOf(std::string program, std::string flag) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const absl::Cleanup close_pipe = [&] { close(ends[0]); };
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  char* const arguments[] = {program.data(), flag.data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawnp(&child, program.c_str(), &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    return absl::UnavailableError(absl::StrCat("cannot run ", program, ": ",
                                               std::generic_category().message(error),
                                               "; set KILN_DAEMON to it, or give an address"));
  }
  std::string output;
  char block[512];
  for (ssize_t count = 0; (count = TEMP_FAILURE_RETRY(read(ends[0], block, sizeof block))) > 0;) {
    output.append(block, count);
  }
  TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  return output;
}

}  // namespace

std::string FindKilnd() {
  if (std::string named = Variable("KILN_DAEMON"); !named.empty()) return named;
  std::error_code ignored;
  const auto directory = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  // As installed, and as built.
  for (const char* relative : {"kilnd", "../../server/kilnd"}) {
    const std::filesystem::path candidate = (directory / relative).lexically_normal();
    if (access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return "kilnd";
}

absl::StatusOr<std::string> UserDaemonAddress(bool start) {
  const std::string kilnd = FindKilnd();
  const absl::StatusOr<std::string> output =
      OutputOf(kilnd, start ? "--attach" : "--print-address");
  if (!output.ok()) return output.status();
  for (const std::string_view line : absl::StrSplit(*output, '\n')) {
    if (line.starts_with("unix:")) return std::string(line);
  }
  return absl::UnavailableError(
      absl::StrCat("cannot start ", kilnd, ": ", absl::StripAsciiWhitespace(*output)));
}

}  // namespace kiln::client
