#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "server/common/descriptor.h"

namespace kiln::server {

// It is held open: if an upgrade replaces the file under a running daemon, what is started is still
// what was hashed.
struct Executable {
  static absl::StatusOr<Executable> Open(const std::filesystem::path& path);

  std::filesystem::path path;
  Descriptor file;
  // Of the file's content. It rests on the linker's own hash, the build id, so it takes no time.
  std::string hash;
};

// The three programs of one build.
struct Installation {
  // Finds the other two beside `kilnd`.
  static absl::StatusOr<Installation> Find(const std::filesystem::path& kilnd);

  Executable worker;
  Executable executor;
  std::string build_id;
};

}  // namespace kiln::server
