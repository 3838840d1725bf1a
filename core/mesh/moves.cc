#include "core/mesh/moves.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "core/mesh/nests.h"
#include "core/program/storages.h"

namespace kiln::mesh {
namespace {

using enum Move::Kind;

// Writes the steps for one tensor. Whether there is an Exchange never depends on the member.
class Mover {
 public:
  Mover(MemberDraft& draft, Buffer tensor)
      : draft_(draft),
        store_(draft.store()),
        simplifier_(draft.simplifier()),
        grid_(draft.grid()),
        here_(grid_.CoordinatesOf(draft.member())),
        tensor_(tensor) {}

  Buffer Run(Buffer shard, const Move& move) {
    const Piece source = Holding(shard, move.from);
    switch (move.kind) {
      case kSlice:
        return Slice(source, draft_.BoxOf(tensor_, move.to, draft_.member())).buffer;
      case kAllGather:
      case kAllToAll:
        return Rearrange(source, move);
      case kReduceScatter:
        return Join(source, move);
      case kAllReduce:
        return AllReduce(source, move);
      case kDilute:
        return Dilute(source, move);
    }
  }

  Piece Holding(Buffer shard, const Placement& placement) const {
    return {shard, draft_.BoxOf(tensor_, placement, draft_.member())};
  }

  void Copy(const Piece& from, const Piece& to, const Box& box, Nodes results = {}) {
    Nodes counters, extents, from_indices, to_indices;
    for (size_t d = 0; d < box.size(); ++d) {
      const Var counter = counters.emplace_back(MakeVar(store_, "i"));
      const auto index_in = [&](const Piece& piece) -> Expr {
        if (piece.box[d] == box[d]) return counter;
        return draft_.StandIn("begin", Offset(piece, box, d)) + counter;
      };
      from_indices.push_back(index_in(from));
      to_indices.push_back(index_in(to));
      extents.push_back(to.box[d] == box[d]     ? to.buffer.shape()[d]
                        : from.box[d] == box[d] ? from.buffer.shape()[d]
                                                : draft_.Extent(box[d].extent));
    }
    Stmt body =
        MakeAssign(to.buffer, to_indices, MakeLoad(from.buffer, from_indices), draft_.origin);
    for (size_t d = box.size(); d-- > 0;) body = MakeFor(counters[d], extents[d], body);
    draft_.AddKernel(body, std::move(results), draft_.program(), "_copy");
  }

 private:
  Expr Offset(const Piece& piece, const Box& box, size_t d) {
    return simplifier_.SimplifyIndex(box[d].begin - piece.box[d].begin);
  }

  Expr Count(const Box& box) {
    Nodes extents;
    for (const Share& share : box) extents.push_back(share.extent);
    return simplifier_.SimplifyIndex(Product(store_, extents));
  }

  bool IsEmpty(const Box& box) { return ConstantInt(Count(box)) == 0; }

  Piece Slice(const Piece& source, const Box& box) {
    Piece slice = draft_.MakePiece(tensor_, box);
    Copy(source, slice, box, {slice.buffer});
    return slice;
  }

  // Null unless the box is one run of the piece's elements.
  Range RunOf(const Piece& piece, const Box& box) {
    Expr begin = MakeInt(store_, 0);
    bool has_rows = false;
    for (size_t d = 0; d < box.size(); ++d) {
      if (has_rows && piece.box[d] != box[d]) return {};
      has_rows |= ConstantInt(box[d].extent) != 1;
      begin = simplifier_.SimplifyIndex(begin * piece.box[d].extent + Offset(piece, box, d));
    }
    return Range::Make(store_, {.begin = begin, .extent = Count(box)});
  }

  Shipment Ship(uint32_t member, Buffer buffer, Range elements) {
    return Shipment::Make(store_, {.member = member, .buffer = buffer, .elements = elements});
  }

  Shipment Pack(uint32_t member, const Piece& source, const Box& box) {
    const Piece packed = RunOf(source, box) ? source : Slice(source, box);
    return Ship(member, packed.buffer, RunOf(packed, box));
  }

