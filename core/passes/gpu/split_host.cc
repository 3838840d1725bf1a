// The host allocates, counts and launches. All else runs on the device, on one thread if it is in
// no launch. A value passes from one kernel to another, or to the host, through a cell in memory.
#include <algorithm>
#include <ranges>

#include "core/analysis/sizes.h"
#include "core/gpu_code.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/host_jumps.h"
#include "core/passes/gpu/nests.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

// The driver reserves a thread's local memory for every thread that the card can hold, so a larger
// buffer is a slice of a temporary instead.
constexpr int64_t kMaxLocalBytes = 16 << 10;
constexpr int64_t kMaxLocalBytesOfLoneThread = 1 << 10;

bool IsAtMost(Buffer buffer, int64_t bytes) {
  return ConstantInt(buffer.shape()[0]).value_or(INT64_MAX) <= bytes / Bytes(buffer.type());
}

void AddNames(Node root, NodeSet& names) {
  Walk(root, [&](Node node) {
    if (node.Is<AnyParameter>()) names.insert(node);
    return true;
  });
}

// Speed is lost already, so it is not worth the compiler's time.
Stmt WithRolledLoops(Stmt body) {
  return Rewrite(
      body, [](Node node) { return node.Is<AnyStmt>() ? Node() : node; },
      [](Node node) -> Node {
        const For loop = node.As<For>();
        if (!loop) return node;
        return Annotate(MakeFor(loop.var(), loop.extent(), loop.body()), kRolledKey,
                        MakeBool(node.store(), true));
      });
}

class Splitter {
 public:
  Splitter(Function function, const PassOptions& options)
      : store_(function.store()), simplifier_(function), options_(options) {
    arguments_.insert(function.parameters().begin(), function.parameters().end());
    arguments_.insert(function.symbols().begin(), function.symbols().end());
    known_ = arguments_;
  }

  bool NeedsHost(Stmt statement) const {
    if (statement.Contains(Kind::kLaunch)) return true;
    return statement.Contains(Kind::kAllocate) && Any(statement, [&](Node node) {
             return node.Is<Allocate>() &&
                    !AsSize(Allocate(node).buffer().shape()[0],
                            [&](Var var) { return arguments_.contains(var); });
           });
  }

  Stmt Split(Stmt body) {
    if (!body) return body;
    const Nodes parts = WithPlainPointers(StatementsOf(body));
    const NodeSet lasting = FindLastingNames(parts);
    Sequence sequence;
    for (Stmt part : parts) {
      if (!renamed_.empty()) part = Substitute(part, renamed_);
      if (const Allocate allocate = part.As<Allocate>()) {
        const Buffer buffer = allocate.buffer();
        if (lasting.contains(buffer) || !IsAtMost(buffer, kMaxLocalBytesOfLoneThread)) {
          AllocateOnHost(buffer, sequence);
          continue;
        }
      } else if (part.Is<AnyDeclaration>() && lasting.contains(part.children().back())) {
        Share(part, sequence);
        continue;
      } else if (NeedsHost(part) || (IsHostAssertion(part) && !sequence.MayReturn())) {
        SplitControl(part, sequence);
        continue;
      }
      sequence.run.push_back(part);
    }
    EndRun(sequence);
    return MakeSeq(store_, sequence.steps);
  }

 private:
  struct Sequence {
    // A return ends only its own kernel, so all that follows it must be in that one.
    bool MayReturn() const {
      return std::ranges::any_of(run, [](Stmt part) { return part.Contains(Kind::kReturn); });
    }

    Nodes steps;
    // Statements for one thread, which come after the steps.
    Nodes run;
  };

  bool IsKnown(Expr value) const {
    return static_cast<bool>(AsSize(value, [&](Var var) { return known_.contains(var); }));
  }

  bool IsHostAssertion(Stmt statement) const {
    return statement.Is<Assert>() && IsKnown(Assert(statement).condition());
  }

  // A cell cannot hold a pointer, but each kernel can work one out again from what it read.
  Nodes WithPlainPointers(const Nodes& parts) {
    Nodes statements;
    for (Stmt part : parts) {
      const bool is_pointer =
          part.Is<View>() || (part.Is<Let>() && part.children()[0].type().is_pointer());
      if (is_pointer && part.children()[0].has_load()) {
        const auto pin = [&](Node node) -> Node {
          if (!node.has_load() || node.Is<Buffer>()) return node;
          if (node.type().is_pointer()) return {};
          const Var var = MakeVar(store_, "place", node.type());
          statements.push_back(MakeLet(var, node, part.origin()));
          return var;
        };
        const Expr pointer = Rewrite(part.children()[0], pin, [](Node node) { return node; });
        part = part.WithChildren({{pointer, part.children()[1]}});
      }
      statements.push_back(part);
    }
    return statements;
  }

