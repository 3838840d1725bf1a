#include "core/gpu_code.h"

#include <utility>

#include "core/ir/builder.h"

namespace kiln {

Stmt MakePtx(Store& store, std::string_view instruction, Nodes operands, uint32_t origin) {
  operands.insert(operands.begin(), MakeWord(store, instruction));
  return MakeEvaluate(Apply(store, Op::kPtx, std::move(operands)), origin);
}

std::string_view InstructionOf(Node node) {
  return AsCall(node, Op::kPtx) ? Word(node.children()[0]).text() : std::string_view();
}

// Only the widest can pass by the first cache.
std::string_view AsyncCopyInstruction(int64_t bytes) {
  return bytes == kMaxAccessBytes ? "cp.async.cg.shared.global" : "cp.async.ca.shared.global";
}

// The last warp of a block may be short.
Expr WarpMask(Expr thread, int64_t threads) {
  const auto first = [&](int64_t lanes) {
    return MakeInt(thread.store(), (int64_t{1} << lanes) - 1, Type::kUInt32);
  };
  const int64_t rest = threads % kWarpThreads;
  if (rest == 0) return first(kWarpThreads);
  return Select(Lt(thread, threads - rest), first(kWarpThreads), first(rest));
}

Expr PackRegister(std::span<const Node> elements) {
  const Type type = elements[0].type();
  if (Bytes(type) >= kRegisterBytes) return elements[0];
  const auto bits = [&](size_t i) {
    return Convert(Type::kUInt32, Reinterpret(StorageType(type), elements[i]));
  };
  Expr word = bits(0);
  for (size_t i = 1; i < elements.size(); ++i)
    word = word | ShiftLeft(bits(i), i * 8 * Bytes(type));
  return word;
}

Expr UnpackRegister(Expr word, Type type, Expr part) {
  if (Bytes(type) >= kRegisterBytes) return Reinterpret(type, word);
  const Expr first_bit = Convert(Type::kUInt32, part * (8 * Bytes(type)));
  const Expr bits = ShiftRight(Reinterpret(Type::kUInt32, word), first_bit);
  return Reinterpret(type, Convert(StorageType(type), bits));
}

}  // namespace kiln
