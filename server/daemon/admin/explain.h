#pragma once

#include "absl/status/statusor.h"
#include "kiln/v1/cache.pb.h"
#include "server/daemon/daemon.h"

namespace kiln::server {

// The Explain call.
absl::StatusOr<v1::ExplainResponse> Explain(Daemon& daemon, const v1::ExplainRequest& request,
                                            const Caller& caller);

}  // namespace kiln::server
