#include "core/mesh/nests.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/ir/builder.h"
#include "core/ir/statements.h"
#include "core/ir/verify_node.h"
#include "core/passes/pipeline.h"
#include "core/program/call_merger.h"
#include "core/program/plain_kernels.h"
#include "core/program/storages.h"
#include "core/schedule/combiner.h"

namespace kiln::mesh {
namespace {

Function WithoutBlocks(Function kernel) {
  const auto is_thread = [](For loop) { return loop.loop_kind() == LoopKind::kThreadBound; };
  if (NeedsTileLowering(kernel) || std::ranges::any_of(Collect<For>(kernel), is_thread)) return {};
  // The kernel's own compile reports what is wrong with it.
  std::vector<Refusal> refusals;
  const absl::StatusOr<Function> lowered =
      Lower(kernel, {.refusals = &refusals},
            [](const Pass& pass, Function, absl::Duration) { return pass.run != LowerBlocks; });
  if (!lowered.ok() || !refusals.empty() || !HasPlainAccesses(*lowered)) return {};
  const auto is_strided = [](Buffer buffer) {
    return !buffer.strides().empty() || buffer.offset();
  };
  return std::ranges::any_of(Collect<Buffer>(*lowered), is_strided) ? Function() : *lowered;
}

std::optional<Reduction> ReductionOf(const Combiner& combiner) {
  if (combiner.term.type() == Type::kBool) return std::nullopt;
  for (const Reduction reduction :
       {Reduction::kSum, Reduction::kProduct, Reduction::kMin, Reduction::kMax}) {
    if (OperatorOf(reduction) == combiner.op) return reduction;
  }
  return std::nullopt;
}

Stmt InLoops(const Axes& axes, Stmt body) {
  for (const Axis& axis : std::views::reverse(axes)) body = MakeFor(axis.var, axis.extent, body);
  return body;
}

// A kernel's temporary may have a negative extent, and is then empty. Between two nests it becomes
// a program's tensor, which may not. Loops of that extent are clamped too, so that they still
// match.
Stmt ClampTemporaries(Stmt body, KernelCall call, Simplifier& simplifier) {
  const auto is_among = [&](Expr extent, std::span<const Node> extents) {
    return std::ranges::any_of(extents, [&](Expr e) { return simplifier.ProveEqual(e, extent); });
  };
  const auto may_be_negative = [&](Expr extent) {
    return simplifier.Bounds(extent).low < 0 &&
           std::ranges::none_of(
               call.args(),
               [&](Expr argument) {
                 return TensorOf(argument) && is_among(extent, TensorOf(argument).shape());
               });
  };
  Nodes doubtful;
  NodeMap<Node> clamped;
  for (const Stmt statement : StatementsOf(body)) {
    if (!statement.Is<Allocate>()) continue;
    const Buffer temporary = Allocate(statement).buffer();
    Buffer::Fields fields = temporary.fields();
    for (Node& extent : fields.shape) {
      if (!IsUniform(extent, {}) || !may_be_negative(extent)) continue;
      doubtful.push_back(extent);
      extent = Max(Expr(extent), 0);
    }
    if (!std::ranges::equal(fields.shape, temporary.shape())) {
      clamped[temporary] = temporary.With(fields);
    }
  }
  if (doubtful.empty()) return body;
  return Rewrite(Substitute(body, clamped), [&](Node node) -> Node {
    if (!node.Is<For>() || !is_among(For(node).extent(), doubtful)) return node;
    For::Fields fields = For(node).fields();
    fields.extent = Max(fields.extent, 0);
    return For(node).With(fields);
  });
}

class Divider {
 public:
  Divider(KernelCall call, Simplifier& simplifier)
      : store_(call.store()),
        simplifier_(simplifier),
        unwritten_(call.results().begin(), call.results().end()) {}

