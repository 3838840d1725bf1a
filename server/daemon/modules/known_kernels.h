// Searches the cache's kernels by their labels, without reading or using them.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "kiln/v1/cache.pb.h"
#include "server/cache/cache.h"

namespace kiln::server {

struct KnownKernel {
  v1::KernelFacts facts;
  absl::Time used;
};

// The `most` that this daemon used last and those that the cluster did, the latest first. Labels on
// disk are not checked, and an entry may have gone, so these are only leads.
std::vector<KnownKernel> RecentKernels(Cache& cache, size_t most);

// The label of a kernel in memory or on disk.
std::optional<v1::KernelFacts> LocalFacts(Cache& cache, const EntryId& id);

}  // namespace kiln::server
