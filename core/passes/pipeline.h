#pragma once

#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/passes/passes.h"

namespace kiln {

struct Pass {
  std::string_view name;
  Function (*run)(Function function, const PassOptions& options);
};

// From a verified function to what the CPU back end takes.
std::span<const Pass> CpuPasses();

// Runs them all, and verifies the result of each.
absl::StatusOr<Function> LowerForCpu(Function function, const PassOptions& options);

}  // namespace kiln
