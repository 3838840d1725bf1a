#pragma once

#include "absl/status/status.h"
#include "server/daemon/frontend/gated_service.h"
#include "server/daemon/sessions/sessions.h"

namespace kiln::server {

using SessionStream = GatedService::Stream<v1::SessionRequest, grpc::ByteBuffer>;

// Runs a session for as long as its stream lasts. Unless the client attaches to the mailbox, this
// copies messages between the two, so that receiving, executing and sending overlap.
absl::Status ServeSession(Sessions& sessions, SessionStream& stream, const Caller& caller);

}  // namespace kiln::server
