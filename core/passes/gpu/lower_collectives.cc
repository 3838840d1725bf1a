#include <array>

#include "absl/strings/str_cat.h"
#include "core/ir/builder.h"
#include "core/ir/launch.h"
#include "core/ir/statements.h"
#include "core/ir/traversal.h"
#include "core/passes/gpu/nests.h"
#include "core/passes/passes.h"
#include "core/schedule/gpu/all_reduce.h"

namespace kiln {
namespace {

class CollectiveLowerer {
 public:
  CollectiveLowerer(Store& store, const PassOptions& options) : store_(store), options_(options) {}

  Stmt Lower(Stmt statement, Stmt kernel) {
    if (!kernel && IsKernel(statement)) kernel = statement;
    Trace(statement);
    line_ = statement.origin();
    if (statement.Is<Let>() || statement.Is<Evaluate>()) {
      if (const Stmt lowered = LowerCall(statement, kernel)) return lowered;
    }
    const Stmt lowered = MapChildren(statement, [&](Node child) {
      if (child.Is<AnyStmt>()) return Lower(child, kernel);
      if (Any(child, [](Node node) -> bool { return bool(AsCall(node, Op::kPartialResult)); })) {
        options_.refusals->push_back(
            {statement.origin(), "gpu_partial_result belongs in a formula of gpu_reduce_threads"});
      }
      return child;
    });
    return lowered.Is<Seq>() ? MakeSeq(store_, lowered.children()) : lowered;
  }

 private:
  // Notes which variables stand for ids of threads.
  void Trace(Stmt statement) {
    if (const Let let = statement.As<Let>()) {
      definitions_[let.var()] = let.value();
    } else if (const Block block = statement.As<Block>()) {
      for (const BlockAxis axis : block.axes()) definitions_[axis.var()] = axis.value();
    } else if (IsThreadBound(statement) && For(statement).thread().starts_with("threadIdx.") &&
               FindThreadTag(For(statement).thread())) {
      const Expr axis = MakeWord(store_, For(statement).thread().substr(std::size("threadIdx")));
      definitions_[For(statement).var()] = Apply(Op::kThreadIdx, {axis});
    }
  }

  // Nothing unless each is the whole of a thread's id along some axes.
  std::optional<ThreadAxes> AxesOf(std::span<const Node> ids) {
    ThreadAxes axes;
    for (Expr id : ids) {
      while (definitions_.contains(id) || AsCall(id, Op::kCast)) {
        id = id.Is<Var>() ? definitions_.at(id) : id.children()[0];
      }
      if (AsCall(id, Op::kThreadIdx)) {
        axes.set(Word(id.children()[0]).text()[0] - 'x');
      } else if (AsCall(id, Op::kThreadNumber)) {
        axes.set();
      } else if (ConstantInt(id) != 0) {
        return std::nullopt;
      }
    }
    return axes;
  }

  // Null unless the statement's value is a collective.
  Stmt LowerCall(Stmt statement, Stmt kernel) {
    const Call call = statement.children()[0].As<Call>();
    statements_.clear();
    if (AsCall(call, Op::kReduceThreads)) {
      ReduceThreads(ThreadReduction::Of(call.args()), kernel);
      return MakeSeq(store_, statements_);
    }
    if (!AsCall(call, Op::kWarpReduce) && !AsCall(call, Op::kCtaReduce)) return {};
    const std::string_view word = Word(call.args()[1]).text();
    const Op op = word == "sum" ? Op::kAdd : word == "max" ? Op::kMax : Op::kMin;
    const int64_t count = *ConstantInt(call.args()[2]);
    if (call.op() == Op::kCtaReduce) CheckWarps(count, kernel);
    const Expr result = call.op() == Op::kWarpReduce
                            ? ReduceLanes(op, call.args()[0], count)
                            : ReduceWarps(op, call.args()[0], count, call.args()[3]);
    statements_.push_back(
        MapChildren(statement, [&](Node child) { return child == call ? result : child; }));
    return MakeSeq(store_, statements_);
  }

  // A warp that the block lacks would leave its part of the scratch unwritten.
  void CheckWarps(int64_t warps, Stmt kernel) {
    const std::optional<std::array<int64_t, 3>> shape = BlockShapeOf(kernel);
    if (!shape) return;
    int64_t threads = 1;
    for (const int64_t extent : *shape) threads *= std::min<int64_t>(extent, kMaxBlockThreads);
    if (threads > (warps - 1) * kWarpThreads) return;
    options_.refusals->push_back(
        {line_, absl::StrCat("a reduction over ", warps, " warps needs ", warps * kWarpThreads,
                             " threads, and the block has ", threads)});
  }

