#include "client/cpp/array.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace kiln::client {

absl::StatusOr<size_t> TensorType::ByteSize() const {
  auto size = static_cast<int64_t>(Info(dtype).bytes);
  for (const int64_t extent : shape) {
    if (extent < 0) return absl::InvalidArgumentError(ToString() + " has a negative extent");
    if (__builtin_mul_overflow(size, extent, &size)) {
      return absl::InvalidArgumentError(ToString() + " is too large");
    }
  }
  return static_cast<size_t>(size);
}

std::string TensorType::ToString() const {
  return absl::StrCat(Info(dtype).name, "[", absl::StrJoin(shape, ", "), "]");
}

absl::Status ArrayView::Validate() const {
  const absl::StatusOr<size_t> size = type_.ByteSize();
  if (!size.ok() || *size == bytes_.size()) return size.status();
  return absl::InvalidArgumentError(absl::StrCat(type_.ToString(), " takes ", *size,
                                                 " bytes, but the array has ", bytes_.size()));
}

}  // namespace kiln::client
