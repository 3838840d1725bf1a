// One thread plays all the virtual threads of a loop. Each gets its own copy of the storage that
// only the loop uses, and then each statement runs for all of them before the next does.
#include <algorithm>

#include "core/ir/statements.h"
#include "core/passes/gpu/instructions.h"
#include "core/passes/gpu/nests.h"
#include "core/passes/gpu/threads/steps.h"

namespace kiln {
namespace {

class Interleaver {
 public:
  explicit Interleaver(For loop) : store_(loop.store()), loop_(loop) {}

  Stmt Push(Stmt statement) {
    if (IsBlockBarrier(statement) || AsEvaluated(statement, Op::kPipelinePart) ||
        (!statement.has_effect() && !Varies(statement))) {
      return statement;
    }
    if (statement.Is<Seq>()) return PushIntoSequence(statement);
    const For loop = statement.As<For>();
    const Expr control = loop                 ? loop.extent()
                         : statement.Is<If>() ? If(statement).condition()
                                              : Expr();
    if (!control || control.has_load() || Varies(control) ||
        (loop && loop.loop_kind() == LoopKind::kVectorized)) {
      return ForEach(statement);
    }
    return MapStatements(statement, [&](Stmt inner) { return Push(inner); });
  }

 private:
  bool Varies(Node node) const { return Mentions(node, loop_.var()); }

  Stmt ForEach(Stmt statement) {
    const Var var = MakeVar(store_, loop_.var().name());
    return MakeFor(var, loop_.extent(), Substitute(statement, loop_.var(), var),
                   LoopKind::kUnrolled);
  }

  // A value that differs among them ties together all that follows it.
  Stmt PushIntoSequence(Seq sequence) {
    Nodes statements;
    for (std::span<const Node> rest = sequence.children(); !rest.empty(); rest = rest.subspan(1)) {
      if (!rest[0].Is<AnyDeclaration>()) {
        statements.push_back(Push(rest[0]));
      } else if (!Varies(rest[0]) && !rest[0].has_effect()) {
        statements.push_back(rest[0]);
      } else {
        statements.push_back(ForEach(MakeSeq(store_, rest)));
        break;
      }
    }
    return MakeSeq(store_, statements);
  }

  Store& store_;
  const For loop_;
};

// The buffers that belong to each virtual thread: those that the loop allocates, and the locals
// that nothing outside it uses.
Nodes PrivateBuffers(Stmt body, For loop) {
  NodeSet outside;
  Walk(body, [&](Node node) {
    if (node.Is<Buffer>()) outside.insert(node);
    return node != loop && !node.Is<Allocate>();
  });
  const NodeSet inside = BoundIn(loop);
  Nodes buffers;
  for (const Allocate allocate : Collect<Allocate>(body)) {
    const Buffer buffer = allocate.buffer();
    if (inside.contains(buffer) ||
        (buffer.scope() == kLocalScope && !outside.contains(buffer) && Mentions(loop, buffer))) {
      buffers.push_back(buffer);
    }
  }
  return buffers;
}

Stmt Interleave(Stmt body, For loop) {
  const Stmt inside = loop.body();
  const bool can_interleave = ConstantInt(loop.extent()) > 1 && !inside.Contains(Kind::kJump) &&
                              !inside.Contains(Kind::kReturn) && !inside.Contains(Kind::kAddress) &&
                              !inside.Contains(Kind::kStorage);
  NodeMap<Buffer> copies;
  for (const Buffer buffer : can_interleave ? PrivateBuffers(body, loop) : Nodes()) {
    Buffer::Fields fields = buffer.fields();
    fields.shape.insert(fields.shape.begin(), loop.extent());
    copies[buffer] = buffer.With(fields);
  }
  return Rewrite(body, [&](Node node) -> Node {
    if (node.Is<For>() && For(node).var() == loop.var()) {
      return can_interleave ? Interleaver(node).Push(For(node).body())
                            : MakeFor(loop.var(), loop.extent(), For(node).body());
    }
    if (node.Is<Seq>()) return MakeSeq(node.store(), node.children());
    const auto copy = node.children().empty() ? copies.end() : copies.find(node.children()[0]);
    if (copy == copies.end()) return node;
    if (node.Is<Allocate>()) return MakeAllocate(copy->second);
    Nodes indices = IndicesOf(node);
    indices.insert(indices.begin(), loop.var());
    return Redirected(node, copy->second, indices);
  });
}

}  // namespace

Stmt InterleaveVirtualThreads(Stmt body) {
  for (;;) {
    std::vector<For> loops = Collect<For>(body);
    std::erase_if(loops, [](For loop) { return !IsVirtualThread(loop); });
    if (loops.empty()) return body;
    body = Interleave(body, loops.back());
  }
}

}  // namespace kiln
