#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/common/stopwatch.h"
#include "server/daemon/sessions/session.h"
#include "server/daemon/tuning/elements.h"
#include "server/daemon/tuning/workload.h"

namespace kiln::server {

// Runs kernels on one workload at a time, in a session of the daemon's own, and holds them to the
// result of the first. It goes on after a kernel has crashed or hung. For one thread.
class Rig {
 public:
  static constexpr uint64_t kReference = 0;

  Rig(SessionServices& services, const Caller& caller, std::string target);

  // Drops all that it had, and records what `reference` makes of the workload, which it borrows.
  // No call lasts beyond `budget` from now.
  //
  //   INVALID_ARGUMENT     The workload does not suit the kernel, or the kernel this machine.
  //   OUT_OF_RANGE         It writes too much to check, or nothing.
  //   DEADLINE_EXCEEDED    The budget ran out.
  absl::Status Prepare(Launchable reference, const Workload& workload, bool checks_indices,
                       absl::Duration budget);
  absl::Duration TimeLeft() const { return budget_ - since_prepared_.Elapsed(); }

  // Returns its id.
  uint64_t Add(Launchable kernel);
  void Drop(uint64_t id);
  absl::Status Check(uint64_t id);
  // The median seconds of a few launches.
  absl::StatusOr<double> Time(uint64_t id);

 private:
  using Listener = absl::FunctionRef<void(const v1::Reply&)>;

  struct Output {
    std::string bytes;
    std::optional<double> allowance;
  };

  // Waits for them.
  absl::Status Execute(v1::SessionRequest commands, Listener listen);
  absl::Status Execute(v1::SessionRequest commands);
  absl::Status Fill(size_t tensor);
  // Restores the tensors that kernels write, and all if one has failed.
  absl::Status Reset();
  // Returns each run's seconds.
  absl::StatusOr<std::vector<double>> Launch(uint64_t id, uint32_t runs, absl::Duration timeout);
  absl::Status ReadOutputs(absl::FunctionRef<void(size_t tensor, const v1::Chunk&)> take);
  absl::Status RecordReference();
  absl::Status Compare(size_t tensor, const v1::Chunk& chunk);
  absl::Duration Patience(uint32_t runs) const;

  const std::string target_;
  // Of the commands that are running.
  std::optional<Listener> listener_;
  Session session_;
  std::vector<uint64_t> kernels_;

  const Workload* workload_ = nullptr;
  absl::Duration budget_;
  Stopwatch since_prepared_;
  Daring daring_ = Daring::kVaried;
  bool checks_indices_ = true;
  // Whether the tensors exist, and those that no kernel writes are as they were made.
  bool is_sound_ = false;
  double tolerance_ = 0, reference_seconds_ = 0;
  // By parameter.
  std::vector<std::string> names_;
  std::vector<Output> outputs_;
  v1::Scalar returned_, reference_returned_;
};

}  // namespace kiln::server
