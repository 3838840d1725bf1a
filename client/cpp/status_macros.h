// Early returns for absl::Status. Include from .cc files only.
#pragma once

#include <utility>

#include "absl/status/status.h"

#define KILN_RETURN_IF_ERROR(expression) \
  if (absl::Status failure = (expression); !failure.ok()) return failure

#define KILN_ASSIGN_OR_RETURN(target, expression) \
  KILN_ASSIGN_FROM(KILN_JOIN(result_, __LINE__), target, expression)

#define KILN_ASSIGN_FROM(result, target, expression) \
  auto result = (expression);                        \
  if (!result.ok()) return result.status();          \
  target = *std::move(result)

#define KILN_JOIN(a, b) KILN_JOIN_EXPANDED(a, b)
#define KILN_JOIN_EXPANDED(a, b) a##b
