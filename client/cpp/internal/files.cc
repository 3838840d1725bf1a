#include "client/cpp/internal/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace kiln::client {
namespace {

using File = std::unique_ptr<FILE, decltype(&std::fclose)>;

bool Flush(FILE* file) { return std::fflush(file) == 0 && std::ferror(file) == 0; }

bool Name(int file, const std::string& path) {
  const std::string link = absl::StrCat("/proc/self/fd/", file);
  return linkat(AT_FDCWD, link.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) return absl::ErrnoToStatus(errno, path);
  std::string content;
  char block[1 << 16];
  while (const size_t count = std::fread(block, 1, sizeof block, file.get())) {
    content.append(block, count);
  }
  if (std::ferror(file.get()) != 0) return absl::ErrnoToStatus(errno, path);
  return content;
}

absl::Status SaveFileWith(const std::string& path, absl::FunctionRef<absl::Status(FILE*)> write) {
  struct stat existing{};
  const bool exists = stat(path.c_str(), &existing) == 0;
  // A pipe or a device is written to, not replaced.
  if (exists && !S_ISREG(existing.st_mode)) {
    const File file(std::fopen(path.c_str(), "wbe"), std::fclose);
    if (!file) return absl::ErrnoToStatus(errno, path);
    KILN_RETURN_IF_ERROR(write(file.get()));
    return Flush(file.get()) ? absl::OkStatus() : absl::ErrnoToStatus(errno, path);
  }

  std::error_code error;
  const std::filesystem::path target = std::filesystem::weakly_canonical(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), path);
  const std::string draft =
      target.parent_path() / absl::StrCat(".kiln-", absl::Hex(std::random_device()()));
  // With no name until it is whole, it leaves nothing if the process is killed. NFS cannot do that.
  const int nameless =
      open((target.parent_path() / ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, DEFFILEMODE);
  const File file(nameless < 0 ? std::fopen(draft.c_str(), "wbxe") : fdopen(nameless, "wb"),
                  std::fclose);
  if (!file) return absl::ErrnoToStatus(errno, path);
  absl::Cleanup remove_draft = [&] { unlink(draft.c_str()); };
  if (exists && fchmod(fileno(file.get()), existing.st_mode & ALLPERMS) != 0) {
    return absl::ErrnoToStatus(errno, path);
  }
  KILN_RETURN_IF_ERROR(write(file.get()));
  if (!Flush(file.get()) || fsync(fileno(file.get())) != 0 ||
      (nameless >= 0 && !Name(nameless, draft)) || rename(draft.c_str(), target.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, path);
  }
  std::move(remove_draft).Cancel();
  return absl::OkStatus();
}

absl::Status SaveFile(const std::string& path, const std::vector<std::string_view>& parts) {
  return SaveFileWith(path, [&](FILE* file) {
    for (const std::string_view part : parts) {
      if (!part.empty()) std::fwrite(part.data(), 1, part.size(), file);
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<TemporaryFolder> MakeTemporaryFolder() {
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "kiln-XXXXXX";
  if (error || mkdtemp(name.data()) == nullptr) {
    return absl::ErrnoToStatus(error ? error.value() : errno, "cannot make a temporary folder");
  }
  return TemporaryFolder(new std::filesystem::path(name), [](const std::filesystem::path* folder) {
    std::error_code ignored;
    std::filesystem::remove_all(*folder, ignored);
    delete folder;
  });
}

}  // namespace kiln::client
