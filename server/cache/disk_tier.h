#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "server/cache/entry.h"

namespace kiln::server {

// Entries as checksummed files, named HASH.KIND. Thread-safe, and several processes may share a
// directory.
//
// The directory is the only index, and a file's time is its last use. Between surveys of it, this
// counts its own writes; each other process can pass the budget unseen by at most a tenth.
class DiskTier {
 public:
  struct File {
    std::string name;
    uint64_t bytes;
    absl::Time used;
  };

  DiskTier(const std::filesystem::path& directory, Budget budget);

  // A damaged entry is counted and removed. Never waits for a survey.
  Reading Read(const std::string& name);
  // The start of an entry's content, unchecked. Empty if there is none.
  std::string ReadStart(const std::string& name, size_t bytes) const;
  // An error is only counted and logged.
  void Put(const std::string& name, std::string_view content);
  // Records a use. False if there is no such entry.
  bool Touch(const std::string& name);
  void Remove(const std::string& name);

  // Every file that is named like an entry, or like one that is being written. Whatever else is
  // there is not the cache's to touch.
  std::vector<File> List() const;
  // Writes a file where entries go, and removes it.
  absl::Status TryWriting() const;
  TierStats stats();

 private:
  std::filesystem::path PathOf(const std::string& name) const;
  absl::Status Write(const std::string& name, std::string_view content) const;
  // Counts the entries, and if they pass the budget evicts the oldest.
  void Survey() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::filesystem::path root_;
  const Budget budget_;
  std::atomic<uint64_t> errors_ = 0;

  absl::Mutex mutex_;
  std::optional<Budget> surveyed_ ABSL_GUARDED_BY(mutex_);
  Budget written_since_ ABSL_GUARDED_BY(mutex_);
  uint64_t evictions_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace kiln::server
