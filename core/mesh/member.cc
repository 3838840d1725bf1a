#include "core/mesh/member.h"

#include <algorithm>
#include <utility>

#include "core/mesh/member_draft.h"
#include "core/mesh/moves.h"
#include "core/mesh/partition.h"
#include "core/program/storages.h"

namespace kiln::mesh {
namespace {

using enum Operation::Kind;

class MemberMaker {
 public:
  MemberMaker(const Graph& graph, MemberDraft draft, Traffic& traffic)
      : graph_(graph), draft_(std::move(draft)), traffic_(traffic), copies_(graph.values.size()) {}

  Member Make() && {
    for (const Operation& operation : graph_.operations) {
      if (operation.kind != kNest || operation.statement != kernel_.call) EndKernel();
      draft_.origin = operation.statement ? operation.statement.origin() : 0;
      Add(operation);
      ++index_;
    }
    EndKernel();

    const Function whole = draft_.program();
    Nodes parameters;
    for (const Node parameter : whole.parameters()) {
      parameters.push_back(parameter.Is<Buffer>() ? parameters_.at(parameter).shard : parameter);
    }
    parameters.insert(parameters.end(), whole.symbols().begin(), whole.symbols().end());
    std::ranges::reverse(results_);
    const Node shards = WithShards(Yield(StatementsOf(whole.body()).back()).value());
    const Node result = MakeTuple({shards, MakeTuple(std::move(result_extents_))});
    return {std::move(draft_).Finish(std::move(parameters), result), std::move(movements_)};
  }

 private:
  struct Copy {
    Placement placement;
    Buffer shard;
  };

  // The nests of one call run as one kernel, until something has to move between them.
  struct Kernel {
    KernelCall call;
    Nodes nests, made;
    // The value that each shard has been left with.
    NodeMap<int> written;
  };

  void Add(const Operation& operation) {
    const Operand* const first = operation.operands.data();
    switch (operation.kind) {
      case kParameter:
        parameters_[first->tensor] = {*operation.fixed, Make(operation, *first)};
        break;
      case kWeight:
        draft_.Add(Substitute(operation.statement, first->tensor, Make(operation, *first)));
        break;
      case kNest:
        AddNest(operation);
        break;
      case kCall:
        AddCall(operation);
        break;
      case kReshape: {
        const Buffer source = Get(operation, *first);
        draft_.AddReshape(source, Make(operation, operation.operands[1]));
        break;
      }
      case kPlace:
        Keep(operation, operation.operands[1], Get(operation, *first));
        break;
      case kSize: {
        NodeMap<Node> shards;
        for (const Operand& read : operation.operands) shards[read.tensor] = Get(operation, read);
        draft_.Add(Substitute(operation.statement, shards));
        break;
      }
      case kWriteBack: {
        const Buffer last = Get(operation, *first), own = parameters_.at(first->tensor).shard;
        if (!draft_.ShareStorage(last, own)) {
          AddCopy(draft_, first->tensor, *operation.fixed, last, own);
        }
        // So that a result shares the parameter's storage, as it does on one device.
        copies_[first->before].insert(copies_[first->before].begin(), {*operation.fixed, own});
        break;
      }
      case kResult:
        results_.push_back(Get(operation, *first));
        for (const Expr extent : first->tensor.shape()) {
          result_extents_.push_back(Convert(kIndexType, extent));
        }
        break;
    }
  }

  void AddNest(const Operation& nest) {
    NodeMap<Node> shards;
    for (const Operand& operand : nest.operands) {
      if (operand.before != kNone) shards[operand.tensor] = Get(nest, operand);
    }
    kernel_.call = nest.statement;
    for (const Operand& operand : nest.operands) {
      Node& shard = shards[operand.tensor];
      const Placement placement = nest.PlacementOf(operand.tensor);
      if (const auto own = parameters_.find(operand.tensor);
          !shard && own != parameters_.end() && own->second.placement == placement) {
        shard = own->second.shard;
      }
      if (!shard)
        shard = kernel_.made.emplace_back(draft_.MakeShard(operand.tensor, placement).buffer);
      if (operand.after == kNone) continue;
      Keep(nest, operand, shard);
      kernel_.written[shard] = operand.after;
    }
    kernel_.nests.push_back(PartitionNest(nest, std::move(shards), draft_));
  }

