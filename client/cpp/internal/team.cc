#include "client/cpp/internal/team.h"

#include <algorithm>
#include <map>
#include <set>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/status_context.h"
#include "base/status_macros.h"
#include "client/cpp/errors.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/wire_errors.h"

namespace kiln::client {
namespace {

// A daemon that is alive reports a deadline itself, within this time.
constexpr absl::Duration kReportTime = absl::Seconds(2);
// How long after a member has given up on the others the cause may come.
constexpr absl::Duration kCauseTime = absl::Milliseconds(500);
// How often a round looks for a cancellation.
constexpr absl::Duration kTick = absl::Milliseconds(50);
constexpr size_t kMostNamed = 4;
// A daemon takes 256 calls at once on a connection, and leaves any more waiting. One is for Submit.
constexpr size_t kMostNeighbours = 255;

LaunchFailure FailureOf(const std::optional<absl::Status>& answer) {
  return LaunchFailureOf(answer.value_or(absl::OkStatus())).value_or(LaunchFailure());
}

bool IsFatal(const std::optional<absl::Status>& answer) { return FailureOf(answer).tensors_lost; }

// A failure that is not merely the echo of another member's.
bool IsCause(const std::optional<absl::Status>& answer) {
  return answer && !answer->ok() && FailureOf(answer).kind != "abandoned";
}

bool IsFatalCause(const std::optional<absl::Status>& answer) {
  return IsFatal(answer) && IsCause(answer);
}

absl::Status Ended(std::string_view how) {
  return LaunchError(v1::ERROR_KIND_TENSOR_LOST, absl::StrCat("the mesh ", how),
                     /*tensors_lost=*/true);
}

}  // namespace

absl::Status Team::Join(const std::vector<std::shared_ptr<Channel>>& channels,
                        const MeshOptions& options) {
  target_ = options.target;
  patience_ = options.timeout;
  std::map<std::string, std::set<uint32_t>> gpus_of_daemon;
  for (const std::shared_ptr<Channel>& channel : channels) {
    std::set<uint32_t>& taken = gpus_of_daemon[channel->replica().target];
    const uint32_t gpu =
        options.gpus.empty() ? client_->gpu() + taken.size() : options.gpus[members_.size()];
    if (!taken.insert(gpu).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("the mesh repeats a device: GPU ", gpu, " of ", channel->replica().address));
    }
    if (taken.size() > kMostNeighbours) {
      return absl::InvalidArgumentError(absl::StrCat("a mesh may have at most ", kMostNeighbours,
                                                     " members on ", channel->replica().address));
    }
    members_.push_back({channel->replica().address, gpu});
  }
  std::vector<uint32_t> neighbours;
  for (const std::shared_ptr<Channel>& channel : channels) {
    // The client's callback is not for several threads at once.
    absl::StatusOr<std::shared_ptr<Session>> session = Session::Open(channel, /*progress=*/nullptr);
    if (!session.ok()) return WithContext(session.status(), Name(sessions_.size()));
    sessions_.push_back(*std::move(session));
    neighbours.push_back(gpus_of_daemon[channel->replica().target].size());
  }
  return Meet(neighbours, options);
}

