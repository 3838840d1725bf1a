// A pointwise stage whose input runs across its output. The input is read in square tiles along its
// own fast axis, turned in registers, and written along the output's.
#include <algorithm>

#include "core/schedule/templates.h"

namespace kiln {
namespace {

// Tiles in a block's side: a block uses whole cache lines on both sides before it moves on.
constexpr int64_t kBlockTiles = 8;

int64_t TileSide(Planner& planner, const Stage& stage) {
  return std::min<int64_t>(planner.Lanes(stage), 8);
}

// The largest parts of the stage's values that are cheaper to compute along `cross` and turn.
Nodes PartsToTurn(Planner& planner, const Stage& stage, const Axis& cross) {
  const int64_t side = TileSide(planner, stage);
  const Axis& inner = stage.spatial.back();
  NodeMap<bool> gains, loses;
  for (const Load load : stage.Loads()) {
    const double saving =
        planner.AccessCost(load, inner, side) - planner.AccessCost(load, cross, side);
    const bool suits_cross = Mentions(load, cross.var) && saving >= static_cast<double>(side);
    gains[load] = suits_cross;
    loses[load] = saving < 0;
  }
  Nodes values, parts;
  for (const Output& output : stage.outputs) values.push_back(output.value);
  const Node root = Bundle(planner.store(), values);
  WalkBottomUp(root, [&](Node node) {
    if (!node.Is<Call>()) return;
    gains[node] = std::ranges::any_of(node.children(), [&](Node n) { return gains[n]; });
    loses[node] = std::ranges::any_of(node.children(), [&](Node n) { return loses[n]; });
  });
  Walk(root, [&](Node node) {
    if (gains[node] && !loses[node]) {
      parts.push_back(node);
      return false;
    }
    // What a condition guards cannot be computed ahead of it.
    return node == root || (node.Is<Call>() && Info(Call(node).op()).effect != Effect::kLazy);
  });
  return parts;
}

// Fills a tile with `part`, and gives the transposed tile. Each round swaps one bit of the row
// with the same bit of the column, which takes a shuffle of two rows.
Buffer Turn(Planner& planner, int64_t side, absl::FunctionRef<Expr(Expr row, Expr column)> part,
            Nodes& statements) {
  const auto fill = [&](absl::FunctionRef<Expr(Expr, Expr)> value) {
    const Type type = value(planner.Int(0), planner.Int(0)).type();
    const Buffer tile = MakeBuffer(planner.store(), "tile", type,
                                   {planner.Int(side), planner.Int(side)}, kRegisterScope);
    statements.push_back(MakeAllocate(tile));
    statements.push_back(planner.Unrolled(side, [&](Expr row) {
      return planner.Vectorized(planner.Int(side), side, [&](Expr column) {
        return MakeAssign(tile, {row, column}, value(row, column));
      });
    }));
    return tile;
  };
  Buffer tile = fill(part);
  for (int64_t bit = side / 2; bit >= 1; bit /= 2) {
    tile = fill([&](Expr row, Expr column) {
      const Expr swap =
          (FloorMod(FloorDiv(column, bit), 2) - FloorMod(FloorDiv(row, bit), 2)) * bit;
      return MakeLoad(tile, {row + swap, column - swap});
    });
  }
  return tile;
}

}  // namespace

Axis FindCrossAxis(Planner& planner, const Stage& stage) {
  const int64_t side = TileSide(planner, stage);
  // Tiles overlap at a ragged edge, so computing an element twice must be harmless.
  const bool is_in_place = std::ranges::any_of(
      stage.outputs, [&](const Output& output) { return stage.Reads(output.buffer); });
  if (is_in_place || side < 4 || stage.spatial.empty() ||
      planner.Estimate(stage.spatial.back().extent) < side) {
    return {};
  }
  for (size_t i = stage.spatial.size() - 1; i-- > 0;) {
    const Axis& axis = stage.spatial[i];
    if (planner.Estimate(axis.extent) >= side && !PartsToTurn(planner, stage, axis).empty()) {
      return axis;
    }
  }
  return {};
}

Stmt EmitTransposing(Planner& planner, const Stage& stage, const Axis& cross, Threads threads) {
  const int64_t side = TileSide(planner, stage);
  const Axis& inner = stage.spatial.back();
  const Nodes parts = PartsToTurn(planner, stage, cross);

  const auto tile = [&](Expr first_cross, Expr first_inner) {
    Nodes statements;
    std::vector<Buffer> turned;
    for (const Expr part : parts) {
      const auto at = [&](Expr row, Expr column) {
        return Substitute(part,
                          {{inner.var, first_inner + row}, {cross.var, first_cross + column}});
      };
      turned.push_back(Turn(planner, side, at, statements));
    }
    statements.push_back(planner.Unrolled(side, [&](Expr row) {
      return planner.Vectorized(planner.Int(side), side, [&](Expr column) {
        NodeMap<Node> point = {{cross.var, first_cross + row}, {inner.var, first_inner + column}};
        for (size_t i = 0; i < parts.size(); ++i)
          point[parts[i]] = MakeLoad(turned[i], {row, column});
        return planner.StoreAll(stage.outputs, point);
      });
    }));
    return MakeSeq(planner.store(), statements);
  };

  Axes outer = Without(Without(stage.spatial, cross.var), inner.var);
  // Splits off a loop over blocks, and gives a loop over the tiles of one with a tile's start.
  const auto tiles_of = [&](const Axis& axis) {
    const Expr tiles = CeilDiv(axis.extent, side);
    outer.push_back(planner.NewAxis("block", CeilDiv(tiles, kBlockTiles)));
    const Expr first = outer.back().var * kBlockTiles;
    const Axis step = planner.NewAxis("tile", Min(planner.Int(kBlockTiles), tiles - first));
    const Expr start = (first + step.var) * side;
    const bool is_ragged = planner.Index(FloorMod(axis.extent, side)) != 0;
    return std::pair(step, is_ragged ? Min(start, axis.extent - side) : start);
  };
  const auto [cross_tile, first_cross] = tiles_of(cross);
  const auto [inner_tile, first_inner] = tiles_of(inner);
  const Stmt tiled = planner.Nest(
      outer, planner.Nest({cross_tile, inner_tile}, tile(first_cross, first_inner)), threads);

  const Expr fits =
      planner.Simplify(Apply(Op::kAnd, {Ge(cross.extent, side), Ge(inner.extent, side)}));
  if (ConstantInt(fits) == 1) return tiled;
  return MakeIf(fits, tiled, planner.Nest(stage.spatial, planner.StoreAll(stage.outputs), threads));
}

}  // namespace kiln
