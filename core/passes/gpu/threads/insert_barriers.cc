// Two accesses need a barrier between them if one is a store, and different threads may make them
// to one element.
#include <algorithm>
#include <deque>
#include <optional>

#include "core/gpu_code.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/instructions.h"
#include "core/passes/gpu/invert_indices.h"
#include "core/passes/gpu/nests.h"
#include "core/passes/gpu/threads/divergence.h"
#include "core/passes/gpu/threads/steps.h"

namespace kiln {
namespace {

// Says which thread makes an access, along one axis: `(index - base) // step % threads`, for the
// index in one dimension or, after the last, for the place in the storage.
struct Owner {
  size_t dimension;
  Polynomial base;
  int64_t step;

  bool operator==(const Owner&) const = default;
};

struct Access {
  enum Mode : uint8_t { kRead, kWrite, kAtomic };

  // The storage, and the load or store.
  Node buffer, node;
  Mode mode;
  // Without checks, and then the place in the storage.
  Nodes indices;
  Nodes conditions;
  // For each axis of the block: whether only its first thread is here, and else what tells which.
  struct Along {
    bool is_first = false;
    std::vector<Owner> owners;
  };
  std::vector<Along> axes;
  // The first index of shared memory, if all threads have the same: a buffer's copy, in a ring.
  Expr copy;
  // What it repeats, a step later.
  const Access* original = nullptr;
};
using Accesses = std::vector<const Access*>;

// What may run before a statement's first barrier, and after its last.
struct Exposed {
  Accesses head, tail;
  bool surely_waits = false;
};

void Append(Accesses& to, const Accesses& more) { to.insert(to.end(), more.begin(), more.end()); }

class BarrierInserter {
 public:
  BarrierInserter(Simplifier& simplifier, std::vector<LaunchAxis> threads,
                  const Divergence& divergence, const NodeSet& rounds, Stmt body)
      : store_(simplifier.store()),
        simplifier_(simplifier),
        threads_(std::move(threads)),
        divergence_(divergence),
        rounds_(rounds),
        varying_(BoundIn(body)) {
    for (const LaunchAxis& axis : threads_) varying_.insert(axis.id);
    Walk(body, [&](Node node) {
      if (const View view = node.As<View>()) storage_[view.buffer()] = StorageIn(view.pointer());
      if (const Let let = node.As<Let>(); let && let.var().type().is_pointer()) {
        storage_[let.var()] = StorageIn(let.value());
      }
      if (node.Is<Assign>()) written_.insert(StorageOf(node.children()[0]));
      if (node.Is<Assign>() && AsCall(Assign(node).value(), Op::kAsyncValue))
        async_.push_back(node);
      if (AsCall(node, Op::kAtomicAddElement)) written_.insert(Load(node.children()[0]).buffer());
      return true;
    });
  }

  Stmt Insert(Stmt statement, Exposed& exposed) {
    if (IsBlockBarrier(statement)) {
      exposed.surely_waits = true;
      return statement;
    }
    if (statement.Is<Seq>()) return InsertInSequence(statement.children(), exposed);
    if (statement.Is<If>()) return InsertInBranch(statement, exposed);
    if (statement.Is<For>() || statement.Is<While>()) return InsertInLoop(statement, exposed);
    if (IsWaitForCopies(statement)) {
      // The copies may store as late as this.
      for (const Assign copy : async_)
        Append(exposed.tail, ByAnyThread(copy, Access::kWrite, /*in_any_copy=*/true));
      return statement;
    }
    const Call rows = AsEvaluated(statement, Op::kLoadRows);
    exposed.head = rows ? ByAnyThread(rows.args()[1], Access::kRead) : Loads(statement);
    if (rows) Append(exposed.head, Loads(AddressOfElement(rows.args()[1])));
    if (const Assign assign = statement.As<Assign>()) {
      const Accesses store = Note(assign, Access::kWrite);
      if (!assign.value().Is<Var>() && Conflict(exposed.head, store)) {
        const Var value = MakeVar(store_, "value", assign.value().type());
        exposed = {};
        return InsertInSequence({{MakeLet(value, assign.value(), assign.origin()),
                                  AssignElement(assign, value, assign.origin())}},
                                exposed);
      }
      Append(exposed.head, store);
    }
    exposed.tail = exposed.head;
    return statement;
  }

