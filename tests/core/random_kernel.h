#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace kiln::test {

struct RandomKernel {
  std::string script;
  std::map<std::string, int64_t> symbols;
};

// A chain of maps, reductions, contractions, windows, paddings, reshapes and gathers, of which no
// stage has more than about `max_points` steps.
RandomKernel MakeRandomKernel(uint32_t seed, int64_t max_points);

// A module with the rest of the language: control flow, calls, vectors, pointers, views, matches
// and atomics, on every type. Its result is exact.
RandomKernel MakeRandomProgram(uint32_t seed);

}  // namespace kiln::test
