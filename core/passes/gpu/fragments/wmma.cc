// wmma leaves the layout of a fragment open, so here it is that of mma.sync.
#include <algorithm>
#include <vector>

#include "core/gpu_code.h"
#include "core/gpu_target.h"
#include "core/ir/builder.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/fragments/warp_code.h"
#include "core/passes/gpu/instructions.h"

namespace kiln {
namespace {

using Operand = WarpCode::Operand;
using Operands = std::vector<Operand>;
using Tile = WarpCode::Tile;

constexpr int64_t kMaxLoadedPatches = 4;
// Narrower rows would grow by too much.
constexpr int64_t kMinStaggeredColumns = 32;

int64_t PatchesAcross(const Tile& tile) { return tile.layout.extents()[0] / kPatchLines; }
int64_t PatchesAlong(const Tile& tile) {
  return tile.layout.extents()[1] / tile.layout.line_length();
}
int64_t PerRegister(const Tile& tile) { return kRegisterBytes / Bytes(tile.first.type()); }

// Adds this lane's registers in one patch, which are empty if the tile lacks it.
void AddRegisters(WarpCode& code, const Tile& tile, int64_t across, int64_t along, Operands& all) {
  for (int64_t step = 0; step < tile.layout.run; step += PerRegister(tile)) {
    all.emplace_back();
    if (across >= PatchesAcross(tile)) continue;
    all.back().push_back(code.ElementOf(tile, code.Int(across), code.Int(along), code.Int(step)));
  }
}

// The matrix in memory that a tile is loaded from, or stored to.
class Transfer {
 public:
  Transfer(Call call, const Tile& tile, WarpCode& code)
      : code_(code),
        tile_(tile),
        start_(code.Open(call.args()[5], tile.first.type(), kGlobalScope)),
        stride_(Convert(kIndexType, call.args()[6])),
        has_lines_down_((tile.layout.role == MatrixRole::kB) ==
                        (Word(call.args()[7]).text() == "row_major")) {}

  void Load() {
    if (FitsLdmatrix()) return LoadByRows();
    StaggerSums();
    for (int64_t across = 0; across < PatchesAcross(tile_); ++across) {
      for (int64_t along = 0; along < PatchesAlong(tile_); ++along) {
        Operands registers;
        AddRegisters(code_, tile_, across, along, registers);
        code_.Gather(registers, tile_.layout.run, [&](Expr step) {
          return OwnElement(code_.Int(across), code_.Int(along), step);
        });
      }
    }
  }

  // As one statement in loops, since a barrier would go between any two.
  void Store() {
    StaggerSums();
    const std::array<int64_t, 3> counts = {PatchesAcross(tile_), PatchesAlong(tile_),
                                           tile_.layout.run};
    std::array<Var, 3> counters;
    for (size_t i = 0; i < counts.size(); ++i) {
      counters[i] = simplifier().NewCounter("step", code_.Int(counts[i]));
    }
    const auto [across, along, step] = counters;
    const kiln::Load target = OwnElement(across, along, step);
    Stmt nest =
        AssignElement(target, code_.ElementOf(tile_, across, along, step), code_.fragments.origin);
    for (size_t i = counts.size(); i-- > 0;) {
      nest = MakeFor(counters[i], code_.Int(counts[i]), nest,
                     counters[i] == step ? LoopKind::kVectorized : LoopKind::kUnrolled);
    }
    code_.Add(nest);
  }

 private:
  Simplifier& simplifier() { return code_.fragments.simplifier; }

  kiln::Load ElementAt(Expr line, Expr position) {
    return code_.At(start_,
                    has_lines_down_ ? position * stride_ + line : line * stride_ + position);
  }

  kiln::Load OwnElement(Expr across, Expr along, Expr step) {
    FragmentLayout upright = tile_.layout;
    upright.has_lines_down = false;
    const auto [line, position] = upright.RunOf(code_.lane, across, along);
    return ElementAt(line, position + step);
  }

  // Then the lanes of a patch use each bank once.
  void StaggerSums() {
    const Buffer buffer = code_.fragments.places.RootOf(start_.buffer);
    if (tile_.layout.role == MatrixRole::kSum &&
        ConstantInt(buffer.shape().back()).value_or(INT64_MAX) >= kMinStaggeredColumns) {
      code_.StaggerRows(buffer, tile_.layout.line_length());
    }
  }

  // The counts across and along of a patch, in the order in which mma.sync takes registers.
  std::array<Expr, 2> PatchNumbered(Expr number) const {
    const int64_t height =
        tile_.layout.role == MatrixRole::kB ? 1 : std::min<int64_t>(PatchesAcross(tile_), 2);
    const int64_t width = PatchesAlong(tile_);
    return {FloorMod(number, height) + FloorDiv(number, height * width) * height,
            FloorMod(FloorDiv(number, height), width)};
  }

  int64_t PatchesAtOnce() const {
    return std::min(PatchesAcross(tile_) * PatchesAlong(tile_), kMaxLoadedPatches);
  }

  // The row of 16 bytes that this lane names, when a load starts at that patch.
  kiln::Load RowFor(int64_t first_patch) {
    const Expr number = code_.lane.number(), row = FloorMod(number, kPatchLines);
    const auto [across, along] =
        PatchNumbered(FloorMod(FloorDiv(number, kPatchLines), PatchesAtOnce()) + first_patch);
    const Expr line = across * kPatchLines, position = along * tile_.layout.line_length();
    return has_lines_down_ ? ElementAt(line, position + row) : ElementAt(line + row, position);
  }

