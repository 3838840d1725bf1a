// A pointwise stage whose input runs across its output. A block reads a square tile along the
// input's fast axis into shared memory, and writes along the output's, so that both are coalesced.
#include <algorithm>

#include "core/gpu_code.h"
#include "core/ir/launch.h"
#include "core/ir/statements.h"
#include "core/schedule/gpu/templates.h"

namespace kiln {
namespace {

constexpr int64_t kThreads = 256;

// With a shorter side, most of a tile would be idle, and the cache turns what there is.
constexpr int64_t kMinSide = 16;
// Neighbouring threads whose elements are at most this far apart use most of what they fetch.
constexpr double kDensePitch = 2;
// Bounds the shared memory.
constexpr size_t kMaxParts = 4;

class TransposeEmitter {
 public:
  TransposeEmitter(GpuPlanner& planner, const Stage& stage, const Axis& cross, Nodes parts)
      : p_(planner),
        stage_(stage),
        cross_(cross),
        inner_(stage.spatial.back()),
        parts_(std::move(parts)),
        side_(std::ranges::all_of(parts_, [](Expr part) { return Bytes(part.type()) <= 2; }) ? 64
                                                                                             : 32) {
    const Axis down = p_.NewAxis("tile", CeilDiv(cross_.extent, side_));
    const Axis along = p_.NewAxis("tile", CeilDiv(inner_.extent, side_));
    const Axes tiles =
        Joined(Without(Without(stage.spatial, cross_.var), inner_.var), {down, along});
    grid_ = p_.NewGrid(p_.Count(tiles), kThreads);
    corner_ = p_.TileOfBlock(grid_, tiles, statements_);
    corner_[cross_.var] = corner_.at(down.var) * side_;
    corner_[inner_.var] = corner_.at(along.var) * side_;
  }

  Stmt Emit() {
    for (const Expr part : parts_) {
      // One more bank in each row spreads a column over all banks.
      const int64_t pitch = side_ + CeilDiv(kBankBytes, Bytes(part.type()));
      tiles_.push_back(p_.Declare("tile", part.type(), {side_, pitch}, kSharedScope, statements_));
    }
    Read();
    statements_.push_back(BlockBarrier(p_.store()));
    Write();
    return p_.OnGrid(grid_, statements_, stage_.origin);
  }

 private:
  // Some lanes of a thread in the tile. They go through registers, as only global memory has them
  // aligned.
  struct Piece {
    Expr line, first;
    int64_t lanes;
    std::vector<Buffer> values;
  };

  // Shares the tile among the threads, with lanes along `fast`.
  void ForEachPiece(const Axis& fast, const Axis& slow, const std::vector<Load>& accesses,
                    absl::FunctionRef<Nodes(const Piece&, const Point&)> body) {
    const int64_t lanes = std::min(p_.AlignedLanes(accesses, fast), side_ * side_ / kThreads);
    statements_.push_back(p_.Unrolled(side_ * side_ / kThreads / lanes, [&](Expr round) {
      const Expr position = (round * kThreads + grid_.thread.var) * lanes;
      Piece piece = {FloorDiv(position, side_), FloorMod(position, side_), lanes};
      Nodes statements;
      for (const Expr part : parts_) {
        piece.values.push_back(p_.Declare("piece", part.type(), {lanes}, kLocalScope, statements));
      }
      Point first = corner_;
      first[slow.var] = corner_.at(slow.var) + piece.line;
      first[fast.var] = corner_.at(fast.var) + piece.first;
      std::ranges::copy(body(piece, first), std::back_inserter(statements));
      const Expr is_inside = Both(p_.Below(first.at(slow.var), slow.extent),
                                  p_.Below(first.at(fast.var), fast.extent));
      return p_.When(is_inside, MakeSeq(p_.store(), statements));
    }));
  }

  Stmt ForEachPart(absl::FunctionRef<Stmt(size_t)> body) {
    Nodes statements;
    for (size_t i = 0; i < parts_.size(); ++i) statements.push_back(body(i));
    return MakeSeq(p_.store(), statements);
  }

  void Read() {
    const std::vector<Load> loads = Collect<Load>(Bundle(p_.store(), parts_));
    ForEachPiece(cross_, inner_, loads, [&](const Piece& piece, const Point& first) -> Nodes {
      const auto fetch = [&](Expr lane) {
        Point point = first;
        point[cross_.var] = first.at(cross_.var) + lane;
        return ForEachPart([&](size_t i) {
          return MakeAssign(piece.values[i], {lane}, Substitute(parts_[i], point));
        });
      };
      const auto share = [&](Expr lane) {
        return ForEachPart([&](size_t i) {
          return MakeAssign(tiles_[i], {piece.line, piece.first + lane},
                            MakeLoad(piece.values[i], {lane}));
        });
      };
      return {p_.Vectorized(piece.lanes, fetch), p_.Unrolled(piece.lanes, share)};
    });
  }

  void Write() {
    const std::vector<Load> accesses = Collect<Load>(stage_.Expressions());
    ForEachPiece(inner_, cross_, accesses, [&](const Piece& piece, const Point& first) -> Nodes {
      const auto gather = [&](Expr lane) {
        return ForEachPart([&](size_t i) {
          return MakeAssign(piece.values[i], {lane},
                            MakeLoad(tiles_[i], {piece.first + lane, piece.line}));
        });
      };
      const auto finish = [&](Expr lane) {
        Point point = first;
        point[inner_.var] = first.at(inner_.var) + lane;
        std::vector<Output> outputs = stage_.outputs;
        NodeMap<Node> turned;
        for (size_t i = 0; i < parts_.size(); ++i) {
          turned[parts_[i]] = MakeLoad(piece.values[i], {lane});
        }
        for (Output& output : outputs) output.value = Substitute(output.value, turned);
        return p_.StoreAll(outputs, point);
      };
      return {p_.Unrolled(piece.lanes, gather), p_.Vectorized(piece.lanes, finish)};
    });
  }

  GpuPlanner& p_;
  const Stage& stage_;
  const Axis cross_, inner_;
  const Nodes parts_;
  const int64_t side_;
  Grid grid_;
  // The block's first point.
  Point corner_;
  // For each part, indexed by `inner_` and then by `cross_`.
  std::vector<Buffer> tiles_;
  Nodes statements_;
};

}  // namespace

Stmt EmitTransposing(GpuPlanner& planner, const Stage& stage) {
  if (stage.spatial.empty() || planner.Estimate(stage.spatial.back().extent) < kMinSide) return {};
  for (size_t i = stage.spatial.size() - 1; i-- > 0;) {
    const Axis& cross = stage.spatial[i];
    if (planner.Estimate(cross.extent) < kMinSide) continue;
    Nodes parts = FindParts(stage, [&](Load load) {
      const double along = planner.Pitch(load, stage.spatial.back());
      const double across = planner.Pitch(load, cross);
      if (along <= kDensePitch)
        return across > kDensePitch ? Preference::kOutside : Preference::kNone;
      return across > 0 && across <= kDensePitch ? Preference::kInside : Preference::kNone;
    });
    if (parts.empty()) continue;
    parts.resize(std::min(parts.size(), kMaxParts));
    return TransposeEmitter(planner, stage, cross, std::move(parts)).Emit();
  }
  return {};
}

}  // namespace kiln
