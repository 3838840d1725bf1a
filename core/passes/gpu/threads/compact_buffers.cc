// A schedule leaves its caches with the shape of the whole tensor. Each index loses the terms that
// stay fixed while the cache is in use, or the place where its fetch starts, and the buffer keeps
// only the range of the rest.
#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <ranges>

#include "core/gpu_code.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/instructions.h"
#include "core/passes/gpu/nests.h"
#include "core/passes/gpu/threads/steps.h"

namespace kiln {
namespace {

// Rows that are a multiple of this apart put a column in few of shared memory's banks.
constexpr int64_t kConflictingBytes = 32;

// No block has room for a window that reaches further.
constexpr int64_t kMaxReach = int64_t{1} << 18;

struct Access {
  Node node;
  // For and While, outermost first.
  Nodes loops;
  Nodes conditions;
};

struct Uses {
  // In the order in which they run.
  std::vector<Access> accesses;
  // The loops around its Allocate.
  size_t depth = 0;
  bool has_pointer = false;
  // The first element of each row of 16 bytes that ldmatrix reads.
  std::vector<Load> matrix_rows;
};

// index = base + step * new index
struct Window {
  Expr base, extent;
  int64_t step = 1;
};

// What a window is measured from: the terms that all indices share, or the first element stored.
// Only the second sees that `(block * 256 + i) // 3` is near `block * 256 // 3`.
enum class Base : uint8_t { kSharedTerms, kFirstElement };

class Compactor {
 public:
  Compactor(Simplifier& simplifier, const LaunchAxes& axes, const PassOptions& options)
      : store_(simplifier.store()), simplifier_(simplifier), axes_(axes), options_(options) {}

  Stmt Run(Stmt body) {
    body = Without(body, [&](Stmt statement) {
      const Call hint = AsEvaluated(statement, Op::kAlignRows);
      if (hint) alignments_[Load(hint.args()[0]).buffer()].push_back(hint);
      return static_cast<bool>(hint);
    });
    inner_ = BoundIn(body);
    Survey(body);
    for (const Allocate allocate : Collect<Allocate>(body)) Plan(allocate.buffer());
    return Rewrite(
        body, [](Node node) { return node.Is<Buffer>() ? node : Node(); },
        [&](Node node) -> Node {
          if (node.children().empty() || !plans_.contains(node.children()[0])) return node;
          const Compacted& plan = plans_.at(node.children()[0]);
          if (!IsAccess(node)) {
            return MapChildren(
                node, [&](Node c) -> Node { return c.Is<Buffer>() ? Node(plan.buffer) : c; });
          }
          Nodes indices = plan.leading;
          for (size_t d = 0; d < plan.windows.size(); ++d) {
            const auto& [base, extent, step] = plan.windows[d];
            indices.push_back(
                simplifier_.SimplifyIndex(FloorDiv(node.ChildrenOf(1)[d] - base, step)));
          }
          return Redirected(node, plan.buffer, indices);
        });
  }

 private:
  struct Compacted {
    Buffer buffer;
    Nodes leading;
    std::vector<Window> windows;
  };

  void Survey(Stmt statement) {
    if (const Allocate allocate = statement.As<Allocate>()) {
      uses_[allocate.buffer()].depth = place_.loops.size();
      return;
    }
    if (const Call load = AsEvaluated(statement, Op::kLoadRows)) {
      const auto uses = uses_.find(Load(load.args()[1]).buffer());
      if (uses != uses_.end()) uses->second.matrix_rows.push_back(load.args()[1]);
    }
    const auto note = [&](Node node) {
      const auto uses = node.children().empty() ? uses_.end() : uses_.find(node.children()[0]);
      if (uses == uses_.end()) return;
      if (IsAccess(node)) {
        uses->second.accesses.push_back({node, place_.loops, place_.conditions});
      } else {
        uses->second.has_pointer = true;
      }
    };
    const Access outer = place_;
    if (statement.Is<For>() || statement.Is<While>()) place_.loops.push_back(statement);
    for (const Node child : statement.children()) {
      if (child.Is<AnyExpr>()) WalkBottomUp(child, note);
      if (!child.Is<AnyStmt>()) continue;
      if (const If branch = statement.As<If>()) {
        place_.conditions = outer.conditions;
        const Expr holds = child == branch.then_body() ? branch.condition()
                                                       : Apply(Op::kNot, {branch.condition()});
        for (const Expr part : Conjuncts(holds)) place_.conditions.push_back(part);
      }
      Survey(child);
    }
    place_ = outer;
    note(statement);
  }

