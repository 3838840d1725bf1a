// From a lowered function to x86-64 code. No LLVM type leaves this package.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/cpu_target.h"
#include "core/ir/nodes.h"

namespace kiln {

// A name as for `-mcpu`, and then any of "+vnni", "+bf16" and "+amx".
absl::StatusOr<CpuTarget> DescribeCpu(std::string_view spelling);

// What a CPU must have to run this lowered function. A process must ask Linux for AMX, so that
// counts only if it is used.
std::vector<std::string> RequiredFeatures(Function function, const CpuTarget& target);

enum class CodeForm : uint8_t { kLlvm, kAssembly, kObject };

struct CodeOptions {
  CodeForm form = CodeForm::kObject;
  bool optimize = true;
  bool fast_math = false;
};

// Takes the result of CpuPasses. The code defines kKernelSymbol as a KernelEntry.
absl::StatusOr<std::string> GenerateCode(Function function, const CpuTarget& target,
                                         const CodeOptions& options);

}  // namespace kiln
