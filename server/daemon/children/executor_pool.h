#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kiln/v1/internal.pb.h"
#include "server/daemon/children/child.h"
#include "server/daemon/children/discovery.h"
#include "server/daemon/requests/place.h"

namespace kiln::server {

// Hands out executors, and keeps one spare warm. The spare is confined already, so an executor for
// a GPU or a mesh is started when it is wanted. Thread-safe. Errors are UNAVAILABLE.
class ExecutorPool {
 public:
  ExecutorPool(Spawner& spawner, const Executable& executable, bool no_cuda_graphs)
      : spawner_(spawner), executable_(executable), no_cuda_graphs_(no_cuda_graphs) {}

  // Starts the first spare. Call it first.
  absl::Status Start();
  // What that spare said.
  const v1::HostReport& host() const { return host_; }
  // All but NVRTC.
  v1::CudaStatus FindGpus();

  // FAILED_PRECONDITION if the place is a GPU that cannot be opened. `mailbox` has the descriptors
  // that follow an ExecutorSetup, or none.
  absl::StatusOr<std::unique_ptr<Child>> Take(Place place, uint64_t memory_limit,
                                              std::span<const int> mailbox);

  // Likewise for a member of a mesh, and also if UCC cannot be loaded. It has no mailbox.
  absl::StatusOr<std::unique_ptr<Child>> TakeMember(Place place, uint64_t memory_limit,
                                                    const v1::Membership& terms);
  // What a member would report.
  absl::StatusOr<v1::HostReport> SurveyMeshes();

  // Replaces the spare if it has died. Call it now and then.
  void CheckSpare();
  // Why the last spare did not start, if it did not.
  absl::Status health() const;

 private:
  v1::ExecutorSetup SetupFor(Place place, uint64_t memory_limit) const;
  absl::StatusOr<v1::HostReport> StartSpare();
  absl::StatusOr<std::unique_ptr<Child>> TakeSpare(const v1::ExecutorSetup& setup,
                                                   std::span<const int> mailbox);
  absl::StatusOr<std::unique_ptr<Child>> StartAs(std::string_view argument,
                                                 const v1::ExecutorSetup& setup,
                                                 std::span<const int> mailbox);

  Spawner& spawner_;
  const Executable& executable_;
  const bool no_cuda_graphs_;
  v1::HostReport host_;
  Discovery<v1::CudaStatus> gpus_;
  Discovery<v1::HostReport> member_;
  mutable absl::Mutex mutex_;
  std::unique_ptr<Child> spare_ ABSL_GUARDED_BY(mutex_);
  absl::Status health_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
