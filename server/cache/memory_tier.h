#pragma once

#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/cache/tier.h"
#include "server/common/lru.h"

namespace kiln::server {

// The most recently used entries that fit a budget. Thread-safe.
class MemoryTier {
 public:
  explicit MemoryTier(Budget budget) : budget_(budget) {}

  // Null on a miss.
  Blob Get(const std::string& name);
  void Put(const std::string& name, Blob blob);

  // The entries that have been hit since the last call.
  absl::flat_hash_map<std::string, Blob> TakeHits();

  TierStats stats() const;

 private:
  const Budget budget_;
  mutable absl::Mutex mutex_;
  Lru<std::string, Blob> entries_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Blob> hits_ ABSL_GUARDED_BY(mutex_);
  TierStats stats_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
