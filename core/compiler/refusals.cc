#include "core/compiler/refusals.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/ir/builder.h"
#include "core/ir/fragments.h"
#include "core/ir/launch.h"
#include "core/ir/ptx.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

constexpr int kFirstWithClusters = 90;
constexpr int64_t kMaxClusterBlocks = 8;
constexpr std::string_view kUseSimulator = "compile it for \"cuda\", or for \"sim\" to run it here";

bool IsThreadBound(Node node) {
  return node.Is<For>() && For(node).loop_kind() == LoopKind::kThreadBound;
}

std::string_view NameOf(Call call) {
  return call.op() == Op::kPtx ? Word(call.args()[0]).text() : Info(call.op()).name;
}

// Whether one thread may see another's stores after it.
bool Synchronises(Call call) {
  constexpr std::string_view kMarks[] = {
      "bar",          "fence",          ".acq",     "syncthreads", "warp_sync",
      "cluster_sync", "warpgroup_sync", "cta_sync", "grid_sync"};
  const auto has = [&](std::string_view mark) { return absl::StrContains(NameOf(call), mark); };
  return IsGpuCall(call) && call.op() != Op::kPinRegister && std::ranges::any_of(kMarks, has);
}

// Whether threads synchronise between the first and the last of `statements` that use the buffer,
// by its own name or another.
bool IsHeldAcrossBarrier(Buffer buffer, std::span<const Node> statements) {
  Nodes names = {buffer};
  bool is_used = false, is_crossed = false;
  for (const Stmt statement : statements) {
    const bool uses = std::ranges::any_of(names, [&](Node n) { return Mentions(statement, n); });
    if (uses && statement.Is<AnyDeclaration>() && !IsScalar(statement.children()[0].type())) {
      names.push_back(statement.children().back());
      continue;
    }
    is_used |= uses;
    is_crossed |= is_used && std::ranges::any_of(Collect<Call>(statement), Synchronises);
    if (uses && is_crossed) return true;
  }
  return false;
}

bool PointsToLocal(Node pointer) {
  while (AsCall(pointer, Op::kReinterpret) || AsCall(pointer, Op::kAddBytes)) {
    pointer = pointer.children()[0];
  }
  return (pointer.Is<Address>() || pointer.Is<Storage>()) &&
         Buffer(pointer.children()[0]).scope() == kLocalScope;
}

// Null unless it has an operand that must lead to memory that threads share.
Node SharedOperandOf(Call call) {
  if (call.op() == Op::kCtaReduce) return call.args().back();
  if (call.op() != Op::kPtx) {
    return absl::StrContains(NameOf(call), "atomic_") ? call.args()[0] : Node();
  }
  if (!NameOf(call).starts_with("atom.") && !NameOf(call).starts_with("red.")) return {};
  const std::vector<ptx::Slot> slots = ptx::SlotsByOperand(call);
  const auto address = std::ranges::find(slots, ptx::Slot::kMemory, &ptx::Slot::kind);
  return call.args()[1 + (address - slots.begin())];
}

// What runs a statement.
enum class Runner : uint8_t { kHost, kBoundLoop, kLaunch };

class Judge {
 public:
  // Null for a CPU.
  explicit Judge(const GpuTarget* gpu) : gpu_(gpu) {}

  Refusals Run(Function function) && {
    callees_ = {{function, Runner::kHost}};
    while (!callees_.empty()) {
      const auto [callee, runner] = callees_.back();
      callees_.pop_back();
      if (judged_.emplace(callee, runner).second) Visit(callee.body(), runner);
    }
    return std::move(refusals_);
  }

 private:
  void Refuse(Node where, const auto&... words) {
    if (!refused_.insert(where).second) return;
    v1::Refusal& refusal = *refusals_.Add();
    refusal.set_node(where.origin());
    refusal.set_message(absl::StrCat(words...));
  }

  void Visit(Stmt statement, Runner runner) {
    Runner inside = runner;
    if (statement.Is<Launch>() || IsThreadBound(statement)) {
      if (!AdmitsThreads(statement, runner)) return;
      inside = statement.Is<Launch>() ? Runner::kLaunch : Runner::kBoundLoop;
    }
    if (gpu_ != nullptr) JudgeAllocations(statement, runner);
    for (const Node child : statement.children()) {
      if (child.Is<AnyStmt>()) {
        Visit(child, inside);
      } else if (child && (child.Contains(Kind::kCall) || child.Contains(Kind::kInvoke))) {
        VisitOperand(child, statement, runner);
      }
    }
  }

  void VisitOperand(Node operand, Stmt where, Runner runner) {
    Walk(operand, [&](Node node) {
      if (node.Is<Function>() || !judged_.emplace(node, runner).second) return false;
      if (node.Is<Invoke>()) callees_.emplace_back(Invoke(node).callee(), runner);
      if (IsGpuCall(node) || CastsAddress(node)) JudgeCall(node, where, runner);
      return true;
    });
  }

  void JudgeAllocations(Stmt statement, Runner runner) {
    const std::span<const Node> parts = statement.children();
    if (const Block block = statement.As<Block>()) {
      for (const Buffer buffer : block.allocations()) {
        JudgeScope(buffer, buffer, StatementsOf(block.body()), runner);
      }
    }
    for (size_t i = 0; i < parts.size(); ++i) {
      const Allocate allocate = parts[i].As<Allocate>();
      if (allocate) JudgeScope(allocate.buffer(), allocate, parts.subspan(i + 1), runner);
    }
  }

