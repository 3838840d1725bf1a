#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "core/ir/builder.h"
#include "core/program/call_merger.h"
#include "core/program/constants.h"
#include "core/program/plain_kernels.h"
#include "core/program/rewrites.h"
#include "core/schedule/cpu/nests.h"

namespace kiln {
namespace {

// Keeps each compile short, and lets the layers of a long chain share their kernels.
constexpr size_t kMostCalls = 8;
// A smaller tensor stays in L1 anyway, and its kernels keep the keys that they have elsewhere.
constexpr double kLeastElements = 2048;
// What a symbolic extent is taken for.
constexpr double kTypicalExtent = 256;

double GuessElements(Buffer tensor) {
  double elements = 1;
  for (const Expr extent : tensor.shape()) {
    const std::optional<int64_t> known = ConstantInt(extent);
    elements *= known ? static_cast<double>(*known) : kTypicalExtent;
  }
  return elements;
}

class CallFuser {
 public:
  CallFuser(Function program, const PassOptions& options)
      : options_(options), simplifier_(program), storages_(program) {
    for (size_t index = 0; index < statements_.size(); ++index) {
      if (statements_[index].Is<Reshaped>()) continue;
      Walk(statements_[index], [&](Node node) {
        if (node.Is<Buffer>()) {
          std::vector<size_t>& users = users_[storages_.RootOf(node)];
          if (users.empty() || users.back() != index) users.push_back(index);
        }
        return !node.Is<Function>();
      });
    }
  }

  Nodes Run() && {
    // The largest first, since joining one pair may rule out the next.
    std::vector<Buffer> links = FindLinks();
    std::ranges::stable_sort(links, std::greater(), GuessElements);
    for (const Buffer link : links) {
      waiting_.insert(link);
      size_t reader = users_.at(link).back();
      while (!statements_[reader]) reader = joined_to_[reader];
      while (AbsorbAMaker(reader)) {
      }
    }
    std::erase_if(statements_, [&](Stmt statement) {
      return !statement || (statement.Is<Reshaped>() &&
                            gone_.contains(storages_.RootOf(Reshaped(statement).buffer())));
    });
    return std::move(statements_);
  }

 private:
  // The results whose call could as well run with their only reader.
  std::vector<Buffer> FindLinks() {
    std::vector<Buffer> links;
    std::vector<bool> may_join(statements_.size());
    size_t next_exchange = statements_.size();
    for (size_t index = statements_.size(); index-- > 0;) {
      if (statements_[index].Is<Exchange>()) next_exchange = index;
      may_join[index] = MayJoin(index);
      if (!may_join[index]) continue;
      chains_[index] = {index};
      const KernelCall call = statements_[index];
      const size_t reader = users_.at(call.results()[0]).back();
      // A member must not make the others wait for work that it has put off.
      if (reader < next_exchange && may_join[reader] && MayWait(call, index)) {
        links.push_back(call.results()[0]);
      }
    }
    std::ranges::reverse(links);
    return links;
  }

  // Work on weights alone is for the rewrites that pack them.
  bool MayJoin(size_t index) const {
    const KernelCall call = statements_[index].As<KernelCall>();
    if (!call || call.results().empty() || !storages_.WrittenBy(index).empty()) return false;
    const auto varies = [&](Buffer tensor) { return !constants_.Contains(tensor); };
    return std::ranges::any_of(InputsOf(call), varies) && IsPlain(call.callee());
  }

  bool MayWait(KernelCall call, size_t index) {
    const Buffer result = call.results()[0];
    const std::vector<Buffer> inputs = InputsOf(call);
    const auto changes = [&](Buffer input) { return storages_.IsWrittenFrom(index, input); };
    // The plan would refuse a negative one.
    const auto is_size = [&](Expr extent) {
      return simplifier_.Bounds(extent).low >= 0 || std::ranges::any_of(inputs, [&](Buffer input) {
               return std::ranges::count(input.shape(), extent) != 0;
             });
    };
    return call.results().size() == 1 && users_.at(result).size() == 2 &&
           GuessElements(result) >= kLeastElements && std::ranges::none_of(inputs, changes) &&
           std::ranges::all_of(result.shape(), is_size);
  }

  // One that did not suit the reader alone may suit it now.
  bool AbsorbAMaker(size_t reader) {
    return std::ranges::any_of(InputsOf(statements_[reader]), [&](Buffer input) {
      const Buffer root = storages_.RootOf(input);
      return waiting_.contains(root) && Absorb(users_.at(root).front(), reader);
    });
  }

  // Adds the maker's calls to the reader's, if the schedule then has fewer loop nests.
  bool Absorb(size_t maker, size_t reader) {
    std::vector<size_t> joined;
    std::ranges::merge(chains_[maker], chains_[reader], std::back_inserter(joined));
    const KernelCall first = statements_[maker], second = statements_[reader];
    if (joined.size() > kMostCalls || ShareAWeight(first, second)) return false;
    const std::optional<size_t> own = Nests(first.callee()), theirs = Nests(second.callee());
    if (!own || !theirs) return false;
    std::vector<KernelCall> calls;
    calls.reserve(joined.size());
    for (const size_t index : joined) calls.emplace_back(storages_.statements()[index]);
    const KernelCall merged = merger_.Merge(calls);
    if (!merged || Nests(merged.callee()).value_or(SIZE_MAX) >= *own + *theirs) return false;
    gone_.insert(first.results()[0]);
    statements_[maker] = {};
    joined_to_[maker] = reader;
    statements_[reader] = merged;
    chains_[reader] = std::move(joined);
    return true;
  }

  // One kernel could not have it both packed and as it is.
  bool ShareAWeight(KernelCall a, KernelCall b) const {
    return std::ranges::any_of(InputsOf(a), [&](Buffer tensor) {
      return constants_.Contains(tensor) && GuessElements(tensor) >= kLeastElements &&
             std::ranges::count(InputsOf(b), tensor) != 0;
    });
  }

  // Absent for a kernel that can fault, whose errors must name it and its call.
  std::optional<size_t> Nests(Function kernel) {
    const auto [count, is_new] = nests_.try_emplace(kernel);
    if (!is_new) return count->second;
    const Function lowered = BeforeSchedule(kernel, options_);
    if (lowered && !lowered.may_fault()) count->second = CountNests(lowered, options_.target);
    return count->second;
  }

  const PassOptions& options_;
  Simplifier simplifier_;
  const Storages storages_;
  const Constants constants_{storages_};
  CallMerger merger_{storages_};
  // Null where a call has joined a later one.
  Nodes statements_ = storages_.statements();
  // For each statement: the later one that it has joined, or the calls that it runs, in order.
  std::vector<size_t> joined_to_ = std::vector<size_t>(statements_.size());
  std::vector<std::vector<size_t>> chains_{statements_.size()};
  // The statements that make or use each storage.
  NodeMap<std::vector<size_t>> users_;
  // The links whose turn has come.
  NodeSet waiting_;
  // The results that are now a kernel's temporaries.
  NodeSet gone_;
  NodeMap<std::optional<size_t>> nests_;
};

}  // namespace

Function FuseCalls(Function program, const PassOptions& options) {
  if (!SchedulesForCpu(options)) return program;
  return WithStatements(program, CallFuser(program, options).Run());
}

}  // namespace kiln