  void Plan(Buffer buffer) {
    const Uses& uses = uses_.at(buffer);
    Buffer::Fields fields = buffer.fields();
    if (fields.scope != kLocalScope) fields.scope = kSharedScope;
    Compacted& plan = plans_[buffer];
    // A row may owe its alignment to the shape as it was declared.
    const bool keeps_shape = std::ranges::any_of(uses.matrix_rows, [&](Load first) {
      return !IsWholeVectors(simplifier_, first.indices().back(), first.type());
    });
    if (uses.has_pointer || uses.accesses.empty() || keeps_shape) {
      for (const Expr extent : fields.shape) plan.windows.push_back({MakeInt(store_, 0), extent});
      if (keeps_shape) fields.shape[0] = InWholeVectors(fields.shape[0], fields.type);
      plan.buffer = buffer.With(fields);
      return;
    }
    if (buffer.scope() == kLocalScope && ReadsFromAnotherThread(uses)) {
      options_.refusals->push_back(
          {uses.accesses[0].node.origin(),
           "a thread reads an element of this local buffer that it never stores; "
           "threads exchange values through scope=\"shared\""});
    }
    // The threads that share it: none of a local, and those along x of a warp's.
    NodeSet varying = inner_;
    fields.shape.clear();
    for (size_t tag = axes_.size(); tag-- > kFirstThreadAxis;) {
      const auto& [id, extent] = axes_[tag];
      if (!id || buffer.scope() == kLocalScope) continue;
      if (buffer.scope() != kWarpScope || tag == kFirstThreadAxis) {
        varying.insert(id);
      } else {
        plan.leading.push_back(id);
        fields.shape.push_back(extent);
      }
    }
    plan.windows = FindWindows(buffer, varying, Base::kSharedTerms);
    std::vector<Window> others = FindWindows(buffer, varying, Base::kFirstElement);
    if (IsSmaller(others, plan.windows)) plan.windows = std::move(others);
    if (!uses.matrix_rows.empty()) KeepRowsAligned(buffer, plan.windows.back());
    for (const Window& window : plan.windows) fields.shape.push_back(window.extent);
    fields.strides.clear();
    fields.offset = {};
    if (fields.scope == kSharedScope && fields.shape.size() > 1 && !PadAsAsked(buffer, fields) &&
        uses.matrix_rows.empty()) {
      PadRows(uses, fields);
    }
    plan.buffer = buffer.With(fields);
  }

  // Whether the first thread surely does, where stores go by a thread's id.
  bool ReadsFromAnotherThread(const Uses& uses) {
    NodeMap<Node> first;
    NodeSet threads;
    for (size_t tag = 0; tag < axes_.size(); ++tag) {
      if (!axes_[tag].id) continue;
      first[axes_[tag].id] = MakeInt(store_, 0);
      if (tag >= kFirstThreadAxis) threads.insert(axes_[tag].id);
    }
    const auto holds = [&](Expr condition) {
      return simplifier_.Simplify(Substitute(condition, first)) == MakeBool(store_, true);
    };
    const auto misses = [&](const Access& store, const Access& load) {
      for (size_t d = 0; d < load.node.ChildrenOf(1).size(); ++d) {
        const Expr to = IndexOf(store, d), from = IndexOf(load, d);
        if (to == from || !MentionsOneOf(to, threads)) continue;
        const Interval a = simplifier_.Bounds(Substitute(to, first));
        const Interval b = simplifier_.Bounds(Substitute(from, first));
        if (a.high < b.low || b.high < a.low) return true;
      }
      return false;
    };
    return uses.accesses[0].node.Is<Assign>() &&
           std::ranges::any_of(uses.accesses, [&](const Access& load) {
             const auto is_apart = [&](const Access& other) {
               return other.node.Is<Load>() || misses(other, load);
             };
             return load.node.Is<Load>() && std::ranges::all_of(uses.accesses, is_apart) &&
                    std::ranges::all_of(load.conditions, holds);
           });
  }

