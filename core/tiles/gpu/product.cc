#include "core/tiles/gpu/product.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/status_macros.h"
#include "core/ir/statements.h"

namespace kiln::tiles {
namespace {

// A thread has 255 registers.
constexpr int64_t kMostSums = 192;

// Ways to share out a result in memory, the busiest and then the squarest first.
std::vector<Fragment> Sharings(const Site& site, Cell sides, int64_t team_warps) {
  const int64_t teams = site.team.size / kWarpThreads / team_warps, height = kWarpRows * team_warps;
  std::vector<Cell> grids;
  for (Cell grid = {1, 1}; grid.row <= teams; ++grid.row) {
    for (grid.column = 1; grid.row * grid.column <= teams; ++grid.column) {
      if (sides.row % (grid.row * height) == 0 && sides.column % (grid.column * kBlockSide) == 0 &&
          sides.row * sides.column <=
              grid.row * grid.column * team_warps * kWarpThreads * kMostSums) {
        grids.push_back(grid);
      }
    }
  }
  std::ranges::stable_sort(grids, {}, [&](Cell grid) {
    return std::pair(-grid.row * grid.column, sides.row / grid.row + sides.column / grid.column);
  });
  std::vector<Fragment> sharings;
  for (const Cell grid : grids) {
    Fragment& sharing = sharings.emplace_back();
    const Cell part = {sides.row / grid.row, sides.column / grid.column};
    for (int64_t warp = 0; warp < grid.row * grid.column * team_warps; ++warp) {
      const int64_t team = warp / team_warps;
      sharing.origins.push_back({team / grid.column * part.row + warp % team_warps * kWarpRows,
                                 team % grid.column * part.column});
    }
    for (Cell block; block.row < part.row; block.row += height) {
      for (block.column = 0; block.column < part.column; block.column += kBlockSide) {
        sharing.blocks[block] = sharing.blocks[block + Cell{kBlockSide, 0}] = {};
      }
    }
  }
  return sharings;
}

bool HaveSameBlocks(const Fragment& a, const Fragment& b) {
  return a.lines_are_columns == b.lines_are_columns && a.origins == b.origins &&
         std::ranges::equal(std::views::keys(a.blocks), std::views::keys(b.blocks));
}

class ProductLowerer {
 public:
  ProductLowerer(Site& site, const TensorProduct& product, const Fragment& result)
      : site_(site), step_(site.steps[0]), product_(product), result_(result) {}

  Lowered Run(absl::FunctionRef<Lowered(const TensorProduct&)> multiply) {
    KILN_RETURN_IF_ERROR(FindRowsAndColumns());
    product_.sums = result_;
    product_.adds = WhenAddingInPlace();
    if (product_.adds) return multiply(product_);

    Fragment& sums = product_.sums;
    int64_t count = 0;
    for (auto& [block, slots] : sums.blocks) slots = {count++, count++};
    sums.share = MakeBuffer(site_.store(), "sums", Type::kFloat32, {site_.Int(count)}, kLocalScope);
    product_.adds = MakeBool(site_.store(), false);
    KILN_ASSIGN_OR_RETURN(const Stmt results, StoreResults());
    KILN_ASSIGN_OR_RETURN(const Stmt products, multiply(product_));
    const bool overwrites_factor = !result_.share && OverlapsFactor();
    return MakeSeq(site_.store(),
                   {MakeAllocate(sums.share), ByBusyWarps(products),
                    overwrites_factor ? site_.Barrier() : Stmt(), ByBusyWarps(results)});
  }

 private:
  using Addends = std::vector<std::pair<Load, Fragment>>;

  absl::Status FindRowsAndColumns() {
    std::set<int64_t> rows, columns;
    for (const auto& [block, slots] : result_.blocks) {
      rows.insert(block.row);
      columns.insert(block.column);
    }
    for (const int64_t row : rows) {
      if (!product_.rows.empty() && product_.rows.back() + kBlockSide == row) continue;
      if (rows.contains(row + kBlockSide)) product_.rows.push_back(row);
    }
    product_.columns.assign(columns.begin(), columns.end());
    if (!result_.lines_are_columns && 2 * product_.rows.size() == rows.size() &&
        rows.size() * columns.size() == result_.blocks.size()) {
      return absl::OkStatus();
    }
    return Because("the result is not spread as an accumulator, in tiles of 16 x 8");
  }