 private:
  Node StorageOf(Node name) const { return storage_.contains(name) ? storage_.at(name) : name; }

  Node StorageIn(Expr pointer) const {
    while (pointer.Is<Call>() && !pointer.children().empty()) {
      pointer = pointer.children()[pointer.children().size() == 3];
    }
    return StorageOf(pointer.children().empty() ? pointer : pointer.children()[0]);
  }

  Stmt InsertInSequence(std::span<const Node> parts, Exposed& exposed) {
    Nodes statements;
    for (const Stmt part : parts) {
      Exposed next;
      const Stmt statement = Insert(part, next);
      if (Conflict(exposed.tail, next.head)) {
        statements.push_back(BlockBarrier(store_));
        exposed.tail.clear();
        exposed.surely_waits = true;
      }
      statements.push_back(statement);
      if (LeavesStep(part)) Append(before_jumps_, exposed.tail);
      if (!exposed.surely_waits) Append(exposed.head, next.head);
      if (next.surely_waits) exposed.tail.clear();
      Append(exposed.tail, next.tail);
      exposed.surely_waits |= next.surely_waits;
    }
    return MakeSeq(store_, statements);
  }

  Stmt InsertInLoop(Stmt loop, Exposed& exposed) {
    const For counted = loop.As<For>();
    Accesses outer = std::exchange(before_jumps_, {});
    Stmt body = Insert(loop.children().back(), exposed);
    Append(exposed.tail, std::exchange(before_jumps_, std::move(outer)));
    const Accesses control = counted ? Loads(counted.extent()) : Loads(While(loop).condition());
    Append(exposed.head, control);
    const bool has_rounds =
        counted ? rounds_.contains(counted.var()) : !divergence_.Reaches(While(loop).condition());
    if (Conflict(exposed.tail, InNextStep(counted ? counted.var() : Var(), body, exposed)) ||
        (has_rounds && ChangesHands(counted ? counted.var() : Var(), body, exposed))) {
      // A while's condition reads before the body starts, and after it ends.
      body = counted ? MakeSeq(store_, {BlockBarrier(store_), body})
                     : MakeSeq(store_, {BlockBarrier(store_), body, BlockBarrier(store_)});
      exposed.head = control;
      exposed.surely_waits = true;
    }
    const bool surely_runs = counted && simplifier_.Bounds(counted.extent()).low > 0;
    exposed.surely_waits &= surely_runs && !body.Contains(Kind::kJump);
    Append(exposed.tail, control);
    return MapStatements(loop, [&](Stmt) { return body; });
  }

  Stmt InsertInBranch(If branch, Exposed& exposed) {
    const Expr condition = branch.condition();
    const auto reads_written = [&](Node node) { return written_.contains(StorageOf(node)); };
    if (condition.has_load() && Any(condition, reads_written)) {
      const Var holds = MakeVar(store_, "holds", Type::kBool);
      return InsertInSequence({{MakeLet(holds, condition, branch.origin()),
                                branch.With({holds, branch.then_body(), branch.else_body()})}},
                              exposed);
    }
    const auto arm = [&](Stmt body, const Nodes& facts) {
      if (!body) return body;
      facts_.insert(facts_.end(), facts.begin(), facts.end());
      Exposed inner;
      body = Insert(body, inner);
      facts_.resize(facts_.size() - facts.size());
      Append(exposed.head, inner.head);
      Append(exposed.tail, inner.tail);
      return body;
    };
    const Stmt then_body = arm(branch.then_body(), Conjuncts(condition));
    return branch.With({condition, then_body, arm(branch.else_body(), {})});
  }

  Accesses Loads(Node root) {
    Accesses found;
    NodeSet atomics;
    Walk(root, [&](Node node) {
      if (AsCall(node, Op::kAtomicAddElement)) atomics.insert(node.children()[0]);
      if (node.Is<Load>()) {
        Append(found, Note(node, atomics.contains(node) ? Access::kAtomic : Access::kRead));
      }
      return node.has_load();
    });
    return found;
  }

