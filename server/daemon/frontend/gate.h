#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_context.h"
#include "server/common/stopwatch.h"
#include "server/daemon/config/config.h"
#include "server/daemon/frontend/rate_limit.h"
#include "server/daemon/frontend/tokens.h"
#include "server/daemon/metrics/metrics.h"
#include "server/daemon/requests/caller.h"

namespace kiln::server {

// What a call asks of its caller.
struct Method {
  std::string_view name;
  // The caller needs one of these.
  Rights rights = kEveryRight;
  // It only watches or ends other work, so it has no rate and leaves the daemon idle.
  bool free = false;
  // The caller also needs one of these.
  Rights further_rights = kEveryRight;
  // The dashboard makes it, so it is served over HTTP too.
  bool web = false;
};

// What every call goes through: it finds who calls, checks their right and rate, and logs and
// counts the outcome. Thread-safe.
class Gate {
 public:
  using Call = absl::FunctionRef<absl::Status(const Caller&, const Tenant&)>;

  // `tokens` may be null.
  Gate(const Config& config, std::unique_ptr<Tokens> tokens, Metrics& metrics);

  grpc::Status Pass(grpc::ServerContext& context, const Method& method, Call call);
  // For a call that comes from this host, and not by gRPC. Completes `caller`.
  absl::Status PassLocal(Caller& caller, std::string_view authorization, const Method& method,
                         Call call);
  // Likewise for one over HTTP. Even a free one keeps the daemon from being idle, since someone is
  // looking at it.
  absl::Status PassWeb(Caller& caller, std::string_view authorization,
                       const absl::StatusOr<Tenant>& without_tokens, const Method& method,
                       Call call);
  // As much of it as a client is told.
  static std::string MessageOf(const absl::Status& status);

  // Under TLS, these refuse a call with no good token before its message is read.
  absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> Credentials() const;

  // How long there has been no call and no session.
  absl::Duration IdleTime() const;
  // Housekeeping. Call it about once a second.
  void Tick();

 private:
  absl::Status Run(Caller& caller, const absl::StatusOr<Tenant>& identity, const Method& method,
                   Call call);
  absl::Status Admit(const Tenant& tenant, const Method& method);
  absl::StatusOr<Scoped> MarkBusy(const std::string& tenant);

  const AccessSettings settings_;
  const int tenant_calls_;
  const std::unique_ptr<Tokens> tokens_;
  Metrics& metrics_;
  RateLimit rate_;
  const Stopwatch uptime_;
  const std::string id_prefix_;
  std::atomic<uint64_t> ids_ = 0;

  mutable absl::Mutex mutex_;
  // In progress, by tenant.
  absl::flat_hash_map<std::string, int> calls_ ABSL_GUARDED_BY(mutex_);
  Stopwatch since_last_call_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
