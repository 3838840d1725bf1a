// Gives each lane a local for its share of each fragment, and says the operators on fragments in
// terms of those. A `warp` buffer is treated likewise if no lane uses another's elements.
#include <algorithm>

#include "core/gpu_code.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/fragments/warp_code.h"
#include "core/passes/gpu/instructions.h"
#include "core/passes/gpu/nests.h"

namespace kiln {
namespace {

bool IsWmma(Op op) {
  return op == Op::kFillFragment || op == Op::kLoadMatrix || op == Op::kStoreMatrix ||
         op == Op::kMmaSync;
}

bool IsOverLanes(Node node) { return IsThreadBound(node) && For(node).thread() == kLaneTag; }

class Lowerer {
 public:
  Lowerer(Function function, const PassOptions& options, NodeSet evicted)
      : store_(function.store()),
        simplifier_(function),
        fragments_{.simplifier = WithRanges(simplifier_, function.body()),
                   .places = Places(simplifier_, function.body()),
                   .gpu = options.gpu,
                   .evicted = std::move(evicted)} {}

  Stmt Run(Stmt body) {
    FindHomes(body);
    return fragments_.refusal ? body : Lower(body);
  }

  const Fragments& fragments() const { return fragments_; }

 private:
  static Simplifier& WithRanges(Simplifier& simplifier, Stmt body) {
    SetRanges(simplifier, body);
    return simplifier;
  }

  Buffer RootOf(Expr pointer) {
    const std::optional<Place> place = fragments_.places.Of(pointer);
    return place ? fragments_.places.RootOf(place->buffer) : Buffer();
  }

  // The operators say what shape a fragment has, and which way round it is.
  void NoteLayout(Call call, NodeMap<FragmentLayout>& layouts) {
    const std::span<const Node> args = call.args();
    const Buffer root = RootOf(args[0]);
    const std::optional<MatrixRole> role = root ? FragmentRole(root.scope()) : std::nullopt;
    if (!role) return;
    FragmentLayout layout = FragmentLayout::Of(*role, root.type());
    layout.shape = {*ConstantInt(args[1]), *ConstantInt(args[2]), *ConstantInt(args[3])};
    FragmentLayout& known = layouts.try_emplace(root, layout).first->second;
    if (known.shape != layout.shape)
      fragments_.Refuse("the fragments of one buffer must have the same m, n and k");
    if (*role != MatrixRole::kSum && call.op() == Op::kLoadMatrix) {
      known.has_lines_down = layout.has_lines_down != (Word(args[7]).text() == "col_major");
    }
  }

  void FindHomes(Stmt body) {
    NodeMap<FragmentLayout> layouts;
    NodeSet operands;
    for (const Evaluate statement : Collect<Evaluate>(body)) {
      if (!IsWarpOperator(statement.value())) continue;
      const Call call = statement.value();
      fragments_.origin = statement.origin();
      if (IsWmma(call.op()) && call.op() != Op::kMmaSync) NoteLayout(call, layouts);
      for (const Expr operand : call.args()) {
        if (operand.type().is_pointer()) operands.insert(RootOf(operand));
      }
    }
    for (const Allocate allocate : Collect<Allocate>(body)) {
      const Buffer buffer = allocate.buffer();
      fragments_.origin = allocate.origin() != 0 ? allocate.origin() : buffer.origin();
      if (const std::optional<MatrixRole> role = FragmentRole(buffer.scope())) {
        AddFragment(
            buffer,
            layouts.try_emplace(buffer, FragmentLayout::Of(*role, buffer.type())).first->second);
      } else if (buffer.scope() == kWarpScope && operands.contains(buffer) &&
                 buffer.type() != Type::kBool && !fragments_.evicted.contains(buffer) &&
                 Registers::HasLaneDimension(buffer)) {
        fragments_.homes.emplace(buffer, Fragments::Home{Registers(simplifier_, buffer)});
      }
    }
  }

