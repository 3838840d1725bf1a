// The sessions of a mesh's members, which work in rounds: a batch for each, and all answer.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/internal/connection.h"
#include "client/cpp/mesh.h"

namespace kiln::client {

// Thread-safe once it has joined; rounds take turns.
class Team {
 public:
  // Cancelling the calls of `client` ends a team that is in a round.
  explicit Team(std::shared_ptr<Connection> client) : client_(std::move(client)) {}

  // Opens a session on each channel. Members on one daemon share theirs.
  absl::Status Join(const std::vector<std::shared_ptr<Channel>>& channels,
                    const MeshOptions& options);

  uint32_t size() const { return members_.size(); }
  const std::vector<MeshMember>& members() const { return members_; }
  const std::shared_ptr<Session>& session(uint32_t member) const { return sessions_[member]; }
  Place place(uint32_t member) const { return {target_, members_[member].gpu}; }

  // The daemons should enforce `timeout`. If it passes in silence, the team ends.
  absl::StatusOr<std::vector<BatchResult>> Run(const std::vector<Batch>& batches,
                                               absl::Duration timeout) ABSL_LOCKS_EXCLUDED(turn_);
  // For batches that only move tensors, to which no daemon sets a limit.
  absl::StatusOr<std::vector<BatchResult>> Transfer(
      const std::vector<Batch>& batches, absl::Duration timeout = absl::InfiniteDuration()) {
    return Run(batches, std::min(timeout, patience_));
  }
  // Makes every member's daemon know a module.
  absl::Status Submit(const Submission& submission) const;

  void Close() ABSL_LOCKS_EXCLUDED(turn_);

 private:
  // One for each member, absent while it is silent.
  using Answers = std::vector<std::optional<absl::Status>>;

  absl::Status Meet(const std::vector<uint32_t>& neighbours, const MeshOptions& options);
  // Returns the answers so far, once the rest are not worth waiting for.
  Answers Await(const Answers& answers, absl::Mutex& mutex, absl::Duration timeout,
                const std::function<bool()>& cancelled) const;
  // The root cause, if the round failed.
  absl::Status Verdict(const Answers& answers) const;
  uint64_t BulkMoved() const;
  std::string Name(uint32_t member) const;
  void Abort() const;

  const std::shared_ptr<Connection> client_;
  std::string target_;
  absl::Duration patience_;
  std::vector<MeshMember> members_;
  std::vector<std::shared_ptr<Session>> sessions_;

  absl::Mutex turn_;
  // What every round says once the team has ended.
  absl::Status end_ ABSL_GUARDED_BY(turn_);
};

}  // namespace kiln::client
