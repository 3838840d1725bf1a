#pragma once

#include "absl/status/status.h"
#include "google/protobuf/io/zero_copy_stream.h"
#include "google/protobuf/message.h"

namespace kiln::server {

// Two bytes of a message can become a hundred in memory, so a limit on its size does not bound what
// parsing it takes. This reads over the bytes of a `type`, and refuses them if it would be too
// much.
absl::Status CheckExpansion(google::protobuf::io::ZeroCopyInputStream& bytes,
                            const google::protobuf::Descriptor& type);

}  // namespace kiln::server
