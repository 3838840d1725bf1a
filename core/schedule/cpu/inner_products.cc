// A product with few rows, whose other factor runs along the sum. Packing that factor would cost
// more than multiplying by it, so the vectors run along the sum too, and each is added up at the
// end.
#include <algorithm>

#include "core/schedule/combiner.h"
#include "core/schedule/cpu/box.h"
#include "core/schedule/cpu/templates.h"

namespace kiln {
namespace {

// A task's columns, in tiles.
constexpr int64_t kTilesOfTask = 8;

class InnerProductEmitter {
 public:
  InnerProductEmitter(CpuPlanner& planner, const Stage& stage, const Contraction& contraction,
                      const InnerTile& tile)
      : p_(planner),
        stage_(stage),
        contraction_(contraction),
        tile_(tile),
        combiner_(FindCombiners(stage)->front()),
        type_(contraction.a.type()),
        lanes_(planner.Lanes(type_)),
        m_(planner, contraction.rows, Cut(planner, contraction.rows, kMostInnerRows, tile.rows),
           false),
        n_(planner, contraction.columns,
           Cut(planner, contraction.columns, kTilesOfTask * tile.columns, tile.columns), false),
        c_(planner.Scratch("block_c", type_, RoundUp(m_.capacity, tile.rows),
                           RoundUp(n_.capacity, tile.columns))) {}

  Stmt Emit(Threads threads) {
    const Stmt multiply = p_.Loop("tile_n", CeilDiv(n_.size, tile_.columns), [&](Expr n) {
      return p_.Loop("tile_m", CeilDiv(m_.size, tile_.rows),
                     [&](Expr m) { return Tile(m * tile_.rows, n * tile_.columns); });
    });
    const Stmt task = MakeSeq(p_.store(), {MakeAllocate(c_), multiply,
                                           EmitEpilogue(p_, stage_, contraction_, m_, n_,
                                                        MakeLoad(c_, {m_.position, n_.position}))});
    return p_.Nest(TasksOver(p_, contraction_.batch, m_, n_), task, threads);
  }

 private:
  // Past the edge, the last row or column is read again.
  Stmt Tile(Expr first_row, Expr first_column) {
    const Buffer sums = p_.Registers("sums", type_, {tile_.rows, tile_.columns, lanes_});
    // Sets the first `count` lanes of each sum, from its row, its column and a lane.
    const auto update = [&](Expr count, absl::FunctionRef<Expr(Expr, Expr, Expr)> value) {
      return p_.Vectorized(count, lanes_, [&](Expr x) {
        Nodes stores;
        for (int64_t j = 0; j < tile_.columns; ++j) {
          for (int64_t i = 0; i < tile_.rows; ++i) {
            stores.push_back(
                MakeAssign(sums, {p_.Int(i), p_.Int(j), x}, value(p_.Int(i), p_.Int(j), x)));
          }
        }
        return MakeSeq(p_.store(), stores);
      });
    };
    const Axis& depth = stage_.reduce.back();
    const auto advance = [&](Expr from, Expr count) {
      return update(count, [&](Expr i, Expr j, Expr x) {
        const Expr a = m_.At(contraction_.a, Min(first_row + i, m_.size - 1));
        const Expr b = n_.At(contraction_.b, Min(first_column + j, n_.size - 1));
        return combiner_.Combine(MakeLoad(sums, {i, j, x}), Substitute(a * b, depth.var, from + x));
      });
    };
    const Expr vectors = FloorDiv(depth.extent, lanes_);
    const Stmt sweep =
        MakeSeq(p_.store(),
                {p_.Loop("k", vectors, [&](Expr k) { return advance(k * lanes_, p_.Int(lanes_)); }),
                 advance(vectors * lanes_, FloorMod(depth.extent, lanes_))});

    Nodes statements = {
        MakeAllocate(sums),
        update(p_.Int(lanes_), [&](Expr, Expr, Expr) { return combiner_.identity; }),
        p_.Nest(Without(stage_.reduce, depth.var), sweep)};
    for (int64_t half = lanes_ / 2; half >= 1; half /= 2) {
      statements.push_back(update(p_.Int(half), [&](Expr i, Expr j, Expr x) {
        return MakeLoad(sums, {i, j, x}) + MakeLoad(sums, {i, j, x + half});
      }));
    }
    statements.push_back(p_.Unrolled(tile_.rows, [&](Expr i) {
      return p_.Unrolled(tile_.columns, [&](Expr j) {
        return MakeAssign(c_, {first_row + i, first_column + j}, MakeLoad(sums, {i, j, p_.Int(0)}));
      });
    }));
    return MakeSeq(p_.store(), statements);
  }

  CpuPlanner& p_;
  const Stage& stage_;
  const Contraction& contraction_;
  const InnerTile tile_;
  const Combiner combiner_;
  const Type type_;
  const int64_t lanes_;
  const Box m_, n_;
  const Buffer c_;
};

}  // namespace

Stmt EmitInnerProducts(CpuPlanner& planner, const Stage& stage, const Contraction& contraction,
                       const InnerTile& tile, Threads threads) {
  return InnerProductEmitter(planner, stage, contraction, tile).Emit(threads);
}

}  // namespace kiln