  std::vector<Nest> Divide(Stmt body) && {
    const Nodes statements = StatementsOf(body);
    for (auto next = statements.begin(); next != statements.end(); ++next) {
      if (!next->Is<AnyDeclaration>()) {
        AddSeparated(*next);
      } else if (IsTemporary(*next)) {
        unwritten_.insert(Allocate(*next).buffer());
      } else {
        Add(MakeSeq(store_, std::span(next, statements.end())));
        break;
      }
    }
    return std::move(nests_);
  }

 private:
  static bool IsTemporary(Stmt declaration) {
    return declaration.Is<Allocate>() &&
           std::ranges::all_of(Allocate(declaration).buffer().shape(),
                               [](Expr extent) { return IsUniform(extent, {}); });
  }

  void Add(Stmt body, NodeMap<Reduction> sums = {}) {
    Nest& nest = nests_.emplace_back(Nest{.body = body, .sums = std::move(sums)});
    const NodeSet bound = BoundIn(body);
    for (const Buffer buffer : Collect<Buffer>(body)) {
      if (!bound.contains(buffer)) nest.tensors.push_back(buffer);
    }
    if (const std::optional<Stage> stage = ExtractStage(body, simplifier_, unwritten_)) {
      for (const Output& output : stage->outputs) {
        if (Overwrites(*stage, output)) nest.overwritten.insert(output.buffer);
      }
    }
    for (const Assign assign : Collect<Assign>(body)) {
      nest.written.insert(assign.buffer());
      unwritten_.erase(assign.buffer());
    }
  }

  bool Overwrites(const Stage& stage, const Output& output) {
    Axes axes = stage.spatial;
    for (size_t d = 0; d < output.indices.size(); ++d) {
      const Expr index = output.indices[d], extent = output.buffer.shape()[d];
      if (ConstantInt(index) == 0 && ConstantInt(extent) == 1) continue;
      const auto axis = std::ranges::find(axes, index, &Axis::var);
      if (axis == axes.end() || !(simplifier_.ProveEqual(axis->extent, extent) ||
                                  simplifier_.ProveEqual(axis->extent, Max(extent, 0)))) {
        return false;
      }
      axes.erase(axis);
    }
    return axes.empty() && !stage.Reads(output.buffer);
  }

  // A reduction becomes its bare sums, and then whatever applies their inits and uses them.
  void AddSeparated(Stmt body) {
    std::optional<Stage> stage = ExtractStage(body, simplifier_, unwritten_);
    const auto combiners = stage && !stage->IsPointwise() ? FindCombiners(*stage) : std::nullopt;
    const auto can_join = [](const Combiner& found) { return ReductionOf(found).has_value(); };
    const auto is_sized = [&](const Axis& axis) { return IsUniform(axis.extent, {}); };
    if (!combiners || !std::ranges::all_of(*combiners, can_join) ||
        !std::ranges::all_of(stage->spatial, is_sized)) {
      return Add(body);
    }
    UseWrittenExtents(body, *stage);

    Nodes starts, steps;
    NodeMap<Reduction> sums;
    NodeMap<Node> finished;
    std::vector<Output> outputs = stage->outputs;
    for (size_t i = 0; i < combiners->size(); ++i) {
      const auto& [sum, init, next] = stage->accumulators[i];
      const Combiner& combiner = (*combiners)[i];
      const bool init_is_neutral =
          init == combiner.identity || (combiner.op == Op::kAdd && init == Like(init, 0));
      const auto own = std::ranges::find_if(outputs, [&](const Output& output) {
        return init_is_neutral && output.value == sum && Overwrites(*stage, output);
      });
      const Output place = own != outputs.end() ? *own : NewSums(*stage, sum);
      if (own != outputs.end()) outputs.erase(own);
      const auto store = [&](Expr value) {
        return MakeAssign(place.buffer, place.indices, value, stage->origin);
      };
      starts.push_back(store(init_is_neutral ? init : combiner.identity));
      steps.push_back(store(Substitute(next, sum, place.Element())));
      sums[place.buffer] = *ReductionOf(combiner);
      finished[sum] =
          init_is_neutral ? place.Element() : Apply(combiner.op, {init, place.Element()});
    }
    starts.push_back(InLoops(stage->reduce, MakeSeq(store_, steps)));
    Add(InLoops(stage->spatial, MakeSeq(store_, starts)), std::move(sums));
    if (!outputs.empty()) AddEpilogue(*stage, outputs, finished);
  }

