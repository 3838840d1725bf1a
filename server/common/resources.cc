#include "server/common/resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace kiln::server {
namespace {

namespace fs = std::filesystem;

// The directories of this process's control groups and of their ancestors, whose limits all apply:
// those of version 2, and those of version 1's `controller`.
std::vector<fs::path> ControlGroups(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> groups;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string_view> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    groups.push_back(root / "sys/fs/cgroup" / fields[1]);
    for (const fs::path& part : fs::path(fields[2]).relative_path()) {
      groups.push_back(groups.back() / part);
    }
  }
  return groups;
}

struct Residency {
  uint64_t all = 0;
  uint64_t of_files = 0;
};

Residency ReadResidency(pid_t pid) {
  uint64_t mapped = 0;
  Residency pages;
  std::ifstream(absl::StrCat("/proc/", pid, "/statm")) >> mapped >> pages.all >> pages.of_files;
  const uint64_t page = sysconf(_SC_PAGESIZE);
  return {pages.all * page, pages.of_files * page};
}

}  // namespace

int UsableCpus(const fs::path& root) {
  cpu_set_t mask;
  int64_t cpus = sched_getaffinity(0, sizeof mask, &mask) == 0
                     ? CPU_COUNT(&mask)
                     : static_cast<int>(std::thread::hardware_concurrency());
  for (const fs::path& group : ControlGroups(root, "cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(group / "cpu.max") >> quota >> period;
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
    if (quota > 0 && period > 0) cpus = std::min(cpus, (quota + period - 1) / period);
  }
  return std::max<int64_t>(cpus, 1);
}

uint64_t UsableMemory(const fs::path& root) {
  uint64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const fs::path& group : ControlGroups(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (uint64_t limit = 0; std::ifstream(group / file) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

uint64_t ResidentBytes(pid_t pid) { return ReadResidency(pid).all; }

uint64_t PrivateBytes(pid_t pid) {
  const auto [all, of_files] = ReadResidency(pid);
  return all - std::min(all, of_files);
}

std::vector<int> OpenDescriptors() {
  std::vector<int> descriptors;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd")) {
    descriptors.push_back(std::stoi(entry.path().filename()));
  }
  return descriptors;
}

}  // namespace kiln::server
