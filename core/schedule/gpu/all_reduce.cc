#include "core/schedule/gpu/all_reduce.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/gpu_code.h"
#include "core/gpu_target.h"
#include "core/ir/builder.h"
#include "core/ir/launch.h"

namespace kiln {
namespace {

// The largest power of two that divides `count` and is at most `most`, which is one too.
int64_t PowerOfTwoIn(int64_t count, int64_t most) { return std::min(count & -count, most); }

class Reducer {
 public:
  Reducer(const Teams& teams, Combine combine, Nodes& statements)
      : store_(teams.thread.store()), teams_(teams), combine_(combine), statements_(statements) {}

  Nodes Run(const Nodes& values, bool repeated) {
    const int64_t stride = teams_.stride;
    const bool shares_warp = std::has_single_bit<uint64_t>(stride) && stride < kWarpThreads;
    const int64_t group = shares_warp ? PowerOfTwoIn(teams_.size, kWarpThreads / stride) : 1;
    Nodes results = Butterfly(Name(values), group);
    if (group == teams_.size) return results;
    results = AcrossGroups(results, group);
    if (repeated) statements_.push_back(BlockBarrier(store_));
    return results;
  }

 private:
  Nodes Name(const Nodes& values) {
    Nodes names;
    for (const Expr value : values) {
      const Var name = names.emplace_back(MakeVar(store_, "partial", value.type()));
      statements_.push_back(MakeLet(name, value));
    }
    return names;
  }

  // Among `members` neighbours in a team, which are in one warp.
  Nodes Butterfly(Nodes values, int64_t members) {
    for (int64_t distance = members / 2; distance > 0; distance /= 2) {
      Nodes others;
      for (const Expr value : values) {
        others.push_back(ShuffleXor(WarpMask(teams_.thread, teams_.threads), value,
                                    static_cast<int>(distance * teams_.stride)));
      }
      values = Name(combine_(values, Name(others)));
    }
    return values;
  }

  // Each group of a team leaves its result in shared memory, and then every group combines all.
  Nodes AcrossGroups(const Nodes& values, int64_t group) {
    const auto& [thread, threads, size, stride] = teams_;
    const int64_t parts = size / group, readers = PowerOfTwoIn(parts, group);
    const Expr member = FloorMod(FloorDiv(thread, stride), size);
    const Expr team = FloorDiv(thread, size * stride) * stride + FloorMod(thread, stride);
    const Var step = MakeVar(store_, "part");
    const Expr first = FloorMod(member, readers);
    Nodes stores, starts, sums, others;
    for (const Expr value : values) {
      const Buffer partials =
          MakeBuffer(store_, "partials", value.type(),
                     {MakeInt(store_, parts), MakeInt(store_, threads / size)}, kSharedScope);
      const Buffer sum = MakeBuffer(store_, "sum", value.type(), {}, kLocalScope);
      statements_.insert(statements_.end(), {MakeAllocate(partials), MakeAllocate(sum)});
      stores.push_back(MakeAssign(partials, {FloorDiv(member, group), team}, value));
      starts.push_back(MakeAssign(sum, {}, MakeLoad(partials, {first, team})));
      sums.push_back(MakeLoad(sum, {}));
      others.push_back(MakeLoad(partials, {first + (step + 1) * readers, team}));
    }
    statements_.push_back(MakeIf(Eq(FloorMod(member, group), 0), MakeSeq(store_, stores)));
    statements_.push_back(BlockBarrier(store_));
    statements_.insert(statements_.end(), starts.begin(), starts.end());
    if (parts > readers) {
      Nodes body;
      Reducer inner(teams_, combine_, body);
      const Nodes so_far = inner.Name(sums);
      const Nodes next = inner.Name(combine_(so_far, inner.Name(others)));
      for (size_t i = 0; i < next.size(); ++i) {
        body.push_back(MakeAssign(Load(sums[i]).buffer(), {}, next[i]));
      }
      statements_.push_back(
          MakeFor(step, MakeInt(store_, parts / readers - 1), MakeSeq(store_, body)));
    }
    return Butterfly(Name(sums), readers);
  }

  Store& store_;
  const Teams& teams_;
  const Combine combine_;
  Nodes& statements_;
};

}  // namespace

Nodes AllReduce(const Teams& teams, const Nodes& values, Combine combine, bool repeated,
                Nodes& statements) {
  return Reducer(teams, combine, statements).Run(values, repeated);
}

// Neighbouring axes make one team.
Nodes AllReduceAlong(Expr thread, const std::array<int64_t, 3>& shape, ThreadAxes axes,
                     Nodes values, Combine combine, bool repeated, Nodes& statements) {
  Teams teams = {.thread = thread, .threads = shape[0] * shape[1] * shape[2], .size = 1};
  for (size_t axis = 0; axis <= shape.size(); ++axis) {
    if (axis < shape.size() && (axes[axis] || shape[axis] == 1)) {
      teams.size *= shape[axis];
      continue;
    }
    if (teams.size > 1) values = AllReduce(teams, values, combine, repeated, statements);
    if (axis < shape.size()) teams.stride *= std::exchange(teams.size, 1) * shape[axis];
  }
  return values;
}

}  // namespace kiln
