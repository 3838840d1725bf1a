#include "server/cache/memory_tier.h"

#include <utility>

namespace kiln::server {
namespace {

// With its name and the nodes that hold it, so that tiny entries cannot outgrow the budget.
uint64_t Cost(const Blob& blob) { return blob->size() + 384; }

}  // namespace

Blob MemoryTier::Get(const std::string& name) {
  const absl::MutexLock lock(mutex_);
  const Blob* blob = entries_.Find(name);
  if (blob == nullptr) {
    ++stats_.misses;
    return nullptr;
  }
  ++stats_.hits;
  hits_.try_emplace(name, *blob);
  return *blob;
}

void MemoryTier::Put(const std::string& name, Blob blob) {
  if (Cost(blob) > budget_.bytes) return;
  const absl::MutexLock lock(mutex_);
  if (const Blob* old = entries_.Find(name)) {
    stats_.bytes -= Cost(*old);
    entries_.Erase(name);
  }
  stats_.bytes += Cost(blob);
  entries_.Insert(name, std::move(blob));
  while (stats_.bytes > budget_.bytes || entries_.size() > budget_.entries) {
    stats_.bytes -= Cost(entries_.PopOldest());
    ++stats_.evictions;
  }
  stats_.entries = entries_.size();
}

absl::flat_hash_map<std::string, Blob> MemoryTier::TakeHits() {
  const absl::MutexLock lock(mutex_);
  return std::exchange(hits_, {});
}

TierStats MemoryTier::stats() const {
  const absl::MutexLock lock(mutex_);
  return stats_;
}

}  // namespace kiln::server
