#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kiln/v1/cache.pb.h"
#include "server/cache/cache.h"

namespace kiln::server {

// The entries that `selection` chooses, the most recently used first.
absl::StatusOr<std::vector<v1::Entry>> SelectEntries(Cache& cache, const v1::Selection& selection,
                                                     std::string_view toolchain);

}  // namespace kiln::server
