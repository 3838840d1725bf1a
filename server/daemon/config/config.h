#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <variant>

#include "absl/time/time.h"
#include "server/cache/cluster_tier.h"
#include "server/cache/entry.h"
#include "server/daemon/config/address.h"

namespace kiln::server {

struct WorkerLimits {
  int workers = 1;
  int max_queue = 1024;
  // A worker is replaced after this many.
  int jobs = 1000;
  absl::Duration timeout = absl::Seconds(120);
  uint64_t memory = uint64_t{4} << 30;
};

struct SessionLimits {
  int max_sessions = 512;
  int tenant_sessions = std::numeric_limits<int>::max();
  absl::Duration launch_timeout = absl::Seconds(60);
  uint64_t memory = uint64_t{1} << 30;
};

// Who may call, and how often.
struct AccessSettings {
  std::filesystem::path tls_cert;
  std::filesystem::path tls_key;
  std::filesystem::path tls_client_ca;
  std::string token;
  std::filesystem::path tokens_file;
  // Calls a second. 0 means any number.
  double tenant_rate = 0;

  bool has_tls() const { return !tls_cert.empty(); }
  bool has_tokens() const { return !token.empty() || !tokens_file.empty(); }
};

// The daemon's settings. docs/daemon.md explains each.
struct Config {
  enum class Mode : uint8_t { kServe, kAttach, kPrintAddress };

  Mode mode = Mode::kServe;
  std::optional<Address> listen;  // Absent means the user's own socket.
  std::optional<Address> http;
  bool insecure = false;
  bool no_mailbox = false;
  bool no_cuda_graphs = false;
  AccessSettings access;
  // "all", or devices with commas between. Empty keeps the members of meshes off the network.
  std::string mesh_network;
  std::string log_level = "info";
  std::string log_format = "json";
  absl::Duration idle_timeout = absl::InfiniteDuration();
  absl::Duration drain_timeout = absl::Seconds(30);

  std::filesystem::path cache_dir;
  Budget memory_cache{uint64_t{16} << 20, 200'000};
  Budget disk_cache{uint64_t{10} << 30, 200'000};
  ClusterSettings cluster;
  bool cache_only = false;
  int rebuild = 256;

  uint64_t max_source = uint64_t{256} << 20;
  uint64_t total_memory = std::numeric_limits<uint64_t>::max();
  WorkerLimits compile;
  SessionLimits session;

  // How many calls one tenant may have in progress: enough to fill the sessions and both lanes.
  int tenant_calls() const {
    constexpr int kHitsAndJoiners = 512;
    return session.max_sessions + 2 * (compile.workers + compile.max_queue) + kHitsAndJoiners;
  }
};

// Reads flags, then KILN_* variables, then the file that --config names, and checks that together
// they are safe. After printing help or an error, gives an exit code instead.
std::variant<Config, int> ParseConfig(int argc, const char* const* argv);

}  // namespace kiln::server
