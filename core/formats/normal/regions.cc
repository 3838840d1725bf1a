#include "core/formats/normal/regions.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/formats/normal/bounds.h"
#include "core/ir/builder.h"
#include "core/ir/tile.h"
#include "core/ir/traversal.h"
#include "core/ir/verifier.h"

namespace kiln {
namespace {

// One for each dimension of a buffer.
using Box = std::vector<Bounds>;

// Each block repeats the regions of those inside it, so the work can far exceed the source.
class Budget {
 public:
  explicit Budget(const Store& store) : store_(store), first_node_(store.size()) {}

  bool Spend(size_t steps) {
    steps_ += steps;
    return !is_spent();
  }
  bool is_spent() const { return steps_ + (store_.size() - first_node_) > kMaxNodes; }

 private:
  const Store& store_;
  const uint32_t first_node_;
  size_t steps_ = 0;
};

class Footprint {
 public:
  void Add(Buffer buffer, const Box& box) {
    const auto [entry, is_new] = boxes_.try_emplace(buffer, box);
    if (is_new) buffers_.push_back(buffer);
    std::ranges::transform(entry->second, box, entry->second.begin(), Hull);
  }

  const Nodes& buffers() const { return buffers_; }
  bool Has(Node buffer) const { return boxes_.contains(buffer); }

  Region RegionOf(Buffer buffer) const {
    Nodes ranges;
    for (const Bounds bounds : boxes_.at(buffer)) {
      const Expr size = buffer.shape()[ranges.size()];
      const Range range = ToRange(bounds);
      ranges.push_back(range ? range
                             : Range::Make(size.store(), {.begin = Like(size, 0), .extent = size}));
    }
    return Region::Make(buffer.store(), {.buffer = buffer, .ranges = std::move(ranges)});
  }

 private:
  Nodes buffers_;
  NodeMap<Box> boxes_;
};

// What one block touches, in terms of the names that its header sees.
class Accesses {
 public:
  // `pointers` has the value of each Let of a pointer. No bound loads a buffer of `changing`.
  Accesses(Block block, const NodeMap<Expr>& pointers, Footprint changing, Budget& budget)
      : pointers_(pointers), changing_(std::move(changing)), budget_(budget) {
    Declare(block);
    VisitStatement(block.init());
    VisitStatement(block.body());
  }

  const Footprint& reads() const { return reads_; }
  const Footprint& writes() const { return writes_; }
  bool TrustsWhatItWrites() const {
    return std::ranges::any_of(writes_.buffers(), [&](Node b) { return trusted_.contains(b); });
  }

 private:
  // Where a buffer that is declared inside the block lies in one that is not, if it does.
  struct Alias {
    Buffer source;
    Box origin, whole;
  };

  Bounds Bound(Expr expr) {
    return BoundsOf(expr, [&](Expr leaf) {
      if (const Load load = leaf.As<Load>()) {
        if (aliases_.contains(load.buffer()) || changing_.Has(load.buffer())) return Bounds();
        trusted_.insert(load.buffer());
      }
      const auto found = inner_.find(leaf);
      return found == inner_.end() ? Bounds::Point(leaf) : found->second;
    });
  }

  Box BoxOf(std::span<const Node> places) {
    Box box;
    for (const Node place : places) {
      const Range range = place.As<Range>();
      box.push_back(range ? Span(Bound(range.begin()), Bound(range.extent())) : Bound(place));
    }
    return box;
  }

  // Gives null for a buffer that the outside cannot see.
  std::pair<Buffer, Box> Resolve(Buffer buffer, Box box) const {
    const auto found = aliases_.find(buffer);
    if (found == aliases_.end()) return {buffer, std::move(box)};
    const Alias& alias = found->second;
    if (!alias.source) return {};
    Box outer = alias.whole;
    const size_t dropped = outer.size() - box.size();
    for (size_t d = 0; d < box.size(); ++d) {
      if (const Bounds sum = Sum(alias.origin[dropped + d], box[d])) outer[dropped + d] = sum;
    }
    return {alias.source, std::move(outer)};
  }

