// What the tiers of the cache have in common.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace kiln::server {

// An entry's content. Whoever holds it keeps it, whatever the cache evicts.
using Blob = std::shared_ptr<const std::string>;

struct Budget {
  uint64_t bytes = 0;
  uint64_t entries = 0;
};

struct TierStats {
  uint64_t bytes = 0;
  uint64_t entries = 0;
  uint64_t hits = 0;
  uint64_t misses = 0;
  uint64_t evictions = 0;
  uint64_t errors = 0;
};

}  // namespace kiln::server
