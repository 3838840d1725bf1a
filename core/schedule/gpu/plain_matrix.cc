#include "core/schedule/gpu/plain_matrix.h"

#include <algorithm>

#include "core/ir/statements.h"
#include "core/tiles/storage.h"

namespace kiln {
namespace {

// With the matrix's two, a tensor map has five.
constexpr size_t kMaxBatchDimensions = 3;

}  // namespace

std::optional<PlainMatrix> PlainMatrix::Of(GpuPlanner& planner, Expr factor, const Axes& batch,
                                           const Axes& side, const Axes& reduce) {
  const Load load = factor.As<Load>();
  if (!load || load.may_fault() || std::ranges::any_of(load.indices(), &Node::has_load)) return {};
  const Axis row = planner.NewAxis("row", planner.Count(side));
  const Axis k = planner.NewAxis("k", planner.Count(reduce));
  Point point = PointAt(side, row.var);
  point.merge(PointAt(reduce, k.var));
  Polynomial rest = planner.Offset(load.buffer(), Load(Substitute(load, point)).indices());
  const Axes all = Joined(batch, {row, k});

  Buffer::Fields fields = {
      .name = load.buffer().name(), .scope = kGlobalScope, .type = load.type()};
  const auto take = [&](Expr index, Expr extent) {
    auto [stride, left] = rest.Divide({{index}, 1});
    rest = std::move(left);
    fields.shape.push_back(extent);
    fields.strides.push_back(stride.ToExpr(planner.store()));
  };
  PlainMatrix matrix = {.is_along_depth = rest.Slope(k.var) == Polynomial(1)};
  // An index may divide a batch's axis, as where several heads share their keys.
  for (const Polynomial whole = rest; const Polynomial::Term& term : whole.terms()) {
    for (const Expr atom : term.factors) {
      if (!MentionsAny(atom, batch) || std::ranges::count(matrix.batch_indices, atom) != 0)
        continue;
      const auto axis = std::ranges::find(batch, atom, &Axis::var);
      const Interval bounds = planner.Bounds(atom);
      const bool is_bounded = bounds.low >= 0 && !bounds.symbolic && bounds.high < INT32_MAX;
      if ((axis == batch.end() && !is_bounded) || MentionsAny(atom, {row, k})) return {};
      matrix.batch_indices.push_back(atom);
      take(atom, axis != batch.end() ? axis->extent : planner.Int(bounds.high + 1));
    }
  }
  for (const Axis& axis : matrix.is_along_depth ? Axes{row, k} : Axes{k, row}) {
    take(axis.var, axis.extent);
  }
  if (rest != 0) fields.offset = rest.ToExpr(planner.store());
  const Buffer buffer = Buffer::Make(planner.store(), fields);
  if (ConstantInt(fields.strides.back()) != 1 || MentionsAny(buffer, all)) return {};
  matrix.view = View::Make(planner.store(), {MakeStorage(load.buffer()), buffer});
  return matrix;
}

std::optional<Nodes> PlainMatrix::WhenFitForTma(GpuPlanner& planner) const {
  if (batch_indices.size() > kMaxBatchDimensions) return std::nullopt;
  const Buffer buffer = view.buffer();
  Nodes conditions, sizes(buffer.strides().begin(), buffer.strides().end() - 1);
  // Any other extent of 0 leaves nothing to launch.
  conditions.push_back(Gt(buffer.shape()[buffer.shape().size() - (is_along_depth ? 1 : 2)], 0));
  for (const Expr extent : buffer.shape()) {
    if (ConstantInt(extent) > INT32_MAX) return std::nullopt;
  }
  const bool is_dense = Buffer(view.pointer().children()[0]).strides().empty();
  for (const Expr stride : sizes) {
    conditions.push_back(is_dense && !stride.Is<Constant>() ? Ge(stride, 0) : Gt(stride, 0));
  }
  if (buffer.offset()) sizes.push_back(buffer.offset());
  for (const Expr size : sizes) {
    const std::optional<Nodes> aligned = tiles::WhenMultiple(
        planner.store(), planner.Index(size), kMaxAccessBytes / Bytes(buffer.type()));
    if (!aligned) return std::nullopt;
    conditions.insert(conditions.end(), aligned->begin(), aligned->end());
  }
  for (Expr& condition : conditions) condition = planner.Simplify(condition);
  if (std::ranges::count(conditions, 0, ConstantInt) != 0) return std::nullopt;
  std::erase_if(conditions, [](Expr condition) { return condition.Is<Constant>(); });
  return conditions;
}

}  // namespace kiln
