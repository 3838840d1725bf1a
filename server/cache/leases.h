#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/cache/store.h"
#include "server/common/scoped.h"

namespace kiln::server {

// The right to compile a key, which one daemon of a cluster holds at a time. A lease lapses unless
// its holder keeps renewing it, so a dead or frozen daemon holds up the others for one term at
// most. Losing one costs a second compile and nothing else. Thread-safe.
class Leases {
 public:
  Leases(Store& store, absl::Duration term);

  // Empty if another daemon holds it. With the store down, every lease is granted.
  std::optional<Scoped> TryTake(const std::string& key);
  bool IsTaken(const std::string& key);

  // Call it several times a term.
  void Renew();

 private:
  RedisCommand Script(const char* script, const std::string& key) const;

  Store& store_;
  const absl::Duration term_;
  const std::string holder_;
  absl::Mutex mutex_;
  absl::flat_hash_set<std::string> held_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