  // The names that are used beyond the run that declares them.
  NodeSet FindLastingNames(const Nodes& parts) const {
    NodeSet later, in_run, lasting;
    for (const Stmt part : std::views::reverse(parts)) {
      if (part.Is<AnyDeclaration>() && later.contains(part.children().back())) {
        lasting.insert(part.children().back());
        AddNames(part, later);
      }
      AddNames(part, in_run);
      if (!NeedsHost(part) && !IsHostAssertion(part)) continue;
      later.insert(in_run.begin(), in_run.end());
      in_run.clear();
    }
    return lasting;
  }

  Load NewCell(Type type, Sequence& sequence) {
    const Buffer cell = MakeBuffer(store_, "cell", type, {MakeInt(store_, 1)});
    sequence.steps.push_back(MakeAllocate(cell));
    return MakeLoad(cell, {MakeInt(store_, 0)});
  }

  // Each kernel that uses the name declares it again.
  void Share(Stmt declaration, Sequence& sequence) {
    if (const Let let = declaration.As<Let>(); let && let.value().has_load()) {
      const Load cell = NewCell(let.var().type(), sequence);
      sequence.run.insert(sequence.run.end(), {let, AssignElement(cell, let.var(), let.origin())});
      declaration = MakeLet(let.var(), cell, let.origin());
    } else {
      sequence.run.push_back(declaration);
    }
    shared_.push_back(declaration);
  }

  // An integer or a bool, as the host knows it.
  Expr OnHost(Expr value, uint32_t origin, Sequence& sequence) {
    if (IsKnown(value)) return value;
    const Load cell = NewCell(kIndexType, sequence);
    sequence.run.push_back(AssignElement(cell, value, origin));
    EndRun(sequence);
    const Var fetched = MakeVar(store_, "fetched");
    known_.insert(fetched);
    sequence.steps.push_back(MakeLet(fetched, cell));
    return value.type() == Type::kBool ? Ne(fetched, 0) : Expr(fetched);
  }

  void AllocateOnHost(Buffer buffer, Sequence& sequence) {
    Buffer::Fields fields = buffer.fields();
    fields.shape[0] = OnHost(fields.shape[0], buffer.origin(), sequence);
    if (fields.shape[0] != buffer.shape()[0]) {
      const Buffer resized = buffer.With(fields);
      renamed_[std::exchange(buffer, resized)] = resized;
    }
    sequence.steps.push_back(MakeAllocate(buffer));
  }

  void SplitControl(Stmt statement, Sequence& sequence) {
    const uint32_t origin = statement.origin();
    if (const Assert check = statement.As<Assert>()) {
      // So it costs no launch while it holds.
      EndRun(sequence);
      statement = MakeIf(Apply(Op::kNot, {check.condition()}), MakeLaunch({}, check, origin));
    } else if (statement.Is<Launch>()) {
      return AddLaunch(statement, sequence);
    } else if (const While loop = statement.As<While>()) {
      const Load cell = NewCell(kIndexType, sequence);
      sequence.run.push_back(AssignElement(cell, loop.condition(), origin));
      EndRun(sequence);
      const Stmt body =
          MakeSeq(store_, {loop.body(), AssignElement(cell, loop.condition(), origin)});
      statement = loop.With({Ne(cell, 0), Split(body)});
    } else if (const If branch = statement.As<If>()) {
      const Expr condition = OnHost(branch.condition(), origin, sequence);
      EndRun(sequence);
      const Stmt then_body = Split(branch.then_body());
      statement = branch.With({condition, then_body, Split(branch.else_body())});
    } else {
      const For counted = statement;
      const Expr extent = OnHost(counted.extent(), origin, sequence);
      EndRun(sequence);
      known_.insert(counted.var());
      simplifier_.SetRange(counted.var(), extent);
      statement = MakeFor(counted.var(), extent, Split(counted.body()));
    }
    sequence.steps.push_back(statement);
  }

