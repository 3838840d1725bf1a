#include "core/ir/builder.h"
#include "core/ir/traversal.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

class BlockLowerer {
 public:
  explicit BlockLowerer(Store& store) : store_(store) {}

  Node Lower(Node node) {
    if (!node.Is<AnyStmt>()) return Substitute(node, replacements_);
    if (node.Is<For>()) return LowerLoop(node);
    if (node.Is<Block>()) return LowerBlock(node);
    if (const Annotated annotated = node.As<Annotated>()) return Lower(annotated.body());
    if (const Allocate allocate = node.As<Allocate>()) return Declare(allocate.buffer());
    if (const Let let = node.As<Let>()) {
      Nodes lets;
      Bind(let.var(), Lower(let.value()), let, lets);
      return MakeSeq(store_, lets);
    }
    const Node lowered = MapChildren(node, [&](Node child) { return Lower(child); });
    return lowered.Is<Seq>() ? MakeSeq(store_, lowered.children()) : lowered;
  }

 private:
  // Analysis sees through an expression that is put in place, but one that reads memory must be
  // evaluated where it was written, and a deep one would deepen its users without bound.
  static Expr Pin(Expr value, std::string_view name, Stmt where, Nodes& lets) {
    constexpr uint32_t kMaxInlinedDepth = 32;
    if (!value.has_load() && value.depth() <= kMaxInlinedDepth) return value;
    const Var var = MakeVar(value.store(), name, value.type());
    lets.push_back(Let::Make(value.store(), {.value = value, .var = var}, where.origin()));
    return var;
  }

  void Bind(Var var, Expr value, Stmt where, Nodes& lets) {
    replacements_[var] = Pin(Convert(var.type(), value), var.name(), where, lets);
  }

  Stmt Declare(Buffer buffer) {
    Nodes statements;
    const Buffer lowered = MapChildren(
        buffer, [&](Expr size) { return Pin(Lower(size), "size", buffer, statements); });
    replacements_[buffer] = lowered;
    statements.push_back(MakeAllocate(lowered));
    return MakeSeq(store_, statements);
  }

  Stmt LowerLoop(For loop) {
    Nodes statements;
    const auto bound = [&](Expr expr, std::string_view name) {
      return Convert(kIndexType, Pin(Lower(expr), name, loop, statements));
    };
    const Var counter = MakeVar(store_, loop.var().name());
    const Expr begin = bound(loop.begin(), "begin");
    Expr count = bound(loop.extent(), "extent"), position = counter;
    if (loop.step()) {
      const Expr step = bound(loop.step(), "step");
      count = FloorDiv(count + step - 1, Max(step, 0));
      position = position * step;
    }
    if (ConstantInt(begin) != 0) position = begin + position;
    replacements_[loop.var()] = Convert(loop.var().type(), position);
    statements.push_back(MakeFor(counter, count, Lower(loop.body()), loop.loop_kind()));
    return MakeSeq(store_, statements);
  }

  Stmt LowerBlock(Block block) {
    Nodes statements;
    Expr is_first;
    for (const BlockAxis axis : block.axes()) {
      Bind(axis.var(), Lower(axis.value()), block, statements);
      if (axis.axis_kind() != AxisKind::kReduce) continue;
      const Expr at_start =
          Lower(Eq(axis.var(), Convert(axis.var().type(), axis.domain().begin())));
      is_first = is_first ? Apply(Op::kAnd, {is_first, at_start}) : at_start;
    }
    for (const Buffer buffer : block.allocations()) statements.push_back(Declare(buffer));
    if (block.init()) statements.push_back(Guard(is_first, Lower(block.init()), block));
    statements.push_back(Lower(block.body()));
    const Expr predicate = block.predicate() ? Lower(block.predicate()) : Expr();
    return Guard(predicate, MakeSeq(store_, statements), block);
  }

  Stmt Guard(Expr condition, Stmt body, Stmt where) {
    if (!condition) return body;
    return If::Make(store_, {.condition = condition, .then_body = body}, where.origin());
  }

  Store& store_;
  NodeMap<Node> replacements_;
};

}  // namespace

Function LowerBlocks(Function function, const PassOptions& /*options*/) {
  return WithBody(function, BlockLowerer(function.store()).Lower(function.body()));
}

}  // namespace kiln