  static Expr IndexOf(const Access& access, size_t d) {
    return WithoutChecks(access.node.ChildrenOf(1)[d]);
  }

  // A size that is constant counts as smaller than one that is not.
  bool IsSmaller(const std::vector<Window>& a, const std::vector<Window>& b) {
    const auto most = [&](const std::vector<Window>& windows) {
      Interval size = Interval::Of(1);
      for (const Window& window : windows) size = size * simplifier_.Bounds(window.extent);
      return size.high;
    };
    return most(a) < most(b);
  }

  std::vector<Window> FindWindows(Buffer buffer, const NodeSet& varying, Base from) {
    const Uses& uses = uses_.at(buffer);
    for (size_t depth = RenewingDepth(uses);; --depth) {
      NodeSet free = varying;
      for (const For loop : std::span(uses.accesses[0].loops).first(depth)) {
        if (!IsVirtualThread(loop) || buffer.scope() == kLocalScope) free.erase(loop.var());
      }
      bool is_covered = true;
      std::vector<Window> windows;
      for (size_t d = 0; d < buffer.shape().size(); ++d) {
        windows.push_back(FindWindow(buffer, d, free, from, is_covered));
      }
      if (is_covered || depth <= uses.depth) return windows;
    }
  }

  // How many of the loops around all accesses may see the buffer filled anew at each step. It is
  // not, by a store that runs only at some steps, as an `init` does.
  static size_t RenewingDepth(const Uses& uses) {
    const Access& first = uses.accesses[0];
    size_t depth = std::ranges::find_if(first.loops, &Node::Is<While>) - first.loops.begin();
    for (const Access& access : uses.accesses) {
      const size_t common =
          std::ranges::mismatch(first.loops, access.loops).in1 - first.loops.begin();
      depth = std::min(depth, common);
    }
    if (!first.node.Is<Assign>()) return std::min(depth, uses.depth);
    for (const Expr condition : first.conditions) {
      const bool is_bound = (AsCall(condition, Op::kLt) || AsCall(condition, Op::kLe)) &&
                            Collect<Var>(condition).size() > 1;
      for (size_t i = uses.depth; i < depth; ++i) {
        if (condition.has_load() || (!is_bound && Mentions(condition, For(first.loops[i]).var()))) {
          depth = i;
        }
      }
    }
    return depth;
  }

  static Polynomial SharedTerms(const std::vector<Polynomial>& indices, const NodeSet& varying) {
    Polynomial base;
    for (const Polynomial::Term& term : indices[0].terms()) {
      const auto varies = [&](Expr atom) {
        return atom.has_load() || MentionsOneOf(atom, varying);
      };
      const auto has = [&](const Polynomial& index) {
        return std::ranges::count(index.terms(), term);
      };
      if (!term.factors.empty() && std::ranges::none_of(term.factors, varies) &&
          std::ranges::all_of(indices, has)) {
        base = base + Polynomial(term);
      }
    }
    return base;
  }

  Polynomial FirstElement(Expr index, const NodeSet& varying) {
    const auto at_start = [&](Node node) -> Node {
      return node.Is<Load>() || varying.contains(node) ? Like(node, 0) : Node();
    };
    return simplifier_.Index(Rewrite(index, at_start, [](Node node) { return node; }));
  }

  // Intervals miss that two terms move together, which a proof may see.
  Interval ProvedBounds(Expr index) {
    Interval bounds = simplifier_.Bounds(index);
    const auto most = [&](Expr value, int64_t known) {
      const auto fails = [&](int64_t limit) {
        return !simplifier_.ProveAtMost(value, MakeInt(store_, limit));
      };
      const int64_t end = std::min(known, kMaxReach);
      if (end <= 0 || fails(end - 1)) return known;
      return *std::ranges::partition_point(std::views::iota(int64_t{0}, end), fails);
    };
    bounds = {-most(index * -1, -bounds.low), most(index, bounds.high)};
    bounds.symbolic = bounds.low < -kMaxReach || bounds.high > kMaxReach;
    return bounds;
  }

