// The calls of service.proto that ask the compiler for text. None of their answers is cached.
#pragma once

#include "absl/status/statusor.h"
#include "kiln/v1/service.pb.h"
#include "server/daemon/modules/modules.h"

namespace kiln::server {

absl::StatusOr<v1::ShowResponse> Show(Modules& modules, const v1::ShowRequest& request,
                                      const Caller& caller);
absl::StatusOr<v1::FormatResponse> Format(Modules& modules, const v1::FormatRequest& request,
                                          const Caller& caller);
absl::StatusOr<v1::CompareResponse> Compare(Modules& modules, const v1::CompareRequest& request,
                                            const Caller& caller);
absl::StatusOr<v1::ListOperatorsResponse> ListOperators(Modules& modules, const Caller& caller);

}  // namespace kiln::server
