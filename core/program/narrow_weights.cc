#include <algorithm>
#include <set>
#include <vector>

#include "core/ir/builder.h"
#include "core/program/call_merger.h"
#include "core/program/constants.h"
#include "core/program/plain_kernels.h"
#include "core/program/rewrites.h"
#include "core/schedule/cpu/panels.h"

namespace kiln {
namespace {

// A tensor that is less than this many times its sources' size is better made once.
constexpr double kLeastGrowth = 1.5;
constexpr size_t kMostCalls = 8;

// How a tensor comes from constants.
struct Recipe {
  // By their positions in the program, since one may read another's result under a new shape.
  std::set<size_t> calls;
  NodeSet sources;
  int64_t source_bytes = 0;
};

class Narrower {
 public:
  Narrower(Function program, const PassOptions& options)
      : options_(options), storages_(program), constants_(storages_) {}

  Nodes Run() {
    Nodes statements = storages_.statements();
    for (size_t index = 0; index < statements.size(); ++index) {
      const KernelCall call = statements[index].As<KernelCall>();
      if (!call || !storages_.WrittenBy(index).empty() || !IsPlain(call.callee())) continue;
      if (DependsOnConstantsAlone(call)) {
        makers_[call.results()[0]] = index;
        continue;
      }
      for (const Expr argument : call.args()) {
        const KernelCall merged = Absorb(statements[index], TensorOf(argument));
        if (merged) statements[index] = merged;
      }
    }
    return statements;
  }

 private:
  bool DependsOnConstantsAlone(KernelCall call) const {
    if (call.results().size() != 1 || !KnownBytes(call.results()[0]) ||
        storages_.IsWritten(call.results()[0])) {
      return false;
    }
    return std::ranges::all_of(call.args(), [&](Expr argument) {
      const Buffer tensor = TensorOf(argument);
      return argument.Is<Constant>() || Node(tensor) == call.results()[0] ||
             constants_.Contains(tensor) || makers_.contains(tensor);
    });
  }

  // False if it takes too many calls.
  bool AddToRecipe(Buffer tensor, size_t depth, Recipe& recipe) const {
    const auto maker = makers_.find(tensor);
    if (maker == makers_.end()) {
      if (recipe.sources.insert(tensor).second) recipe.source_bytes += *KnownBytes(tensor);
      return true;
    }
    if (recipe.calls.contains(maker->second)) return true;
    if (depth + recipe.calls.size() >= kMostCalls) return false;
    for (const Buffer input : InputsOf(storages_.statements()[maker->second])) {
      if (!AddToRecipe(input, depth + 1, recipe)) return false;
    }
    recipe.calls.insert(maker->second);
    return true;
  }

  // The call together with those that make `tensor`, or null if that is no better.
  KernelCall Absorb(KernelCall call, Buffer tensor) {
    Recipe recipe;
    if (!makers_.contains(tensor) || !AddToRecipe(tensor, 0, recipe) ||
        static_cast<double>(*KnownBytes(tensor)) <
            kLeastGrowth * static_cast<double>(recipe.source_bytes)) {
      return {};
    }
    std::vector<KernelCall> calls;
    for (const size_t index : recipe.calls) calls.emplace_back(storages_.statements()[index]);
    calls.push_back(call);
    const KernelCall merged = merger_.Merge(calls);
    if (!merged) return {};
    const auto [verdict, is_new] = reads_in_panels_.try_emplace(merged.callee());
    if (is_new) verdict->second = ReadsInPanels(merged, recipe.sources);
    return verdict->second ? merged : KernelCall();
  }

  // If so, the schedule has put the whole recipe into a contraction's factor.
  bool ReadsInPanels(KernelCall call, const NodeSet& sources) const {
    NodeSet parameters;
    for (size_t i = 0; i < call.args().size(); ++i) {
      if (sources.contains(TensorOf(call.args()[i])))
        parameters.insert(call.callee().parameters()[i]);
    }
    const Function lowered = BeforeSchedule(call.callee(), options_);
    return lowered && !ChoosePanelLayouts(lowered, parameters, options_.target).empty();
  }

  const PassOptions& options_;
  const Storages storages_;
  const Constants constants_;
  CallMerger merger_{storages_};
  NodeMap<size_t> makers_;
  NodeMap<bool> reads_in_panels_;
};

}  // namespace

Function KeepWeightsNarrow(Function program, const PassOptions& options) {
  if (!SchedulesForCpu(options) || !program.Contains(Kind::kWeight)) return program;
  return WithStatements(program, Narrower(program, options).Run());
}

}  // namespace kiln
