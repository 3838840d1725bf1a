#include "core/program/storages.h"

#include <algorithm>
#include <utility>

#include "core/ir/builder.h"
#include "core/ir/entry.h"
#include "core/signature.h"

namespace kiln {

Storages::Storages(Function program)
    : statements_(StatementsOf(program.body())),
      parameters_(program.parameters().begin(), program.parameters().end()),
      written_by_(statements_.size()) {
  NodeMap<v1::Signature> signatures;
  for (size_t index = 0; index < statements_.size(); ++index) {
    if (const Reshaped reshaped = statements_[index].As<Reshaped>()) {
      roots_.emplace(reshaped.buffer(), RootOf(reshaped.source()));
    }
    if (const Placed placed = statements_[index].As<Placed>()) {
      roots_.emplace(placed.buffer(), RootOf(placed.source()));
    }
    const KernelCall call = statements_[index].As<KernelCall>();
    if (!call) continue;
    const auto [signature, is_new] = signatures.try_emplace(call.callee());
    if (is_new) signature->second = SignatureOf(AsEntry(call.callee()));
    for (size_t i = 0; i < call.args().size(); ++i) {
      if (!signature->second.parameters(static_cast<int>(i)).tensor().written()) continue;
      const Buffer root = RootOf(TensorOf(call.args()[i]));
      if (std::ranges::count(call.results(), Node(root)) > 0) continue;
      written_by_[index].push_back(root);
      last_write_[root] = index;
    }
  }
}

Buffer Storages::RootOf(Buffer tensor) const {
  const auto found = roots_.find(tensor);
  return found == roots_.end() ? tensor : found->second;
}

bool Storages::IsWrittenFrom(size_t statement, Buffer tensor) const {
  const auto found = last_write_.find(RootOf(tensor));
  return found != last_write_.end() && found->second >= statement;
}

std::vector<Buffer> InputsOf(KernelCall call) {
  std::vector<Buffer> inputs;
  for (const Expr argument : call.args()) {
    const Buffer tensor = TensorOf(argument);
    if (tensor && std::ranges::count(call.results(), Node(tensor)) == 0) inputs.push_back(tensor);
  }
  return inputs;
}

Buffer TensorLike(Buffer tensor, Nodes shape) {
  return tensor.With(
      {.name = tensor.name(), .shape = std::move(shape), .scope = "global", .type = tensor.type()});
}

Function WithStatements(Function program, const Nodes& statements) {
  if (statements == StatementsOf(program.body())) return program;
  return WithBody(program, MakeSeq(program.store(), statements));
}

Polynomial CountElements(Buffer buffer, Simplifier& simplifier) {
  Polynomial count = 1;
  for (const Expr extent : buffer.shape()) {
    // Sums would be multiplied out, to no limit.
    const Polynomial factor = simplifier.Index(extent);
    const bool is_large = count.terms().size() * factor.terms().size() > 64;
    count = count * (is_large ? Polynomial(factor.ToExpr(buffer.store())) : factor);
  }
  return count;
}

}  // namespace kiln
