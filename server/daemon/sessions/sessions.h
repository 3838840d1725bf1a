#pragma once

#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kiln/v1/service.pb.h"
#include "server/common/scoped.h"
#include "server/daemon/sessions/session.h"

namespace kiln::server {

// The sessions that are open, and the limits on their number. Thread-safe.
class Sessions {
 public:
  explicit Sessions(SessionServices& services) : services_(services) {}

  // Runs a session, on a thread of its own, until `listen` has returned and the requests in the
  // client's mailbox are done.
  absl::Status Serve(const SessionClient& client, Session::Parser parse,
                     absl::FunctionRef<void()> listen);
  // Sends the mailbox of the session with this name on `socket`, unless it refuses.
  void Attach(const std::string& name, int socket);
  absl::Status Cancel(const v1::CancelRequest& request);
  absl::StatusOr<v1::RunResponse> Run(const v1::RunRequest& request, const Caller& caller);
  // Counts a session that the daemon runs for a tenant against the limits, while the result lives.
  absl::StatusOr<Scoped> Reserve(const std::string& tenant);
  SessionServices& services() { return services_; }

  // Tells clients to leave, and ends the sessions that are idle. Call it until none is left.
  void Drain();
  // See SessionControl::EndIfOrphaned. Call it now and then.
  void EndOrphans();

  // Brings the counts of launches up to date.
  void CountLentLaunches();
  // The oldest first.
  std::vector<v1::SessionSummary> Summaries() const;
  int size() const;

 private:
  // Counts against the limits for as long as the result lives. A Run has no `session`.
  absl::StatusOr<Scoped> Admit(const std::string& name, const std::string& tenant,
                               SessionControl* session);

  SessionServices& services_;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, SessionControl*> by_name_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, int> by_tenant_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
