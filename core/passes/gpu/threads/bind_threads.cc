// A nest of thread-bound loops becomes a launch in which all loops with one tag share one variable.
#include <algorithm>
#include <bitset>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/instructions.h"
#include "core/passes/gpu/nests.h"
#include "core/passes/gpu/threads/divergence.h"
#include "core/passes/gpu/threads/software_pipelines.h"
#include "core/passes/gpu/threads/steps.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

// Copies of a statement that are worth keeping a local in registers.
constexpr int64_t kMaxUnrolledSteps = 512;
// A fragment takes a statement for each register, and is of no use in memory.
constexpr int64_t kMaxMatrixSteps = 16'384;
// Each check is a branch, and NVRTC takes seconds over a few thousand of those.
constexpr int64_t kMaxCheckedSteps = 16;

using Tags = std::bitset<kThreadTags.size()>;

bool IsHint(Stmt statement) {
  return AsEvaluated(statement, Op::kPipelinePart) || AsEvaluated(statement, Op::kAlignRows);
}

// Unrolls the loops that index locals, innermost first, and counts the copies that this makes.
Stmt UnrollOverLocals(Stmt statement, bool checks_all, int64_t most, int64_t& copies) {
  int64_t inner = 0;
  statement = MapStatements(
      statement, [&](Stmt child) { return UnrollOverLocals(child, checks_all, most, inner); });
  inner = std::max<int64_t>(inner, 1);
  if (const For loop = statement.As<For>()) {
    const int64_t extent = ConstantInt(loop.extent()).value_or(INT64_MAX);
    const auto is_indexed = [&](Node access) {
      return IsAccess(access) && Buffer(access.children()[0]).scope() == kLocalScope &&
             std::ranges::any_of(IndicesOf(access),
                                 [&](Expr i) { return Mentions(i, loop.var()); });
    };
    if (checks_all && loop.may_fault() && loop.loop_kind() != LoopKind::kVectorized &&
        extent > kMaxCheckedSteps / inner) {
      statement = Annotate(MakeFor(loop.var(), loop.extent(), loop.body()), kRolledKey,
                           MakeInt(loop.store(), 1));
    } else if (extent <= most / inner) {
      if (loop.loop_kind() == LoopKind::kSerial && Any(loop.body(), is_indexed)) {
        statement = MakeFor(loop.var(), loop.extent(), loop.body(), LoopKind::kUnrolled);
      }
      if (For(statement).loop_kind() != LoopKind::kSerial) inner *= extent;
    }
  }
  copies += inner;
  return statement;
}

class NestBinder {
 public:
  NestBinder(For nest, Simplifier& simplifier, bool tensors_may_overlap, const PassOptions& options)
      : store_(nest.store()),
        nest_(nest),
        simplifier_(simplifier),
        tensors_may_overlap_(tensors_may_overlap),
        options_(options) {}

  // `storage` is the Allocates from outside that belong to it.
  Stmt Run(Nodes storage) {
    SetRanges(simplifier_, nest_);
    if (!FindAxes()) return nest_;
    storage.push_back(Bind(nest_, {}));
    Stmt body = WithIds(Substitute(MakeSeq(store_, storage), scoped_), axes_);
    SetRanges(simplifier_, body);
    body = InterleaveVirtualThreads(CompactBuffers(simplifier_, axes_, body, options_));
    SetRanges(simplifier_, body);
    NodeSet rounds = FindRounds(), threads;
    for (const LaunchAxis& axis : std::span(axes_).subspan(kFirstThreadAxis)) {
      if (axis.id) threads.insert(axis.id);
    }
    const Stmt overlapped = PipelineLoops(simplifier_, threads, tensors_may_overlap_, rounds, body);
    const Stmt best = Synchronised(overlapped, rounds);
    const bool fits = overlapped == body || SharedBytes(best) <= options_.gpu.shared_bytes;
    body = fits ? best : Synchronised(body, rounds);
    int64_t copies = 0;
    body = UnrollOverLocals(body, options_.checked == CheckedIndices::kAll,
                            Any(body, IsMma) ? kMaxMatrixSteps : kMaxUnrolledSteps, copies);
    return MakeLaunch(axes_, body, nest_.origin());
  }

 private:
  bool Refuse(For loop, const auto&... words) {
    options_.refusals->push_back({loop.origin(), absl::StrCat(words...)});
    return false;
  }

