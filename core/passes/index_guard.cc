#include "core/passes/index_guard.h"

#include "core/ir/builder.h"

namespace kiln {

void IndexGuard::Enter(Stmt statement) {
  statement_ = statement.origin();
  if (const Let let = statement.As<Let>(); let && DependsOnData(let.value())) {
    from_data_.insert(let.var());
  } else if (const For loop = statement.As<For>(); loop && DependsOnData(loop.extent())) {
    from_data_.insert(loop.var());
  } else if (const Match match = statement.As<Match>(); match && DependsOnData(match.source())) {
    from_data_.insert(match.symbols().begin(), match.symbols().end());
  }
}

Expr IndexGuard::Guard(Expr index, Expr extent, Buffer buffer, int64_t dimension) const {
  // Such as Python's A[-1]. It is no error until it runs.
  const std::optional<int64_t> constant = ConstantInt(index);
  const bool is_outside =
      constant && (*constant < 0 || *constant >= ConstantInt(extent).value_or(INT64_MAX));
  const bool is_checked = checked_ == CheckedIndices::kData
                              ? is_outside || DependsOnData(index) || DependsOnData(extent)
                              : checked_ == CheckedIndices::kAll;
  if (!is_checked) return index;
  Store& store = index.store();
  return Apply(Op::kCheckedIndex,
               {Convert(kIndexType, index), Convert(kIndexType, extent), MakeInt(store, statement_),
                MakeInt(store, buffer.origin()), MakeInt(store, dimension)});
}

bool IndexGuard::DependsOnData(Node root) const {
  bool depends = root.has_load();
  Walk(root, [&](Node node) {
    depends |= from_data_.contains(node);
    return !depends;
  });
  return depends;
}

}  // namespace kiln
