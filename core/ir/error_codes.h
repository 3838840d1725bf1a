// The table of error codes, expanded from error_codes.def.
#pragma once

#include <cstdint>
#include <string_view>

namespace kiln {

enum class ErrorCode : uint8_t {
#define KILN_ERROR(id, ...) id,
#include "core/ir/error_codes.def"
};

struct ErrorInfo {
  ErrorCode code;
  std::string_view name;
  std::string_view doc;
};

inline constexpr ErrorInfo kErrors[] = {
#define KILN_ERROR(id, ...) {ErrorCode::id, __VA_ARGS__},
#include "core/ir/error_codes.def"
};

constexpr const ErrorInfo& Info(ErrorCode code) { return kErrors[static_cast<int>(code)]; }

}  // namespace kiln
