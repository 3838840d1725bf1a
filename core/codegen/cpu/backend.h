// From a lowered function to x86-64 code. No LLVM type leaves this package.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/cpu_target.h"
#include "core/ir/nodes.h"

namespace kiln {

// `name` is as for `-mcpu`.
absl::StatusOr<CpuTarget> DescribeCpu(std::string_view name);

enum class CodeForm : uint8_t { kLlvm, kAssembly, kObject };

struct CodeOptions {
  CodeForm form = CodeForm::kObject;
  bool optimize = true;
  bool fast_math = false;
};

// Takes the result of LowerForCpu. The code defines kKernelSymbol as a KernelEntry.
absl::StatusOr<std::string> GenerateCode(Function function, const CpuTarget& target,
                                         const CodeOptions& options);

}  // namespace kiln
