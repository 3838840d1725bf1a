#include "server/daemon/config/address.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "server/common/hash.h"
#include "server/common/stopwatch.h"

namespace kiln::server {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestSocketPath = sizeof(sockaddr_un::sun_path) - 1;
constexpr absl::Duration kClaimTimeout = absl::Seconds(30);

}  // namespace

bool IsLoopback(const std::string& host) {
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return host == "localhost" || host == "[::1]" || host == "::1";
}

absl::StatusOr<Address> Address::Parse(std::string_view text) {
  const auto refuse = [&](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat("cannot listen on '", text, "': ", why...));
  };
  if (std::string_view path = text; absl::ConsumePrefix(&path, "unix:")) {
    absl::ConsumePrefix(&path, "//");
    if (path.empty() || path.size() > kLongestSocketPath) {
      return refuse("a socket's path has 1 to ", kLongestSocketPath, " bytes");
    }
    return Address{.socket = path};
  }
  const size_t colon = text.rfind(':');
  Address address{.host = std::string(text.substr(0, colon))};
  if (colon == std::string_view::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) ||
      !std::in_range<uint16_t>(address.port)) {
    return refuse("an address is unix:PATH or HOST:PORT");
  }
  return address;
}

absl::StatusOr<Address> Address::ForUser(std::string_view build_id, const fs::path& cache_dir) {
  const fs::path runtime_dir = absl::NullSafeStringView(std::getenv("XDG_RUNTIME_DIR"));
  // With the runtime directory too, so that two which both fall back on /tmp stay apart.
  const std::string id = Hash({build_id, cache_dir.native(), runtime_dir.native()});
  const std::string name = absl::StrCat(id.substr(0, 16), ".sock");
  fs::path directory = runtime_dir / "kiln";
  std::error_code error;
  if (!runtime_dir.is_absolute() || !fs::is_directory(runtime_dir, error) ||
      (directory / name).native().size() > kLongestSocketPath) {
    directory = absl::StrCat("/tmp/kiln-", geteuid());
  }
  struct stat status{};
  if ((mkdir(directory.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
      lstat(directory.c_str(), &status) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make " + directory.native());
  }
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return absl::PermissionDeniedError(
        absl::StrCat(directory.native(), " must be a directory of your own with mode 0700"));
  }
  return Address{.socket = directory / name};
}

std::string Address::ToString() const {
  return socket.empty() ? absl::StrCat(host, ":", port) : absl::StrCat("unix:", socket.native());
}

bool IsServed(const fs::path& socket) {
  const Descriptor probe(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  socket.native().copy(address.sun_path, kLongestSocketPath);
  // EAGAIN is a full backlog.
  return connect(probe.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 ||
         errno == EAGAIN;
}

absl::StatusOr<std::optional<Descriptor>> ClaimSocket(const fs::path& socket) {
  const std::string path = socket.native() + ".lock";
  Descriptor lock(open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!lock.valid()) return absl::ErrnoToStatus(errno, "cannot open " + path);
  for (const Stopwatch waited; waited.Elapsed() < kClaimTimeout;) {
    const bool locked = flock(lock.get(), LOCK_EX | LOCK_NB) == 0;
    if (IsServed(socket)) return std::nullopt;
    if (locked) return lock;
    absl::SleepFor(absl::Milliseconds(5));
  }
  return absl::DeadlineExceededError(
      absl::StrCat("another daemon holds ", path, " but does not serve"));
}

}  // namespace kiln::server
