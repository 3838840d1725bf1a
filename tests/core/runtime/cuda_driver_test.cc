#include "core/runtime/cuda_driver.h"

#include <dlfcn.h>

#include <algorithm>

#include "gtest/gtest.h"

namespace kiln::gpu {
namespace {

// Of a map whose every bit the driver has set.
bool KeepsBit85(int capability, int64_t rows) {
  CudaDriver driver(RTLD_DEFAULT);
  driver.cuTensorMapEncodeTiled = [](CUtensorMap* map, auto...) {
    std::ranges::fill(map->opaque, ~cuuint64_t{0});
    return CUDA_SUCCESS;
  };
  const TiledTensor tensor = {
      .extents = {256, rows, 1, 1, 1}, .strides = {1024}, .rank = 2, .element_bytes = 4};
  CUtensorMap map = {};
  EXPECT_EQ(driver.Encode({.capability = capability}, tensor, map), CUDA_SUCCESS);
  EXPECT_EQ(map.opaque[1] | 1 << 21, ~cuuint64_t{0});
  return (map.opaque[1] >> 21 & 1) != 0;
}

TEST(CudaDriverTest, OnlyBlackwellsMapsOfSmallTensorsAreMended) {
  EXPECT_FALSE(KeepsBit85(100, 127));
  EXPECT_FALSE(KeepsBit85(120, 1));
  EXPECT_TRUE(KeepsBit85(100, 128));
  EXPECT_TRUE(KeepsBit85(90, 127));
}

TEST(CudaDriverTest, ACardRunsCubinsOfItsFamilyThatAreNoNewer) {
  const Card card = {.capability = 103, .driver_version = 13000};
  for (const char* fits : {"sm_100", "sm_100f", "sm_103", "sm_103a"}) {
    EXPECT_EQ(card.CodeFlaw(fits, 13020), "");
  }
  for (const char* other : {"sm_90", "sm_100a", "sm_110", "sm_120f"}) {
    EXPECT_NE(card.CodeFlaw(other, 13000), "") << other;
  }
}

}  // namespace
}  // namespace kiln::gpu