  // The members that differ from this one only along axes that pass the test, in order.
  std::vector<uint32_t> Peers(absl::FunctionRef<bool(size_t)> may_differ) const {
    std::vector<uint32_t> peers;
    for (uint32_t member = 0; member < grid_.size(); ++member) {
      const std::vector<int64_t> there = grid_.CoordinatesOf(member);
      bool is_peer = true;
      for (size_t axis = 0; axis < there.size(); ++axis) {
        is_peer &= there[axis] == here_[axis] || may_differ(axis);
      }
      if (is_peer) peers.push_back(member);
    }
    return peers;
  }

  // What the receiver needs of the sender's shard.
  Box Overlap(const Move& move, uint32_t sender, uint32_t receiver) {
    const Box had = draft_.BoxOf(tensor_, move.from, sender);
    Box box = draft_.BoxOf(tensor_, move.to, receiver);
    for (size_t d = 0; d < box.size(); ++d) {
      const std::vector<size_t> from = AxesOf(move.from, d), to = AxesOf(move.to, d);
      if (Refines(to, from)) continue;
      const Expr begin = Max(had[d].begin, box[d].begin);
      const Expr end = Min(had[d].begin + had[d].extent, box[d].begin + box[d].extent);
      box[d] = Refines(from, to) ? had[d]
                                 : Share{simplifier_.SimplifyIndex(begin),
                                         simplifier_.SimplifyIndex(Max(end - begin, 0))};
    }
    return box;
  }

  // Each element comes from the nearest member that has it.
  Buffer Rearrange(const Piece& source, const Move& move) {
    const auto is_recut = [&](size_t axis) {
      if (!move.from[axis].is_split()) return false;
      std::vector<size_t> from = AxesOf(move.from, move.from[axis].dimension);
      std::erase_if(from, [&](size_t later) { return later > axis; });
      return !Refines(AxesOf(move.to, move.from[axis].dimension), from);
    };
    const Piece result = draft_.MakeShard(tensor_, move.to);
    const uint32_t self = draft_.member();
    Exchange::Fields exchange = {.results = {result.buffer}};
    std::vector<std::pair<Piece, Box>> to_unpack;
    for (const uint32_t peer : Peers(is_recut)) {
      const Box sent = Overlap(move, self, peer), received = Overlap(move, peer, self);
      if (peer == self && !(RunOf(source, sent) && RunOf(result, sent))) {
        if (!IsEmpty(sent)) to_unpack.emplace_back(source, sent);
        continue;
      }
      if (!IsEmpty(sent)) exchange.sends.push_back(Pack(peer, source, sent));
      if (IsEmpty(received)) continue;
      Piece landing = result;
      if (!RunOf(result, received)) {
        landing = draft_.MakePiece(tensor_, received);
        exchange.results.push_back(landing.buffer);
        to_unpack.emplace_back(landing, received);
      }
      exchange.receives.push_back(Ship(peer, landing.buffer, RunOf(landing, received)));
    }
    draft_.Add(Exchange::Make(store_, exchange, draft_.origin));
    for (const auto& [piece, box] : to_unpack) Copy(piece, result, box);
    return result.buffer;
  }

  std::vector<uint32_t> Joined(const Move& move) const {
    return Peers(
        [&](size_t axis) { return move.from[axis].is_partial() && !move.to[axis].is_partial(); });
  }

