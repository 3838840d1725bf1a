#include "core/formats/script/builders/strides.h"

#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::script {
namespace {

Expr Widened(Expr size) { return Convert(kIndexType, size); }

Expr Combine(Op op, Expr a, Expr b) {
  if (ConstantInt(b) == 1) return Widened(a);
  const Expr result = Apply(op, {Widened(a), Widened(b)});
  return a.Is<Constant>() && b.Is<Constant>() ? FoldToConstant(result) : result;
}

}  // namespace

Expr Times(Expr a, Expr b) { return ConstantInt(a) == 1 ? Widened(b) : Combine(Op::kMul, a, b); }

Expr Quotient(Expr a, Expr b) { return Combine(Op::kFloorDiv, a, b); }

Expr ElementCount(Store& store, std::span<const Node> shape) {
  Expr count = MakeInt(store, 1);
  for (const Expr extent : shape) count = Times(count, extent);
  return count;
}

Nodes RowMajorStrides(std::span<const Node> shape) {
  Nodes strides;
  for (size_t d = 0; d < shape.size(); ++d) {
    strides.push_back(ElementCount(shape[d].store(), shape.subspan(d + 1)));
  }
  return strides;
}

bool IsRowMajor(std::span<const Node> shape, std::span<const Node> strides) {
  const Nodes dense = RowMajorStrides(shape);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (ConstantInt(shape[d]) != 1 && Widened(strides[d]) != dense[d]) return false;
  }
  return true;
}

}  // namespace kiln::script