  Expr Keep(Expr value) {
    const Var var = MakeVar(store_, "partial", value.type());
    statements_.push_back(MakeLet(var, value, line_));
    return var;
  }

  Expr ReduceLanes(Op op, Expr value, int64_t width) {
    const Expr all = MakeInt(store_, UINT32_MAX, Type::kUInt32);
    for (auto bit = static_cast<int>(width / 2); bit > 0; bit /= 2) {
      value = Keep(value);
      value = Apply(op, {value, Keep(ShuffleXor(all, value, bit))});
    }
    return value;
  }

  // The last barrier frees the scratch for its next use.
  Expr ReduceWarps(Op op, Expr value, int64_t warps, Expr pointer) {
    const Buffer scratch = Buffer::Make(store_, {.name = "scratch",
                                                 .shape = {MakeInt(store_, warps)},
                                                 .scope = kSharedScope,
                                                 .type = value.type()});
    value = ReduceLanes(op, value, kWarpThreads);
    const Expr thread = Apply(store_, Op::kThreadNumber), warp = FloorDiv(thread, kWarpThreads);
    const Stmt barrier = MakeEvaluate(Apply(store_, Op::kCtaSync), line_);
    const Expr leads = Both(Eq(FloorMod(thread, kWarpThreads), 0), Lt(warp, warps));
    statements_.insert(statements_.end(),
                       {View::Make(store_, {pointer, scratch}, line_),
                        MakeIf(leads, MakeAssign(scratch, {warp}, value, line_)), barrier});
    Expr total = MakeLoad(scratch, {MakeInt(store_, 0)});
    for (int64_t i = 1; i < warps; ++i)
      total = Apply(op, {total, MakeLoad(scratch, {MakeInt(store_, i)})});
    total = Keep(total);
    statements_.push_back(barrier);
    return total;
  }

  void ReduceThreads(const ThreadReduction& parts, Stmt kernel) {
    const std::optional<std::array<int64_t, 3>> shape = BlockShapeOf(kernel);
    const std::optional<ThreadAxes> axes = AxesOf(parts.ids);
    const auto fits = [](int64_t extent) { return extent <= kMaxBlockThreads; };
    if (!shape || !axes || !std::ranges::all_of(*shape, fits)) {
      options_.refusals->push_back({line_,
                                    "gpu_thread_allreduce needs a block of constant shape, "
                                    "and threadIdx.x, y or z as each of its axes"});
      return;
    }
    const auto combine = [&](const Nodes& a, const Nodes& b) {
      Nodes results;
      for (const Expr formula : parts.formulas) {
        results.push_back(Rewrite(formula, [&](Node node) {
          if (!AsCall(node, Op::kPartialResult)) return node;
          const size_t number = *ConstantInt(node.children()[0]);
          return number < a.size() ? a[number] : b[number - a.size()];
        }));
      }
      return results;
    };
    Nodes values;
    for (const Expr value : parts.values) values.push_back(Keep(value));
    const Expr thread = Convert(kIndexType, Apply(store_, Op::kThreadNumber));
    values = AllReduceAlong(thread, *shape, *axes, values, combine, /*repeated=*/true, statements_);
    for (size_t i = 0; i < values.size(); ++i) StoreThrough(parts.destinations[i], values[i]);
  }

  void StoreThrough(Expr pointer, Expr value) {
    if (const Address address = pointer.As<Address>()) {
      statements_.push_back(MakeAssign(address.buffer(), address.fields().indices, value, line_));
      return;
    }
    const Buffer element = MakeBuffer(store_, "result", value.type(), {});
    statements_.push_back(View::Make(store_, {pointer, element}, line_));
    statements_.push_back(MakeAssign(element, {}, value, line_));
  }

  Store& store_;
  const PassOptions& options_;
  NodeMap<Expr> definitions_;
  // Of the statement that is being lowered.
  uint32_t line_ = 0;
  Nodes statements_;
};

}  // namespace

Function LowerCollectives(Function function, const PassOptions& options) {
  if (!Any(function, IsGpuCall)) return function;
  return WithBody(function,
                  CollectiveLowerer(function.store(), options).Lower(function.body(), {}));
}

}  // namespace kiln
