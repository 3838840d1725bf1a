#include "core/schedule/gpu/nests.h"

#include <algorithm>
#include <ranges>

#include "core/ir/statements.h"

namespace kiln {
namespace {

// The driver reserves a thread's local memory for as many threads as the card can hold.
constexpr double kMaxLocalBytes = 4096;
// With more storage than that, a step uses device memory, and this many run at once.
constexpr int64_t kMaxWorkers = 4096;
// A temporary between distributed loops may have this many elements, or as many as a tensor has.
constexpr double kSmallTemporary = 1 << 22;
constexpr size_t kMaxPieces = 32;
// For a loop whose length cannot be told from outside.
constexpr double kUnknownSteps = 32;

double Elements(GpuPlanner& planner, Buffer buffer) {
  double elements = 1;
  for (const Expr extent : buffer.shape())
    elements *= static_cast<double>(planner.Estimate(extent));
  return elements;
}

// Gives what a step of a nest allocates a place for each step, outside the nest.
class Expansion {
 public:
  // `steps` tell apart those that need a place of their own.
  Expansion(const SortedNest& nest, Axes steps) : steps_(std::move(steps)), body_(nest.body) {
    for (const Axis& axis : nest.independent) inner_.insert(axis.var);
    for (const For loop : nest.ordered) inner_.insert(loop.var());
    for (const For loop : Collect<For>(body_)) inner_.insert(loop.var());
    for (const Let let : Collect<Let>(body_)) inner_.insert(let.var());
  }

  // Null if its size is not known outside, or a pointer may reach it.
  Buffer Add(Buffer buffer) {
    if (!buffer.strides().empty() || buffer.offset() || body_.Contains(Kind::kStorage) ||
        body_.Contains(Kind::kAddress) || MentionsOneOf(buffer, inner_)) {
      return {};
    }
    Nodes shape;
    for (const Axis& axis : steps_) shape.push_back(axis.extent);
    std::ranges::copy(buffer.shape(), std::back_inserter(shape));
    return larger_[buffer] = MakeBuffer(buffer.store(), buffer.name(), buffer.type(), shape);
  }

  Stmt Redirect(Stmt statement) const {
    return Rewrite(statement, [&](Node node) -> Node {
      if (!IsAccess(node) && !node.Is<Allocate>()) return node;
      const auto found = larger_.find(node.children()[0]);
      if (found == larger_.end()) return node;
      if (node.Is<Allocate>()) return MakeSeq(node.store(), {});
      Nodes indices;
      for (const Axis& axis : steps_) indices.push_back(axis.var);
      std::ranges::copy(IndicesOf(node), std::back_inserter(indices));
      return Redirected(node, found->second, indices);
    });
  }

 private:
  const Axes steps_;
  const Stmt body_;
  NodeSet inner_;
  NodeMap<Buffer> larger_;
};

}  // namespace

Stmt BindIndependentLoops(GpuPlanner& planner, const SortedNest& nest) {
  if (nest.independent.empty()) return {};
  const std::vector<Assign> stores = Collect<Assign>(nest.body);
  const uint32_t origin = stores.empty() ? 0 : stores[0].origin();
  Stmt body = nest.body;
  for (const For loop : std::views::reverse(nest.ordered)) {
    body =
        MakeFor(loop.var(), loop.extent(), body,
                loop.loop_kind() == LoopKind::kUnrolled ? LoopKind::kUnrolled : LoopKind::kSerial);
  }

  const Expr count = planner.Count(nest.independent);
  const Axis worker = planner.NewAxis("worker", Min(count, kMaxWorkers));
  Expansion expansion(nest, {worker});
  Nodes statements;
  NodeMap<Node> locals;
  double local_bytes = 0;
  for (const Allocate allocate : Collect<Allocate>(body)) {
    const Buffer buffer = allocate.buffer();
    const double bytes = Elements(planner, buffer) * Bytes(buffer.type());
    if (!buffer.Contains(Kind::kVar) && local_bytes + bytes <= kMaxLocalBytes) {
      Buffer::Fields fields = buffer.fields();
      fields.scope = kLocalScope;
      locals[buffer] = buffer.With(fields);
      local_bytes += bytes;
    } else if (const Buffer slices = expansion.Add(buffer)) {
      statements.push_back(MakeAllocate(slices));
    } else {
      return {};
    }
  }
  body = Substitute(body, locals);
  if (statements.empty()) return planner.OnThreadForEachPoint(nest.independent, body, origin);

  body = planner.Loop("round", CeilDiv(count, kMaxWorkers), [&](Expr round) {
    const Expr step = round * kMaxWorkers + worker.var;
    return planner.When(planner.Below(step, count),
                        Substitute(expansion.Redirect(body), PointAt(nest.independent, step)));
  });
  statements.push_back(planner.OnThreadForEachPoint({worker}, body, origin));
  return MakeSeq(planner.store(), statements);
}

Stmt DistributeLoops(GpuPlanner& planner, For loops) {
  Stmt body = loops;
  while (body.Is<For>()) body = For(body).body();
  if (body.has_effect() || StatementsOf(body).size() > kMaxPieces) return {};
  const SortedNest nest = SortLoops(planner, loops, Evidence::kAcrossStatements);
  const Nodes statements = StatementsOf(nest.body);
  if (!nest.ordered.empty() || statements.size() < 2) return {};
  double room = kSmallTemporary;
  for (const Buffer buffer : Collect<Buffer>(nest.body)) {
    room = std::max(room, Elements(planner, buffer));
  }
  Expansion expansion(nest, nest.independent);
  NodeMap<Node> lets;
  Nodes pieces;
  const auto expand = [&](Buffer buffer) {
    const Buffer larger = expansion.Add(buffer);
    if (larger) pieces.push_back(MakeAllocate(larger));
    return larger && Elements(planner, larger) <= room;
  };
  for (Stmt statement : statements) {
    statement = Substitute(statement, lets);
    if (const Allocate allocate = statement.As<Allocate>()) {
      if (!expand(allocate.buffer())) return {};
      continue;
    }
    if (const Let let = statement.As<Let>()) {
      const Buffer value = MakeBuffer(planner.store(), let.var().name(), let.var().type(), {});
      if (!expand(value)) return {};
      lets[let.var()] = MakeLoad(value, {});
      statement = MakeAssign(value, {}, let.value(), let.origin());
    }
    // No size may read memory.
    if (std::ranges::any_of(Collect<For>(statement), [](For f) { return f.extent().has_load(); }) ||
        std::ranges::any_of(Collect<Buffer>(statement), &Node::has_load)) {
      return {};
    }
    pieces.push_back(planner.Nest(nest.independent, expansion.Redirect(statement)));
  }
  return MakeSeq(planner.store(), pieces);
}

double EstimateTime(GpuPlanner& planner, Stmt statement) {
  if (statement.Is<Allocate>()) return 0;
  double time = statement.Is<Seq>() || statement.Is<For>() ? 0 : 1;
  for (const Node child : statement.children()) {
    if (child.Is<AnyStmt>()) time += EstimateTime(planner, child);
  }
  if (const Launch launch = statement.As<Launch>()) {
    Axes ids;
    for (const Expr extent : launch.extents()) ids.push_back({.extent = extent});
    return kLaunchTime + time * std::max(planner.Points(ids) / kBusyThreads, 1.0);
  }
  const For loop = statement.As<For>();
  if (loop && loop.loop_kind() != LoopKind::kThreadBound) {
    return time * static_cast<double>(planner.Estimate(loop.extent()));
  }
  return statement.Is<While>() ? time * kUnknownSteps : time;
}

}  // namespace kiln
