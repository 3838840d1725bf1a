// What the schedule and the passes need to know of a CPU.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kiln {

inline constexpr int64_t kCacheLine = 64;

// Buffers of this scope are meant for registers, so loops that index them must be unrolled.
inline constexpr char kRegisterScope[] = "kiln.register";

struct CpuTarget {
  // As LLVM knows it.
  std::string name;
  // The instruction set extensions that generated code may use.
  std::vector<std::string> features;
  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  // The narrowest element that a load or store can mask; wider than any if there is none.
  int64_t min_masked_bytes = 16;
  bool converts_float16 = false;
};

}  // namespace kiln
