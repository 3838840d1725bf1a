#include <algorithm>
#include <utility>
#include <vector>

#include "core/ir/builder.h"
#include "core/program/constants.h"
#include "core/program/plain_kernels.h"
#include "core/program/rewrites.h"
#include "core/schedule/cpu/panels.h"

namespace kiln {
namespace {

// One value for each dimension of a tensor in panels, from those for the tensor as it was.
Nodes InPanels(const PanelLayout& layout, std::span<const Node> values, Expr panel, Expr column) {
  Nodes moved;
  for (const size_t d : layout.outer) moved.push_back(values[d]);
  moved.push_back(panel);
  for (const size_t d : layout.inner) moved.push_back(values[d]);
  moved.push_back(column);
  return moved;
}

// Divides the steps of a tensor in panels into words, and the steps of a word.
Nodes InWords(const PanelLayout& layout, Nodes values, Expr words, Expr steps) {
  if (layout.steps_per_word == 1) return values;
  values[values.size() - 2] = words;
  values.push_back(steps);
  return values;
}

Buffer Packed(Buffer tensor, const PanelLayout& layout) {
  Store& store = tensor.store();
  Nodes shape;
  for (const Expr extent : tensor.shape()) shape.push_back(MakeInt(store, *ConstantInt(extent)));
  const Expr panels = MakeInt(store, CeilDiv(*ConstantInt(shape[layout.split]), layout.width));
  shape = InPanels(layout, shape, panels, MakeInt(store, layout.width));
  const int64_t words = *ConstantInt(shape[shape.size() - 2]) / layout.steps_per_word;
  shape = InWords(layout, shape, MakeInt(store, words), MakeInt(store, layout.steps_per_word));
  return TensorLike(tensor, shape);
}

// The kernel that fills the panels of a parameter of `user`. Zeros pad the last one.
Function MakePacker(Function user, const PanelLayout& layout) {
  Store& store = user.store();
  const Buffer parameter = user.parameters()[layout.parameter];
  const Buffer source = parameter.With(parameter.fields()), packed = Packed(source, layout);
  const Var panel = MakeVar(store, "panel"), column = MakeVar(store, "column");
  Nodes element(source.shape().size());
  std::ranges::generate(element, [&] { return MakeVar(store, "i"); });
  Nodes counters = InPanels(layout, element, panel, column);
  if (layout.steps_per_word > 1) {
    counters.push_back(MakeVar(store, "step"));
    Expr& step = element[layout.inner.back()];
    step = step * layout.steps_per_word + counters.back();
  }
  element[layout.split] = panel * layout.width + column;

  Expr value = MakeLoad(source, element);
  if (const int64_t columns = *ConstantInt(source.shape()[layout.split]); columns % layout.width) {
    value = Apply(Op::kIfThenElse, {Lt(element[layout.split], columns), value, Like(value, 0)});
  }
  Stmt body = MakeAssign(packed, counters, value, user.origin());
  for (size_t d = counters.size(); d-- > 0;) body = MakeFor(counters[d], packed.shape()[d], body);
  return user.With({.name = "_pack",
                    .parameters = {source, packed},
                    .annotations = {MakeNoalias(store)},
                    .body = body});
}

// The same kernel, with those parameters in panels.
Function MakeVariant(Function kernel, const std::vector<PanelLayout>& layouts) {
  Function::Fields fields = kernel.fields();
  fields.name = "_packed";
  for (const PanelLayout& layout : layouts) {
    const Buffer tensor = fields.parameters[layout.parameter], packed = Packed(tensor, layout);
    fields.parameters[layout.parameter] = packed;
    fields.body = Rewrite(fields.body, [&](Node node) -> Node {
      if (node.Is<Region>() && Region(node).buffer() == tensor) return MakeRegion(packed);
      const Load load = node.As<Load>();
      if (!load || load.buffer() != tensor) return node;
      const Expr column = Convert(kIndexType, load.indices()[layout.split]);
      const Nodes indices = InPanels(layout, load.indices(), FloorDiv(column, layout.width),
                                     FloorMod(column, layout.width));
      const Expr step = Convert(kIndexType, indices[indices.size() - 2]);
      return MakeLoad(packed, InWords(layout, indices, FloorDiv(step, layout.steps_per_word),
                                      FloorMod(step, layout.steps_per_word)));
    });
  }
  // An annotation could mention a tensor as it was.
  std::erase_if(fields.annotations, [](Node note) { return note.Contains(Kind::kBuffer); });
  return Instantiate(kernel.With(fields));
}

// What becomes of a kernel, given which of its arguments are constants, and their shapes.
struct Packing {
  std::vector<PanelLayout> layouts;
  // One for each layout.
  std::vector<Function> packers;
  Function variant;
};

class Packer {
 public:
  Packer(Function program, const PassOptions& options)
      : store_(program.store()), options_(options), storages_(program), constants_(storages_) {}