  bool OverlapsFactor() const {
    return std::ranges::any_of(std::array{product_.a, product_.b}, [&](const TileMatrix& factor) {
      return site_.kernel.storage.MayOverlap(step_.target.buffer(), factor.region.buffer());
    });
  }

  // Null unless the instructions can work on the result's own registers.
  Expr WhenAddingInPlace() const {
    if (!result_.share || step_.target.type() != Type::kFloat32 || OverlapsFactor()) return {};
    const Expr sum = step_.target + step_.total;
    if (step_.value == sum || step_.value == step_.total) {
      return MakeBool(site_.store(), step_.value == sum);
    }
    const std::span<const Node> choice = step_.value.children();
    const bool is_choice = AsCall(step_.value, Op::kIfThenElse) && choice[1] == sum;
    return is_choice && choice[2] == step_.total ? choice[0] : Expr();
  }

  Stmt ByBusyWarps(Stmt body) const {
    const int64_t threads = std::ssize(result_.origins) * kWarpThreads;
    return threads == site_.team.size ? body : MakeIf(Lt(site_.team.rank, threads), body);
  }

  // The spread operands of the step's value, each in the form of the result.
  absl::StatusOr<Addends> HeldAddends() const {
    Addends held;
    if (result_.share) held.emplace_back(step_.target, result_);
    for (const Load load : Collect<Load>(step_.value)) {
      if (load == step_.target) continue;
      if (site_.kernel.storage.MayOverlap(load.buffer(), step_.target.buffer())) {
        return Because("C overlaps D, but is not the same region");
      }
      if (!IsSpread(load.buffer())) continue;
      KILN_ASSIGN_OR_RETURN(const Fragment addend,
                            Fragment::Of(site_, TileMatrix::Of(OperandOf(site_.call, "C")), "C"));
      if (!HaveSameBlocks(addend, result_)) return Because("C is not spread as D is");
      held.emplace_back(load, addend);
    }
    return held;
  }

  Lowered StoreResults() const {
    KILN_ASSIGN_OR_RETURN(const Addends held, HeldAddends());
    const Expr lane = site_.kernel.IdOn(LayoutAxis::kLane);
    const Position origin = result_.Origin(site_);
    Nodes statements;
    for (const Cell block : std::views::keys(result_.blocks)) {
      const auto store = [&](Expr half) {
        const auto in = [&](const Fragment& fragment) {
          const auto [first, second] = fragment.blocks.at(block);
          return MakeLoad(fragment.share, {half * (second - first) + first});
        };
        NodeMap<Node> point = {
            {step_.spatial[0].var, origin.row + FloorDiv(lane, 4) + block.row},
            {step_.spatial[1].var, origin.column + FloorMod(lane, 4) * 2 + block.column + half},
            {step_.total, in(product_.sums)}};
        for (const auto& [load, fragment] : held) point[load] = in(fragment);
        const Load to = Substitute(step_.target, point);
        return AssignElement(to, Substitute(step_.value, point), site_.origin());
      };
      statements.push_back(site_.Loop("half", site_.Int(2), LoopKind::kVectorized, store));
    }
    return MakeSeq(site_.store(), statements);
  }

