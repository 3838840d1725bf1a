#pragma once

#include <atomic>
#include <cstdint>
#include <future>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kiln/v1/service.pb.h"
#include "server/cache/cache.h"
#include "server/cache/single_flight.h"
#include "server/common/stopwatch.h"
#include "server/daemon/children/worker_pool.h"
#include "server/daemon/metrics/metrics.h"
#include "server/daemon/modules/claims.h"
#include "server/daemon/modules/tunings.h"
#include "server/daemon/requests/caller.h"

namespace kiln::server {

// A module's functions, as opaque bytes and names.
struct Functions {
  v1::CanonicalModule outline;  // With no `ir` in it, and no bytes in its `weights`.
  std::vector<Blob> ir;         // One for each function.
  // If they were just read, they are on their way to disk and cluster while their kernels compile.
  // Dropping the last copy waits for that.
  std::shared_future<void> stored;

  v1::CanonicalFunction Whole(size_t index) const;
};

// What a function is compiled for. All parts are resolved.
struct Build {
  std::string target;
  v1::Options options;
  std::string toolchain;

  void AddTo(v1::WorkerJob::CompileJob& job) const;
  Build Following(const v1::Tuning& tuning) const;
};

// The binary that stands for a function: its tuning's winner, or else the untuned one.
struct Variant {
  std::string key;
  std::optional<StoredTuning> tuned;
};

struct CachedKernel {
  Blob stored;  // A StoredKernel. Null on a miss.
  v1::Origin origin = v1::ORIGIN_UNSPECIFIED;
};

v1::Origin OriginOf(Tier tier);

inline const std::string& ContentOf(const v1::Source& source) {
  return source.has_text() ? source.text() : source.data();
}

// The compiler's jobs, behind the cache: each runs only on a miss, and a compile only once in the
// cluster. A job ends when all who wait for it have gone. Thread-safe.
class CachingCompiler {
 public:
  CachingCompiler(Cache& cache, Tunings& tunings, WorkerPool& workers, Metrics& metrics,
                  std::string toolchain, bool cache_only)
      : cache_(cache),
        tunings_(tunings),
        workers_(workers),
        metrics_(metrics),
        toolchain_(std::move(toolchain)),
        cache_only_(cache_only),
        claims_(cache.cluster() == nullptr ? nullptr : &cache.cluster()->leases()) {}

  // The outline may hold diagnostics instead of functions.
  absl::StatusOr<Functions> Read(const v1::Source& source, const Caller& caller);
  // Empty if the IR of any function has been evicted.
  std::optional<Functions> Recall(v1::CanonicalModule outline);

  // For a resolved target. UNIMPLEMENTED if it needs NVRTC, and there is none.
  absl::StatusOr<Build> BuildFor(const std::string& target, const v1::Options& options);
  // Whether another toolchain compiled it.
  bool IsStale(const v1::KernelFacts& facts);

  static std::string Key(std::string_view digest, const Build& build);
  // With --cache-only, a tuning whose binary is missing does not count.
  Variant VariantOf(std::string_view digest, const Build& build);
  Tunings& tunings() { return tunings_; }
  // Never waits for a worker.
  CachedKernel Find(const std::string& key);
  // For a kernel that Find has missed. `function` gives its digest and names.
  absl::StatusOr<CachedKernel> Compile(const v1::CanonicalFunction& function, const std::string& ir,
                                       const Build& build, const Caller& caller);

  // Runs a job whose output is not cached.
  absl::Status Ask(const v1::WorkerJob& job, google::protobuf::Message& output,
                   const Caller& caller);

  // For work of the daemon's own that should queue as reading a source does.
  absl::StatusOr<Scoped> AwaitTurn(const Caller& caller) {
    return workers_.Enter(v1::WorkerJob::kDigest, caller);
  }

  // Without NVRTC's part.
  const std::string& toolchain() const { return toolchain_; }
  int workers() const { return workers_.limits().workers; }
  uint64_t digests() const { return digests_; }
  uint64_t compiles() const { return compiles_; }

 private:
  struct Miss {
    EntryId id;
    const v1::CanonicalFunction& function;
    const std::string& ir;
    const Build& build;
  };

  struct Refusal {
    absl::Status status;
    Stopwatch age;
  };

  std::optional<Functions> Recall(const Blob& outline_bytes);
  absl::StatusOr<Functions> Digest(const EntryId& alias, const v1::Source& source,
                                   const Caller& caller);
  absl::StatusOr<CachedKernel> CompileOnce(const Miss& miss, const Caller& caller);
  absl::StatusOr<CachedKernel> CompileHere(const Miss& miss, const Caller& caller);

  // `hash` names the job, so that it is refused at once if it passed a limit a moment ago.
  absl::Status RunJob(const std::string& hash, const v1::WorkerJob& job,
                      google::protobuf::Message& output, const Caller& caller);
  absl::Status RunInTurn(const std::string& hash, const v1::WorkerJob& job,
                         google::protobuf::Message& output, const Caller& caller);
  absl::Status RecentRefusal(const std::string& hash);

  Cache& cache_;
  Tunings& tunings_;
  WorkerPool& workers_;
  Metrics& metrics_;
  const std::string toolchain_;
  const bool cache_only_;
  Claims claims_;
  SingleFlight<Functions> reading_;
  SingleFlight<CachedKernel> compiling_;
  std::atomic<uint64_t> digests_ = 0;
  std::atomic<uint64_t> compiles_ = 0;

  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Refusal> refusals_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
