// TVM's schedules leave some of their decisions as annotations, which lower-blocks drops.
#include <algorithm>
#include <numeric>
#include <vector>

#include "core/gpu_code.h"
#include "core/ir/calls.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/fragments/places.h"
#include "core/passes/gpu/fragments/registers.h"
#include "core/passes/gpu/instructions.h"
#include "core/passes/gpu/nests.h"
#include "core/passes/gpu/threads/software_pipelines.h"

namespace kiln {
namespace {

constexpr int64_t kMaxRowFactor = 1024;
constexpr int64_t kMaxCopiedElements = int64_t{1} << 24;

// A perfect nest of serial loops with constant extents, around one store.
struct Copy {
  // With no store if the statement is something else.
  static Copy Of(Stmt statement) {
    Copy copy;
    int64_t count = 1;
    while (const For loop = statement.As<For>()) {
      const int64_t extent = ConstantInt(FoldToConstant(loop.extent())).value_or(0);
      if (IsThreadBound(loop) || loop.step() || extent < 1 || extent > kMaxCopiedElements / count)
        return {};
      count *= extent;
      copy.loops.push_back(loop);
      copy.extents.push_back(MakeInt(loop.store(), extent));
      statement = loop.body();
    }
    copy.body = statement;
    if (const If guard = statement.As<If>(); guard && !guard.else_body())
      statement = guard.then_body();
    const Assign assign = statement.As<Assign>();
    const auto reads_target = [&](Node node) {
      return node.Is<Load>() && Load(node).buffer() == assign.buffer();
    };
    if (assign && !copy.loops.empty() && !copy.body.has_effect() && !copy.body.has_vector() &&
        !Any(copy.body, reads_target)) {
      copy.store = assign;
    }
    return copy;
  }

  int64_t extent(size_t loop) const { return *ConstantInt(extents[loop]); }

  // The body, with the last loops at those steps.
  Stmt At(std::span<const Node> steps) const {
    NodeMap<Node> values;
    for (size_t i = 0; i < steps.size(); ++i) {
      const For loop = loops[loops.size() - steps.size() + i];
      values[loop.var()] = loop.begin() + Convert(loop.var().type(), steps[i]);
    }
    return Substitute(body, values);
  }

  std::vector<For> loops;
  Nodes extents;
  Stmt body;
  Assign store;
};

class Lowerer {
 public:
  explicit Lowerer(Function function)
      : store_(function.store()),
        simplifier_(function),
        may_alias_(function.Contains(Kind::kView)) {}

  Stmt Lower(Stmt statement) {
    if (statement.Is<Launch>()) return statement;
    if (!nest_ && IsThreadBound(statement)) {
      nest_ = statement;
      uses_tensor_cores_ = Any(statement, IsWarpOperator);
      const Stmt lowered = Lower(statement);
      nest_ = {};
      return lowered;
    }
    const Axes outer = parted_;
    if (nest_) NoteThreads(statement);
    Stmt lowered = MapStatements(statement, [&](Stmt inner) { return Lower(inner); });
    if (nest_ && lowered.Is<Block>()) lowered = LowerBlock(lowered);
    if (nest_ && lowered.Is<For>() && !may_alias_) lowered = MarkPipeline(lowered);
    parted_ = outer;
    return lowered;
  }

 private:
  // A bit for each of threadIdx.x, y and z.
  using Axes = uint8_t;
  static constexpr Axes kAllAxes = 7;

  // Those along which threads may disagree about it.
  Axes AxesOf(Node root) const {
    Axes axes = 0;
    Walk(root, [&](Node node) {
      if (const auto known = axes_.find(node); known != axes_.end()) axes |= known->second;
      const bool is_own = node.Is<Buffer>() && Buffer(node).scope() != kGlobalScope &&
                          !IsSharedScope(Buffer(node).scope());
      if (is_own || IsGpuCall(node)) axes = kAllAxes;
      return true;
    });
    return axes;
  }

  void NoteThreads(Stmt statement) {
    if (statement.Is<Block>()) {
      const Block block = statement;
      for (const BlockAxis axis : block.axes()) axes_[axis.var()] = AxesOf(axis.value());
      for (const Match match : block.matches()) axes_[match.buffer()] = AxesOf(match.source());
      for (const Buffer buffer : block.allocations())
        axes_[buffer] = buffer.scope() == kGlobalScope ? kAllAxes : 0;
      if (block.predicate()) parted_ |= AxesOf(block.predicate());
    } else if (const For loop = statement.As<For>()) {
      const size_t tag = FindThreadTag(loop.thread()).value_or(0);
      parted_ |= AxesOf(loop.extent());
      axes_[loop.var()] = AxesOf(loop.begin()) | (loop.step() ? AxesOf(loop.step()) : 0) |
                          (tag >= kFirstThreadAxis ? 1 << (tag - kFirstThreadAxis) : 0);
    } else if (statement.Is<If>() || statement.Is<While>()) {
      parted_ |= AxesOf(statement.children()[0]);
    } else if (statement.Is<AnyDeclaration>()) {
      const bool is_shared =
          statement.Is<Allocate>() && IsSharedScope(Allocate(statement).buffer().scope());
      axes_[statement.children().back()] =
          statement.Is<Allocate>() && !is_shared ? kAllAxes : AxesOf(statement.children()[0]);
    }
  }

  Stmt LowerBlock(Block block) {
    Block::Fields fields = block.fields();
    const Node copies = FindAnnotation(block.annotations(), "auto_copy");
    if (copies.Is<Constant>() && Constant(copies).bits() != 0) {
      if (const Copy copy = Copy::Of(fields.body); copy.store) fields.body = Spread(copy, block);
    }
    if (uses_tensor_cores_) fields.body = MakeSeq(store_, {RowAlignment(block), fields.body});
    return fields.body == block.body() ? block : block.With(fields);
  }

