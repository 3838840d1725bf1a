#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kiln/v1/library.pb.h"
#include "server/daemon/modules/modules.h"
#include "server/daemon/requests/caller.h"

namespace kiln::server {

// The Link call of library.proto. A worker links the code, and the weights follow it straight from
// the cache. `send` is false once the caller has gone.
absl::Status LinkLibrary(Modules& modules, const v1::LinkRequest& request, const Caller& caller,
                         absl::FunctionRef<bool(const v1::LinkResponse&)> send);

}  // namespace kiln::server
