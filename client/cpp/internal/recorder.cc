#include "client/cpp/internal/recorder.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/internal/variables.h"

namespace kiln::client {

Recorder::Recorder() : path_(Variable("KILN_RECORD")) {}

absl::Status Recorder::Note(const std::string& handle, const std::string& address) {
  if (path_.empty()) return absl::OkStatus();
  const absl::MutexLock lock(mutex_);
  if (seen_.contains(handle)) return absl::OkStatus();
  const int file = open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  // The file has gone if this process has outlived the recording.
  if (file < 0) return errno == ENOENT ? absl::OkStatus() : absl::ErrnoToStatus(errno, path_);
  const absl::Cleanup close_file = [file] { close(file); };
  const std::string line = absl::StrCat(handle, " ", address, "\n");
  if (write(file, line.data(), line.size()) < 0) return absl::ErrnoToStatus(errno, path_);
  seen_.insert(handle);
  return absl::OkStatus();
}

}  // namespace kiln::client
