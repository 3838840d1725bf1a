#include <algorithm>
#include <utility>
#include <vector>

#include "core/gpu_code.h"
#include "core/ir/builder.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/threads/steps.h"

namespace kiln {
namespace {

// So that each buffer starts in the first bank.
constexpr int64_t kPartAlignment = 128;

int64_t SizeOf(Buffer buffer) {
  return (ConstantBytes(buffer).value_or(0) + kPartAlignment - 1) / kPartAlignment * kPartAlignment;
}

bool AllocatesShared(Node node) {
  return node.Is<Allocate>() && IsSharedScope(Allocate(node).buffer().scope());
}

}  // namespace

int64_t SharedBytes(Stmt body) {
  int64_t bytes = 0;
  for (const Allocate allocate : Collect<Allocate>(body)) {
    if (AllocatesShared(allocate)) bytes += std::min<int64_t>(SizeOf(allocate.buffer()), INT32_MAX);
  }
  return bytes;
}

Stmt ReuseSharedMemory(Stmt body) {
  Store& store = body.store();
  const auto is_pointed_to = [](Node node) {
    return (node.Is<Address>() || node.Is<Storage>()) &&
           IsSharedScope(Buffer(node.children()[0]).scope());
  };
  if (!body.Is<Seq>() || Any(body, is_pointed_to) || SharedBytes(body) >= INT32_MAX) return body;
  Nodes buffers, statements;
  for (const Stmt statement : body.children()) {
    const bool is_movable =
        AllocatesShared(statement) && ConstantBytes(Allocate(statement).buffer());
    is_movable ? buffers.push_back(Allocate(statement).buffer()) : statements.push_back(statement);
  }
  NodeMap<size_t> last_uses;
  for (size_t i = 0; i < statements.size(); ++i) {
    for (const Node buffer : buffers) {
      if (Mentions(statements[i], buffer)) last_uses[buffer] = i;
    }
  }
  // A phase ends once none of its buffers is used again. The next starts anew, after a barrier.
  std::vector<std::pair<Buffer, int64_t>> starts;
  Nodes phased;
  int64_t used = 0, most = 0;
  for (size_t i = 0, end = 0; i < statements.size(); ++i) {
    for (const Buffer buffer : buffers) {
      if (!last_uses.contains(buffer) || !Mentions(statements[i], buffer)) continue;
      if (used > 0 && end < i) {
        phased.push_back(BlockBarrier(store));
        used = 0;
      }
      starts.emplace_back(buffer, used);
      most = std::max(most, used += SizeOf(buffer));
      end = std::max(end, last_uses.extract(buffer).mapped());
    }
    phased.push_back(statements[i]);
  }
  if (phased.size() == statements.size()) return body;
  const Buffer arena =
      MakeBuffer(store, "phases", Type::kUInt8, {MakeInt(store, most)}, kSharedScope);
  Nodes result = {MakeAllocate(arena)};
  for (const auto& [buffer, start] : starts) {
    result.push_back(View::Make(store, {MakeAddress(arena, {MakeInt(store, start)}), buffer}));
  }
  result.insert(result.end(), phased.begin(), phased.end());
  return MakeSeq(store, result);
}

}  // namespace kiln
