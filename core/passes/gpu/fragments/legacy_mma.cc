// TVM's operators that stand for one instruction, on pointers and offsets.
#include <vector>

#include "core/gpu_code.h"
#include "core/gpu_target.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/fragments/warp_code.h"
#include "core/passes/gpu/instructions.h"

namespace kiln {
namespace {

using Operand = WarpCode::Operand;
using Operands = std::vector<Operand>;

// The elements that start at an offset from a pointer.
struct Elements {
  Elements(WarpCode& code, Expr pointer, Expr offset, std::string_view scope) : code(code) {
    const std::optional<Place> known = code.fragments.places.Of(pointer);
    const Type pointee = pointer.type().pointee();
    type = pointee.element();
    if (type == Type::kVoid) type = known ? known->buffer.type() : Type::kUInt8;
    if (type == Type::kBool) type = Type::kUInt8;
    start = code.Open(pointer, type, scope);
    start.offset = start.offset + code.fragments.simplifier.Index(offset) * pointee.lanes();
  }

  Load operator[](Expr further) const { return code.At(start, further); }
  Load operator[](int64_t further) const { return code.At(start, code.Int(further)); }
  Buffer root() const { return code.fragments.places.RootOf(start.buffer); }

  // mma_fill and mma_store name the share of a warp's first lane.
  void MoveToOwnShare(int64_t count) {
    if (root().scope() != kWarpScope || start.offset.Mentions(code.lane.thread)) return;
    start.offset = start.offset + code.fragments.simplifier.Index(code.lane.number() * count);
  }

