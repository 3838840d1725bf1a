#include <algorithm>
#include <optional>
#include <string_view>

#include "core/analysis/simplifier.h"
#include "core/ir/builder.h"
#include "core/program/call_merger.h"
#include "core/program/plain_kernels.h"
#include "core/program/rewrites.h"
#include "core/program/storages.h"

namespace kiln {
namespace {

// The positions of the two tensors among a kernel's parameters.
struct CopiedTensors {
  size_t from, to;
};

// A perfect nest of loops around one store, which is in terms of new counters.
struct Nest {
  Assign store;
  NodeMap<Expr> extents;
};

std::optional<Nest> FindNest(Stmt statement, Simplifier& simplifier) {
  NodeMap<Node> values;
  NodeMap<Expr> extents;
  while (!statement.Is<Assign>()) {
    if (const For loop = statement.As<For>()) {
      if (ConstantInt(loop.begin()) != 0 || loop.step()) return std::nullopt;
      const Var counter = simplifier.NewCounter("i", loop.extent());
      extents[counter] = loop.extent();
      values[loop.var()] = Convert(loop.var().type(), counter);
      statement = loop.body();
    } else if (const Block block = statement.As<Block>()) {
      if (block.predicate() || block.init()) return std::nullopt;
      for (const BlockAxis axis : block.axes()) {
        const Expr value = Convert(axis.var().type(), Substitute(axis.value(), values));
        values[axis.var()] = value;
      }
      statement = block.body();
    } else if (statement.Is<Seq>() && statement.children().size() == 1) {
      statement = statement.children()[0];
    } else {
      return std::nullopt;
    }
  }
  if (Assign(statement).mask()) return std::nullopt;
  return Nest{Substitute(statement, values), extents};
}

// Whether each loop has one dimension to itself, or else one step.
bool StoresEachElement(Nest nest, Simplifier& simplifier) {
  const Buffer to = nest.store.buffer();
  for (size_t d = 0; d < to.shape().size(); ++d) {
    const Expr index = simplifier.SimplifyIndex(nest.store.indices()[d]);
    if (ConstantInt(index) == 0 && ConstantInt(to.shape()[d]) == 1) continue;
    const auto loop = nest.extents.extract(index);
    if (!loop || !simplifier.ProveEqual(loop.mapped(), to.shape()[d])) return false;
  }
  return std::ranges::all_of(nest.extents,
                             [](const auto& loop) { return ConstantInt(loop.second) == 1; });
}

// TVM wraps the outermost index round its extent. That changes nothing if the offset without it is
// within the tensor, as the caller goes on to prove.
Polynomial OffsetWithoutWrap(Load load, Simplifier& simplifier) {
  const std::span<const Node> shape = load.buffer().shape();
  Nodes indices = load.fields().indices;
  const size_t outer =
      std::ranges::find_if(shape, [](Expr extent) { return ConstantInt(extent) != 1; }) -
      shape.begin();
  const Call wrap = outer < shape.size() ? AsCall(indices[outer], Op::kFloorMod) : Call();
  if (wrap && simplifier.ProveEqual(wrap.args()[1], shape[outer])) indices[outer] = wrap.args()[0];
  return simplifier.Offset(load.buffer(), indices);
}

// Absent unless the kernel gives one tensor the elements of another, in the same order.
std::optional<CopiedTensors> FindCopy(Function kernel) {
  if (!HasPlainAccesses(kernel)) return std::nullopt;
  Simplifier simplifier(kernel);
  const std::optional<Nest> nest = FindNest(kernel.body(), simplifier);
  const Load load = nest ? nest->store.value().As<Load>() : Load();
  if (!load) return std::nullopt;
  const Buffer from = load.buffer(), to = nest->store.buffer();
  const auto position = [&](Node buffer) -> size_t {
    return std::ranges::find(kernel.parameters(), buffer) - kernel.parameters().begin();
  };
  if (std::max(position(from), position(to)) == kernel.parameters().size() || from == to ||
      from.type() != to.type() || !StoresEachElement(*nest, simplifier) ||
      CountElements(from, simplifier) != CountElements(to, simplifier) ||
      OffsetWithoutWrap(load, simplifier) != simplifier.Offset(to, nest->store.indices())) {
    return std::nullopt;
  }
  return CopiedTensors{position(from), position(to)};
}

class CopyFinder {
 public:
  explicit CopyFinder(const Storages& storages) : storages_(storages) {}

  // Null unless the statement is a call that a new name for its input can replace.
  Reshaped AsAlias(size_t index) {
    const KernelCall call = storages_.statements()[index].As<KernelCall>();
    if (!call || call.results().size() != 1) return {};
    const auto [copy, is_new] = copies_.try_emplace(call.callee());
    if (is_new) copy->second = FindCopy(call.callee());
    if (!copy->second) return {};
    const Buffer from = TensorOf(call.args()[copy->second->from]);
    const Buffer to = TensorOf(call.args()[copy->second->to]);
    // The caller may write a parameter too, and would see it in a result that shares its storage.
    const size_t since = storages_.IsParameter(storages_.RootOf(from)) ? 0 : index;
    if (Node(to) != call.results()[0] || from == to || storages_.IsWrittenFrom(since, from) ||
        storages_.IsWritten(to)) {
      return {};
    }
    return Reshaped::Make(call.store(), {.source = from, .buffer = to}, call.origin());
  }

 private:
  const Storages& storages_;
  NodeMap<std::optional<CopiedTensors>> copies_;
};

}  // namespace

Function AliasCopies(Function program, const PassOptions& /*options*/) {
  constexpr std::string_view kMisfit = "a tensor must have the shape that its kernel declares";
  const Storages storages(program);
  CopyFinder finder(storages);
  Nodes statements;
  for (size_t index = 0; index < storages.statements().size(); ++index) {
    const Stmt statement = storages.statements()[index], alias = finder.AsAlias(index);
    for (const Expr fits : alias ? UnprovenFits(statement) : Nodes()) {
      statements.push_back(Assert::Make(program.store(), {fits, kMisfit}, statement.origin()));
    }
    statements.push_back(alias ? alias : statement);
  }
  return WithStatements(program, statements);
}

}  // namespace kiln
