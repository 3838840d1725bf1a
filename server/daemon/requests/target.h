// Brings the many ways to ask for a compile to the one form that is hashed.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kiln/v1/kernel.pb.h"

namespace kiln::server {

// Gives "cpu", "cpu:NAME", "cuda", "cuda:ARCHITECTURE", "sim" or "interpreter" for any spelling of
// them, Kiln's or TVM's. Whether LLVM or NVRTC knows the name is for the compiler to say.
absl::StatusOr<std::string> NormalizeTarget(std::string_view spelling);

// Whether NVRTC compiles for a normal target.
bool IsGpuTarget(std::string_view target);

// Fills in the defaults for a normal target. UNIMPLEMENTED if a field is of a newer build.
absl::StatusOr<v1::Options> NormalizeOptions(const v1::Options& options, std::string_view target);

}  // namespace kiln::server
