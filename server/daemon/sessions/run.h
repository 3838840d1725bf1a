#pragma once

#include "absl/status/statusor.h"
#include "kiln/v1/service.pb.h"
#include "server/daemon/modules/modules.h"
#include "server/daemon/sessions/session.h"

namespace kiln::server {

// The Run call: a compile, and a session of one request.
absl::StatusOr<v1::RunResponse> RunOnce(const v1::RunRequest& request, SessionServices& services,
                                        const Caller& caller);

}  // namespace kiln::server