  Nodes Run() && {
    for (const Stmt statement : storages_.statements()) {
      const Stmt rewritten = statement.Is<KernelCall>() ? Pack(statement) : statement;
      statements_.push_back(rewritten);
    }
    return std::move(statements_);
  }

 private:
  Stmt Pack(KernelCall call) {
    const auto is_constant = [&](Buffer result) { return constants_.Contains(result); };
    if (std::ranges::any_of(call.results(), is_constant)) return call;
    const auto [entry, is_new] = packings_.try_emplace(Situation(call));
    if (is_new) entry->second = Plan(call);
    const Packing& packing = entry->second;
    if (packing.layouts.empty()) return call;

    KernelCall::Fields fields = call.fields();
    fields.callee = packing.variant;
    for (size_t i = 0; i < packing.layouts.size(); ++i) {
      Expr& argument = fields.args[packing.layouts[i].parameter];
      argument = MakeStorage(InPanelsOnce(call, argument, packing.layouts[i], packing.packers[i]));
    }
    return call.With(fields);
  }

  // All that a Packing depends on.
  Nodes Situation(KernelCall call) const {
    Nodes key = {call.callee()};
    for (const Expr argument : call.args()) {
      if (const Buffer tensor = TensorOf(argument); constants_.Contains(tensor)) {
        key.insert(key.end(), tensor.shape().begin(), tensor.shape().end());
      }
      key.emplace_back();
    }
    return key;
  }

  Packing Plan(KernelCall call) const {
    if (!IsPlain(call.callee())) return {};
    const Function kernel = WithSizesOfConstants(call);
    NodeSet constants;
    for (size_t i = 0; i < call.args().size(); ++i) {
      const Node parameter = kernel.parameters()[i];
      if (constants_.Contains(TensorOf(call.args()[i])) && KnownBytes(parameter)) {
        constants.insert(parameter);
      }
    }
    const Function lowered = constants.empty() ? Function() : BeforeSchedule(kernel, options_);
    if (!lowered) return {};
    Packing packing = {.layouts = ChoosePanelLayouts(lowered, constants, options_.target)};
    for (const PanelLayout& layout : packing.layouts) {
      packing.packers.push_back(MakePacker(kernel, layout));
    }
    if (!packing.layouts.empty()) packing.variant = MakeVariant(kernel, packing.layouts);
    return packing;
  }

  // The callee, with a number for each symbol that a constant argument settles.
  Function WithSizesOfConstants(KernelCall call) const {
    Function::Fields fields = call.callee().fields();
    NodeMap<Node> sizes;
    for (size_t i = 0; i < call.args().size(); ++i) {
      const Buffer tensor = TensorOf(call.args()[i]), parameter = fields.parameters[i].As<Buffer>();
      if (!constants_.Contains(tensor)) continue;
      for (size_t d = 0; d < tensor.shape().size(); ++d) {
        const Expr symbol = parameter.shape()[d];
        const int64_t size = *ConstantInt(tensor.shape()[d]);
        const Expr number = MakeInt(store_, size, symbol.type());
        if (ConstantInt(number) == size && std::erase(fields.symbols, symbol))
          sizes[symbol] = number;
      }
    }
    return Substitute(call.callee().With(fields), sizes);
  }

  // Calls that want a tensor in the same panels share them.
  Buffer InPanelsOnce(KernelCall user, Expr argument, const PanelLayout& layout, Function packer) {
    const Buffer tensor = TensorOf(argument);
    Nodes key = InPanels(layout, Dimensions(tensor), tensor, MakeInt(store_, layout.width));
    key.push_back(MakeInt(store_, layout.steps_per_word));
    Buffer& packed = packed_[key];
    if (packed) return packed;
    packed = Packed(tensor, layout);
    statements_.push_back(user.With(
        {.callee = packer, .results = {packed}, .args = {argument, MakeStorage(packed)}}));
    return packed;
  }

  // 0, 1, 2 and so on.
  Nodes Dimensions(Buffer tensor) const {
    Nodes numbers;
    for (int64_t d = 0; d < std::ssize(tensor.shape()); ++d) numbers.push_back(MakeInt(store_, d));
    return numbers;
  }

  Store& store_;
  const PassOptions& options_;
  const Storages storages_;
  const Constants constants_;
  absl::flat_hash_map<Nodes, Packing> packings_;
  absl::flat_hash_map<Nodes, Buffer> packed_;
  Nodes statements_;
};

}  // namespace

Function PackWeights(Function program, const PassOptions& options) {
  if (!SchedulesForCpu(options) || !program.Contains(Kind::kWeight)) return program;
  return WithStatements(program, Packer(program, options).Run());
}

}  // namespace kiln
