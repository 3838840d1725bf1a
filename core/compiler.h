// The compiler's two jobs. Both are pure functions, safe to call from any thread.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kiln/v1/kernel.pb.h"

namespace kiln {

// Reads TVMScript, TVM's JSON or Kiln's protobuf form.
v1::CanonicalModule DigestSource(std::string_view source);

// `target` is resolved: "interpreter", or "cpu:" and a CPU that LLVM knows, such as
// "cpu:x86-64-v3". A bad target or option is INVALID_ARGUMENT.
absl::StatusOr<v1::KernelImage> Compile(std::string_view canonical_ir, std::string_view target,
                                        const v1::Options& options);

// The function's text at `stage`: "script", "lowered", "llvm" or "asm".
absl::StatusOr<std::string> Show(const v1::CanonicalFunction& function, std::string_view target,
                                 const v1::Options& options, std::string_view stage);

}  // namespace kiln
