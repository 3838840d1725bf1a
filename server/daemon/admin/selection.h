#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "kiln/v1/cache.pb.h"
#include "server/cache/cache.h"
#include "server/daemon/modules/caching_compiler.h"

namespace kiln::server {

// The entries that `selection` chooses, the most recently used first.
absl::StatusOr<std::vector<v1::Entry>> SelectEntries(Cache& cache, const v1::Selection& selection,
                                                     CachingCompiler& compiler);

}  // namespace kiln::server
