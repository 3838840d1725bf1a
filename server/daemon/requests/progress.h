#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "kiln/v1/service.pb.h"
#include "server/common/scoped.h"
#include "server/daemon/requests/caller.h"

namespace kiln::server {

// How far each call that is compiling has come. A tenant sees only its own. Thread-safe.
class ProgressBoard {
 public:
  struct Count {
    std::atomic<uint32_t> total = 0;
    std::atomic<uint32_t> done = 0;
  };

  // `count` must outlive the result.
  Scoped Post(const Caller& caller, const Count& count) {
    const absl::MutexLock lock(mutex_);
    return Scoped([this, posted = counts_.emplace(Call(caller.tenant, caller.request_id), &count)] {
      const absl::MutexLock removing(mutex_);
      counts_.erase(posted);
    });
  }

  v1::ProgressResponse Read(const std::string& tenant, const std::string& request_id) const {
    v1::ProgressResponse response;
    const absl::MutexLock lock(mutex_);
    if (const auto found = counts_.find({tenant, request_id}); found != counts_.end()) {
      response.set_done(found->second->done);
      response.set_total(found->second->total);
    }
    return response;
  }

 private:
  using Call = std::pair<std::string, std::string>;

  mutable absl::Mutex mutex_;
  // Clients choose the ids, and may repeat them.
  std::multimap<Call, const Count*> counts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
