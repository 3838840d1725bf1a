#include "client/cpp/source.h"

#include <zlib.h>

#include <cerrno>
#include <limits>
#include <memory>

namespace kiln::client {

absl::StatusOr<Source> ReadSource(const std::string& path) {
  constexpr int kBlockBytes = 1 << 16;
  constexpr size_t kMessageLimit = std::numeric_limits<int32_t>::max() - kBlockBytes;

  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) return absl::ErrnoToStatus(errno, path);
  Source source{.name = path};
  char block[kBlockBytes];
  for (int count = kBlockBytes; count == kBlockBytes;) {
    count = gzread(file.get(), block, kBlockBytes);
    int error = Z_OK;
    const char* message = gzerror(file.get(), &error);  // It starts with the path.
    if (error != Z_OK) return absl::InvalidArgumentError(message);
    if (source.data.size() + count > kMessageLimit) {
      return absl::InvalidArgumentError(path + ": a source cannot reach 2 GiB");
    }
    source.data.append(block, count);
  }
  return source;
}

}  // namespace kiln::client