absl::Status Team::Meet(const std::vector<uint32_t>& neighbours, const MeshOptions& options) {
  v1::Join join;
  join.set_members(size());
  join.set_target(options.target);
  join.set_threads(options.threads);
  if (options.timeout != absl::InfiniteDuration()) {
    join.set_timeout_seconds(absl::ToDoubleSeconds(options.timeout));
  }
  for (bool joined = false; !joined;) {
    std::vector<Batch> batches(size());
    for (uint32_t member = 0; member < size(); ++member) {
      join.set_member(member);
      join.set_gpu(members_[member].gpu);
      join.set_neighbours(neighbours[member]);
      *batches[member].request.add_commands()->mutable_join() = join;
    }
    KILN_ASSIGN_OR_RETURN(const std::vector<BatchResult> results, Run(batches, options.timeout));
    join.clear_gathered();
    for (uint32_t member = 0; member < size(); ++member) {
      const std::optional<v1::Rendezvous>& rendezvous = results[member].rendezvous;
      if (!rendezvous) return absl::UnimplementedError(Name(member) + " does not know meshes");
      join.add_gathered(rendezvous->contribution());
      members_[member].pid = static_cast<int>(rendezvous->pid());
      joined = rendezvous->joined();
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<BatchResult>> Team::Run(const std::vector<Batch>& batches,
                                                   absl::Duration timeout) {
  KILN_RETURN_IF_ERROR(CheckNotForked());
  const std::function<bool()> cancelled = client_->CancelledFromNow();
  const absl::MutexLock turn(turn_);
  KILN_RETURN_IF_ERROR(end_);

  absl::Mutex mutex;
  Answers answers(size());
  std::vector<BatchResult> results(size());
  std::vector<std::thread> threads;
  for (uint32_t member = 0; member < size(); ++member) {
    threads.emplace_back([&, member] {
      absl::StatusOr<BatchResult> result = sessions_[member]->Run(batches[member]);
      const absl::MutexLock lock(mutex);
      answers[member] = result.status();
      if (result.ok()) results[member] = *std::move(result);
    });
  }
  const Answers heard = Await(answers, mutex, timeout + kReportTime, cancelled);
  const bool complete = std::ranges::count(heard, std::optional<absl::Status>()) == 0;
  absl::Status status =
      !complete && cancelled()
          ? LaunchError(v1::ERROR_KIND_CANCELLED, "the call was cancelled, which ends its mesh")
          : Verdict(heard);
  if (!complete || std::ranges::any_of(heard, IsFatal)) {
    Abort();
    status = WithTensorsLost(status);
    end_ = Ended(absl::StrCat("has ended: ", status.message()));
  }
  for (std::thread& thread : threads) thread.join();
  KILN_RETURN_IF_ERROR(status);
  return results;
}

Team::Answers Team::Await(const Answers& answers, absl::Mutex& mutex, absl::Duration timeout,
                          const std::function<bool()>& cancelled) const {
  absl::Time deadline = absl::Now() + timeout;
  uint64_t moved = BulkMoved();
  const auto is_settled = [&] {
    return std::ranges::all_of(answers, &Answers::value_type::has_value) ||
           std::ranges::any_of(answers, IsFatalCause);
  };
  const absl::MutexLock lock(mutex);
  while (!mutex.AwaitWithTimeout(absl::Condition(&is_settled), kTick)) {
    const absl::Time now = absl::Now();
    if (std::ranges::any_of(answers, IsFatal)) {
      deadline = std::min(deadline, now + kCauseTime);
    } else if (const uint64_t before = std::exchange(moved, BulkMoved()); moved != before) {
      deadline = now + timeout;
    }
    if (now >= deadline || cancelled()) break;
  }
  return answers;
}

absl::Status Team::Verdict(const Answers& answers) const {
  const auto blame = [&](Answers::const_iterator answer) {
    return WithContext(**answer, Name(answer - answers.begin()));
  };
  // The caller's mistake is no member's fault.
  if (const std::optional<absl::Status>& first = answers.front();
      first && FailureOf(first).kind == "bad_argument" &&
      std::ranges::count(answers, first) == size()) {
    return *first;
  }
  for (const auto is_cause : {IsFatalCause, IsCause}) {
    if (const auto cause = std::ranges::find_if(answers, is_cause); cause != answers.end()) {
      return blame(cause);
    }
  }
  std::vector<std::string> silent;
  for (uint32_t member = 0; member < size(); ++member) {
    if (!answers[member]) silent.push_back(Name(member));
  }
  if (const size_t count = silent.size(); count > kMostNamed) {
    silent.resize(kMostNamed);
    silent.push_back(absl::StrCat(count - kMostNamed, " more"));
  }
  if (!silent.empty()) {
    return LaunchError(v1::ERROR_KIND_DEADLINE,
                       absl::StrCat(absl::StrJoin(silent, " and "), " did not answer in time"));
  }
  const auto echo = std::ranges::find_if(answers, [](const auto& one) { return !one->ok(); });
  return echo == answers.end() ? absl::OkStatus() : blame(echo);
}

absl::Status Team::Submit(const Submission& submission) const {
  const CallOptions options = {.cancelled = client_->CancelledFromNow()};
  std::set<const Channel*> told;
  for (uint32_t member = 0; member < size(); ++member) {
    Channel& channel = sessions_[member]->channel();
    if (!told.insert(&channel).second) continue;
    const absl::Status status = submission.Send(channel, options).status();
    if (!status.ok()) return WithContext(status, Name(member));
  }
  return absl::OkStatus();
}

void Team::Close() {
  if (Forked()) return;
  Abort();  // Ends any round, which has the turn.
  const absl::MutexLock turn(turn_);
  end_.Update(Ended("was closed"));
}

uint64_t Team::BulkMoved() const {
  uint64_t parts = 0;
  for (const std::shared_ptr<Session>& session : sessions_) parts += session->bulk_moved();
  return parts;
}

std::string Team::Name(uint32_t member) const {
  return absl::StrCat("member ", member, " at ", members_[member].address);
}

void Team::Abort() const {
  for (const std::shared_ptr<Session>& session : sessions_) session->Abort();
}

}  // namespace kiln::client
