#include "client/cpp/source.h"

#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <limits>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace kiln::client {

absl::StatusOr<Source> ReadSource(const std::string& path) {
  constexpr int kBlockBytes = 1 << 16;
  constexpr size_t kMessageLimit = std::numeric_limits<int32_t>::max() - kBlockBytes;

  // Opening that path fails if the standard input is a socket, or another user's pipe.
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(
      path == "/dev/stdin" ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path.c_str(), "rbe"),
      gzclose);
  if (!file) return absl::ErrnoToStatus(errno, path);
  Source source{.name = path};
  char block[kBlockBytes];
  for (int count = kBlockBytes; count == kBlockBytes;) {
    count = gzread(file.get(), block, kBlockBytes);
    int error = Z_OK;
    const char* message = gzerror(file.get(), &error);
    if (error != Z_OK) {
      // It starts with the path, or with a descriptor's number.
      const std::vector<std::string_view> parts = absl::StrSplit(message, ": ");
      return absl::InvalidArgumentError(absl::StrCat(path, ": ", parts.back()));
    }
    if (source.data.size() + count > kMessageLimit) {
      return absl::InvalidArgumentError(path + ": a source cannot reach 2 GiB");
    }
    source.data.append(block, count);
  }
  return source;
}

}  // namespace kiln::client