  // Null unless it has buffer_dim_align for the rows of what it stores to.
  Stmt RowAlignment(Block block) {
    const Tuple all = FindAnnotation(block.annotations(), "buffer_dim_align").As<Tuple>();
    const std::vector<Assign> stores = all ? Collect<Assign>(block.body()) : std::vector<Assign>();
    if (stores.size() != 1 || !IsSharedScope(stores[0].buffer().scope()) ||
        block.body().Contains(Kind::kAllocate) || block.body().Contains(Kind::kBlock) ||
        stores[0].buffer().type().is_vector()) {
      return {};
    }
    const Buffer buffer = stores[0].buffer();
    for (const Node item : all.items()) {
      const std::vector<int64_t> numbers = IntegersOf(item);
      if (numbers.size() == 4 && numbers[1] + 2 == std::ssize(buffer.shape()) && numbers[2] > 0 &&
          numbers[2] <= kMaxRowFactor && numbers[3] >= 0) {
        return AlignRows(buffer, numbers[2], numbers[3] % numbers[2]);
      }
    }
    return {};
  }

  Stmt Spread(const Copy& copy, Block block) {
    for (const Buffer buffer : Collect<Buffer>(copy.store)) {
      if (const std::optional<MatrixRole> role = FragmentRole(buffer.scope())) {
        return OverLanes(copy, FragmentLayout::Of(*role, buffer.type()), block);
      }
    }
    return OverBlock(copy, block);
  }

  // Each lane copies the elements that it holds.
  Stmt OverLanes(const Copy& copy, const FragmentLayout& layout, Block block) {
    const size_t count = copy.loops.size();
    if (count < 2) return block.body();
    const auto [lines, length] = layout.Oriented(copy.extent(count - 2), copy.extent(count - 1));
    if (lines % kPatchLines != 0 || length % layout.line_length() != 0) return block.body();
    const Var thread = MakeVar(store_, "lane"), across = MakeVar(store_, "across"),
              along = MakeVar(store_, "along"), step = MakeVar(store_, "step");
    std::array<Expr, 2> steps = layout.RunOf({thread}, across, along);
    steps[!layout.has_lines_down] = steps[!layout.has_lines_down] + step;
    Stmt nest = MakeFor(step, Int(layout.run), copy.At(steps), LoopKind::kVectorized);
    nest = MakeFor(along, Int(length / layout.line_length()), nest, LoopKind::kUnrolled);
    nest = MakeFor(across, Int(lines / kPatchLines), nest, LoopKind::kUnrolled);
    for (size_t i = count - 2; i-- > 0;) {
      For::Fields fields = copy.loops[i].fields();
      fields.body = nest;
      nest = copy.loops[i].With(fields);
    }
    return OverThreads(kLaneTag, thread, Int(kWarpThreads), nest);
  }

  // Neighbouring threads copy neighbouring vectors, along each axis on which they agree.
  Stmt OverBlock(const Copy& copy, Block block) {
    std::optional<std::array<int64_t, 3>> shape = BlockShapeOf(nest_);
    if (!shape || !IsSharedScope(copy.store.buffer().scope()) || nest_.Contains(Kind::kJump))
      return block.body();
    if (uses_tensor_cores_) (*shape)[0] = std::max((*shape)[0], kWarpThreads);
    const Axes parted = parted_ | AxesOf(block.body());
    const int64_t bytes =
        ConstantInt(FindAnnotation(block.annotations(), "vector_bytes")).value_or(kMaxAccessBytes);
    const int64_t width =
        std::gcd(std::clamp<int64_t>(bytes, 1, kMaxAccessBytes) / Bytes(copy.store.buffer().type()),
                 std::gcd(copy.extent(copy.loops.size() - 1), kMaxAccessBytes));
    const Var step = MakeVar(store_, "step"), round = MakeVar(store_, "round");
    std::array<Var, 3> ids;
    Expr number = step;
    int64_t stride = width, total = 1;
    for (size_t axis = 0; axis < ids.size(); ++axis) {
      if ((parted >> axis & 1) != 0 || (*shape)[axis] <= 1 || (*shape)[axis] > kMaxBlockThreads)
        continue;
      ids[axis] = MakeVar(store_, "thread");
      number = number + ids[axis] * stride;
      stride *= (*shape)[axis];
    }
    number = number + round * stride;
    for (size_t i = 0; i < copy.loops.size(); ++i) total *= copy.extent(i);
    Stmt nest = copy.At(Delinearize(simplifier_, number, copy.extents));
    if (total % stride != 0) nest = MakeIf(Lt(number, total), nest);
    nest = MakeFor(step, Int(width), nest, LoopKind::kVectorized);
    for (size_t axis = 0; axis < ids.size(); ++axis) {
      if (!ids[axis]) continue;
      nest =
          OverThreads(kThreadTags[kFirstThreadAxis + axis], ids[axis], Int((*shape)[axis]), nest);
    }
    return MakeFor(round, Int((total + stride - 1) / stride), nest);
  }

  Expr Int(int64_t number) { return MakeInt(store_, number); }

  Store& store_;
  Simplifier simplifier_;
  const bool may_alias_;
  Stmt nest_;
  bool uses_tensor_cores_ = false;
  NodeMap<Axes> axes_;
  // Those along which only some threads may be here.
  Axes parted_ = 0;
};

}  // namespace

Function LowerAnnotations(Function function, const PassOptions& /*options*/) {
  if (!function.body().Contains(Kind::kAnnotation)) return function;
  return WithBody(function, Lowerer(function).Lower(function.body()));
}

}  // namespace kiln
