#include <algorithm>

#include "core/ir/builder.h"
#include "core/ir/launch.h"
#include "core/ir/layout.h"
#include "core/tiles/cpu/crew.h"
#include "core/tiles/cpu/lowering.h"
#include "core/tiles/storage.h"

namespace kiln::tiles {
namespace {

// For each LayoutAxis: the threads in one step of it, and in all its steps.
struct ThreadAxis {
  int64_t step, span;
};
constexpr ThreadAxis kThreadAxes[] = {{0, 1},
                                      {1, kWarpThreads},
                                      {kWarpThreads, kMaxBlockThreads},
                                      {1, kMaxBlockThreads},
                                      {kWarpgroupThreads, kMaxBlockThreads},
                                      {kWarpThreads, kWarpgroupThreads},
                                      {1, kWarpgroupThreads}};
static_assert(std::size(kThreadAxes) == kAxisNames.size());

// How many threads hold one copy of it together.
int64_t HoldersOf(Buffer buffer) {
  if (!IsSpread(buffer)) return 1;
  int64_t holders = 1;
  for (const Term& term : FromNode(buffer.layout()).shard) {
    if (term.extent == 1) continue;
    holders = std::max(holders, kThreadAxes[static_cast<size_t>(term.axis)].span);
  }
  return holders;
}

std::string_view ScopeFor(Buffer owner, int64_t holders) {
  if (holders == 1) return owner.scope() == kDynamicSharedScope ? kSharedScope : owner.scope();
  if (holders == kWarpThreads) return kWarpScope;
  return holders == kWarpgroupThreads ? kWarpgroupScope : kBlockScope;
}

// With the threads' shares one after another in memory, `share` elements apart.
Layout Gathered(const Layout& layout, int64_t share) {
  Layout gathered = {.shard = layout.shard, .swizzle = layout.swizzle};
  const auto scale = [&](size_t axis) { return axis == 0 ? 1 : kThreadAxes[axis].step * share; };
  for (Term& term : gathered.shard) {
    term = {term.extent, term.stride * scale(static_cast<size_t>(term.axis))};
  }
  for (size_t axis = 0; axis < kAxisNames.size(); ++axis) {
    gathered.offset[LayoutAxis::kMemory] += layout.offset.on[axis] * scale(axis);
  }
  return gathered;
}

bool HasPlaceForEachElement(Layout layout) {
  std::ranges::sort(layout.shard, {}, &Term::stride);
  Point reach;
  for (const Term& term : layout.shard) {
    if (term.extent > 1 && term.stride <= reach[term.axis]) return false;
    reach[term.axis] += term.stride * (term.extent - 1);
  }
  return true;
}

// The same element of a buffer that has as many, in row-major order.
Nodes ReshapedIndices(std::span<const Node> indices, Buffer from, Buffer to) {
  if (std::ranges::equal(from.shape(), to.shape())) return {indices.begin(), indices.end()};
  Expr place = MakeInt(from.store(), 0);
  for (size_t d = 0; d < indices.size(); ++d) {
    place = place * *ConstantInt(from.shape()[d]) + Convert(kIndexType, indices[d]);
  }
  Nodes reshaped(to.shape().size());
  for (size_t d = reshaped.size(); d-- > 0;) {
    reshaped[d] = d == 0 ? place : FloorMod(place, *ConstantInt(to.shape()[d]));
    place = FloorDiv(place, *ConstantInt(to.shape()[d]));
  }
  return reshaped;
}

class Separator {
 public:
  explicit Separator(Function function)
      : store_(function.store()), simplifier_(function), storage_(function, simplifier_) {
    NodeSet seen;
    Walk(function.body(), [&](Node node) {
      if (node.Is<Load>() || node.Is<Assign>()) {
        const Buffer name = node.children()[0];
        if (seen.insert(name).second) names_[storage_.StartOf(name).owner].push_back(name);
      } else if (node.Is<Address>() || node.Is<Storage>()) {
        escaped_.insert(storage_.StartOf(node.children()[0]).owner);
      }
      // A pointer is harmless where it only leads to a view, at a known place.
      return !node.Is<View>() || !storage_.StartOf(View(node).buffer()).bytes;
    });
  }

  Stmt Run(Stmt body) {
    for (const Allocate allocate : Collect<Allocate>(body)) Plan(allocate);
    return Rewrite(Substitute(body, gathered_), [&](Node node) -> Node {
      if (node.Is<Seq>()) return MakeSeq(store_, node.children());
      if (!node.Is<Load>() && !node.Is<Assign>() && !node.Is<Allocate>()) return node;
      const Buffer name = node.children()[0];
      if (node.Is<Allocate>()) {
        return declarations_.contains(name) ? MakeSeq(store_, declarations_.at(name)) : node;
      }
      if (!homes_.contains(name)) return node;
      const Buffer home = homes_.at(name);
      const Nodes indices = ReshapedIndices(node.ChildrenOf(1), name, home);
      return node.Is<Load>() ? MakeLoad(home, indices)
                             : MakeAssign(home, indices, Assign(node).value(), node.origin());
    });
  }