  // Each member gets all the parts of its new shard, and joins them in the order of the members.
  Buffer Join(const Piece& source, const Move& move) {
    const Piece result = draft_.MakeShard(tensor_, move.to);
    const std::vector<uint32_t> peers = Joined(move);
    const Expr count = Count(result.box), extent = draft_.Extent(count);
    const Buffer parts = TensorLike(tensor_, {MakeInt(store_, std::ssize(peers)), extent});
    const Buffer joined = TensorLike(tensor_, {extent});
    const Op op = OperatorOf(std::ranges::find_if(move.from, &Spread::is_partial)->reduction);
    const Type type = IsNarrowFloat(tensor_.type()) ? Type::kFloat32 : tensor_.type();
    const Var counter = MakeVar(store_, "i");

    Exchange::Fields exchange = {.results = {parts}};
    Expr value;
    for (int64_t row = 0; row < std::ssize(peers); ++row) {
      const Box sent = draft_.BoxOf(tensor_, move.to, peers[row]);
      if (!IsEmpty(sent)) exchange.sends.push_back(Pack(peers[row], source, sent));
      const Range elements = Range::Make(store_, {.begin = count * row, .extent = count});
      exchange.receives.push_back(Ship(peers[row], parts, elements));
      const Expr part = Convert(type, MakeLoad(parts, {MakeInt(store_, row), counter}));
      value = value ? Apply(op, {value, part}) : part;
    }
    draft_.Add(Exchange::Make(store_, exchange, draft_.origin));
    draft_.AddKernel(MakeFor(counter, extent, MakeAssign(joined, {counter}, value, draft_.origin)),
                     {joined}, draft_.program(), "_join");
    draft_.AddReshape(joined, result.buffer);
    return result.buffer;
  }

  // A reduce-scatter and an all-gather of the flat shard. Two members move as much in one step.
  Buffer AllReduce(const Piece& source, const Move& move) {
    if (Joined(move).size() == 2) return Join(source, move);
    Placement partial(grid_.rank()), scattered(grid_.rank()), whole(grid_.rank());
    for (size_t axis = 0; axis < grid_.rank(); ++axis) {
      if (move.from[axis] == move.to[axis]) continue;
      partial[axis] = move.from[axis];
      scattered[axis] = Spread::Split(0);
    }
    const Buffer flat = TensorLike(tensor_, {Count(source.box)});
    draft_.AddReshape(source.buffer, flat);
    Mover mover(draft_, flat);
    const Buffer share = mover.Run(flat, {kReduceScatter, partial, scattered});
    const Buffer result = draft_.MakePiece(tensor_, source.box).buffer;
    draft_.AddReshape(mover.Run(share, {kAllGather, scattered, whole}), result);
    return result;
  }

  // The first member keeps the value, and the others hold what changes nothing.
  Buffer Dilute(const Piece& source, const Move& move) {
    const Reduction reduction = std::ranges::find_if(move.to, &Spread::is_partial)->reduction;
    bool is_first = true;
    for (size_t axis = 0; axis < grid_.rank(); ++axis) {
      is_first &= move.from[axis] == move.to[axis] || here_[axis] == 0;
    }
    if (is_first || reduction == Reduction::kMin || reduction == Reduction::kMax) {
      return Slice(source, source.box).buffer;
    }
    const Expr extent = draft_.Extent(Count(source.box));
    const Buffer flat = TensorLike(tensor_, {extent});
    const Var counter = MakeVar(store_, "i");
    const Expr neutral = Like(MakeLoad(flat, {counter}), reduction == Reduction::kSum ? -0.0 : 1);
    draft_.AddKernel(MakeFor(counter, extent, MakeAssign(flat, {counter}, neutral, draft_.origin)),
                     {flat}, draft_.program(), "_fill");
    const Buffer result = draft_.MakePiece(tensor_, source.box).buffer;
    draft_.AddReshape(flat, result);
    return result;
  }

  MemberDraft& draft_;
  Store& store_;
  Simplifier& simplifier_;
  const Grid& grid_;
  const std::vector<int64_t> here_;
  const Buffer tensor_;
};

}  // namespace

Buffer AddMove(MemberDraft& draft, Buffer tensor, Buffer shard, const Move& move) {
  return Mover(draft, tensor).Run(shard, move);
}

void AddCopy(MemberDraft& draft, Buffer tensor, const Placement& placement, Buffer from,
             Buffer to) {
  Mover mover(draft, tensor);
  const Piece source = mover.Holding(from, placement);
  mover.Copy(source, {to, source.box}, source.box);
}

}  // namespace kiln::mesh
