#include "server/cache/memory_tier.h"

#include <utility>

namespace kiln::server {
namespace {

// With its name and the nodes that hold it, so that tiny entries cannot outgrow the budget.
uint64_t Cost(const Blob& blob) { return blob->size() + 384; }

}  // namespace

Blob MemoryTier::Use(const std::string& name) {
  const absl::MutexLock lock(mutex_);
  const Blob* blob = entries_.Find(name);
  if (blob == nullptr) return nullptr;
  used_.try_emplace(name, *blob);
  return *blob;
}

Blob MemoryTier::Peek(const std::string& name) const {
  const absl::MutexLock lock(mutex_);
  const Blob* blob = entries_.Peek(name);
  return blob == nullptr ? nullptr : *blob;
}

void MemoryTier::Put(const std::string& name, Blob blob) {
  if (Cost(blob) > budget_.bytes) return;
  const absl::MutexLock lock(mutex_);
  Erase(name);
  stats_.bytes += Cost(blob);
  entries_.Insert(name, std::move(blob));
  while (stats_.bytes > budget_.bytes || entries_.size() > budget_.entries) {
    stats_.bytes -= Cost(entries_.PopOldest());
    ++stats_.evictions;
  }
}

void MemoryTier::Remove(const std::string& name) {
  const absl::MutexLock lock(mutex_);
  Erase(name);
  used_.erase(name);
}

void MemoryTier::Erase(const std::string& name) {
  if (const Blob* old = entries_.Peek(name)) stats_.bytes -= Cost(*old);
  entries_.Erase(name);
}

std::vector<std::pair<std::string, Blob>> MemoryTier::List() const {
  const absl::MutexLock lock(mutex_);
  return {entries_.begin(), entries_.end()};
}

absl::flat_hash_map<std::string, Blob> MemoryTier::TakeUsed() {
  const absl::MutexLock lock(mutex_);
  return std::exchange(used_, {});
}

TierStats MemoryTier::stats() const {
  const absl::MutexLock lock(mutex_);
  TierStats stats = stats_;
  stats.entries = entries_.size();
  return stats;
}

}  // namespace kiln::server