  // Overlapping buffers costs a barrier, which is worth it if a second block may then fit.
  Stmt Synchronised(Stmt body, const NodeSet& rounds) {
    body = InsertBarriers(simplifier_, axes_, rounds, Without(body, IsHint));
    return SharedBytes(body) > options_.gpu.shared_bytes / 2 ? ReuseSharedMemory(body) : body;
  }

  bool FindAxes() {
    for (const For loop : Collect<For>(nest_)) {
      if (!IsThreadBound(loop) || IsVirtualThread(loop)) continue;
      const std::optional<size_t> tag = FindThreadTag(loop.thread());
      if (!tag) {
        return Refuse(loop, "a GPU has no thread '", loop.thread(), "'; it has ",
                      absl::StrJoin(kThreadTags, ", "), " and vthread");
      }
      const Expr most = UpperBound(simplifier_, loop.extent(), nest_);
      if (!most) {
        return Refuse(loop, "the extent of ", loop.thread(), " must be known before the launch");
      }
      auto& [id, extent] = axes_[*tag];
      if (!id) id = MakeVar(store_, std::string{loop.thread().front(), loop.thread().back()});
      extent = extent ? simplifier_.SimplifyIndex(Max(extent, most)) : most;
    }
    for (const auto& [id, extent] : axes_) {
      if (id) simplifier_.SetRange(id, extent);
    }
    return true;
  }

  NodeSet FindRounds() const {
    const auto is_over_threads = [](Node node) {
      return IsThreadBound(node) && FindThreadTag(For(node).thread()) >= kFirstThreadAxis;
    };
    NodeSet counters;
    for (const For loop : Collect<For>(nest_)) {
      if (!IsThreadBound(loop) && Any(loop, is_over_threads)) counters.insert(loop.var());
    }
    return counters;
  }

  Stmt Bind(Stmt statement, Tags bound) {
    if (IsThreadBound(statement) && !IsVirtualThread(statement)) return BindLoop(statement, bound);
    if (const Allocate allocate = statement.As<Allocate>()) Rescope(allocate.buffer(), bound);
    if (const Assign assign = statement.As<Assign>()) {
      const Expr is_chosen = OneOf(~bound, assign.buffer());
      return is_chosen ? MakeIf(is_chosen, assign) : statement;
    }
    if (const Let let = statement.As<Let>(); let && AsCall(let.value(), Op::kAtomicAddElement)) {
      const Expr is_chosen = OneOf(~bound, Load(let.value().children()[0]).buffer());
      if (!is_chosen) return let;
      return MakeLet(let.var(), Select(is_chosen, let.value(), Like(let.value(), 0)), let.origin());
    }
    return MapStatements(statement, [&](Stmt inner) { return Bind(inner, bound); });
  }

  // A loop inside with the same tag is a cooperative fetch, in which every thread takes part.
  Stmt BindLoop(For loop, Tags bound) {
    const size_t tag = *FindThreadTag(loop.thread());
    const auto& [id, extent] = axes_[tag];
    Stmt body = Substitute(loop.body(), loop.var(), id);
    if (!simplifier_.ProveAtMost(extent, loop.extent())) {
      const Expr has_step = Lt(id, loop.extent());
      const auto is_fetch = [&](Stmt inner) {
        return IsThreadBound(inner) && For(inner).thread() == loop.thread();
      };
      Divergence divergence({id});
      divergence.Learn(body);
      // A thread with no step must still go where the others all go, to do its part of a fetch.
      body = GuardAround(has_step, body, is_fetch, [&](Expr value) {
        return bound[tag] || divergence.Reaches(value) ? has_step
                                                       : Lt(Like(loop.extent(), 0), loop.extent());
      });
    }
    return Bind(body, bound.set(tag));
  }

  // What the loops would make once for each step of a thread, or of a block, is made so here too.
  void Rescope(Buffer buffer, Tags bound) {
    if (buffer.scope() != kGlobalScope) return;
    Buffer::Fields fields = buffer.fields();
    fields.scope = (bound >> kFirstThreadAxis).any() ? kLocalScope : kSharedScope;
    scoped_[buffer] = buffer.With(fields);
  }

