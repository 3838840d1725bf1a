// What the host, and any control group that this process is in, lets it use.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <vector>

namespace kiln::server {

// The CPUs in the affinity mask, or the quota rounded up if that is less. `root` holds proc and
// sys.
int UsableCpus(const std::filesystem::path& root = "/");
uint64_t UsableMemory(const std::filesystem::path& root = "/");

// 0 if the process has gone.
uint64_t ResidentBytes(pid_t pid);
// Without the pages of files, which processes share.
uint64_t PrivateBytes(pid_t pid);

// This process's. The list includes the one that read it, which is closed again.
std::vector<int> OpenDescriptors();

}  // namespace kiln::server
