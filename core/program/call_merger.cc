#include "core/program/call_merger.h"

#include <algorithm>
#include <utility>

#include "core/analysis/simplifier.h"
#include "core/ir/builder.h"
#include "core/ir/traversal.h"
#include "core/program/plain_kernels.h"
#include "core/program/views.h"

namespace kiln {
namespace {

// Each extent that a parameter declares, and what its argument has there.
std::vector<std::pair<Expr, Expr>> PairExtents(Function callee, std::span<const Node> args) {
  std::vector<std::pair<Expr, Expr>> extents;
  for (size_t i = 0; i < args.size(); ++i) {
    const Buffer tensor = TensorOf(args[i]);
    for (size_t d = 0; tensor && d < tensor.shape().size(); ++d) {
      extents.emplace_back(Buffer(callee.parameters()[i]).shape()[d], tensor.shape()[d]);
    }
  }
  return extents;
}

// What the arguments make of the callee's parameters and symbols.
NodeMap<Node> ValuesOfNames(Function callee, std::span<const Node> args) {
  NodeMap<Node> values;
  for (size_t i = 0; i < args.size(); ++i) {
    const Buffer tensor = TensorOf(args[i]);
    values[callee.parameters()[i]] = tensor ? tensor : args[i];
  }
  for (const auto& [declared, given] : PairExtents(callee, args)) {
    if (declared.Is<Var>()) values.try_emplace(declared, Convert(declared.type(), given));
  }
  return values;
}

// What the calls take from the program, and what only passes between them.
struct Interface {
  Interface(const std::vector<KernelCall>& calls, const Storages& storages) {
    NodeSet seen;
    for (const KernelCall call : calls) {
      if (call == calls.back()) break;
      for (const Buffer result : call.results()) temporaries.push_back({result});
      seen.insert(call.results().begin(), call.results().end());
    }
    Nodes variables;
    for (const KernelCall call : calls) {
      for (const Expr argument : call.args()) {
        const Buffer tensor = TensorOf(argument);
        if (tensor && seen.insert(tensor).second) Add(tensor, storages.RootOf(tensor));
        for (const Var var : Collect<Var>(argument)) {
          if (seen.insert(var).second) variables.push_back(var);
        }
      }
    }
    // A variable that no extent gives is passed by itself.
    for (const Node tensor : parameters) {
      for (const Expr extent : Buffer(tensor).shape()) std::erase(variables, extent);
    }
    parameters.insert(parameters.end(), variables.begin(), variables.end());
  }

  void Add(Buffer tensor, Buffer root) {
    for (Views& views : temporaries) {
      if (views[0] == root) return views.push_back(tensor);
    }
    parameters.push_back(tensor);
  }

  // Tensors, and then variables.
  Nodes parameters;
  // Each starts with a call's result.
  std::vector<Views> temporaries;
};

// What a kernel made of the calls depends on.
Nodes Pattern(const std::vector<KernelCall>& calls, const Interface& interface) {
  Nodes pattern;
  NodeMap<int64_t> numbers;
  for (const KernelCall call : calls) {
    pattern.push_back(call.callee());
    for (const Expr argument : call.args()) {
      const Buffer tensor = TensorOf(argument);
      if (!tensor) {
        pattern.push_back(argument);
        continue;
      }
      const int64_t number = numbers.try_emplace(tensor, numbers.size()).first->second;
      pattern.push_back(MakeInt(call.store(), number));
      pattern.push_back(MakeBool(call.store(), std::ranges::count(call.results(), Node(tensor))));
      pattern.insert(pattern.end(), tensor.shape().begin(), tensor.shape().end());
    }
  }
  for (const Views& views : interface.temporaries) {
    pattern.emplace_back();
    for (const Buffer view : views) pattern.push_back(MakeInt(view.store(), numbers.at(view)));
  }
  return pattern;
}

Function MakeKernel(const std::vector<KernelCall>& calls, const Interface& interface) {
  Store& store = calls[0].store();
  Simplifier simplifier(calls.back().callee());
  for (const Views& views : interface.temporaries) {
    for (const Buffer view : views) {
      if (CountElements(view, simplifier) != CountElements(views[0], simplifier)) return {};
    }
  }
  Nodes statements;
  // Errors cite each tensor as the parameter that it is first passed as.
  NodeMap<Node> cited;
  for (const KernelCall call : calls) {
    if (!statements.emplace_back(BodyInPlace(call))) return {};
    for (size_t i = 0; i < call.args().size(); ++i) {
      const Buffer tensor = TensorOf(call.args()[i]);
      if (!tensor || cited.contains(tensor)) continue;
      cited[tensor] = Buffer(call.callee().parameters()[i]).With(tensor.fields());
    }
  }
  const Stmt body = WithTemporaries(MakeSeq(store, statements), interface.temporaries, simplifier);
  const Function kernel = calls.back().callee().With({.name = "_fused",
                                                      .symbols = FindSymbols(interface.parameters),
                                                      .parameters = interface.parameters,
                                                      .annotations = {MakeNoalias(store)},
                                                      .body = body});
  return Instantiate(Substitute(kernel, cited));
}

}  // namespace

Nodes UnprovenFits(KernelCall call) {
  const NodeMap<Node> values = ValuesOfNames(call.callee(), call.args());
  Simplifier simplifier(call.callee());
  Nodes conditions;
  for (const auto& [declared, given] : PairExtents(call.callee(), call.args())) {
    const Expr wanted = Substitute(declared, values);
    if (simplifier.ProveEqual(wanted, given)) continue;
    conditions.push_back(Eq(Convert(kIndexType, given), Convert(kIndexType, wanted)));
  }
  return conditions;
}

Stmt BodyInPlace(KernelCall call) {
  if (!UnprovenFits(call).empty()) return {};
  const Function callee = Instantiate(call.callee());
  return Substitute(callee.body(), ValuesOfNames(callee, call.args()));
}

KernelCall CallMerger::Merge(const std::vector<KernelCall>& calls) {
  const Interface interface(calls, storages_);
  const auto [kernel, is_new] = kernels_.try_emplace(Pattern(calls, interface));
  if (is_new) kernel->second = MakeKernel(calls, interface);
  if (!kernel->second) return {};
  KernelCall::Fields fields = calls.back().fields();
  fields.callee = kernel->second;
  fields.args = interface.parameters;
  for (Node& argument : fields.args) {
    if (argument.Is<Buffer>()) argument = MakeStorage(argument);
  }
  return calls.back().With(fields);
}

}  // namespace kiln