  void JudgeScope(Buffer buffer, Node where, std::span<const Node> users, Runner runner) {
    constexpr std::string_view kChoose =
        "use \"local\" for each thread's own, or \"shared\" or \"shared.dyn\" for a block's";
    const std::string_view scope = buffer.scope();
    if (scope == kLocalScope || scope == kSharedScope || scope == kDynamicSharedScope) return;
    if (FragmentRole(scope)) return;
    if (scope != kGlobalScope && scope != kWarpScope) {
      Refuse(where, "Kiln has no storage of the scope '", scope, "' on a GPU; ", kChoose);
    } else if (runner == Runner::kLaunch && scope == kWarpScope) {
      Refuse(where, "after T.device_entry, there is no storage of the scope 'warp'; ", kChoose);
    } else if (runner == Runner::kLaunch && IsHeldAcrossBarrier(buffer, users)) {
      // With no barrier, sharing would be a race, and so a copy for each thread is what is meant.
      Refuse(where,
             "threads cannot share the 'global' storage that each allocates, and this is used "
             "across a barrier; ",
             kChoose, ", or allocate it before T.device_entry");
    }
  }

  bool AdmitsThreads(Stmt statement, Runner runner) {
    const Launch launch = statement.As<Launch>();
    if (gpu_ == nullptr && !launch) {
      Refuse(statement, "a loop is bound to the GPU thread ", For(statement).thread(),
             ", which a CPU lacks; use T.parallel or range, or the target \"sim\"");
    } else if (launch && runner != Runner::kHost) {
      Refuse(launch, "a GPU thread cannot launch a kernel");
    } else if (runner == Runner::kLaunch) {
      Refuse(statement, "after T.device_entry, a loop cannot be bound to threads; use their ids");
    } else if (launch && !launch.cluster().empty()) {
      JudgeCluster(launch);
    }
    return !refused_.contains(statement);
  }

  void JudgeCluster(Launch launch) {
    int64_t blocks = 1;
    for (size_t i = 0; i < kFirstThreadAxis; ++i) {
      const int64_t extent = ConstantInt(launch.cluster()[i]).value_or(0);
      if (extent < 1 || extent > kMaxClusterBlocks / blocks) {
        return Refuse(launch, "a cluster must have a constant shape, of 1 to ", kMaxClusterBlocks,
                      " blocks");
      }
      blocks *= extent;
      if (ConstantInt(launch.extents()[i]).value_or(0) % extent != 0) {
        return Refuse(launch, "the grid is not a whole number of clusters along ", kThreadTags[i]);
      }
    }
    if (gpu_ != nullptr) RequireArchitecture(launch, "a launch of clusters", kFirstWithClusters);
  }

  void JudgeCall(Call call, Stmt where, Runner runner) {
    const bool is_ptx = call.op() == Op::kPtx;
    const std::string_view name =
        CastsAddress(call) ? "a reinterpret between a pointer and an integer" : NameOf(call);
    // What a CPU makes of a kernel is for the pass lower-tiles to say.
    if (gpu_ == nullptr && runner == Runner::kLaunch) return;
    if (gpu_ == nullptr) return Refuse(where, "only a GPU has ", name, "; ", kUseSimulator);
    if (runner == Runner::kHost) {
      return Refuse(where, name,
                    " needs a GPU thread to run it: put it after T.device_entry(), or "
                    "in a loop of T.thread_binding");
    }
    if (PointsToLocal(SharedOperandOf(call))) {
      Refuse(where, name, " needs memory that threads share, not a local");
    } else if (is_ptx) {
      const ptx::Instruction instruction = *ptx::Decode(call.args());
      RequireArchitecture(where, name, instruction.capability, instruction.only);
    } else if (call.op() == Op::kSpecialRegister &&
               absl::StrContains(Word(call.args()[1]).text(), "cluster")) {
      RequireArchitecture(where, Word(call.args()[1]).text(), kFirstWithClusters);
    } else {
      RequireArchitecture(where, name, Info(call.op()).capability);
    }
  }

  void RequireArchitecture(Stmt where, std::string_view what, int since,
                           std::string_view only = {}) {
    if (only.empty() ? gpu_->capability >= since
                     : absl::c_linear_search(absl::StrSplit(only, ' '), gpu_->architecture)) {
      return;
    }
    Refuse(where, what, " needs ",
           only.empty() ? absl::StrCat("sm_", since, " or later")
                        : absl::StrReplaceAll(only, {{" ", " or "}}),
           ", and the target is ", gpu_->architecture);
  }

  const GpuTarget* const gpu_;
  std::vector<std::pair<Function, Runner>> callees_;
  absl::flat_hash_set<std::pair<Node, Runner>> judged_;
  NodeSet refused_;
  Refusals refusals_;
};

}  // namespace

Refusals RefusalsOnCpu(Function function) { return Judge(nullptr).Run(function); }

Refusals RefusalsOnGpu(Function function, const GpuTarget& target) {
  return Judge(&target).Run(function);
}

}  // namespace kiln
