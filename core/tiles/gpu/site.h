// What a variant knows of the place where a tile call stands.
//
// Lowering comes after lower-blocks, and makes code of that form: int64 loops from 0, no vector
// types, and an opaque call only as the whole value of a Let or an Evaluate.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/ir/builder.h"
#include "core/ir/layout.h"
#include "core/passes/passes.h"
#include "core/tiles/storage.h"

namespace kiln::tiles {

// The threads of one block that run a call together. Expressions are int64.
struct Team {
  TileScope scope;
  int64_t size;
  Expr rank;
  // Which of the block's `count` teams this is.
  Expr number;
  int64_t count;
};

// One Launch, as far as the pass has come.
class Kernel {
 public:
  Kernel(Launch launch, const PassOptions& options, Simplifier& simplifier, StorageMap& storage);

  Store& store() const { return simplifier.store(); }
  Expr Int(int64_t number) const { return MakeInt(store(), number); }

  // Or why the block has no such teams.
  absl::StatusOr<Team> TeamOf(TileScope scope) const;
  // Waits for the team, or for the whole cluster, and shows each thread the others' stores.
  Stmt Barrier(const Team& team, uint32_t origin = 0) const;

  // This thread's position on an axis of layouts, or that of the thread with that number.
  Expr IdOn(LayoutAxis axis) const;
  static int64_t IdOn(LayoutAxis axis, int64_t thread);
  // Puts constants for the ids of the thread with that number.
  Expr AtThread(Expr expr, int64_t number) const;
  // The same for a number that is an int64.
  Expr AtThread(Expr expr, Var number) const;

  // Declares a shared buffer at that byte of the team's scratch memory. All calls share this
  // memory, so each must end its use with a barrier.
  Stmt InScratch(const Team& team, int64_t start, Buffer buffer);
  // The bytes of it that a team can use and be sure that the kernel still fits the GPU.
  int64_t ScratchBudget(const Team& team) const;
  // Allocates as much of it as the launch's body has come to use.
  Stmt WithScratch(Stmt body) const;

  // Whether the host can compute it before the launch.
  bool IsKnownAtLaunch(Expr size) const;
  // As WhenMultiple, less the conditions that the facts imply.
  std::optional<Nodes> WhenMultiple(const Polynomial& value, int64_t divisor) const;

  const PassOptions& options;
  Simplifier& simplifier;
  const StorageMap& storage;
  // This thread's number in its block, and their count, which is 0 unless it is constant.
  Expr thread;
  int64_t threads = 0;
  // The same for this block in its cluster.
  Expr block_in_cluster;
  int64_t cluster_blocks = 1;

  // The conditions of the branches around the call, and of the assertions before it.
  Nodes facts;
  // For each spread buffer, a local of one dimension that is this thread's share. Its index is the
  // layout's place in memory.
  NodeMap<Buffer> shares;
  // The buffers that wgmma or TMA uses, which follow ordinary stores only after a fence.
  Nodes used_by_proxy;

 private:
  std::array<Var, 3> thread_ids_;
  std::array<int64_t, 3> block_shape_ = {1, 1, 1};
  NodeSet bound_;
  // Variables with higher ids are the lowering's own.
  uint32_t launch_id_;
  int64_t first_group_barrier_ = 0;
  // What the kernel's own buffers leave of a block's shared memory.
  int64_t spare_bytes_ = 0;
  // By the size of the teams, with a row for each. Teams of other sizes may be in other calls.
  std::map<int64_t, Buffer> scratches_;
};

struct Site {
  uint32_t origin() const { return call.origin(); }
  Store& store() const { return call.store(); }
  Expr Int(int64_t number) const { return kernel.Int(number); }
  Space SpaceOf(Buffer buffer) const { return kernel.storage.SpaceOf(buffer); }
  Stmt Barrier() const { return kernel.Barrier(team, origin()); }

  // `body` for each step, in a loop whose counter's range the simplifier knows.
  Stmt Loop(std::string_view name, Expr extent, LoopKind kind,
            absl::FunctionRef<Stmt(Expr step)> body) const;
  // Has the team's first thread run it.
  Stmt ByLeader(Stmt body) const;
  Stmt Ptx(std::string_view instruction, Nodes operands = {}) const;

  Kernel& kernel;
  TileCall call;
  Team team;
  // Their variables have ranges in the simplifier.
  TileSteps steps;
  // Of an asynchronous copy: the mbarrier that gets its bytes, if any, and whether the copy must
  // itself tell it to expect them.
  Expr mbarrier;
  bool announces_bytes = false;
  // The calls before `call` in a compose_op, whose steps come first. All steps but the last are
  // pointwise, and make one pass on the same axes.
  std::vector<TileCall> fused;
};

// Why a variant does not apply.
absl::Status Because(const auto&... words) {
  return absl::FailedPreconditionError(absl::StrCat(words...));
}

}  // namespace kiln::tiles
