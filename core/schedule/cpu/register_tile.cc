#include "core/schedule/cpu/register_tile.h"

#include <algorithm>

#include "core/ir/statements.h"

namespace kiln {
namespace {

constexpr int64_t kMostPackedRows = 12;

}  // namespace

int64_t MostTileRows(const CpuTarget& target, int64_t vectors, int64_t reserved, bool a_in_place) {
  return std::min((target.vector_registers - vectors - reserved) / vectors,
                  a_in_place ? kMostRowsInPlace : kMostPackedRows);
}

double CyclesPerSum(TileShape tile, const StepCosts& costs) {
  const auto sums = static_cast<double>(tile.rows * tile.vectors);
  const auto loads = static_cast<double>(tile.rows + tile.vectors);
  const double overhead = costs.overhead + costs.per_vector * static_cast<double>(tile.vectors) +
                          costs.per_load * loads;
  return (std::max({sums / 2, loads / 1.5, costs.latency}) + overhead) / sums;
}

RegisterTile::RegisterTile(CpuPlanner& planner, Type type, int64_t rows, int64_t panels,
                           int64_t width)
    : p_(planner),
      rows_(rows),
      panels_(panels),
      width_(width),
      sums_(planner.Registers("sums", type, {rows, panels * width})) {}

Stmt RegisterTile::ForEach(absl::FunctionRef<Stmt(const Sum&)> body) const {
  return p_.Unrolled(rows_, [&](Expr row) {
    return p_.Unrolled(panels_, [&](Expr panel) {
      return p_.Vectorized(p_.Int(width_), p_.Lanes(sums_.type()), [&](Expr column) {
        return body({MakeLoad(sums_, {row, panel * width_ + column}), row, panel, column});
      });
    });
  });
}

Stmt RegisterTile::Set(ForSum value) const {
  return ForEach([&](const Sum& sum) { return AssignElement(sum.element, value(sum)); });
}

Stmt RegisterTile::Start(Expr is_first, Expr zero, ForSum kept) const {
  const Stmt clear = Set([&](const Sum&) { return zero; });
  return MakeIf(is_first, clear, Set(kept));
}

Stmt RegisterTile::Keep(ForSum kept) const {
  return ForEach([&](const Sum& sum) { return AssignElement(kept(sum), sum.element); });
}

}  // namespace kiln