  void Touch(Footprint& footprint, Buffer buffer, std::span<const Node> places) {
    if (!budget_.Spend(1 + places.size())) return;
    const auto [source, box] = Resolve(buffer, BoxOf(places));
    if (source) footprint.Add(source, box);
  }

  void Expose(Buffer buffer) {
    const Buffer source = Resolve(buffer, {}).first;
    if (!source) return;
    for (Footprint* footprint : {&reads_, &writes_}) {
      footprint->Add(source, Box(source.shape().size()));
    }
  }

  void VisitExpression(Node root) {
    // A list, since a chain of pointers is as long as its suite.
    for (Nodes pending = {root}; !pending.empty();) {
      const Node next = pending.back();
      pending.pop_back();
      Walk(next, [&](Node node) {
        if (node.Is<Buffer>() || node.Is<Function>() || !seen_.insert(node).second) return false;
        if (const Load load = node.As<Load>()) {
          Touch(reads_, load.buffer(), load.indices());
        } else if (const Region argument = node.As<Region>()) {
          Touch(reads_, argument.buffer(), argument.ranges());
          Touch(writes_, argument.buffer(), argument.ranges());
        } else if (node.Is<Address>() || node.Is<Storage>()) {
          Expose(node.children()[0]);
        } else if (const auto found = pointers_.find(node); found != pointers_.end()) {
          pending.push_back(found->second);
        }
        return budget_.Spend(1);
      });
    }
  }

  void VisitExpressions(std::span<const Node> nodes) {
    for (const Node node : nodes) {
      if (node.Is<AnyExpr>() || node.Is<Range>()) VisitExpression(node);
    }
  }

  void DeclareStorage(Buffer buffer) {
    VisitExpressions(buffer.children());
    aliases_[buffer] = {};
  }

  void DeclareMatch(Match match) {
    const Region region = match.source();
    VisitExpressions(region.ranges());
    Nodes begins;
    for (const Range range : region.ranges()) begins.push_back(range.begin());
    const auto [source, whole] = Resolve(region.buffer(), BoxOf(region.ranges()));
    Box origin = Resolve(region.buffer(), BoxOf(begins)).second;
    for (const Var symbol : match.symbols()) inner_[symbol] = {};
    VisitExpressions(match.buffer().children());
    aliases_[match.buffer()] = {source, std::move(origin), whole};
  }

  void Declare(Block block) {
    for (const Buffer buffer : block.allocations()) DeclareStorage(buffer);
    for (const Match match : block.matches()) DeclareMatch(match);
  }

  void Define(Var var, Bounds bounds) { inner_[var] = ConvertBounds(var.type().element(), bounds); }

  void VisitNestedBlock(Block block) {
    for (const BlockAxis axis : block.axes()) {
      VisitExpression(axis.value());
      Define(axis.var(), Bound(axis.value()));
    }
    Declare(block);
    for (const Region region : block.reads()) Touch(reads_, region.buffer(), region.ranges());
    for (const Region region : block.writes()) Touch(writes_, region.buffer(), region.ranges());
    // Regions that are empty may only have been left so.
    if (block.reads().empty() && block.writes().empty()) {
      VisitStatement(block.init());
      VisitStatement(block.body());
    }
  }

  void VisitTileCall(TileCall call) {
    const std::span<const Parameter> parameters = Info(call.op()).signature.parameters();
    const Expr accum = OperandOf(call, "accum");
    const bool accumulates = accum && ConstantInt(accum) != 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Region region = call.operands()[i].As<Region>();
      if (!region) {
        VisitExpression(call.operands()[i]);
        continue;
      }
      VisitExpressions(region.ranges());
      const bool is_written = parameters[i].takes == Takes::kWrittenTile;
      if (is_written) Touch(writes_, region.buffer(), region.ranges());
      if (is_written ? accumulates : call.op() != Op::kTileZero) {
        Touch(reads_, region.buffer(), region.ranges());
      }
    }
    for (const Node hint : call.hints()) VisitExpression(hint);
  }

