// Combines one value of each thread of a team, by shuffles and, across warps, shared memory.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "core/ir/nodes.h"

namespace kiln {

// The threads of a block, as teams. A team has `size` members whose numbers are `stride` apart:
// thread t is member t / stride % size of its team.
struct Teams {
  // This thread's number in its block, an int64, and how many there are.
  Expr thread;
  int64_t threads;
  int64_t size;
  int64_t stride = 1;
};

// Gives a step's results from the partial results of lower members and of higher ones. It must be
// associative and commutative, and its results have no effect and read no memory.
using Combine = absl::FunctionRef<Nodes(const Nodes& a, const Nodes& b)>;

// Appends statements that every thread of the block must reach, and gives variables that then hold
// the team's results in each of its members. `values` are scalars that are reduced together, as an
// argmax's value and index are. Say whether the statements are `repeated` by a loop, since they
// then need one more barrier.
Nodes AllReduce(const Teams& teams, const Nodes& values, Combine combine, bool repeated,
                Nodes& statements);

// Some of threadIdx.x, y and z.
using ThreadAxes = std::bitset<3>;

// The same among the threads that differ only along `axes`, in a block of that shape.
Nodes AllReduceAlong(Expr thread, const std::array<int64_t, 3>& shape, ThreadAxes axes,
                     Nodes values, Combine combine, bool repeated, Nodes& statements);

}  // namespace kiln
