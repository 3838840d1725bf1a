#pragma once

#include "kiln/v1/service.pb.h"
#include "server/daemon/daemon.h"

namespace kiln::server {

// The Diagnose call.
v1::DiagnoseResponse Diagnose(Daemon& daemon, const Caller& caller);

}  // namespace kiln::server
