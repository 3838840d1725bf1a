#pragma once

#include <atomic>
#include <cstdint>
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
#include "server/daemon/stopwatch.h"
#include "server/daemon/worker_pool.h"

namespace kiln::server {

// A module's functions, as opaque bytes and names.
struct Functions {
  v1::CanonicalModule outline;  // With no `ir` in it.
  std::vector<Blob> ir;         // One for each function.
};

// What a function is compiled for. Both parts are resolved.
struct Build {
  std::string target;
  v1::Options options;

  void AddTo(v1::WorkerJob::CompileJob& job) const;
};

struct CachedKernel {
  Blob image;  // A KernelImage.
  v1::Origin origin = v1::ORIGIN_UNSPECIFIED;
};

inline const std::string& ContentOf(const v1::Source& source) {
  return source.has_text() ? source.text() : source.data();
}

// The compiler's jobs, behind the cache: each runs only on a miss, and only once at a time.
// Thread-safe.
class CachingCompiler {
 public:
  CachingCompiler(Cache& cache, WorkerPool& workers, std::string toolchain)
      : cache_(cache), workers_(workers), toolchain_(std::move(toolchain)) {}

  // The outline may hold diagnostics instead of functions.
  absl::StatusOr<Functions> Read(const v1::Source& source);
  // Empty if the IR of any function has been evicted.
  std::optional<Functions> Recall(v1::CanonicalModule outline);

  std::string Key(std::string_view digest, const Build& build) const;
  // Never waits for a worker. The image is null on a miss.
  CachedKernel Find(const std::string& key);
  absl::StatusOr<CachedKernel> Compile(const std::string& key, const std::string& ir,
                                       const Build& build);

  // Runs a job whose output is not cached.
  absl::Status Ask(const v1::WorkerJob& job, google::protobuf::Message& output);

  int workers() const { return workers_.workers(); }
  uint64_t digests() const { return digests_; }
  uint64_t compiles() const { return compiles_; }

 private:
  struct Refusal {
    absl::Status status;
    Stopwatch age;
  };

  std::optional<Functions> FindSource(const std::string& alias);
  absl::StatusOr<Functions> Digest(const std::string& alias, const v1::Source& source);
  // Runs a job, unless the job with this hash passed a limit a moment ago.
  absl::StatusOr<std::string> RunJob(const std::string& hash, const v1::WorkerJob& job);

  Cache& cache_;
  WorkerPool& workers_;
  const std::string toolchain_;
  SingleFlight<absl::StatusOr<Functions>> reading_;
  SingleFlight<absl::StatusOr<CachedKernel>> compiling_;
  std::atomic<uint64_t> digests_ = 0;
  std::atomic<uint64_t> compiles_ = 0;

  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Refusal> refusals_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