 private:
  // The bytes of its owner that a name reaches.
  struct Extent {
    int64_t begin = 0, end = INT64_MAX;
    Buffer name;
  };

  Extent ExtentOf(Buffer name) {
    const Expr start = storage_.StartOf(name).bytes;
    const std::optional<int64_t> size = ConstantBytes(name);
    const std::optional<int64_t> first =
        start ? simplifier_.Index(start).AsConstant() : std::nullopt;
    if (!first || !size || *size == 0 || *first < 0 || *first > INT32_MAX) return {.name = name};
    const int64_t skipped = name.offset() ? *ConstantInt(name.offset()) * Bytes(name.type()) : 0;
    return {*first + skipped, *first + *size, name};
  }

  // Whether they are one tile, and differ only in their shapes.
  static bool AreOneTile(std::span<const Extent> group) {
    return std::ranges::all_of(group, [&](const Extent& extent) {
      if (extent.end == INT64_MAX || group[0].end == INT64_MAX) return false;
      const Layout layout = *LayoutOf(extent.name);
      return extent.begin == group[0].begin && extent.name.type() == group[0].name.type() &&
             Canonical(layout) == Canonical(*LayoutOf(group[0].name)) &&
             HasPlaceForEachElement(layout);
    });
  }

  void Plan(Allocate allocate) {
    const Buffer owner = allocate.buffer();
    std::vector<Extent> extents;
    for (const Buffer name : names_[owner]) extents.push_back(ExtentOf(name));
    std::ranges::stable_sort(extents, {}, &Extent::begin);
    Nodes declarations;
    std::vector<Buffer> staying;
    for (auto first = extents.begin(), last = first; first != extents.end(); first = last) {
      for (int64_t end = first->end; last != extents.end() && last->begin < end; ++last) {
        end = std::max(end, last->end);
      }
      if (escaped_.contains(owner) || !AreOneTile({first, last})) {
        for (auto i = first; i != last; ++i) staying.push_back(i->name);
        continue;
      }
      const Buffer name = first->name;
      const Buffer home = name.With({.name = name.name(),
                                     .shape = name.fields().shape,
                                     .scope = ScopeFor(owner, HoldersOf(name)),
                                     .type = name.type()});
      for (auto i = first; i != last; ++i) homes_[i->name] = home;
      declarations.push_back(MakeAllocate(home));
    }
    const Buffer kept = Keep(owner, staying, declarations);
    declarations_[kept] = std::move(declarations);
  }

  // Declares the storage for the names that stay in it, and gives the owner's new self.
  Buffer Keep(Buffer owner, const std::vector<Buffer>& staying, Nodes& declarations) {
    int64_t holders = 1, bytes = 1;
    const int64_t share = (ConstantBytes(owner).value_or(0) + kWidestElement) / kWidestElement;
    for (const Buffer name : staying) {
      if (!IsSpread(name)) continue;
      const Layout layout =
          Gathered(FromNode(name.layout()), share * kWidestElement / Bytes(name.type()));
      holders = std::max(holders, HoldersOf(name));
      bytes = std::max(bytes, (share * kWidestElement) + Span(layout) * Bytes(name.type()));
      Buffer::Fields fields = name.fields();
      fields.layout = ToNode(store_, layout);
      gathered_[name] = name.With(fields);
    }
    const Buffer kept = gathered_.contains(owner) ? gathered_.at(owner) : Node(owner);
    if (holders == 1) {
      declarations.push_back(MakeAllocate(kept));
      return kept;
    }
    const Buffer whole = MakeBuffer(store_, owner.name(), Type::kUInt8, {MakeInt(store_, bytes)},
                                    ScopeFor(owner, holders));
    declarations.push_back(MakeAllocate(whole));
    declarations.push_back(View::Make(store_, {MakeStorage(whole), kept}));
    return kept;
  }

  static constexpr int64_t kWidestElement = 8;

  Store& store_;
  Simplifier simplifier_;
  const StorageMap storage_;
  // For each owner, the names that loads and stores use.
  NodeMap<std::vector<Buffer>> names_;
  // The owners that a pointer may reach in some other way.
  NodeSet escaped_;
  // What stands for each name that has moved, for each spread one that has not, and for each
  // owner's Allocate.
  NodeMap<Buffer> homes_;
  NodeMap<Node> gathered_;
  NodeMap<Nodes> declarations_;
};

}  // namespace

Function SeparateStorage(Function function) {
  return WithBody(function, Separator(function).Run(function.body()));
}

}  // namespace kiln::tiles
