#include "core/program/constants.h"

#include <algorithm>

#include "core/ir/verify_node.h"
#include "core/runtime/abi.h"

namespace kiln {
namespace {

// A call at load makes at most this many times the bytes that it reads, beyond a small allowance.
constexpr int64_t kMostSetupGrowth = 4;
constexpr int64_t kSmallSetupBytes = int64_t{1} << 20;

}  // namespace

std::optional<int64_t> KnownBytes(Buffer tensor) {
  const std::optional<int64_t> bytes = ConstantProduct(tensor.shape(), Bytes(tensor.type()));
  return bytes >= 0 && bytes <= kMaxExtent ? bytes : std::nullopt;
}

Constants::Constants(const Storages& storages) : storages_(storages) {
  for (size_t index = 0; index < storages.statements().size(); ++index) {
    const Stmt statement = storages.statements()[index];
    if (const Weight weight = statement.As<Weight>()) {
      if (!storages.IsWritten(weight.buffer())) roots_.insert(weight.buffer());
    } else if (const KernelCall call = statement.As<KernelCall>()) {
      if (!storages.WrittenBy(index).empty() || !RunsAtLoad(call)) continue;
      roots_.insert(call.results().begin(), call.results().end());
    }
  }
}

bool Constants::RunsAtLoad(KernelCall call) const {
  int64_t read = 0, made = 0;
  for (const Expr argument : call.args()) {
    const Buffer tensor = TensorOf(argument);
    if (!tensor) {
      if (argument.Contains(Kind::kVar)) return false;
    } else if (std::ranges::count(call.results(), Node(tensor)) > 0) {
      if (!KnownBytes(tensor) || storages_.IsWritten(tensor)) return false;
      made += *KnownBytes(tensor);
    } else {
      if (!Contains(tensor)) return false;
      read += *KnownBytes(tensor);
    }
  }
  return made <= kMostSetupGrowth * read + kSmallSetupBytes;
}

}  // namespace kiln
