// What the copies of a Kernel or a Program share.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/internal/connection.h"
#include "client/cpp/internal/submission.h"
#include "client/cpp/module.h"

namespace kiln::client {

// Where a module's kernels come from.
struct Provenance {
  std::shared_ptr<Connection> connection;
  std::string handle;
  // Makes the daemon know the handle and its weights again.
  Submission submission;
  Place place;
};

struct Entry::State : std::enable_shared_from_this<State> {
  State(std::shared_ptr<const Provenance> from, v1::Kernel kernel);

  const std::shared_ptr<const Provenance> provenance;
  const v1::Kernel compiled;
  const std::vector<Parameter> parameters;

  absl::Mutex mutex;
  std::shared_ptr<Resource> loaded ABSL_GUARDED_BY(mutex);
};

v1::Load& AddLoad(const Entry::State& entry, uint64_t id, v1::SessionRequest& request);

// Adds to a launch, and to the batch that it is in. It is called again if they are sent again,
// and on a mesh for each member in order.
using Amend = absl::FunctionRef<void(const std::shared_ptr<Session>&, Batch&, v1::Launch&)>;

// Launches it, waits, and updates the arrays that it writes.
absl::StatusOr<BatchResult> Run(Entry::State& entry, const std::vector<Argument>& arguments,
                                const LaunchOptions& options, uint32_t timed_runs,
                                std::optional<Amend> amend = std::nullopt);

}  // namespace kiln::client
