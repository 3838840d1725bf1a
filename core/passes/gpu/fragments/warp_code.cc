#include "core/passes/gpu/fragments/warp_code.h"

#include "core/gpu_code.h"
#include "core/gpu_target.h"
#include "core/ir/builder.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/instructions.h"

namespace kiln {
namespace {

constexpr std::string_view kNotHeld =
    "a lane can use only the elements that it holds; reach the others through "
    "store_matrix_sync, or in a block with the annotation auto_copy";

}  // namespace

const Fragments::Home* Fragments::HomeOf(Buffer buffer) const {
  const auto found = homes.find(places.RootOf(buffer));
  return found == homes.end() ? nullptr : &found->second;
}

void Fragments::Evict(Buffer root, std::string_view reason) {
  if (root.scope() == kWarpScope) {
    evicted.insert(root);
  } else {
    Refuse("storage of the scope '", root.scope(), "' is in a warp's registers, so ",
           reason.empty() ? kNotHeld : reason);
  }
}

std::optional<WarpCode::Tile> WarpCode::TileAt(Expr pointer, Expr index) {
  while (AsCall(pointer, Op::kReinterpret)) pointer = pointer.children()[0];
  const Buffer named = pointer.Is<Storage>() ? Storage(pointer).buffer() : Buffer();
  const Fragments::Home* home = named ? fragments.HomeOf(named) : nullptr;
  if (home == nullptr || !home->layout) {
    fragments.Refuse(
        "a fragment is the .data of a buffer that the function allocates in the scope ",
        "'wmma.matrix_a', 'wmma.matrix_b' or 'wmma.accumulator'");
    return std::nullopt;
  }
  Simplifier& simplifier = fragments.simplifier;
  Buffer window = home->matrix;
  Nodes grid = window.fields().shape;
  const Match match = fragments.places.MatchOf(named);
  if (match && named.shape().size() >= 2 && (!named.offset() || Mentions(index, named.offset()))) {
    // TVM computes the index on a compact buffer, and so it is read as if the region were all.
    window = named;
    grid.clear();
    for (const Range range : match.source().ranges().last(named.shape().size())) {
      grid.push_back(Convert(kIndexType, range.extent()));
    }
    NodeMap<Node> sizes;
    if (named.offset()) sizes[named.offset()] = Int(0);
    for (size_t d = 0; d < named.strides().size(); ++d) {
      sizes[named.strides()[d]] = Product(store_, std::span(grid).subspan(d + 1));
    }
    index = Substitute(index, sizes);
  }
  const auto [lines, length] = home->layout->extents();
  const std::array<int64_t, 2> tile = home->layout->Oriented(lines, length);
  const size_t row = grid.size() - 2;
  for (const size_t d : {0, 1})
    grid[row + d] = CeilDiv(Convert(kIndexType, grid[row + d]), tile[d]);
  Nodes first = Delinearize(simplifier, simplifier.SimplifyIndex(index), grid);
  for (const size_t d : {0, 1}) first[row + d] = first[row + d] * tile[d];
  return Tile{fragments.places.InRoot(window, first), *home->layout};
}

Load WarpCode::ElementOf(const Tile& tile, Expr across, Expr along, Expr step) {
  Nodes indices = tile.first.fields().indices;
  const std::array<Expr, 2> run = tile.layout.RunOf(lane, across, along);
  const std::array<Expr, 2> within = tile.layout.Oriented(Int(0), step);
  for (const size_t d : {0, 1}) {
    Expr& index = indices[indices.size() - 2 + d];
    index = fragments.simplifier.SimplifyIndex(index + run[d] + within[d]);
  }
  return MakeLoad(tile.first.buffer(), indices);
}

// Null if its elements are in memory, or in a plain local.
Load WarpCode::WordOf(const Operand& operand) {
  const Load first = operand[0];
  const Fragments::Home* home = fragments.HomeOf(first.buffer());
  if (home == nullptr) return {};
  if (const Load word = home->registers.WordAt(first, lane)) return word;
  fragments.Evict(first.buffer(), "a tile must provably start at a multiple of its own size");
  return {};
}

Expr WarpCode::Get(const Operand& operand, Type type) {
  if (operand.empty()) return MakeNumber(store_, 0, type);
  const Load word = WordOf(operand);
  return Reinterpret(type, word ? Expr(word) : PackRegister(operand));
}

void WarpCode::Set(const Operand& operand, Expr word) {
  if (operand.empty()) return;
  const auto assign = [&](Load element, Expr value) {
    Add(AssignElement(element, value, fragments.origin));
  };
  if (const Load whole = WordOf(operand)) return assign(whole, Reinterpret(whole.type(), word));
  for (int64_t i = 0; i < std::ssize(operand); ++i) {
    assign(operand[i], UnpackRegister(word, operand[i].type(), Int(i)));
  }
}

Buffer WarpCode::Temporary(Type type, size_t count) {
  const Buffer buffer = MakeBuffer(store_, "r", type, {Int(count)}, kLocalScope);
  Add(MakeAllocate(buffer));
  return buffer;
}

void WarpCode::SetFrom(std::span<const Operand> registers, Buffer temporary) {
  const int64_t count = *ConstantInt(temporary.shape()[0]) / std::ssize(registers);
  for (int64_t r = 0; r < std::ssize(registers); ++r) {
    Nodes elements;
    for (int64_t i = 0; i < count; ++i)
      elements.push_back(MakeLoad(temporary, {Int(r * count + i)}));
    Set(registers[r], PackRegister(elements));
  }
}

void WarpCode::Gather(std::span<const Operand> registers, int64_t count,
                      absl::FunctionRef<Load(Expr)> element) {
  const Var step = fragments.simplifier.NewCounter("step", Int(count));
  const Load source = element(step);
  const Buffer temporary = Temporary(source.type(), count);
  Add(MakeFor(step, Int(count), MakeAssign(temporary, {step}, source, fragments.origin),
              LoopKind::kVectorized));
  SetFrom(registers, temporary);
}

void WarpCode::LoadRows(std::span<const Operand> registers, Load first, bool transposes) {
  const int64_t length = kMaxAccessBytes / Bytes(first.type());
  StaggerRows(first.buffer(), length);
  Nodes last = first.fields().indices;
  last.back() = last.back() + (length - 1);
  Nodes args = {Int(transposes), first, MakeLoad(first.buffer(), last)};
  const Buffer temporary = Temporary(Type::kUInt32, registers.size());
  for (int64_t r = 0; r < std::ssize(registers); ++r)
    args.push_back(MakeAddress(temporary, {Int(r)}));
  Add(MakeEvaluate(Apply(Op::kLoadRows, args), fragments.origin));
  SetFrom(registers, temporary);
}

void WarpCode::Multiply(const ptx::Instruction& mma, std::span<const Operand> d,
                        std::span<const Operand> a, std::span<const Operand> b,
                        std::span<const Operand> c) {
  if (fragments.gpu.capability < mma.capability) {
    return fragments.Refuse(mma.name, " needs sm_", mma.capability, " or later, and the target is ",
                            fragments.gpu.architecture);
  }
  const Buffer temporary = Temporary(mma.slots[0].type, d.size());
  Nodes args;
  for (int64_t r = 0; r < std::ssize(d); ++r) args.push_back(MakeAddress(temporary, {Int(r)}));
  size_t slot = 1;
  for (const std::span<const Operand> matrix : {a, b, c}) {
    for (const Operand& operand : matrix) args.push_back(Get(operand, mma.slots[slot].type));
    ++slot;
  }
  if (fragments.refusal) return;
  Add(MakePtx(store_, mma.name, args, fragments.origin));
  SetFrom(d, temporary);
}

void WarpCode::StaggerRows(Buffer buffer, int64_t elements) {
  Add(AlignRows(buffer, 2 * elements, elements));
}

}  // namespace kiln
