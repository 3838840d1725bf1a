#include "server/executor/gpu/pool.h"

#include "absl/strings/str_cat.h"
#include "base/bytes_text.h"
#include "base/status_macros.h"

namespace kiln::gpu {
namespace {

// A block may be this part larger than the request that it serves.
constexpr uint64_t kSlackShare = 4;

// To the sizes that the driver gives in any case.
uint64_t Rounded(uint64_t bytes) {
  constexpr uint64_t kPage = uint64_t{2} << 20;
  const uint64_t unit = bytes > kPage / 2 ? kPage : 512;
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace

DevicePointer Pool::Reuse(uint64_t bytes) {
  const uint64_t wanted = Rounded(bytes);
  const auto found = idle_.lower_bound({wanted, 0});
  if (found == idle_.end() || found->first - wanted > wanted / kSlackShare) return 0;
  const auto [size, storage] = *found;
  idle_.erase(found);
  idle_bytes_ -= size;
  in_use_[storage] = size;
  return storage;
}

absl::StatusOr<DevicePointer> Pool::AllocateAfresh(uint64_t bytes) {
  const uint64_t size = Rounded(bytes);
  CUdeviceptr storage = 0;
  CUresult result = driver_.cuMemAlloc(&storage, size);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && !idle_.empty()) {
    KILN_RETURN_IF_ERROR(Trim(0));
    result = driver_.cuMemAlloc(&storage, size);
  }
  KILN_RETURN_IF_ERROR(
      driver_.Check(result, absl::StrCat("allocate ", BytesText(bytes), " on the GPU")));
  in_use_[storage] = size;
  return storage;
}

absl::Status Pool::Free(DevicePointer storage) {
  const auto block = in_use_.extract(storage);
  if (!block) return absl::InvalidArgumentError("no allocation starts at that address");
  idle_.emplace(block.mapped(), storage);
  idle_bytes_ += block.mapped();
  return idle_bytes_ > most_idle_bytes_ ? Trim(most_idle_bytes_) : absl::OkStatus();
}

absl::Status Pool::Trim(uint64_t bytes) {
  KILN_RETURN_IF_ERROR(wait_());
  while (idle_bytes_ > bytes) {
    const auto [size, storage] = idle_.extract(std::prev(idle_.end())).value();
    idle_bytes_ -= size;
    KILN_RETURN_IF_ERROR(driver_.Check(driver_.cuMemFree(storage), "free memory"));
  }
  return absl::OkStatus();
}

}  // namespace kiln::gpu
