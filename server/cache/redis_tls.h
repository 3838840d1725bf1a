// TLS under hiredis, whose own module for it is not packaged.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "server/cache/redis.h"

namespace kiln::server {

// Shakes hands on a blocking connection, checks that the certificate is for `host`, and encrypts
// all that follows.
absl::Status StartTls(redisContext& context, const TlsTrust& trust, const std::string& host);

}  // namespace kiln::server