  // Clears `is_covered` unless the stores before the first load reach all of the window.
  Window FindWindow(Buffer buffer, size_t d, const NodeSet& varying, Base from, bool& is_covered) {
    const std::vector<Access>& accesses = uses_.at(buffer).accesses;
    std::vector<Polynomial> indices;
    for (const Access& access : accesses) indices.push_back(simplifier_.Index(IndexOf(access, d)));
    Polynomial base = SharedTerms(indices, varying);
    bool needs_proof = false;
    if (from == Base::kFirstElement) {
      const Polynomial start = FirstElement(indices[0].ToExpr(store_), varying);
      needs_proof = !(start - base).AsConstant();
      if (needs_proof) base = start;
    }
    Interval used = {Interval::kInfinity, -Interval::kInfinity}, filled = used;
    const auto widen = [](Interval& hull, const Interval& more) {
      hull = {std::min(hull.low, more.low), std::max(hull.high, more.high)};
    };
    int64_t step = 0;
    bool is_filling = true;
    for (size_t i = 0; i < accesses.size(); ++i) {
      const Polynomial rest = indices[i] - base;
      for (const Polynomial::Term& term : rest.terms()) step = std::gcd(step, term.coefficient);
      const Expr offset = rest.ToExpr(store_);
      const Interval bounds = needs_proof ? ProvedBounds(offset) : simplifier_.Bounds(offset);
      if (bounds.symbolic || !bounds.IsFinite()) return {MakeInt(store_, 0), buffer.shape()[d]};
      is_filling &= accesses[i].node.Is<Assign>();
      if (is_filling) widen(filled, bounds);
      widen(used, Clipped(simplifier_, bounds, rest, accesses[i].conditions));
    }
    step = std::max<int64_t>(step, 1);
    const int64_t extent = std::max<int64_t>((used.high - used.low) / step + 1, 1);
    if (extent >= ConstantInt(buffer.shape()[d]).value_or(INT64_MAX)) {
      return {MakeInt(store_, 0), buffer.shape()[d]};
    }
    is_covered &= filled.low <= used.low && used.high <= filled.high &&
                  !InheritsTrailingEnd(uses_.at(buffer), d, base, used);
    return {(base + used.low).ToExpr(store_), MakeInt(store_, extent), step};
  }

  // A window that slides by less than its length may rely on what the step before left in it.
  bool InheritsTrailingEnd(const Uses& uses, size_t d, const Polynomial& base, Interval used) {
    const std::span stores(
        uses.accesses.begin(),
        std::ranges::find_if(uses.accesses, [](const Access& a) { return a.node.Is<Load>(); }));
    return std::ranges::any_of(
        std::span(uses.accesses[0].loops).subspan(uses.depth), [&](Stmt loop) {
          if (!loop.Is<For>()) return false;
          const int64_t slide = base.Slope(For(loop).var()).value_or(0).AsConstant().value_or(0);
          if (slide == 0 || std::abs(slide) > used.high - used.low) return false;
          return std::ranges::none_of(stores, [&](const Access& store) {
            const Polynomial index = simplifier_.Index(IndexOf(store, d)), place = index - base;
            return MayReachZero(store, index, slide > 0 ? place - used.low : used.high - place,
                                For(loop).var());
          });
        });
  }

  // False if the store cannot run where `distance` is least, in the second step of `counter`.
  bool MayReachZero(const Access& store, const Polynomial& index, const Polynomial& distance,
                    Var counter) {
    const Expr value = distance.ToExpr(store_);
    // Below zero, its loops overshoot the window, and a condition rightly fails at their end.
    if (const int64_t least = simplifier_.Bounds(value).low; least != 0) return least < 0;
    NodeMap<Node> corner = {{counter, MakeInt(store_, 1)}};
    for (const Var var : Collect<Var>(value)) {
      const int64_t slope = distance.Slope(var).value_or(0).AsConstant().value_or(0);
      const Interval range = simplifier_.Bounds(var);
      if (slope != 0)
        corner.emplace(var, MakeInt(store_, slope > 0 ? range.low : range.high, var.type()));
    }
    // A bound on the element itself, as at a padded edge, left it out of the step before too.
    const auto bounds_element = [&](Expr condition) {
      constexpr Op kOrders[] = {Op::kLt, Op::kLe, Op::kGt, Op::kGe};
      const Call order = condition.As<Call>();
      if (!order || std::ranges::count(kOrders, order.op()) == 0) return false;
      const auto gap = simplifier_.Difference(order.args()[0], order.args()[1]);
      return gap && ((*gap - index).AsConstant() || (*gap + index).AsConstant());
    };
    Nodes conditions = store.conditions;
    std::erase_if(conditions, bounds_element);
    for (const Stmt loop : store.loops) {
      if (loop.Is<For>()) conditions.push_back(Lt(For(loop).var(), For(loop).extent()));
    }
    return std::ranges::none_of(conditions, [&](Expr condition) {
      return ConstantInt(simplifier_.Simplify(Substitute(condition, corner))) == 0;
    });
  }