  void AddFragment(Buffer buffer, const FragmentLayout& layout) {
    const auto [lines, length] = layout.extents();
    const int bytes = Bytes(buffer.type());
    if (buffer.type() == Type::kBool || bytes > kRegisterBytes ||
        layout.run * bytes < kRegisterBytes || length % layout.line_length() != 0 ||
        buffer.shape().empty()) {
      return fragments_.Refuse("tensor cores have no such '", buffer.scope(), "' of ",
                               Name(buffer.type()));
    }
    Buffer matrix = buffer;
    if (buffer.shape().size() == 1) {
      const auto [rows, columns] = layout.Oriented(lines, length);
      const Expr tiles = CeilDiv(Convert(kIndexType, buffer.shape()[0]), rows * columns);
      matrix =
          buffer.With({.name = buffer.name(),
                       .shape = {simplifier_.SimplifyIndex(tiles * rows), MakeInt(store_, columns)},
                       .scope = buffer.scope(),
                       .type = buffer.type()});
    }
    const Fragments::Home home = {Registers(simplifier_, matrix, layout), layout, matrix};
    for (const Buffer name : {buffer, matrix}) fragments_.homes.emplace(name, home);
  }

  Stmt Lower(Stmt statement) {
    if (statement.origin() != 0) fragments_.origin = statement.origin();
    if (!nest_ && IsKernel(statement)) return LowerNest(statement);
    if (const Match match = statement.As<Match>();
        match && fragments_.places.RootOf(match.buffer()).scope() != kGlobalScope) {
      cache_sizes_.insert(match.symbols().begin(), match.symbols().end());
    }
    if (ChecksThatCacheSizeFits(statement)) return MakeSeq(store_, {});
    if (statement.Is<Allocate>() || statement.Is<View>() || statement.Is<Match>()) {
      if (const Fragments::Home* home = fragments_.HomeOf(statement.children().back())) {
        if (statement.Is<Match>()) return fragments_.places.Definitions(statement);
        if (statement.Is<Allocate>() && nest_) return MakeAllocate(home->registers.local());
        if (statement.Is<Allocate>()) outside_.push_back(home->registers.local());
        return MakeSeq(store_, {});
      }
    }
    if (statement.Is<Evaluate>() && IsWarpOperator(Evaluate(statement).value())) {
      return LowerOperator(Evaluate(statement).value());
    }
    if (const Call copy = AsEvaluated(statement, Op::kLegacyCopy)) return Expand(copy);
    if (const Assign assign = statement.As<Assign>();
        assign && fragments_.HomeOf(assign.buffer())) {
      return LowerStore(assign);
    }
    const For outer = std::exchange(lanes_, IsOverLanes(statement) ? For(statement) : lanes_);
    const Stmt lowered = MapChildren(statement, [&](Node child) {
      return child.Is<AnyStmt>() ? Lower(child) : LowerValue(child);
    });
    lanes_ = outer;
    return lowered.Is<Seq>() ? MakeSeq(store_, lowered.children()) : lowered;
  }

  // TVM's intrinsics have int32 offsets, which need not hold one in a cache that has yet to shrink.
  bool ChecksThatCacheSizeFits(Stmt statement) const {
    const Call equal =
        statement.Is<Assert>() ? AsCall(Assert(statement).condition(), Op::kEq) : Call();
    return equal && cache_sizes_.contains(equal.args()[1]) &&
           equal.args()[0] == Convert(kIndexType, Convert(Type::kInt32, equal.args()[1]));
  }

  // Registers are allocated in the launch that uses them, wherever their buffer was.
  Stmt LowerNest(Stmt nest) {
    nest_ = nest;
    const Stmt lowered = Lower(nest);
    nest_ = {};
    Nodes statements;
    for (const Buffer local : outside_) {
      if (Mentions(lowered, local)) statements.push_back(MakeAllocate(local));
    }
    const auto with_storage = [&](auto& self, Stmt statement) -> Stmt {
      if (IsKernel(statement)) {
        return MapStatements(statement, [&](Stmt inner) { return self(self, inner); });
      }
      statements.push_back(statement);
      return MakeSeq(store_, statements);
    };
    return statements.empty() ? lowered : with_storage(with_storage, lowered);
  }