  void VisitStatement(Stmt statement) {
    if (!statement || !budget_.Spend(1)) return;
    if (statement.Is<TileCall>()) return VisitTileCall(statement);
    if (const Assign assign = statement.As<Assign>()) {
      Touch(writes_, assign.buffer(), assign.indices());
      VisitExpression(assign.value());
    }
    VisitExpressions(statement.children());
    if (const Let let = statement.As<Let>()) {
      Define(let.var(), Bound(let.value()));
    } else if (const For loop = statement.As<For>()) {
      Define(loop.var(), Span(Bound(loop.begin()), Bound(loop.extent())));
    } else if (statement.Is<Allocate>() || statement.Is<View>()) {
      DeclareStorage(statement.children().back());
    } else if (statement.Is<Match>()) {
      DeclareMatch(statement);
    } else if (statement.Is<Block>()) {
      VisitNestedBlock(statement);
      return;
    }
    for (const Node child : statement.children()) {
      if (child.Is<AnyStmt>()) VisitStatement(child);
    }
  }

  const NodeMap<Expr>& pointers_;
  const Footprint changing_;
  Budget& budget_;
  Footprint reads_, writes_;
  NodeMap<Bounds> inner_;
  NodeMap<Alias> aliases_;
  NodeSet seen_;
  // The buffers that some bound loads.
  NodeSet trusted_;
};

void FillRegions(Block::Fields& fields, const Accesses& accesses) {
  const Footprint &reads = accesses.reads(), &writes = accesses.writes();
  if (fields.infer_reads) {
    fields.reads.clear();
    for (const Buffer buffer : reads.buffers()) {
      if (!fields.init || !writes.Has(buffer)) fields.reads.push_back(reads.RegionOf(buffer));
    }
  }
  if (fields.infer_writes) {
    fields.writes.clear();
    for (const Buffer buffer : writes.buffers()) fields.writes.push_back(writes.RegionOf(buffer));
  }
}

Block WithoutFlags(Block block, Block::Fields fields) {
  fields.infer_reads = fields.infer_writes = false;
  return block.With(fields);
}

Block InferBlock(Block block, const NodeMap<Expr>& pointers, Budget& budget) {
  Block::Fields fields = block.fields();
  const Accesses hopeful(block, pointers, {}, budget);
  if (hopeful.TrustsWhatItWrites()) {
    FillRegions(fields, Accesses(block, pointers, hopeful.writes(), budget));
  } else {
    FillRegions(fields, hopeful);
  }
  return WithoutFlags(block, std::move(fields));
}

Function InferFunction(Function function, Budget& budget) {
  Stmt body = function.body();
  if (const Block root = body.As<Block>(); root && root.axes().empty()) {
    body = WithoutFlags(root, root.fields());
  }
  NodeMap<Expr> pointers;
  const auto skip = [](Node node) { return node.Is<AnyStmt>() ? Node() : node; };
  return WithBody(function, Rewrite(body, skip, [&](Stmt statement) -> Node {
                    if (const Let let = statement.As<Let>(); let && let.var().type().is_pointer()) {
                      pointers[let.var()] = let.value();
                    }
                    const Block block = statement.As<Block>();
                    const bool infers = block && (block.infer_reads() || block.infer_writes());
                    return infers ? InferBlock(block, pointers, budget) : statement;
                  }));
}

}  // namespace

absl::StatusOr<Module> InferRegions(Module module) {
  Budget budget(module.store());
  const Module inferred = Rewrite(
      module, [](Node node) { return node.Contains(Kind::kBlock) ? Node() : node; },
      [&](Node node) { return node.Is<Function>() ? InferFunction(node, budget) : node; });
  if (!budget.is_spent() && inferred.tree_size() <= kMaxNodes) return inferred;
  return absl::ResourceExhaustedError(
      absl::StrCat("the source exceeds the limit of ", kMaxNodes,
                   " nodes, counting the regions that are inferred for its blocks"));
}

}  // namespace kiln
