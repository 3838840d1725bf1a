#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "kiln/v1/internal.pb.h"
#include "kiln/v1/service.pb.h"
#include "server/daemon/modules/launchable.h"
#include "server/daemon/sessions/executor_link.h"
#include "server/daemon/sessions/membership.h"
#include "server/daemon/sessions/session_control.h"
#include "server/daemon/sessions/session_mailbox.h"

namespace kiln::server {

// The daemon's side of a session: it passes commands in batches to the executor that has their
// tensors, and replaces one when it dies or must. It is for one thread at a time, and others
// use its control.
class Session {
 public:
  // False if the bytes are no request.
  using Parser = absl::FunctionRef<bool(std::string_view, v1::SessionRequest&)>;

  Session(SessionServices& services, SessionClient client)
      : services_(services), client_(std::move(client)) {}

  // Works through the mailbox until no more requests will come.
  void Serve(Parser parse);
  // Returns once every command has finished and its replies are sent.
  void Execute(v1::SessionRequest request);
  // As a Load does, for a kernel that no handle names.
  void Adopt(uint64_t id, Launchable launchable, Place place);
  SessionControl& control() { return control_; }

 private:
  struct Kernel : Launchable {
    Place place;
    std::optional<Stopwatch> since_kept;
    uint64_t bytes = sizeof(Kernel) + Bytes();
    bool in_executor = false;
  };

  struct Executor {
    std::optional<ExecutorLink> link;  // Absent until it is needed.
    v1::ExecutorRequest batch;
    // Those that it has, and those that `batch` will make.
    absl::flat_hash_set<uint64_t> tensors, promised;
    // How Allocates have named its place.
    std::vector<v1::Allocate> spellings;

    void NoteSpelling(const v1::Allocate& allocate);
  };

  bool CanLend() const;
  // Lets the current executor take commands from the mailbox for a while. False if it stopped at
  // one that is for the daemon.
  bool Lend();

  void Join(const v1::Join& join);
  absl::Status TakeRound(const v1::Join& join);
  absl::Status CheckMemberIsAt(Place place) const;
  // If so, it has failed the session.
  bool MeshForbids(const v1::Command& command);

  void Dispatch(v1::Command command);
  absl::Status Load(v1::Load load);
  absl::StatusOr<absl::Duration> TimeoutFor(double seconds) const;
  ExecutorLink::Launch Watched(std::string title, absl::Duration timeout) const;
  // In batches of its own, so that linking does not count against a launch's timeout.
  void SendCode(uint64_t id, Kernel& kernel, const ExecutorLink::Launch& launch);
  void Allocate(v1::Command command);
  void Transfer(uint64_t tensor, v1::Command command);
  void Launch(v1::Command command);
  // Keeps its cache entries from eviction.
  void Keep(Kernel& kernel);
  // Fails the session unless all its tensors are at the kernel's place.
  void CheckPlaces(const v1::Launch& launch, const Kernel& kernel);
  void Free(const v1::Free& free);
  void Unload(uint64_t kernel);
  void Wait();

  std::optional<Place> PlaceOf(uint64_t tensor) const;
  void FailMissing(uint64_t tensor, std::string_view context);
  static void Drop(Executor& executor, uint64_t tensor);
  // The batch for `place`, once all that was asked of the others is done. Null if that failed.
  v1::ExecutorRequest* BatchFor(Place place);
  // Has the batches carried out. The current one ends with `launch`, if there is one.
  void Flush(std::optional<ExecutorLink::Launch> launch = std::nullopt);
  // Likewise, and waits for whatever a GPU has queued.
  void Finish();
  void Exchange(Place place, std::optional<ExecutorLink::Launch> launch);
  uint64_t BytesElsewhere(Place place) const;
  bool Hear(Place place, v1::ExecutorResponse& answer);
  // Counts the runs in an executor's last answer, and brings the summary up to date.
  void TakeStock(Place place, const v1::ExecutorResponse& answer);
  void LoseExecutor(Place place, const v1::SessionError& error);
  void SendReplies();
  // Records an error, after any from the commands that are still in a batch or a queue.
  void Fail(v1::ErrorKind kind, std::string_view message);
  void Record(v1::ErrorKind kind, std::string_view message);
  bool cancelled() const { return requests_ <= control_.cancelled_requests(); }

  SessionServices& services_;
  const SessionClient client_;
  SessionControl control_{services_, client_};
  bool client_gone_ = false;
  uint64_t requests_ = 0;
  uint64_t runs_ = 0;  // Of kernels.

  std::map<Place, Executor> executors_;
  // So that commands run in order, the others are idle, and have only Frees in their batches.
  Place current_;
  std::string last_loss_;
  absl::flat_hash_map<uint64_t, Kernel> kernels_;
  uint64_t kernel_bytes_ = 0;
  v1::WantedWeight wanted_;  // In the last answer.
  // The last one that a Load named, since the next Load most likely names it too.
  std::string manifest_handle_;
  v1::Manifest manifest_;

  bool has_begun_ = false;  // With any command but a Join, a Free or a Wait.
  // A member has one executor, at `current_`, which is never replaced.
  std::optional<Membership> membership_;
  bool has_left_mesh_ = false;

  v1::SessionResponse response_;
  std::optional<v1::SessionError> error_;  // The first since the last Wait.
};

// The outcome of a Wait, with the codes that service.proto gives for Run.
absl::Status StatusOf(const v1::Done& done);

}  // namespace kiln::server
