// Brings the many ways to ask for a compile to the one form that is hashed.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kiln/v1/kernel.pb.h"

namespace kiln::server {

// Gives "cpu", "cpu:NAME" or "interpreter" for any spelling of them, Kiln's or TVM's. Whether LLVM
// knows NAME is for the compiler to say.
absl::StatusOr<std::string> NormalizeTarget(std::string_view spelling);

// Makes a normal target mean the same on every machine.
std::string ResolveTarget(std::string_view target, std::string_view host_cpu);

// Fills in the defaults, and drops fields that this build does not know.
absl::StatusOr<v1::Options> NormalizeOptions(const v1::Options& options);

}  // namespace kiln::server
