#pragma once

#include <cstddef>
#include <list>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace kiln::server {

// A map that knows which entry was used longest ago. Its owner evicts, and locks.
template <typename Key, typename Value>
class Lru {
 public:
  size_t size() const { return index_.size(); }

  // Null if there is none. Counts as a use.
  Value* Find(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.end(), entries_, found->second);
    return &found->second->second;
  }

  // Likewise, but not a use.
  const Value* Peek(const Key& key) const {
    const auto found = index_.find(key);
    return found == index_.end() ? nullptr : &found->second->second;
  }

  // Oldest first.
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

  // `key` must be new.
  Value& Insert(const Key& key, Value value) {
    index_[key] = entries_.emplace(entries_.end(), key, std::move(value));
    return entries_.back().second;
  }

  void Erase(const Key& key) {
    if (const auto node = index_.extract(key)) entries_.erase(node.mapped());
  }

  // The map must not be empty.
  Value PopOldest() {
    auto [key, value] = std::move(entries_.front());
    Erase(key);
    return std::move(value);
  }

 private:
  using Entries = std::list<std::pair<Key, Value>>;

  Entries entries_;  // Oldest first.
  absl::flat_hash_map<Key, typename Entries::iterator> index_;
};

}  // namespace kiln::server
