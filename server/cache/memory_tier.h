#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/cache/entry.h"
#include "server/common/lru.h"

namespace kiln::server {

// The most recently used entries that fit a budget. Thread-safe.
class MemoryTier {
 public:
  explicit MemoryTier(Budget budget) : budget_(budget) {}

  // Both are null on a miss.
  Blob Use(const std::string& name);
  Blob Peek(const std::string& name) const;
  void Put(const std::string& name, Blob blob);
  void Remove(const std::string& name);

  std::vector<std::pair<std::string, Blob>> List() const;
  // The entries that have been used since the last call.
  absl::flat_hash_map<std::string, Blob> TakeUsed();

  TierStats stats() const;

 private:
  void Erase(const std::string& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Budget budget_;
  mutable absl::Mutex mutex_;
  Lru<std::string, Blob> entries_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Blob> used_ ABSL_GUARDED_BY(mutex_);
  TierStats stats_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