  // None, if it cannot matter.
  Accesses Note(Node node, Access::Mode mode) {
    const Buffer buffer = node.children()[0];
    const Node storage = StorageOf(buffer);
    if (buffer.scope() == kLocalScope || !written_.contains(storage)) return {};
    Access& access = accesses_.emplace_back(Access{storage, node, mode, IndicesOf(node), facts_});
    Nodes& indices = access.indices;
    for (Expr& index : indices) index = WithoutChecks(index);
    if (IsSharedScope(buffer.scope()) && indices.size() > 1 && !indices[0].has_load() &&
        !divergence_.Reaches(indices[0])) {
      access.copy = indices[0];
    }
    indices.push_back(simplifier_.Offset(buffer, indices).ToExpr(store_));
    for (const auto& [id, extent] : threads_) {
      Access::Along& along = access.axes.emplace_back();
      along.is_first = std::ranges::count(facts_, Eq(id, 0)) != 0;
      for (size_t d = 0; d < indices.size(); ++d) {
        const Polynomial index = simplifier_.Index(indices[d]);
        Owner owner = {d, 0, index.Slope(id).value_or(0).AsConstant().value_or(0)};
        if (owner.step <= 0) continue;
        for (const Polynomial::Term& term : index.terms()) {
          const auto varies = [&](Expr atom) {
            return atom.has_load() || MentionsOneOf(atom, varying_);
          };
          if (std::ranges::none_of(term.factors, varies))
            owner.base = owner.base + Polynomial(term);
        }
        const Expr rest = (index - owner.base).ToExpr(store_);
        if (simplifier_.ProveEqual(FloorMod(FloorDiv(rest, owner.step), extent), id)) {
          along.owners.push_back(std::move(owner));
        }
      }
    }
    return {&access};
  }

  Accesses ByAnyThread(Node node, Access::Mode mode, bool in_any_copy = false) {
    const Accesses noted = Note(node, mode);
    if (noted.empty()) return noted;
    accesses_.back().axes.assign(threads_.size(), {});
    if (in_any_copy) accesses_.back().copy = {};
    return noted;
  }

  // The head of a loop's body, as its tail sees it. Only with a barrier in each step is that known
  // to be one step ahead.
  Accesses InNextStep(Var counter, Stmt body, const Exposed& exposed) {
    const NodeSet inner = BoundIn(body);
    const bool is_next = exposed.surely_waits && !body.Contains(Kind::kJump);
    Accesses head = exposed.head;
    for (const Access*& access : head) {
      const bool moves = counter && Mentions(access->copy, counter);
      if (!access->copy || (!moves && !MentionsOneOf(access->copy, inner))) continue;
      Access& later = accesses_.emplace_back(*access);
      later.copy = is_next && !MentionsOneOf(later.copy, inner)
                       ? Substitute(later.copy, counter, counter + 1)
                       : Expr();
      later.original = access;
      access = &later;
    }
    return head;
  }

  bool AreInOtherCopies(const Access& a, const Access& b) const {
    const Buffer buffer = a.node.children()[0];
    if (!a.copy || !b.copy || buffer != b.node.children()[0]) return false;
    const Expr count = simplifier_.SimplifyIndex(buffer.shape()[0]);
    const auto unwrapped = [&](Expr copy) {
      copy = simplifier_.SimplifyIndex(copy);
      return AsCall(copy, Op::kFloorMod) && copy.children()[1] == count ? copy.children()[0] : copy;
    };
    const Polynomial gap =
        simplifier_.Index(FloorMod(unwrapped(a.copy) - unwrapped(b.copy), count));
    return gap.AsConstant().value_or(0) != 0;
  }

  static bool HaveOneOwner(const Access::Along& a, const Access::Along& b) {
    return (a.is_first && b.is_first) ||
           std::ranges::find_first_of(a.owners, b.owners) != a.owners.end();
  }