  WarpCode& code;
  Type type;
  Place start;
};

// In the scopes of m16n8k8, registers follow the patches of a matched region: across its lines, and
// then along them.
Operands FragmentRegisters(WarpCode& code, Expr pointer, Expr offset, int64_t count, Type type) {
  const std::optional<WarpCode::Tile> tile = code.TileAt(pointer, offset);
  if (!tile) return {};
  Places& places = code.fragments.places;
  const Buffer named = places.Of(pointer)->buffer;
  const size_t rank = named.shape().size();
  const Match match = places.MatchOf(named);
  const auto extent = [&](size_t d) {
    if (!match || rank < 2) return int64_t{0};
    const Range range = match.source().ranges().last(2)[d];
    return ConstantInt(code.fragments.simplifier.SimplifyIndex(range.extent())).value_or(0);
  };
  const FragmentLayout& layout = tile->layout;
  const auto [lines, length] = layout.Oriented(extent(0), extent(1));
  const int64_t height = lines / kPatchLines, step = kRegisterBytes / Bytes(tile->first.type());
  if (height < 1 || length / layout.line_length() <= (count * step - 1) / layout.run / height ||
      Bytes(type) != kRegisterBytes || !named.offset() || !Mentions(offset, named.offset()) ||
      tile->first != places.InRoot(named, Nodes(rank, code.Int(0)))) {
    code.fragments.Evict(tile->first.buffer(),
                         "an operand must be a matched region that is large enough, at the offset "
                         "that its elem_offset gives");
    return {};
  }
  Operands registers;
  for (int64_t i = 0; i < count * step; i += step) {
    const int64_t patch = i / layout.run;
    registers.push_back({code.ElementOf(*tile, code.Int(patch % height), code.Int(patch / height),
                                        code.Int(i % layout.run))});
  }
  return registers;
}

// Empty after a refusal.
Operands RegistersAt(WarpCode& code, Expr pointer, Expr offset, int64_t count, Type type) {
  const std::optional<Place> known = code.fragments.places.Of(pointer);
  const Fragments::Home* home = known ? code.fragments.HomeOf(known->buffer) : nullptr;
  if (home != nullptr && home->layout) return FragmentRegisters(code, pointer, offset, count, type);
  const Elements elements(code, pointer, offset, kLocalScope);
  const std::string_view scope = elements.root().scope();
  const int64_t per_register = Bytes(type) / Bytes(elements.type);
  if (scope != kLocalScope && scope != kWarpScope) {
    code.fragments.Refuse(
        "a lane's share of a matrix must be in the scope 'local' or 'warp', not '", scope, "'");
  } else if (per_register == 0 || (per_register > 1 && Bytes(type) != kRegisterBytes)) {
    code.fragments.Refuse("a register of ", Bits(type), " bits cannot be made of ",
                          Name(elements.type));
  }
  Operands registers(code.fragments.refusal ? 0 : count);
  for (int64_t i = 0; i < std::ssize(registers) * per_register; ++i) {
    registers[i / per_register].push_back(elements[i]);
  }
  return registers;
}

void Multiply(std::span<const Node> args, WarpCode& code) {
  const ptx::Instruction mma = *LegacyMma(args);
  const auto matrix = [&](size_t i) {
    const ptx::Slot& slot = mma.slots[1 + i];
    return RegistersAt(code, args[6 + 2 * i], args[7 + 2 * i], slot.count, slot.type);
  };
  const Operands a = matrix(0), b = matrix(1), c = matrix(2);
  if (!code.fragments.refusal) code.Multiply(mma, c, a, b, c);
}

void LoadMatrices(std::span<const Node> args, WarpCode& code) {
  const bool transposes = Constant(FoldToConstant(args[0])).bits() != 0;
  const Operands registers =
      RegistersAt(code, args[3], args[4], *ConstantInt(args[1]), Type::kUInt32);
  if (registers.empty()) return;
  if (!transposes || Bytes(registers[0][0].type()) != 1) {
    return code.LoadRows(registers, Elements(code, args[5], args[6], kSharedScope)[0], transposes);
  }
  // ldmatrix cannot transpose bytes, so each lane fetches its own from a matrix of 32 by 16.
  const Elements matrix(code, args[5], code.Int(0), kSharedScope);
  if (Bytes(matrix.type) != 1)
    return code.fragments.Refuse("bytes are transposed from a pointer to bytes");
  for (int64_t r = 0; r < std::ssize(registers); ++r) {
    code.Gather(std::span(registers).subspan(r, 1), kRegisterBytes, [&](Expr step) {
      const Expr row = code.lane.in_line() * kRegisterBytes + step + r % 2 * 16;
      return matrix[row * Convert(kIndexType, args[6]) + code.lane.line() + r / 2 * kPatchLines];
    });
  }
}

void Clear(std::span<const Node> args, WarpCode& code) {
  const int64_t count = *ConstantInt(args[0]);
  Elements elements(code, args[1], args[2], kLocalScope);
  elements.MoveToOwnShare(count);
  const int64_t per_register = std::max(kRegisterBytes / Bytes(elements.type), 1);
  for (int64_t first = 0; first < count; first += per_register) {
    Operand operand;
    for (int64_t i = first; i < std::min(first + per_register, count); ++i)
      operand.push_back(elements[i]);
    if (std::ssize(operand) < per_register && code.fragments.HomeOf(elements.root()) != nullptr) {
      code.fragments.Evict(elements.root(), "only whole registers can be cleared");
    }
    code.Set(operand, PackRegister(Nodes(1, MakeNumber(args[0].store(), 0, elements.type))));
  }
}

// A lane has a pair in each of four patches, which go down and then across.
void StoreSums(std::span<const Node> args, WarpCode& code) {
  constexpr int64_t kPatches = 4, kRun = 2;
  const Elements target(code, args[2], code.Int(0), kGlobalScope);
  Elements sums(code, args[3], args[4], kLocalScope);
  sums.MoveToOwnShare(kPatches * kRun);
  Simplifier& simplifier = code.fragments.simplifier;
  const Var patch = simplifier.NewCounter("patch", code.Int(kPatches));
  const Var step = simplifier.NewCounter("step", code.Int(kRun));
  const auto [row, column] = FragmentLayout::Of(MatrixRole::kSum, sums.type)
                                 .RunOf(code.lane, FloorMod(patch, 2), FloorDiv(patch, 2));
  const Load element = target[row * Convert(kIndexType, args[5]) + column + step];
  const Stmt store = AssignElement(element, sums[patch * kRun + step], code.fragments.origin);
  code.Add(MakeFor(patch, code.Int(kPatches),
                   MakeFor(step, code.Int(kRun), store, LoopKind::kVectorized),
                   LoopKind::kUnrolled));
}

// As plain stores, which become cp.async once the addresses are final.
void Copy(std::span<const Node> args, WarpCode& code) {
  const Elements from(code, args[2], args[3], kGlobalScope);
  const int64_t bytes = *ConstantInt(args[4]);
  if (bytes < Bytes(from.type)) {
    return code.fragments.Refuse("a copy of ", bytes, " bytes holds no whole ", Name(from.type));
  }
  const int unit = Bytes(args[0].type().pointee());
  const Expr moved = Convert(kIndexType, args[1]) * (unit == 0 ? Bytes(from.type) : unit);
  const Place to = code.Open(Apply(Op::kAddBytes, {args[0], moved}), from.type, kSharedScope);
  const Expr count = code.Int(bytes / Bytes(from.type));
  const Var step = code.fragments.simplifier.NewCounter("step", count);
  Expr value = from[step];
  if (args.size() > 5) value = Apply(Op::kIfThenElse, {args[5], value, Like(value, 0)});
  const Load element = code.At(to, step);
  code.Add(MakeFor(step, count,
                   AssignElement(element, Apply(Op::kAsyncValue, {value}), code.fragments.origin),
                   LoopKind::kVectorized));
}

}  // namespace

void LowerLegacyMma(Call call, WarpCode& code) {
  switch (call.op()) {
    case Op::kLegacyMma:
      return Multiply(call.args(), code);
    case Op::kLegacyLdmatrix:
      return LoadMatrices(call.args(), code);
    case Op::kMmaFill:
      return Clear(call.args(), code);
    case Op::kMmaStore:
      return StoreSums(call.args(), code);
    default:
      return Copy(call.args(), code);
  }
}

}  // namespace kiln
