#include "core/passes/gpu/fragments/registers.h"

#include <algorithm>

#include "core/gpu_code.h"

namespace kiln {
namespace {

int64_t PerWord(Type type) { return std::max(kRegisterBytes / Bytes(type), 1); }

}  // namespace

FragmentLayout FragmentLayout::Of(MatrixRole role, Type type) {
  return {role, role == MatrixRole::kSum ? 2 : PerWord(type), role == MatrixRole::kB};
}

std::array<int64_t, 2> FragmentLayout::extents() const {
  const auto [m, n, k] = shape;
  return {role == MatrixRole::kB ? n : m, role == MatrixRole::kSum ? n : k};
}

Registers::Registers(Simplifier& simplifier, Buffer buffer, const FragmentLayout& layout)
    : simplifier_(&simplifier), layout_(layout), per_word_(PerWord(buffer.type())) {
  Nodes shape = buffer.fields().shape;
  const std::array<int64_t, 2> patch = layout.Oriented(kPatchLines, layout.line_length());
  for (size_t d = 0; d < patch.size(); ++d) {
    Expr& extent = shape[shape.size() - patch.size() + d];
    extent = simplifier.SimplifyIndex(CeilDiv(Convert(kIndexType, extent), patch[d]));
  }
  shape.push_back(MakeInt(buffer.store(), layout.run / per_word_));
  MakeLocal(buffer, std::move(shape));
}

Registers::Registers(Simplifier& simplifier, Buffer buffer)
    : simplifier_(&simplifier), per_word_(PerWord(buffer.type())) {
  Nodes shape = buffer.fields().shape;
  shape.pop_back();
  shape.back() = MakeInt(buffer.store(), *ConstantInt(buffer.shape().back()) / per_word_);
  MakeLocal(buffer, std::move(shape));
}

bool Registers::HasLaneDimension(Buffer buffer) {
  const std::span<const Node> shape = buffer.shape();
  return shape.size() >= 2 && ConstantInt(shape[shape.size() - 2]) == kWarpThreads &&
         ConstantInt(shape.back()) && *ConstantInt(shape.back()) % PerWord(buffer.type()) == 0;
}

void Registers::MakeLocal(Buffer buffer, Nodes shape) {
  local_ = buffer.With({.name = buffer.name(),
                        .shape = std::move(shape),
                        .scope = kLocalScope,
                        .type = per_word_ > 1 ? Type::kUInt32 : buffer.type()});
}

Registers::Slot Registers::Find(Load element, Lane lane) const {
  if (!lane.thread || element.indices().size() < 2) return {};
  Nodes indices = element.fields().indices;
  const Expr column = indices.back(), row = indices[indices.size() - 2];
  indices.resize(indices.size() - 2);
  Expr position = column;
  if (layout_) {
    const auto [line, along] = layout_->Oriented(row, column);
    if (!simplifier_->ProveEqual(FloorMod(line, kPatchLines), lane.line()) ||
        !simplifier_->ProveEqual(FloorMod(FloorDiv(along, layout_->run), kLineLanes),
                                 lane.in_line())) {
      return {};
    }
    for (const Expr patch :
         layout_->Oriented(FloorDiv(line, kPatchLines), FloorDiv(along, layout_->line_length()))) {
      indices.push_back(patch);
    }
    position = FloorMod(along, layout_->run);
  } else if (!simplifier_->ProveEqual(row, lane.number())) {
    return {};
  }
  indices.push_back(FloorDiv(position, per_word_));
  for (Expr& index : indices) index = simplifier_->SimplifyIndex(index);
  return {MakeLoad(local_, indices), simplifier_->SimplifyIndex(FloorMod(position, per_word_))};
}

Expr Registers::Read(Load element, Lane lane) const {
  const auto [word, part] = Find(element, lane);
  return word ? UnpackRegister(word, element.type(), part) : Expr();
}

Stmt Registers::Write(Load element, Lane lane, Expr value, uint32_t origin) const {
  const auto [word, part] = Find(element, lane);
  if (!word) return {};
  if (per_word_ > 1) {
    const Expr first = Convert(Type::kUInt32, part * (8 * Bytes(value.type())));
    const Expr mask = ShiftLeft(Like(word, (1 << 8 * Bytes(value.type())) - 1), first);
    value = (word & Apply(Op::kBitNot, {mask})) | ShiftLeft(PackRegister({{value}}), first);
  }
  return MakeAssign(local_, word.fields().indices, value, origin);
}

Load Registers::WordAt(Load element, Lane lane) const {
  const auto [word, part] = Find(element, lane);
  return word && ConstantInt(part) == 0 ? word : Load();
}

}  // namespace kiln
