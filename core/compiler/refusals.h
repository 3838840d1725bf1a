// What a target cannot run, as far as that shows in a function as it was written, with its callees.
#pragma once

#include "core/gpu_target.h"
#include "core/ir/nodes.h"
#include "kiln/v1/kernel.pb.h"

namespace kiln {

using Refusals = google::protobuf::RepeatedPtrField<v1::Refusal>;

Refusals RefusalsOnCpu(Function function);
Refusals RefusalsOnGpu(Function function, const GpuTarget& target);

}  // namespace kiln