  Expr InWholeVectors(Expr count, Type type) {
    const int64_t vector = kMaxAccessBytes / Bytes(type);
    return simplifier_.SimplifyIndex(CeilDiv(Convert(kIndexType, count), vector) * vector);
  }

  void KeepRowsAligned(Buffer buffer, Window& window) {
    const Expr skew = FloorMod(window.base, kMaxAccessBytes / Bytes(buffer.type()));
    const Expr base = simplifier_.SimplifyIndex(window.base - skew);
    window = IsWholeVectors(simplifier_, base, buffer.type()) &&
                     ConstantInt(simplifier_.SimplifyIndex(skew))
                 ? Window{base, Convert(kIndexType, window.extent) + skew}
                 : Window{MakeInt(store_, 0), buffer.shape().back()};
    window.extent = InWholeVectors(window.extent, buffer.type());
  }

  // Follows the first align_rows that leaves the rows of ldmatrix aligned.
  bool PadAsAsked(Buffer buffer, Buffer::Fields& fields) {
    const std::optional<int64_t> columns = ConstantInt(fields.shape.back());
    if (!columns) return false;
    for (const Call hint : alignments_[buffer]) {
      const int64_t factor = *ConstantInt(hint.args()[1]), offset = *ConstantInt(hint.args()[2]);
      const Expr padded =
          MakeInt(store_, *columns + (offset + factor - *columns % factor) % factor);
      if (uses_.at(buffer).matrix_rows.empty() ||
          IsWholeVectors(simplifier_, padded, fields.type)) {
        fields.shape.back() = padded;
        return true;
      }
    }
    return false;
  }

  // Where neighbouring threads go down a column, rows get one more vector, or one more bank.
  void PadRows(const Uses& uses, Buffer::Fields& fields) {
    const std::optional<int64_t> columns = ConstantInt(fields.shape.back());
    const Var lane = axes_[kFirstThreadAxis].id;
    if (!columns || !lane || *columns * Bytes(fields.type) % kConflictingBytes != 0) return;
    bool goes_down = false;
    int64_t padding = std::max<int64_t>(kBankBytes / Bytes(fields.type), 1);
    for (const Access& access : uses.accesses) {
      const std::span<const Node> indices = access.node.ChildrenOf(1);
      if (indices.empty()) return;
      goes_down |= !Mentions(indices.back(), lane) &&
                   std::ranges::any_of(indices, [&](Expr index) { return Mentions(index, lane); });
      const For innermost = access.loops.empty() ? For() : access.loops.back().As<For>();
      if (innermost && innermost.loop_kind() == LoopKind::kVectorized) {
        padding = std::clamp(ConstantInt(innermost.extent()).value_or(1), padding,
                             std::max(padding, kMaxAccessBytes / Bytes(fields.type)));
      }
    }
    if (goes_down) fields.shape.back() = MakeInt(store_, *columns + padding);
  }

  Store& store_;
  Simplifier& simplifier_;
  const LaunchAxes& axes_;
  const PassOptions& options_;
  NodeSet inner_;
  Access place_;
  NodeMap<Uses> uses_;
  NodeMap<Nodes> alignments_;
  NodeMap<Compacted> plans_;
};

}  // namespace

Stmt CompactBuffers(Simplifier& simplifier, const LaunchAxes& axes, Stmt body,
                    const PassOptions& options) {
  return Compactor(simplifier, axes, options).Run(body);
}

}  // namespace kiln
