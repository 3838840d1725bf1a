// Early returns for absl::Status. Include from .cc files only.
#pragma once

#include <utility>

#include "absl/status/status.h"

#define KILN_RETURN_IF_ERROR(expression) \
  if (absl::Status kiln_status = (expression); !kiln_status.ok()) return kiln_status

// Expands to several statements.
#define KILN_ASSIGN_OR_RETURN(target, expression) \
  KILN_ASSIGN_OR_RETURN_AS(KILN_PASTE(kiln_result_, __LINE__), target, expression)

#define KILN_ASSIGN_OR_RETURN_AS(result, target, expression) \
  auto result = (expression);                                \
  if (!result.ok()) return std::move(result).status();       \
  target = *std::move(result)
#define KILN_PASTE(a, b) KILN_PASTE_EXPANDED(a, b)
#define KILN_PASTE_EXPANDED(a, b) a##b