  void EndKernel() {
    const Kernel kernel = std::exchange(kernel_, {});
    if (kernel.nests.empty()) return;
    Nodes statements, results;
    for (const Buffer shard : kernel.made) {
      const auto value = kernel.written.find(shard);
      const bool is_used_later = value != kernel.written.end() &&
                                 !graph_.values[value->second].users.empty() &&
                                 graph_.values[value->second].users.back() >= index_;
      if (is_used_later) {
        results.push_back(shard);
      } else {
        statements.push_back(MakeAllocate(shard));
      }
    }
    statements.insert(statements.end(), kernel.nests.begin(), kernel.nests.end());
    draft_.AddKernel(MakeSeq(draft_.store(), statements), std::move(results), kernel.call.callee(),
                     "");
  }

  void AddCall(const Operation& whole) {
    NodeMap<Node> shards;
    for (const Operand& operand : whole.operands) {
      const Buffer shard = operand.before == kNone ? Make(whole, operand) : Get(whole, operand);
      if (operand.after != kNone) Keep(whole, operand, shard);
      shards[operand.tensor] = shard;
    }
    for (const auto& [tensor, operand] : whole.other_names) {
      const Buffer view = TensorLike(tensor, tensor.fields().shape);
      draft_.AddReshape(shards.at(operand), view);
      shards[tensor] = view;
    }
    draft_.Add(Substitute(whole.statement, shards));
  }

  // The shard of a new value, which is yet to be declared.
  Buffer Make(const Operation& operation, const Operand& operand) {
    const Piece piece = draft_.MakeShard(operand.tensor, operation.PlacementOf(operand.tensor));
    Keep(operation, operand, piece.buffer);
    return piece.buffer;
  }

  void Keep(const Operation& operation, const Operand& operand, Buffer shard) {
    copies_[operand.after] = {{operation.PlacementOf(operand.tensor), shard}};
  }

  // The shard that the operation needs, from whichever copy of the value is nearest.
  Buffer Get(const Operation& operation, const Operand& operand) {
    const Placement wanted = operation.PlacementOf(operand.tensor);
    std::vector<Copy>& copies = copies_[operand.before];
    const Copy nearest = *std::ranges::min_element(copies, {}, [&](const Copy& copy) {
      return std::pair(traffic_.BytesOf(operand.tensor, copy.placement, wanted),
                       Route(draft_.grid(), copy.placement, wanted).size());
    });
    Buffer shard = nearest.shard;
    for (const Move& move : Route(draft_.grid(), nearest.placement, wanted)) {
      if (kernel_.written.contains(shard)) EndKernel();
      shard = AddMove(draft_, operand.tensor, shard, move);
      copies.push_back({move.to, shard});
      movements_.push_back({index_, operand.tensor, move});
    }
    return shard;
  }

  Node MakeTuple(Nodes items) const {
    return Tuple::Make(draft_.store(), {.items = std::move(items)});
  }

  // Takes them from the back of `results_`.
  Node WithShards(Node value) {
    if (value.Is<Tuple>()) return MapChildren(value, [&](Node item) { return WithShards(item); });
    if (!TensorOf(value)) return value;
    const Buffer shard = results_.back();
    results_.pop_back();
    return MakeStorage(shard);
  }

  const Graph& graph_;
  MemberDraft draft_;
  Traffic& traffic_;
  // Of the operation that is being added.
  int index_ = 0;
  // For each value. A write may use any up, since nothing later reads the value from before it.
  std::vector<std::vector<Copy>> copies_;
  NodeMap<Copy> parameters_;
  Kernel kernel_;
  Nodes results_, result_extents_;
  std::vector<Movement> movements_;
};

}  // namespace

Member MakeMember(Function program, const Graph& graph, const Grid& grid, uint32_t member,
                  Simplifier& simplifier, Traffic& traffic) {
  return MemberMaker(graph, MemberDraft(program, grid, member, simplifier), traffic).Make();
}

}  // namespace kiln::mesh
