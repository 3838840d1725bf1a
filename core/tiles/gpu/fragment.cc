#include "core/tiles/gpu/fragment.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/status_macros.h"
#include "core/gpu_code.h"
#include "core/tiles/gpu/placement.h"

namespace kiln::tiles {
namespace {

// What the registers of a block could hold, several times over.
constexpr int64_t kMaxHeldElements = 1 << 18;
constexpr size_t kMostBlocksAtOnce = 4;

// Where in its share a thread has each element.
using Holding = std::map<Cell, int64_t>;

std::vector<LayoutAxis> ThreadAxesOf(const Layout& layout) {
  std::vector<LayoutAxis> axes;
  for (size_t i = 1; i < kAxisNames.size(); ++i) {
    if (Span(layout, static_cast<LayoutAxis>(i)) > 1) axes.push_back(static_cast<LayoutAxis>(i));
  }
  return axes;
}

// The steps from an element's first copy to each of them.
std::vector<Point> ReplicaSteps(const Layout& layout) {
  std::vector<Point> steps(1);
  for (const Term& term : layout.replicas) {
    const size_t count = steps.size();
    for (size_t i = 0; i < count * (term.extent - 1); ++i) {
      steps.push_back(steps[i]);
      steps.back()[term.axis] += term.stride;
    }
  }
  return steps;
}

// For each rank of the team.
absl::StatusOr<std::vector<Holding>> FindHoldings(const Site& site, const TileMatrix& matrix,
                                                  Cell sides, std::string_view name) {
  const Buffer buffer = matrix.region.buffer();
  const Layout layout = FromNode(buffer.layout());
  const std::vector<LayoutAxis> axes = ThreadAxesOf(layout);
  const auto ids_of = [&](int64_t thread) {
    Point ids;
    for (const LayoutAxis axis : axes) ids[axis] = Kernel::IdOn(axis, thread);
    return ids.on;
  };
  if (site.team.size < site.kernel.threads && ids_of(site.team.size) != ids_of(0)) {
    return Because(name, " is spread over more threads than the scope has");
  }
  if (Copy(layout, 1) || Span(layout) * site.team.size > kMaxHeldElements ||
      Size(layout) > kMaxHeldElements) {
    return Because(name, " has too many elements, or copies, in each thread");
  }
  std::map<decltype(Point::on), std::vector<int64_t>> ranks;
  for (int64_t rank = 0; rank < site.team.size; ++rank) ranks[ids_of(rank)].push_back(rank);

  int64_t first = 0;
  std::vector<int64_t> units(buffer.shape().size(), 1);
  for (size_t d = 0; d < units.size(); ++d) {
    const Range range = matrix.region.ranges()[d];
    const int64_t begin = site.kernel.simplifier.Index(range.begin()).AsConstant().value_or(-1);
    const int64_t extent = *ConstantInt(buffer.shape()[d]);
    if (begin < 0 || begin > extent - *ConstantInt(range.extent())) {
      return Because("the region of ", name, " is no constant part of its buffer");
    }
    first = first * extent + begin;
    for (size_t outer = 0; outer < d; ++outer) units[outer] *= extent;
  }

  const std::vector<Point> steps = ReplicaSteps(layout);
  std::vector<Holding> holdings(site.team.size);
  for (Cell cell; cell.row < sides.row; ++cell.row) {
    for (cell.column = 0; cell.column < sides.column; ++cell.column) {
      const Point place = Place(layout, first + cell.row * units[matrix.row_dimension] +
                                            cell.column * units[matrix.column_dimension]);
      for (Point ids : steps) {
        for (const LayoutAxis axis : axes) ids[axis] += place[axis];
        const auto holders = ranks.find(ids.on);
        if (holders == ranks.end()) continue;
        for (const int64_t rank : holders->second)
          holdings[rank][cell] = place[LayoutAxis::kMemory];
      }
    }
  }
  return holdings;
}

// The fragment that the first lanes suggest.
Fragment Guess(const std::vector<Holding>& holdings) {
  const Holding& first = holdings[0];
  const Cell origin = first.begin()->first;
  Fragment fragment = {.lines_are_columns = !first.contains(origin + Cell{0, 1})};
  const Cell next = fragment.lines_are_columns ? Cell{1, 0} : Cell{0, 1};
  for (const auto& [cell, slot] : first) {
    if (cell.row % kBlockSide != 0 || cell.column % kBlockSide != 0) continue;
    if (first.contains(cell + next)) fragment.blocks[cell - origin] = {slot, first.at(cell + next)};
  }
  for (size_t rank = 0; rank < holdings.size(); rank += kWarpThreads) {
    fragment.origins.push_back(holdings[rank].begin()->first);
  }
  return fragment;
}

bool Describes(const Fragment& fragment, const std::vector<Holding>& holdings, Cell sides) {
  std::set<Cell> covered;
  for (size_t rank = 0; rank < holdings.size(); ++rank) {
    const auto lane = static_cast<int64_t>(rank % kWarpThreads);
    const Cell origin = fragment.origins[rank / kWarpThreads];
    Holding expected;
    for (const auto& [block, slots] : fragment.blocks) {
      if (lane == 0) covered.insert(origin + block);
      for (const int half : {0, 1}) {
        Cell within = {lane / 4, lane % 4 * 2 + half};
        if (fragment.lines_are_columns) std::swap(within.row, within.column);
        expected[origin + block + within] = slots[half];
      }
    }
    if (expected != holdings[rank] || origin.row % kBlockSide + origin.column % kBlockSide != 0) {
      return false;
    }
  }
  return std::ssize(covered) * kBlockSide * kBlockSide == sides.row * sides.column;
}

Position PositionOf(std::span<const Cell> cells, Expr index) {
  std::vector<int64_t> rows, columns;
  for (const Cell cell : cells) {
    rows.push_back(cell.row);
    columns.push_back(cell.column);
  }
  return {Tabulated(rows, index), Tabulated(columns, index)};
}

}  // namespace

Expr Tabulated(std::span<const int64_t> values, Expr index) {
  Store& store = index.store();
  // As digits, each of which has a stride.
  Expr sum = MakeInt(store, values[0]);
  for (size_t unit = 1; unit < values.size();) {
    const int64_t stride = values[unit] - values[0];
    const auto continues = [&](size_t i) { return values[i] - values[i - unit] == stride; };
    size_t end = unit;
    while (end < values.size() && continues(end)) ++end;
    const size_t extent = end / unit;
    if (extent < 2) break;
    sum = sum + FloorMod(FloorDiv(index, unit), extent) * stride;
    unit *= extent;
    if (unit == values.size()) return sum;
  }
  Expr choice = MakeInt(store, values[0]);
  for (size_t i = 1; i < values.size(); ++i) {
    choice = Select(Eq(index, i), MakeInt(store, values[i]), choice);
  }
  return choice;
}

std::optional<Cell> SidesInBlocks(const TileMatrix& matrix) {
  const Cell sides = {ConstantInt(matrix.rows()).value_or(0),
                      ConstantInt(matrix.columns()).value_or(0)};
  const auto is_whole = [](int64_t side) {
    return side > 0 && side <= kMaxHeldElements && side % kBlockSide == 0;
  };
  return is_whole(sides.row) && is_whole(sides.column) ? std::optional(sides) : std::nullopt;
}

absl::StatusOr<Fragment> Fragment::Of(const Site& site, const TileMatrix& matrix,
                                      std::string_view name) {
  if (site.team.size % kWarpThreads != 0) return Because("the scope is not whole warps");
  const std::optional<Cell> sides = SidesInBlocks(matrix);
  if (!sides) return Because("the sides of ", name, " are not constant multiples of 8");
  KILN_ASSIGN_OR_RETURN(const std::vector<Holding> holdings,
                        FindHoldings(site, matrix, *sides, name));
  if (std::ranges::none_of(holdings, &Holding::empty)) {
    Fragment fragment = Guess(holdings);
    fragment.share = site.kernel.shares.at(matrix.region.buffer());
    if (Describes(fragment, holdings, *sides)) return fragment;
  }
  return Because(name, " is not spread over the lanes as a tensor core's fragment");
}

Position Fragment::Origin(const Site& site) const {
  return PositionOf(origins, FloorDiv(site.team.rank, kWarpThreads));
}

Load Fragment::Register(Cell block, int half) const {
  return MakeLoad(share, {MakeInt(share.store(), blocks.at(block)[half])});
}

Expr Fragment::Packed(Cell block) const {
  return PackRegister(Nodes{Register(block, 0), Register(block, 1)});
}

BlockMover::BlockMover(const Site& site, const TileMatrix& matrix, bool lines_are_columns)
    : site_(site), matrix_(matrix), lines_are_columns_(lines_are_columns) {
  const Buffer buffer = matrix.region.buffer();
  if (site.SpaceOf(buffer) != Space::kShared) {
    obstacle_ = Because("'", buffer.name(), "' is not in shared memory");
    return;
  }
  runs_along_rows_ = IsContiguous(true);
  if (!runs_along_rows_ && !IsContiguous(false)) {
    obstacle_ = Because("'", buffer.name(), "' has no aligned runs of 16 bytes");
  }
}

bool BlockMover::IsContiguous(bool along_rows) const {
  Simplifier& simplifier = site_.kernel.simplifier;
  const TileMatrix matrix = along_rows ? matrix_ : Transposed(matrix_);
  const Var row = simplifier.NewCounter("row", Convert(kIndexType, matrix.rows()));
  const Var run =
      simplifier.NewCounter("run", site_.Int(*ConstantInt(matrix.columns()) / kBlockSide));
  const Var lane = simplifier.NewCounter("lane", site_.Int(kBlockSide));
  return IsCertain(Placement(site_.kernel, matrix.region.buffer())
                       .WhenRun(matrix.IndicesAt(row, run * kBlockSide + lane), lane, kBlockSide));
}

Expr BlockMover::LineAddress(Position origin, std::span<const Cell> blocks) const {
  const Expr lane = site_.kernel.IdOn(LayoutAxis::kLane), line = FloorMod(lane, kBlockSide);
  const auto [row, column] =
      PositionOf(blocks, FloorMod(FloorDiv(lane, kBlockSide), blocks.size()));
  Position at = {origin.row + row, origin.column + column};
  Expr& across = runs_along_rows_ ? at.row : at.column;
  across = across + line;
  return MakeAddress(matrix_.region.buffer(), matrix_.IndicesAt(at.row, at.column));
}

std::string BlockMover::Instruction(std::string_view mnemonic, size_t count) const {
  return absl::StrCat(mnemonic, ".sync.aligned.m8n8.x", count,
                      runs_along_rows_ == lines_are_columns_ ? ".trans" : "", ".shared.b16");
}

Nodes BlockMover::Load(Position origin, std::span<const Cell> blocks, Nodes& statements) const {
  const Buffer pairs = MakeBuffer(site_.store(), "pairs", Type::kUInt32,
                                  {site_.Int(std::ssize(blocks))}, kLocalScope);
  statements.push_back(MakeAllocate(pairs));
  const Expr lane = site_.kernel.IdOn(LayoutAxis::kLane);
  const auto element = [&](Cell block, int half) {
    Position within = {FloorDiv(lane, 4), FloorMod(lane, 4) * 2 + half};
    if (lines_are_columns_) std::swap(within.row, within.column);
    return MakeLoad(matrix_.region.buffer(),
                    matrix_.IndicesAt(origin.row + within.row + block.row,
                                      origin.column + within.column + block.column));
  };
  Nodes loaded;
  while (!blocks.empty()) {
    const size_t count =
        obstacle_.ok() ? std::bit_floor(std::min(blocks.size(), kMostBlocksAtOnce)) : 1;
    Nodes operands;
    for (size_t i = 0; i < count; ++i) {
      operands.push_back(MakeAddress(pairs, {site_.Int(std::ssize(loaded))}));
      loaded.push_back(MakeLoad(pairs, Address(operands.back()).fields().indices));
    }
    if (obstacle_.ok()) {
      operands.push_back(LineAddress(origin, blocks.first(count)));
      statements.push_back(site_.Ptx(Instruction("ldmatrix", count), operands));
    } else {
      statements.push_back(MakeAssign(
          pairs, Address(operands[0]).fields().indices,
          PackRegister(Nodes{element(blocks[0], 0), element(blocks[0], 1)}), site_.origin()));
    }
    blocks = blocks.subspan(count);
  }
  return loaded;
}

void BlockMover::Store(Position origin, std::span<const Cell> blocks, const Nodes& pairs,
                       Nodes& statements) const {
  for (size_t done = 0, count = 0; done < blocks.size(); done += count) {
    count = std::bit_floor(std::min(blocks.size() - done, kMostBlocksAtOnce));
    Nodes operands = {LineAddress(origin, blocks.subspan(done, count))};
    for (size_t i = 0; i < count; ++i) operands.push_back(pairs[done + i]);
    statements.push_back(site_.Ptx(Instruction("stmatrix", count), operands));
  }
}

}  // namespace kiln::tiles