  // A stage clamps its extents at 0, which hides that they are those of its tensors.
  void UseWrittenExtents(Stmt body, Stage& stage) {
    const std::vector<Buffer> buffers = Collect<Buffer>(body);
    for (const For loop : Collect<For>(body)) {
      const auto is_loops = [&](Expr extent) {
        return simplifier_.ProveEqual(extent, loop.extent());
      };
      const auto has_it = [&](Buffer buffer) {
        return std::ranges::any_of(buffer.shape(), is_loops);
      };
      if (!std::ranges::any_of(buffers, has_it)) continue;
      for (Axes* const axes : {&stage.spatial, &stage.reduce}) {
        const auto axis = std::ranges::find(*axes, loop.var(), &Axis::var);
        if (axis != axes->end()) axis->extent = loop.extent();
      }
    }
  }

  // Errors and listings cite it as the first output.
  static Output NewSums(const Stage& stage, Var sum) {
    Nodes shape, indices;
    for (const auto& [var, extent] : stage.spatial) {
      shape.push_back(extent);
      indices.push_back(var);
    }
    const Buffer cited = stage.outputs[0].buffer;
    return {
        cited.With({.name = cited.name(), .shape = shape, .scope = "global", .type = sum.type()}),
        indices};
  }

  void AddEpilogue(const Stage& stage, const std::vector<Output>& outputs,
                   const NodeMap<Node>& sums) {
    Nodes statements, stores;
    for (const auto& [buffer, indices, value] : outputs) {
      const Var result = MakeVar(store_, "value", value.type());
      statements.push_back(MakeLet(result, Substitute(value, sums), stage.origin));
      stores.push_back(MakeAssign(buffer, indices, result, stage.origin));
    }
    statements.insert(statements.end(), stores.begin(), stores.end());
    Add(Instantiate(InLoops(stage.spatial, MakeSeq(store_, statements))));
  }

  Store& store_;
  Simplifier& simplifier_;
  NodeSet unwritten_;
  std::vector<Nest> nests_;
};

}  // namespace

std::optional<std::vector<Nest>> NestFinder::Find(KernelCall call) {
  const auto [lowered, is_new] = lowered_.try_emplace(call.callee());
  if (is_new) lowered->second = WithoutBlocks(call.callee());
  if (!lowered->second) return std::nullopt;
  KernelCall::Fields fields = call.fields();
  fields.callee = lowered->second;
  const Stmt in_place = BodyInPlace(call.With(fields));
  if (!in_place) return std::nullopt;
  const Stmt body = SimplifyFunction(WithBody(program_, in_place), {}).body();
  const std::vector<Assign> stores = Collect<Assign>(body);
  const auto is_stored = [&](Buffer result) {
    return std::ranges::any_of(stores, [&](Assign store) { return store.buffer() == result; });
  };
  if (!std::ranges::all_of(call.results(), is_stored)) return std::nullopt;
  return Divider(call, simplifier_).Divide(ClampTemporaries(body, call, simplifier_));
}

bool IsUniform(Expr size, const NodeSet& bound) {
  return !Any(size, [&](Node node) { return !IsSizeArithmetic(node) || bound.contains(node); });
}

Op OperatorOf(Reduction reduction) {
  constexpr Op kOperators[] = {Op::kAdd, Op::kMul, Op::kMin, Op::kMax};
  return kOperators[static_cast<size_t>(reduction)];
}

}  // namespace kiln::mesh
