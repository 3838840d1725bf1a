// Converts between a HostTensor's two forms: numbers that people can type, and bytes.
#pragma once

#include "absl/status/status.h"
#include "kiln/v1/service.pb.h"

namespace kiln::server {

// Replaces any `values` with `data`, and checks that it fills the shape.
absl::Status ValuesToData(v1::HostTensor& tensor);

// Replaces `data` with `values`, if they can hold every element exactly.
void DataToValues(v1::HostTensor& tensor);

}  // namespace kiln::server
