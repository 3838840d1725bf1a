#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "kiln/v1/internal.pb.h"
#include "server/common/lru.h"
#include "server/daemon/requests/place.h"

namespace kiln::server {

// What the daemon has done with each of the kernels that it used last. Thread-safe.
class Ledger {
 public:
  struct Runs {
    Place place;
    v1::Tally tally;
  };
  struct Account {
    v1::KernelUse use;
    std::vector<Runs> runs;  // The latest last.
  };
  struct Totals {
    v1::Origins origins;
    double saved_seconds = 0;
  };

  // A client has been given the kernel, which once took so long to compile.
  void CountGiven(const std::string& key, v1::Origin origin, double compile_seconds);
  // The tally is an executor's, and so may hold anything.
  void CountRuns(Place place, const v1::Tally& tally);

  std::optional<Account> Find(const std::string& key) const;
  Totals totals() const;

 private:
  Account& Open(const std::string& key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  Lru<std::string, Account> accounts_ ABSL_GUARDED_BY(mutex_);
  Totals totals_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
