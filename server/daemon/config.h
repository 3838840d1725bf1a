#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <variant>

#include "absl/time/time.h"
#include "server/cache/tier.h"

namespace kiln::server {

struct WorkerLimits {
  int workers = 1;
  int max_queue = 1024;
  absl::Duration timeout = absl::Seconds(120);
  uint64_t memory = uint64_t{4} << 30;
};

struct SessionLimits {
  int max_sessions = 512;
  absl::Duration launch_timeout = absl::Seconds(60);
  uint64_t memory = uint64_t{1} << 30;
};

// The daemon's settings. docs/daemon.md explains each.
struct Config {
  enum class Mode : uint8_t { kServe, kAttach, kPrintAddress };

  Mode mode = Mode::kServe;
  std::string listen;  // Empty means the user's own socket.
  bool insecure = false;
  std::string log_level = "info";
  absl::Duration idle_timeout = absl::InfiniteDuration();

  std::filesystem::path cache_dir;
  Budget memory_cache{uint64_t{16} << 20, 200'000};
  Budget disk_cache{uint64_t{10} << 30, 200'000};

  uint64_t max_source = uint64_t{256} << 20;
  WorkerLimits compile;
  SessionLimits session;
};

// Reads flags, then KILN_* variables. After printing help or an error, gives an exit code instead.
std::variant<Config, int> ParseConfig(int argc, const char* const* argv);

}  // namespace kiln::server
