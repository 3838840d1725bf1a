// A loop nest with its order taken out: what is computed at each point, and nothing of how.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/analysis/simplifier.h"
#include "core/ir/builder.h"

namespace kiln {

// Counts from 0. The extent is never negative.
struct Axis {
  Var var;
  Expr extent;
};
using Axes = std::vector<Axis>;

// Starts at `init`, and becomes `next` at each step of the reduce axes. All step together.
struct Accumulator {
  Var var;
  Expr init, next;
};

// Each spatial point has an element of its own. All values are computed before any is stored.
struct Output {
  Buffer buffer;
  Nodes indices;
  // Here an accumulator stands for its last value.
  Expr value;

  static Output To(Load element, Expr value) {
    return {element.buffer(), element.fields().indices, value};
  }
  Expr Element() const { return MakeLoad(buffer, indices); }
};

// An output's buffer is read, if at all, only at the element that the same point writes.
struct Stage {
  // Points may run in any order. Listed as the first output lays them out, outermost first.
  Axes spatial;
  // In their written order. An extent may depend on spatial axes.
  Axes reduce;
  std::vector<Accumulator> accumulators;
  std::vector<Output> outputs;

  // Elements that later code will want, to be asked for at each point. A template may ignore them.
  Nodes prefetches;
  // Of its first store, as written.
  uint32_t origin = 0;

  bool IsPointwise() const { return reduce.empty(); }
  // Whether some points have more steps than others.
  bool IsRagged() const;

  // Every expression but the extents, with the outputs' elements as loads, under one root.
  Node Expressions() const;
  // The distinct loads that computing it does.
  std::vector<Load> Loads() const;
  std::vector<Load> LoadsOf(Buffer buffer) const;
  bool Reads(Buffer buffer) const;
  bool Writes(Buffer buffer) const;
  bool Uses(Buffer buffer) const { return Writes(buffer) || Reads(buffer); }

  // Applies `transform` to every expression, extents and the outputs' elements included.
  void Transform(absl::FunctionRef<Expr(Expr)> transform);
  void Substitute(const NodeMap<Node>& replacements);
};

// The stage that `nest` computes, if its accesses prove that it is one. The buffers in `unwritten`
// hold nothing yet.
std::optional<Stage> ExtractStage(Stmt nest, Simplifier& simplifier, const NodeSet& unwritten);

enum class Preference : uint8_t { kNone, kInside, kOutside };
// The largest parts of a pointwise stage's values that can be computed ahead of the rest, and have
// a load that prefers to be inside such a part but none that prefers to be outside.
Nodes FindParts(const Stage& stage, absl::FunctionRef<Preference(Load)> preference);

// Groups expressions for analyses that take one root.
Node Bundle(Store& store, Nodes expressions);
// Whether a condition in it decides what is evaluated.
bool Branches(Expr expr);

bool MentionsAny(Node root, const Axes& axes);
bool HasAxis(const Axes& axes, Node var);
// Those that `root` mentions.
Axes AxesOf(Node root, Axes axes);
Axes Joined(Axes first, const Axes& second);
// A point's element of a new tensor, which has a dimension for each axis. The caller allocates it.
Load NewTensorOver(const Axes& axes, Store& store, std::string_view name, Type type);

}  // namespace kiln
