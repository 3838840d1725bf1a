// A pointwise stage whose input runs across its output. A block of the input is read along its own
// fast axis and turned, a square tile at a time, into a buffer; the stage then reads the buffer.
// Either side thus sweeps whole cache lines, even if its rows are a power of two apart.
#include <algorithm>

#include "core/schedule/cpu/group.h"
#include "core/schedule/cpu/templates.h"

namespace kiln {
namespace {

// A block's length along the input's fast axis, and along the output's. Memory minds short runs
// more when it is read than when it is written.
constexpr int64_t kBlockAcross = 512;
constexpr int64_t kBlockAlong = 64;
constexpr int64_t kWideSide = 16;

int64_t TileSide(CpuPlanner& planner, const Stage& stage) {
  return std::min<int64_t>(planner.Lanes(stage), 8);
}

// The largest parts of the stage's values that are cheaper to compute along `cross` and turn.
Nodes PartsToTurn(CpuPlanner& planner, const Stage& stage, const Axis& cross) {
  const int64_t side = TileSide(planner, stage);
  const Axis& inner = stage.spatial.back();
  return FindParts(stage, [&](Load load) {
    const double saving =
        planner.AccessCost(load, inner, side) - planner.AccessCost(load, cross, side);
    if (saving < 0) return Preference::kOutside;
    const bool suits_cross = Mentions(load, cross.var) && saving >= static_cast<double>(side);
    return suits_cross ? Preference::kInside : Preference::kNone;
  });
}

// Fills a tile with `part`, and gives the transposed tile. Each round swaps one bit of the row
// with the same bit of the column, which takes a shuffle of two rows.
Buffer Turn(CpuPlanner& planner, int64_t side, absl::FunctionRef<Expr(Expr row, Expr column)> part,
            Nodes& statements) {
  const auto fill = [&](absl::FunctionRef<Expr(Expr, Expr)> value) {
    const Type type = value(planner.Int(0), planner.Int(0)).type();
    const Buffer tile = planner.Registers("tile", type, {side, side});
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

// One block's stretch of an axis.
struct Span {
  Span(CpuPlanner& planner, const Axis& axis, int64_t length)
      : var(axis.var),
        capacity(std::min(length, planner.Bounds(axis.extent).high)),
        block(planner.NewAxis("block", CeilDiv(axis.extent, length))),
        first(block.var * length),
        size(planner.SimplifyIndex(Min(planner.Int(length), axis.extent - first))) {}

  Var var;
  int64_t capacity;
  Axis block;
  Expr first, size;
};

// Gives `put` the value of `part` at step c of `cross` and i of `inner`.
Stmt TurnBlock(CpuPlanner& planner, int64_t side, Expr part, const Span& cross, const Span& inner,
               absl::FunctionRef<Stmt(Expr c, Expr i, Expr value)> put) {
  const auto at = [&](Expr c, Expr i) {
    return Substitute(part, {{cross.var, cross.first + c}, {inner.var, inner.first + i}});
  };
  // At a ragged edge, the last tile overlaps the one before.
  const auto over_tiles = [&](const Span& span, absl::FunctionRef<Stmt(Expr)> body) {
    const bool is_ragged = planner.Index(FloorMod(span.size, side)) != 0;
    return planner.Loop("tile", CeilDiv(span.size, side), [&](Expr tile) {
      return body(is_ragged ? Min(tile * side, span.size - side) : tile * side);
    });
  };
  const Stmt tiled = over_tiles(inner, [&](Expr i) {
    return over_tiles(cross, [&](Expr c) {
      Nodes statements;
      const Buffer tile = Turn(
          planner, side, [&](Expr row, Expr column) { return at(c + column, i + row); },
          statements);
      statements.push_back(planner.Unrolled(side, [&](Expr row) {
        return planner.Vectorized(planner.Int(side), side, [&](Expr column) {
          return put(c + row, i + column, MakeLoad(tile, {row, column}));
        });
      }));
      return MakeSeq(planner.store(), statements);
    });
  });
  const Stmt plain = planner.Loop("i", inner.size, [&](Expr i) {
    return planner.Loop("c", cross.size, [&](Expr c) { return put(c, i, at(c, i)); });
  });
  return MakeIf(Ge(Min(cross.size, inner.size), side), tiled, plain);
}

}  // namespace

Axis FindCrossAxis(CpuPlanner& planner, const Stage& stage) {
  const int64_t side = TileSide(planner, stage);
  if (side < 4 || stage.spatial.empty() || planner.Estimate(stage.spatial.back().extent) < side) {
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

Stmt EmitTransposing(CpuPlanner& planner, const Stage& stage, const Axis& cross_axis,
                     Threads threads) {
  const Span cross(planner, cross_axis, kBlockAcross);
  const Span inner(planner, stage.spatial.back(), kBlockAlong);
  Axes outer = Without(Without(stage.spatial, cross.var), inner.var);
  outer.insert(outer.end(), {cross.block, inner.block});
  // Tiles of whole vectors take fewer shuffles, if the axes surely have room for them.
  const int64_t least = std::min(planner.Bounds(cross.size).low, planner.Bounds(inner.size).low);
  const bool is_roomy = least >= kWideSide && planner.Lanes(stage) >= kWideSide;
  const int64_t side = is_roomy && planner.Choose(2) == 0 ? kWideSide : TileSide(planner, stage);
  const Nodes parts = PartsToTurn(planner, stage, cross_axis);

  // A task's own buffer, as when a factor is packed, is in the cache and takes the tiles directly.
  if (stage.outputs.size() == 1 && stage.outputs[0].buffer.scope() == "local" &&
      parts == Nodes{stage.outputs[0].value} && IsRepeatable(stage)) {
    const auto put = [&](Expr c, Expr i, Expr value) {
      return planner.StoreAll(
          stage.outputs,
          {{cross.var, cross.first + c}, {inner.var, inner.first + i}, {parts[0], value}});
    };
    return planner.Nest(outer, TurnBlock(planner, side, parts[0], cross, inner, put), threads);
  }

  Nodes statements;
  std::vector<std::pair<Expr, Buffer>> turned;
  for (const Expr part : parts) {
    const Buffer buffer = planner.Scratch("turned", part.type(), cross.capacity, inner.capacity);
    turned.emplace_back(part, buffer);
    statements.push_back(MakeAllocate(buffer));
    const auto put = [&](Expr c, Expr i, Expr value) { return MakeAssign(buffer, {c, i}, value); };
    statements.push_back(TurnBlock(planner, side, part, cross, inner, put));
  }
  statements.push_back(planner.Loop("row", cross.size, [&](Expr c) {
    return planner.Vectorized(inner.size, planner.Lanes(stage), [&](Expr i) {
      NodeMap<Node> point = {{cross.var, cross.first + c}, {inner.var, inner.first + i}};
      for (const auto& [part, buffer] : turned) point[part] = MakeLoad(buffer, {c, i});
      return planner.StoreAll(stage.outputs, point);
    });
  }));
  return planner.Nest(outer, MakeSeq(planner.store(), statements), threads);
}

}  // namespace kiln