  bool IsSameThread(const Access& a, const Access& b) const {
    if (a.node.children()[0] != b.node.children()[0]) return false;
    // The steps of a thread's loop do not share an element of a tensor, however it is indexed.
    const bool is_same_element = Buffer(a.node.children()[0]).scope() == kGlobalScope &&
                                 IndicesOf(a.node) == IndicesOf(b.node);
    for (size_t i = 0; i < threads_.size(); ++i) {
      const auto tells = [&](Expr index) { return Mentions(index, threads_[i].id); };
      if (!HaveOneOwner(a.axes[i], b.axes[i]) &&
          !(is_same_element && std::ranges::any_of(IndicesOf(a.node), tells))) {
        return false;
      }
    }
    return true;
  }

  // Equal indices, and a store's own next step, are taken to stay with one thread. ChangesHands
  // finds the loops in which they do not.
  bool Conflict(const Accesses& earlier, const Accesses& later) const {
    return std::ranges::any_of(earlier, [&](const Access* a) {
      return std::ranges::any_of(later, [&](const Access* b) {
        const bool clash =
            a->mode != b->mode || (a->mode == Access::kWrite && a != b && a != b->original);
        return a->buffer == b->buffer && clash && !IsSameThread(*a, *b) &&
               !AreInOtherCopies(*a, *b);
      });
    });
  }

  // Whether equal indices may give an element to one thread, and in a later step of a loop to
  // another. A while has no `counter`.
  bool ChangesHands(Var counter, Stmt body, const Exposed& exposed) {
    NodeSet unknown = BoundIn(body);
    unknown.insert(written_.begin(), written_.end());
    if (counter) unknown.insert(counter);
    NodeSet moving = unknown;
    for (const For inner : Collect<For>(body)) moving.erase(inner.var());
    for (const LaunchAxis& axis : threads_) unknown.insert(axis.id);
    const auto moves = [&](Expr value) { return MentionsOneOf(value, moving); };
    const auto may_meet = [&](const Access* a, const Access* b) {
      if (a->buffer != b->buffer || a->indices != b->indices ||
          (a->mode == b->mode && a->mode != Access::kWrite) ||
          (std::ranges::none_of(a->indices, moves) && std::ranges::none_of(a->conditions, moves))) {
        return false;
      }
      std::optional<NodeSet> told;
      for (size_t i = 0; i < threads_.size(); ++i) {
        if (HaveOneOwner(a->axes[i], b->axes[i])) continue;
        const Nodes conditions = a->conditions == b->conditions ? a->conditions : Nodes();
        if (!told) told = NamesToldBy(simplifier_, a->indices, conditions, unknown);
        if (!told->contains(threads_[i].id) && !(counter && told->contains(counter))) return true;
      }
      return false;
    };
    return std::ranges::any_of(exposed.tail, [&](const Access* a) {
      return std::ranges::any_of(exposed.head, [&](const Access* b) { return may_meet(a, b); });
    });
  }

  Store& store_;
  Simplifier& simplifier_;
  // The axes of the block that have several threads.
  const std::vector<LaunchAxis> threads_;
  const Divergence& divergence_;
  const NodeSet& rounds_;
  // Names whose value may change within a block.
  NodeSet varying_;
  NodeSet written_;
  // The stores of async_value.
  Nodes async_;
  // Of views and pointer variables.
  NodeMap<Node> storage_;
  Nodes facts_;
  // What may run last before a jump of the innermost loop, which skips the barriers after it.
  Accesses before_jumps_;
  std::deque<Access> accesses_;
};

}  // namespace

Stmt InsertBarriers(Simplifier& simplifier, const LaunchAxes& axes, const NodeSet& rounds,
                    Stmt body) {
  std::vector<LaunchAxis> threads;
  NodeSet ids;
  for (const LaunchAxis& axis : std::span(axes).subspan(kFirstThreadAxis)) {
    if (!axis.id || ConstantInt(axis.extent) == 1) continue;
    threads.push_back(axis);
    ids.insert(axis.id);
  }
  if (threads.empty()) return body;
  Divergence divergence(std::move(ids));
  divergence.Learn(body);
  Exposed exposed;
  body = BarrierInserter(simplifier, std::move(threads), divergence, rounds, body)
             .Insert(body, exposed);
  divergence.Learn(body);
  return ConvergeAtBarriers(simplifier, divergence, body);
}

}  // namespace kiln