  Site& site_;
  const TileStep& step_;
  TensorProduct product_;
  // It has no share if it is in memory.
  const Fragment& result_;
};

}  // namespace

Nodes TensorProduct::SumPointers(int64_t row, int64_t column) const {
  Nodes pointers;
  for (const int64_t lower : {int64_t{0}, kBlockSide}) {
    for (const int half : {0, 1}) {
      const Load sum = sums.Register({row + lower, column}, half);
      pointers.push_back(AddressOfElement(sum));
    }
  }
  return pointers;
}

Lowered LowerProduct(Site& site, int64_t team_warps,
                     absl::FunctionRef<Lowered(const TensorProduct&)> multiply) {
  const auto [d, a, b] = TileProduct::Of(site.call);
  const Type type = a.region.buffer().type();
  if ((type != Type::kFloat16 && type != Type::kBFloat16) || b.region.buffer().type() != type ||
      site.steps[0].total.type() != Type::kFloat32) {
    return Because("it needs two factors of float16, or two of bfloat16, and float32 sums");
  }
  if (OperandOf(site.call, "SFA") || OperandOf(site.call, "SFB")) {
    return Because("it has no scale factors");
  }
  const int64_t threads = team_warps * kWarpThreads, height = team_warps * kWarpRows;
  if (site.team.size % threads != 0) {
    return Because("the scope's threads are no multiple of ", threads);
  }
  const std::optional<Cell> left = SidesInBlocks(a), right = SidesInBlocks(b);
  if (!left || !right || !SidesInBlocks(d) || left->row % height != 0 ||
      left->column % kSliceDepth != 0) {
    return Because("M, N and K must be constant multiples of ", height, ", 8 and 16");
  }
  const TensorProduct product = {type == Type::kFloat16 ? "f16" : "bf16", a, Transposed(b),
                                 left->column / kSliceDepth};
  const Buffer result = d.region.buffer();
  if (IsSpread(result)) {
    KILN_ASSIGN_OR_RETURN(const Fragment held, Fragment::Of(site, d, "the result"));
    return ProductLowerer(site, product, held).Run(multiply);
  }
  const Space space = site.SpaceOf(result);
  if (space == Space::kPrivate ||
      (space == Space::kGlobal && site.team.scope == TileScope::kCluster)) {
    return Because("the result is neither spread over the scope nor one block's");
  }
  absl::Status first = Because("the result does not fit the scope's registers");
  const std::vector<Fragment> sharings = Sharings(site, {left->row, right->column}, team_warps);
  for (const Fragment& sharing : sharings) {
    const Lowered lowered = ProductLowerer(site, product, sharing).Run(multiply);
    if (lowered.ok()) return lowered;
    if (&sharing == sharings.data()) first = lowered.status();
  }
  return first;
}

absl::StatusOr<Factor> Factor::Left(const Site& site, const TensorProduct& product) {
  return Of(site, product, true);
}

absl::StatusOr<Factor> Factor::Right(const Site& site, const TensorProduct& product) {
  return Of(site, product, false);
}

absl::StatusOr<Factor> Factor::Of(const Site& site, const TensorProduct& product, bool is_left) {
  const TileMatrix& matrix = is_left ? product.a : product.b;
  const std::string_view name = is_left ? "A" : "B";
  Factor factor;
  for (const int64_t line : is_left ? product.rows : product.columns) {
    for (const int64_t k : {int64_t{0}, kBlockSide}) {
      factor.blocks_.push_back({line, k});
      if (is_left) factor.blocks_.push_back({line + kBlockSide, k});
    }
  }
  if (!IsSpread(matrix.region.buffer())) {
    const Position origin = product.sums.Origin(site);
    factor.start_ = is_left ? origin.row : origin.column;
    factor.stored_.emplace(site, matrix, /*lines_are_columns=*/false);
    return factor;
  }

  KILN_ASSIGN_OR_RETURN(const Fragment held, Fragment::Of(site, matrix, name));
  const auto distance = [&](size_t warp) {
    const Cell sums = product.sums.origins[warp];
    return Cell{is_left ? sums.row : sums.column, 0} - held.origins[warp];
  };
  bool fits = !held.lines_are_columns;
  for (size_t warp = 0; warp < product.sums.origins.size(); ++warp) {
    fits &= distance(warp) == distance(0);
  }
  for (Cell& block : factor.blocks_) {
    block = block + distance(0);
    for (int64_t slice = 0; slice < product.slices; ++slice) {
      fits &= held.blocks.contains(block + Cell{0, slice * kSliceDepth});
    }
  }
  if (!fits) return Because("a warp does not hold the part of ", name, " that its sums need");
  factor.held_ = held;
  return factor;
}

Nodes Factor::Registers(Expr slice, Nodes& statements) const {
  if (stored_) return stored_->Load({start_, slice * kSliceDepth}, blocks_, statements);
  Nodes pairs;
  for (const Cell block : blocks_) {
    pairs.push_back(held_->Packed(block + Cell{0, *ConstantInt(slice) * kSliceDepth}));
  }
  return pairs;
}

}  // namespace kiln::tiles
