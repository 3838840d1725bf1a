#pragma once

#include "absl/status/statusor.h"
#include "kiln/v1/internal.pb.h"
#include "server/daemon/modules/launchable.h"
#include "server/daemon/modules/modules.h"

namespace kiln::server {

// What a Load names: a kernel, a program or one of a program's kernels. Compiles again whatever has
// been evicted. The load's sharding must be normal.
absl::StatusOr<Launchable> FindLaunchable(Modules& modules, const v1::Manifest& manifest,
                                          const v1::Load& load, const Caller& caller);

}  // namespace kiln::server