  void EndRun(Sequence& sequence) {
    const Stmt body = MakeSeq(store_, std::exchange(sequence.run, {}));
    const auto acts = [](Stmt s) {
      return !s.Is<AnyDeclaration>() || s.may_fault() || s.has_effect();
    };
    if (std::ranges::none_of(StatementsOf(body), acts)) return;
    AddLaunch(MakeLaunch({}, WithRolledLoops(body)), sequence);
  }

  void AddLaunch(Launch launch, Sequence& sequence) {
    launch = MapChildren(launch, [&](Node child) {
      return child.Is<AnyStmt>() ? child : OnHost(child, launch.origin(), sequence);
    });
    EndRun(sequence);
    Launch::Fields fields = launch.fields();
    SetRanges(simplifier_, fields.body);
    fields.body = WithSharedDeclarations(fields.body);
    PlaceStorage(launch, fields, sequence);
    sequence.steps.push_back(Instantiate(launch.With(fields)));
  }

  Stmt WithSharedDeclarations(Stmt body) const {
    const NodeSet bound = BoundIn(body);
    NodeSet used;
    AddNames(body, used);
    Nodes statements = {body};
    for (const Stmt declaration : std::views::reverse(shared_)) {
      const Node name = declaration.children().back();
      if (!used.contains(name) || bound.contains(name)) continue;
      AddNames(declaration, used);
      statements.push_back(declaration);
    }
    std::ranges::reverse(statements);
    return MakeSeq(store_, statements);
  }

  // Gives shared memory a size that the host knows, and moves large locals to device memory.
  void PlaceStorage(Launch launch, Launch::Fields& fields, Sequence& sequence) {
    const int64_t most =
        ConstantInt(CountThreads(launch)) == 1 ? kMaxLocalBytesOfLoneThread : kMaxLocalBytes;
    for (const Allocate allocate : Collect<Allocate>(fields.body)) {
      const Buffer buffer = allocate.buffer();
      const bool is_shared = IsSharedScope(buffer.scope());
      if (is_shared ? IsKnown(buffer.shape()[0]) : IsAtMost(buffer, most)) continue;
      Expr size = UpperBound(simplifier_, buffer.shape()[0], launch);
      if (!size || size.has_load()) {
        options_.refusals->push_back(
            {allocate.origin(), "the size of this buffer must be known before the launch"});
        continue;
      }
      size = OnHost(size, allocate.origin(), sequence);
      Buffer::Fields resized = buffer.fields();
      resized.shape = {size};
      if (is_shared) {
        fields.body = Substitute(fields.body, buffer, buffer.With(resized));
        continue;
      }
      fields.body = InSlices(launch, fields.body, buffer, size, sequence);
    }
  }

  // Gives each thread `size` elements of a temporary, in place of its own buffer.
  Stmt InSlices(Launch launch, Stmt body, Buffer buffer, Expr size, Sequence& sequence) {
    const int64_t piece = kMaxAccessBytes / Bytes(buffer.type());
    const Expr slice = simplifier_.SimplifyIndex(CeilDiv(size, piece) * piece);
    const Buffer slices =
        MakeBuffer(store_, buffer.name(), buffer.type(), {slice * CountThreads(launch)});
    sequence.steps.push_back(MakeAllocate(slices));
    LaunchAxes axes;
    Expr thread = MakeInt(store_, 0);
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i] = {MakeVar(store_, "id"), Convert(kIndexType, launch.extents()[i])};
      thread = thread * axes[i].extent + axes[i].id;
    }
    const Stmt view = View::Make(store_, {MakeAddress(slices, {thread * slice}), buffer});
    body = Rewrite(body, [&](Node node) {
      return node.Is<Allocate>() && node.children()[0] == buffer ? view : node;
    });
    return MakeLaunch(axes, body).body();
  }

  Expr CountThreads(Launch launch) {
    Nodes extents;
    for (const Expr extent : launch.extents())
      extents.push_back(Max(Convert(kIndexType, extent), 0));
    return simplifier_.SimplifyIndex(Product(store_, extents));
  }

  Store& store_;
  Simplifier simplifier_;
  const PassOptions& options_;
  NodeSet arguments_;
  // The integers that the host has.
  NodeSet known_;
  // Declarations, in order.
  Nodes shared_;
  NodeMap<Node> renamed_;
};

}  // namespace

Function SplitHost(Function function, const PassOptions& options) {
  Splitter splitter(function, options);
  const auto needs_host = [&](Stmt statement) { return splitter.NeedsHost(statement); };
  return WithBody(function, splitter.Split(WithoutHostJumps(function, needs_host)));
}

}  // namespace kiln
