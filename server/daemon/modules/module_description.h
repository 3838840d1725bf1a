#pragma once

#include "kiln/v1/service.pb.h"
#include "server/cache/weights.h"
#include "server/daemon/metrics/metrics.h"
#include "server/daemon/modules/kernel_set.h"
#include "server/daemon/modules/refusals.h"

namespace kiln::server {

// Tells what `kernels` has gathered for `outline`, in that source's names, and counts the origins.
// It lacks the handle and the target, and is of no use if this adds to `refusals`.
v1::CompiledModule DescribeModule(const v1::CanonicalModule& outline, const KernelSet& kernels,
                                  Weights& weights, Metrics& metrics, Refusals& refusals);

}  // namespace kiln::server