  bool FitsLdmatrix() {
    const int bytes = Bytes(tile_.first.type());
    if (tile_.layout.run * bytes != kRegisterBytes || (has_lines_down_ && bytes != 2)) return false;
    for (int64_t first = 0; first < PatchesAcross(tile_) * PatchesAlong(tile_);
         first += PatchesAtOnce()) {
      const kiln::Load row = RowFor(first);
      const Buffer buffer = row.buffer();
      if (!IsSharedScope(buffer.scope()) || buffer.offset() ||
          !IsWholeVectors(simplifier(), row.indices().back(), buffer.type()) ||
          (buffer.shape().size() > 1 &&
           !IsWholeVectors(simplifier(), buffer.shape().back(), buffer.type()))) {
        return false;
      }
    }
    return true;
  }

  void LoadByRows() {
    for (int64_t first = 0; first < PatchesAcross(tile_) * PatchesAlong(tile_);
         first += PatchesAtOnce()) {
      Operands registers;
      for (int64_t number = first; number < first + PatchesAtOnce(); ++number) {
        const auto [across, along] = PatchNumbered(code_.Int(number));
        registers.push_back({code_.ElementOf(tile_, across, along, code_.Int(0))});
      }
      code_.LoadRows(registers, RowFor(first), has_lines_down_);
    }
  }

  WarpCode& code_;
  const Tile& tile_;
  const Place start_;
  const Expr stride_;
  // Whether the elements of a line are `stride_` apart.
  const bool has_lines_down_;
};

void Fill(const Tile& tile, Expr value, WarpCode& code) {
  const Expr word = PackRegister(Nodes(PerRegister(tile), Convert(tile.first.type(), value)));
  Operands registers;
  for (int64_t across = 0; across < PatchesAcross(tile); ++across) {
    for (int64_t along = 0; along < PatchesAlong(tile); ++along) {
      AddRegisters(code, tile, across, along, registers);
    }
  }
  for (const Operand& operand : registers) code.Set(operand, word);
}

// Each instruction makes 16 rows by 8 columns, of which a tile of 8 rows uses half.
void Multiply(Call call, WarpCode& code) {
  constexpr MatrixRole kRoles[] = {MatrixRole::kSum, MatrixRole::kA, MatrixRole::kB,
                                   MatrixRole::kSum};
  std::vector<Tile> tiles;
  for (const MatrixRole role : kRoles) {
    const std::span<const Node> args = call.args().subspan(2 * tiles.size());
    const std::optional<Tile> tile = code.TileAt(args[0], args[1]);
    if (!tile) return;
    tiles.push_back(*tile);
    if (tile->layout.role != role || tile->layout.shape != tiles[0].layout.shape ||
        (role == MatrixRole::kSum && tile->first.type() != tiles[0].first.type())) {
      return code.fragments.Refuse("mma_sync takes an accumulator, a matrix_a, a matrix_b and an ",
                                   "accumulator of the same type, all for one m, n and k");
    }
  }
  const Tile &d = tiles[0], &a = tiles[1], &b = tiles[2], &c = tiles[3];
  const auto type_of = [](const Tile& tile) { return Name(tile.first.type()); };
  const absl::StatusOr<ptx::Instruction> mma =
      FindMma(absl::StrCat("m16n8k", d.layout.shape[2]), type_of(a), type_of(b), type_of(d));
  if (!mma.ok()) {
    return code.fragments.Refuse("tensor cores cannot sum ", d.layout.shape[2], " products of ",
                                 type_of(a), " and ", type_of(b), " in ", type_of(d));
  }
  for (int64_t row = 0; row < PatchesAcross(d); row += 2) {
    for (int64_t column = 0; column < PatchesAlong(d); ++column) {
      Operands results, left, right, sums;
      for (int64_t along = 0; along < PatchesAlong(a); ++along) {
        for (const int64_t across : {row, row + 1}) AddRegisters(code, a, across, along, left);
        AddRegisters(code, b, column, along, right);
      }
      for (const int64_t across : {row, row + 1}) {
        AddRegisters(code, d, across, column, results);
        AddRegisters(code, c, across, column, sums);
      }
      code.Multiply(*mma, results, left, right, sums);
    }
  }
}

}  // namespace

void LowerWmma(Call call, WarpCode& code) {
  if (call.op() == Op::kMmaSync) return Multiply(call, code);
  const std::span<const Node> args = call.args();
  const std::optional<Tile> tile = code.TileAt(args[0], args[4]);
  if (!tile) return;
  if (call.op() == Op::kFillFragment) return Fill(*tile, args[5], code);
  const Type type = tile->first.type(), pointee = args[5].type().pointee().element();
  if (pointee != Type::kVoid && pointee != type) {
    return code.fragments.Refuse("a fragment of ", Name(type), " needs a pointer to ", Name(type),
                                 ", not to ", Name(pointee));
  }
  Transfer transfer(call, *tile, code);
  return call.op() == Op::kLoadMatrix ? transfer.Load() : transfer.Store();
}

}  // namespace kiln