  // Outside its loop, a store is for the first thread of an axis to do, if they share the buffer.
  Expr OneOf(Tags unbound, Buffer buffer) const {
    const auto scoped = scoped_.find(buffer);
    const std::string_view scope =
        Buffer(scoped == scoped_.end() ? buffer : scoped->second).scope();
    Expr is_first;
    for (size_t tag = scope == kGlobalScope ? 0 : kFirstThreadAxis; tag < axes_.size(); ++tag) {
      const auto& [id, extent] = axes_[tag];
      if (scope == kLocalScope || !unbound[tag] || !id || ConstantInt(extent) == 1) continue;
      is_first = Both(is_first, Eq(id, 0));
    }
    return is_first;
  }

  Store& store_;
  const For nest_;
  Simplifier& simplifier_;
  const bool tensors_may_overlap_;
  const PassOptions& options_;
  LaunchAxes axes_;
  NodeMap<Node> scoped_;
};

class Binder {
 public:
  Binder(Function function, const PassOptions& options)
      : store_(function.store()),
        simplifier_(function),
        tensors_may_overlap_(!IsNoalias(function)),
        options_(options) {}

  Stmt Run(Stmt body) {
    FindOwners(body, {});
    // What several kernels share, or outlasts one, must be in the device's memory.
    NodeMap<Node> moved;
    for (const auto& [buffer, use] : uses_) {
      if (!use.kernel || !use.is_shared) continue;
      Buffer::Fields fields = Buffer(buffer).fields();
      fields.scope = kGlobalScope;
      moved[buffer] = Buffer(buffer).With(fields);
    }
    if (moved.empty()) return Lower(body);
    body = Substitute(body, moved);
    uses_.clear();
    FindOwners(body, {});
    return Lower(body);
  }

 private:
  // Of a buffer that is allocated outside any kernel, in the memory of one.
  struct Use {
    Stmt loop;
    Stmt kernel;
    bool is_shared = false;
  };

  void FindOwners(Stmt statement, Stmt loop) {
    if (const Allocate allocate = statement.As<Allocate>()) {
      if (allocate.buffer().scope() != kGlobalScope) uses_[allocate.buffer()].loop = loop;
      return;
    }
    if (!IsKernel(statement) && (statement.Is<For>() || statement.Is<While>())) loop = statement;
    // Tensor cores need their operands in the kernel's own memory, at each step of a host's loop.
    const bool keeps_storage = IsKernel(statement) && Any(statement, IsMma);
    for (const Node child : statement.children()) {
      if (!IsKernel(statement) && child.Is<AnyStmt>()) {
        FindOwners(child, loop);
        continue;
      }
      for (const Buffer buffer : Collect<Buffer>(child)) {
        const auto found = uses_.find(buffer);
        if (found == uses_.end()) continue;
        Use& use = found->second;
        use.is_shared |= !IsKernel(statement) || (use.loop != loop && !keeps_storage) ||
                         (use.kernel && use.kernel != statement);
        if (IsKernel(statement)) use.kernel = statement;
      }
    }
  }

  Stmt Lower(Stmt statement) {
    if (const Allocate allocate = statement.As<Allocate>()) {
      const auto use = uses_.find(allocate.buffer());
      if (use == uses_.end() || !use->second.kernel) return statement;
      storage_[use->second.kernel].push_back(allocate);
      return MakeSeq(store_, {});
    }
    if (IsThreadBound(statement)) {
      return NestBinder(statement, simplifier_, tensors_may_overlap_, options_)
          .Run(storage_[statement]);
    }
    if (const Launch launch = statement.As<Launch>()) {
      Launch::Fields fields = launch.fields();
      storage_[launch].push_back(fields.body);
      fields.body = MakeSeq(store_, storage_[launch]);
      return launch.With(fields);
    }
    if (const For loop = statement.As<For>()) simplifier_.SetRange(loop.var(), loop.extent());
    return MapStatements(statement, [&](Stmt inner) { return Lower(inner); });
  }

  Store& store_;
  Simplifier simplifier_;
  const bool tensors_may_overlap_;
  const PassOptions& options_;
  NodeMap<Use> uses_;
  NodeMap<Nodes> storage_;
};

}  // namespace

Function BindThreads(Function function, const PassOptions& options) {
  Stmt body = function.body();
  NodeSet views;
  for (const View view : Collect<View>(body)) views.insert(view.buffer());
  if (Any(body, IsKernel)) body = Binder(function, options).Run(body);
  Simplifier simplifier(function);
  body = SelectSharedAccesses(simplifier, views, Without(body, IsHint), options);
  return body == function.body() ? function : WithBody(function, body);
}

}  // namespace kiln