  Stmt LowerOperator(Call call) {
    for (const Expr operand : call.args()) {
      if (const Buffer root = operand.type().is_pointer() ? RootOf(operand) : Buffer()) Claim(root);
    }
    const auto shape = nest_ ? BlockShapeOf(nest_) : std::nullopt;
    const int64_t here =
        lanes_ ? ConstantInt(simplifier_.SimplifyIndex(lanes_.extent())).value_or(1) : 0;
    const int64_t widest = std::max(shape ? (*shape)[0] : here, kWarpThreads);
    if (!nest_ || (!lanes_ && nest_.Is<Launch>()) || here % kWarpThreads != 0 ||
        widest % kWarpThreads != 0) {
      fragments_.Refuse(Info(call.op()).name, " is for all the lanes of a warp, so the extent of ",
                        kLaneTag, " must be a constant multiple of 32");
      return MakeSeq(store_, {});
    }
    if (lanes_) return Expand(call);
    const Expr count = MakeInt(store_, kWarpThreads);
    return Lower(OverThreads(kLaneTag, simplifier_.NewCounter("lane", count), count,
                             MakeEvaluate(call, fragments_.origin)));
  }

  Stmt Expand(Call call) {
    WarpCode code(fragments_, lane());
    IsWmma(call.op()) ? LowerWmma(call, code) : LowerLegacyMma(call, code);
    return fragments_.refusal ? MakeSeq(store_, {}) : Lower(code.Finish());
  }

  Lane lane() const { return {lanes_ ? lanes_.var() : Var()}; }

  void Claim(Buffer root) {
    if (fragments_.HomeOf(root) != nullptr &&
        users_.try_emplace(root, nest_).first->second != nest_) {
      fragments_.Evict(root, "it cannot outlast a launch");
    }
  }

  Load Locate(Node access) {
    Nodes indices = IndicesOf(access);
    for (Expr& index : indices) index = LowerValue(index);
    const Load element = fragments_.places.InRoot(access.children()[0], indices);
    Claim(element.buffer());
    return element;
  }

  Stmt LowerStore(Assign assign) {
    const Load element = Locate(assign);
    const Stmt store =
        fragments_.HomeOf(element.buffer())
            ->registers.Write(element, lane(), LowerValue(assign.value()), assign.origin());
    if (!store) fragments_.Evict(element.buffer(), "");
    return store ? store : assign;
  }

  Node LowerValue(Node value) {
    const auto replace = [&](Node node) -> Node {
      if (node.Is<Buffer>() || !node.Contains(Kind::kBuffer)) return node;
      const Buffer buffer = node.children().empty() ? Buffer() : node.children()[0].As<Buffer>();
      const Fragments::Home* home = buffer ? fragments_.HomeOf(buffer) : nullptr;
      if (home == nullptr) return {};
      const Expr element = node.Is<Load>() ? home->registers.Read(Locate(node), lane()) : Expr();
      if (!element) {
        fragments_.Evict(fragments_.places.RootOf(buffer),
                         node.Is<Load>() ? "" : "only the operators on fragments can point to it");
      }
      return element ? element : node;
    };
    return Rewrite(value, replace, [](Node node) { return node; });
  }

  Store& store_;
  Simplifier simplifier_;
  Fragments fragments_;
  // The launch or outermost thread-bound loop, and the innermost loop over threadIdx.x.
  Stmt nest_;
  For lanes_;
  // The locals for what is allocated outside any launch.
  Nodes outside_;
  // The symbols of the matches on anything but global memory.
  NodeSet cache_sizes_;
  // The nest that uses each buffer in registers.
  NodeMap<Stmt> users_;
};

}  // namespace

Function LowerFragments(Function function, const PassOptions& options) {
  const auto is_concerned = [](Node node) {
    return IsWarpOperator(node) || AsCall(node, Op::kLegacyCopy) ||
           (node.Is<Buffer>() && FragmentRole(Buffer(node).scope()));
  };
  if (!Any(function.body(), is_concerned)) return function;
  for (NodeSet evicted;;) {
    Lowerer lowerer(function, options, evicted);
    const Stmt body = lowerer.Run(function.body());
    const Fragments& outcome = lowerer.fragments();
    if (outcome.refusal) {
      options.refusals->push_back(*outcome.refusal);
      return function;
    }
    // This puts the symbols of the dropped matches in their place.
    if (outcome.evicted == evicted) return LowerBlocks(WithBody(function, body), options);
    evicted = outcome.evicted;
  }
}

}  // namespace kiln
