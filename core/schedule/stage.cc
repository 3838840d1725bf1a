#include "core/schedule/stage.h"

#include <algorithm>

#include "core/ir/statements.h"

namespace kiln {
namespace {

Nodes Values(const Stage& stage) {
  Nodes values;
  for (const Accumulator& sum : stage.accumulators) {
    values.insert(values.end(), {sum.init, sum.next});
  }
  for (const Output& output : stage.outputs) values.push_back(output.value);
  return values;
}

}  // namespace

Node Bundle(Store& store, Nodes expressions) {
  return Tuple::Make(store, {.items = std::move(expressions)});
}

bool Branches(Expr expr) { return std::ranges::any_of(Collect<Call>(expr), IsLazy); }

bool MentionsAny(Node root, const Axes& axes) {
  return std::ranges::any_of(axes, [&](const Axis& axis) { return Mentions(root, axis.var); });
}

bool HasAxis(const Axes& axes, Node var) {
  return std::ranges::find(axes, var, &Axis::var) != axes.end();
}

Axes AxesOf(Node root, Axes axes) {
  std::erase_if(axes, [&](const Axis& axis) { return !Mentions(root, axis.var); });
  return axes;
}

Axes Joined(Axes first, const Axes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Load NewTensorOver(const Axes& axes, Store& store, std::string_view name, Type type) {
  Nodes shape, point;
  for (const Axis& axis : axes) {
    shape.push_back(axis.extent);
    point.push_back(axis.var);
  }
  return MakeLoad(MakeBuffer(store, name, type, shape), point);
}

Nodes FindParts(const Stage& stage, absl::FunctionRef<Preference(Load)> preference) {
  // The strongest preference of the loads in each expression.
  NodeMap<Preference> strongest;
  for (const Load load : stage.Loads()) strongest[load] = preference(load);
  const Node root = Bundle(stage.outputs[0].buffer.store(), Values(stage));
  WalkBottomUp(root, [&](Node node) {
    if (!node.Is<Call>()) return;
    Preference own = Preference::kNone;
    for (const Node child : node.children()) own = std::max(own, strongest[child]);
    strongest[node] = own;
  });
  Nodes parts;
  Walk(root, [&](Node node) {
    if (strongest[node] == Preference::kInside) {
      parts.push_back(node);
      return false;
    }
    // What a condition guards cannot be computed ahead of it.
    return node == root || (node.Is<Call>() && Info(Call(node).op()).effect != Effect::kLazy);
  });
  return parts;
}

bool Stage::IsRagged() const {
  return std::ranges::any_of(reduce,
                             [&](const Axis& axis) { return MentionsAny(axis.extent, spatial); });
}

Node Stage::Expressions() const {
  Nodes expressions = Values(*this);
  for (const Output& output : outputs) expressions.push_back(output.Element());
  return Bundle(outputs[0].buffer.store(), std::move(expressions));
}

std::vector<Load> Stage::Loads() const {
  return Collect<Load>(Bundle(outputs[0].buffer.store(), Values(*this)));
}

std::vector<Load> Stage::LoadsOf(Buffer buffer) const {
  std::vector<Load> loads = Loads();
  std::erase_if(loads, [&](Load load) { return load.buffer() != buffer; });
  return loads;
}

bool Stage::Reads(Buffer buffer) const {
  return std::ranges::any_of(Values(*this), [&](Expr value) { return Mentions(value, buffer); });
}

bool Stage::Writes(Buffer buffer) const {
  return std::ranges::any_of(outputs,
                             [&](const Output& output) { return output.buffer == buffer; });
}

void Stage::Transform(absl::FunctionRef<Expr(Expr)> transform) {
  for (Axes* axes : {&spatial, &reduce}) {
    for (Axis& axis : *axes) axis.extent = transform(axis.extent);
  }
  for (Accumulator& sum : accumulators) sum = {sum.var, transform(sum.init), transform(sum.next)};
  for (Expr& element : prefetches) element = transform(element);
  for (Output& output : outputs) {
    const Load element = transform(output.Element());
    output = Output::To(element, transform(output.value));
  }
}

void Stage::Substitute(const NodeMap<Node>& replacements) {
  Transform([&](Expr expr) { return kiln::Substitute(expr, replacements); });
}

}  // namespace kiln
