#include "server/daemon/attach.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status_macros.h"
#include "server/common/resources.h"
#include "server/daemon/config/address.h"

namespace kiln::server {
namespace {

namespace fs = std::filesystem;

// Lets go of the client's terminal, directory and files. A pipe left open here would keep whoever
// reads it waiting for as long as the daemon lives.
void Detach(const Descriptor& log) {
  setsid();
  (void)chdir("/");
  const Descriptor null(open("/dev/null", O_RDWR | O_CLOEXEC));
  dup2(null.get(), STDIN_FILENO);
  dup2(null.get(), STDOUT_FILENO);
  dup2(log.get(), STDERR_FILENO);
  // Whatever came through exec is the client's, and whatever was opened since is close-on-exec.
  for (const int fd : OpenDescriptors()) {
    if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0) close(fd);
  }
}

}  // namespace

absl::Status Attach(const fs::path& socket, absl::FunctionRef<int()> serve) {
  KILN_ASSIGN_OR_RETURN(const std::optional<Descriptor> lock, ClaimSocket(socket));
  if (!lock) return absl::OkStatus();

  const fs::path log_path = fs::path(socket).replace_extension(".log");
  const Descriptor log(open(log_path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC,
                            S_IRUSR | S_IWUSR));
  if (!log.valid()) return absl::ErrnoToStatus(errno, "cannot open " + log_path.native());
  const pid_t daemon = fork();
  if (daemon < 0) return absl::ErrnoToStatus(errno, "cannot start the daemon");
  if (daemon == 0) {
    Detach(log);
    std::exit(serve());
  }

  // Every step of the daemon's start has a deadline of its own.
  while (!IsServed(socket)) {
    if (waitpid(daemon, nullptr, WNOHANG) != 0) {
      std::ostringstream said;
      said << std::ifstream(log_path).rdbuf();
      return absl::UnavailableError(
          absl::StrCat("the daemon did not start: ", absl::StripAsciiWhitespace(said.str())));
    }
    absl::SleepFor(absl::Milliseconds(1));
  }
  return absl::OkStatus();
}

}  // namespace kiln::server
