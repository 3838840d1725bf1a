#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "absl/synchronization/notification.h"
#include "kiln/v1/cache.pb.h"
#include "server/cache/cache.h"
#include "server/daemon/children/worker_pool.h"
#include "server/daemon/modules/caching_compiler.h"

namespace kiln::server {

// An upgrade changes every key. This compiles the kernels that other toolchains served last, from
// their stored IR, one at a time and only while no client's job waits.
class Rebuilder {
 public:
  Rebuilder(Cache& cache, CachingCompiler& compiler, const WorkerPool& workers, int most);
  ~Rebuilder();

  uint64_t rebuilds() const { return rebuilds_; }

 private:
  void Run(int most);
  void Rebuild(const v1::KernelFacts& old, const Build& build, const Caller& caller);

  Cache& cache_;
  CachingCompiler& compiler_;
  const WorkerPool& workers_;
  std::atomic<uint64_t> rebuilds_ = 0;
  absl::Notification stopping_;
  std::thread thread_;
};

}  // namespace kiln::server
