// One thread asks the copy engine for the tile, in as few boxes as shared memory's layout allows.
#include <algorithm>
#include <vector>

#include "base/status_macros.h"
#include "core/tiles/gpu/placement.h"
#include "core/tiles/gpu/variants.h"

namespace kiln::tiles {
namespace {

constexpr int kFirstWithTma = 90;
constexpr size_t kMaxTensorRank = 5;
constexpr int64_t kMaxBoxSide = 256;
constexpr int64_t kMaxBoxes = 64;
constexpr int64_t kBoxAlignment = 128;

// Of the tensor in global memory.
struct Dimension {
  Expr extent, stride, index;
  // The step's axis that moves along it, if any, and that axis's extent.
  Var axis;
  int64_t length = 1;
  // The side of a box, and the counter of boxes.
  int64_t side = 1;
  Var box;
};

class BoxCopier {
 public:
  BoxCopier(Site& site, Load tensor, Load tile)
      : site_(site),
        simplifier_(site.kernel.simplifier),
        tensor_(tensor),
        tile_(tile),
        placement_(site.kernel, tile.buffer()),
        size_(Bytes(tile.type())) {}

  absl::Status Plan() {
    KILN_ASSIGN_OR_RETURN(swizzle_bytes_, placement_.SwizzleBytes());
    KILN_RETURN_IF_ERROR(FindDimensions());
    KILN_RETURN_IF_ERROR(CheckTensor());
    return CutIntoBoxes();
  }

  Stmt Emit(bool loads) {
    Nodes statements, coordinates;
    for (const Dimension& dimension : dimensions_) coordinates.push_back(CoordinateOf(dimension));
    const Expr bytes = (CornerOffset() * size_).ToExpr(site_.store());
    const Expr address = placement_.SharedAddress(statements) + Convert(Type::kUInt32, bytes);
    Nodes operands = {Map()};
    operands.insert(operands.end(), coordinates.begin(), coordinates.end());
    operands.insert(loads ? operands.begin() : operands.end(), address);
    if (loads) operands.push_back(site_.mbarrier);
    Stmt copy = site_.Ptx(absl::StrCat("cp.async.bulk.tensor.", dimensions_.size(), "d.",
                                       loads ? "shared::cluster.global.mbarrier::complete_tx::bytes"
                                             : "global.shared::cta.bulk_group"),
                          operands);
    int64_t total = size_;
    for (const Dimension& dimension : dimensions_) {
      total *= dimension.length;
      if (!dimension.box) continue;
      copy = MakeFor(dimension.box, site_.Int(dimension.length / dimension.side), copy,
                     LoopKind::kUnrolled);
    }
    if (site_.announces_bytes && loads) {
      statements.push_back(
          site_.Ptx("mbarrier.expect_tx.shared.b64",
                    {site_.mbarrier, MakeInt(site_.store(), total, Type::kUInt32)}));
    }
    statements.push_back(copy);
    // A pipeline's mbarrier cannot count a store's bytes.
    if (site_.announces_bytes && !loads) {
      statements.push_back(site_.Ptx("cp.async.bulk.commit_group"));
      statements.push_back(
          site_.Ptx("cp.async.bulk.wait_group", {MakeInt(site_.store(), 0, Type::kInt32)}));
    }
    return site_.ByLeader(MakeSeq(site_.store(), statements));
  }

 private:
  bool IsMasked() const { return !TextHint(site_.call, kOutOfBoundsHint).empty(); }
  bool IsAligned(Expr elements, int64_t bytes = kMaxAccessBytes) const {
    return IsCertain(site_.kernel.WhenMultiple(simplifier_.Index(elements) * size_, bytes));
  }
  Polynomial CornerOffset() const {
    return placement_.OffsetOf(Load(Substitute(tile_, corner_)).indices());
  }

  // Of a box. One that misses the tensor must still do so in 32 bits, and from an aligned start.
  Expr CoordinateOf(const Dimension& dimension) const {
    Expr index = Substitute(dimension.index, corner_);
    if (!IsMasked()) return Convert(Type::kInt32, index);
    const Interval bounds = simplifier_.Bounds(index);
    const int64_t unit = &dimension == dimensions_.data() ? kMaxAccessBytes / size_ : 1;
    if (bounds.low < INT32_MIN) index = Max(index, -kMaxBoxSide);
    if (bounds.high > INT32_MAX) index = Min(index, INT32_MAX / unit * unit);
    // A map has no extent of 0, so this is how a box misses an empty tensor.
    if (simplifier_.Bounds(dimension.extent).low < 1) {
      index = Select(Lt(dimension.extent, 1), site_.Int(kMaxBoxSide), index);
    }
    return Convert(Type::kInt32, index);
  }

  // Puts the contiguous one first.
  absl::Status FindDimensions() {
    const Buffer buffer = tensor_.buffer();
    if (buffer.layout() || buffer.shape().size() > kMaxTensorRank) {
      return Because("a tensor map needs strides, and at most ", kMaxTensorRank, " dimensions");
    }
    Expr stride = site_.Int(1);
    for (size_t d = buffer.shape().size(); d-- > 0;) {
      if (!buffer.strides().empty()) stride = buffer.strides()[d];
      Dimension dimension = {simplifier_.SimplifyIndex(buffer.shape()[d]),
                             simplifier_.SimplifyIndex(stride), tensor_.indices()[d]};
      stride = dimension.stride * dimension.extent;
      for (const auto& [var, extent] : site_.steps[0].spatial) {
        if (!Mentions(dimension.index, var)) continue;
        dimension.axis = var;
        dimension.length = simplifier_.Index(extent).AsConstant().value_or(0);
        if (dimension.length < 1) return Because("the tile's extents are not constant");
      }
      dimensions_.push_back(dimension);
    }
    const auto inner = std::ranges::find_if(
        dimensions_, [](const Dimension& d) { return d.axis && ConstantInt(d.stride) == 1; });
    if (inner == dimensions_.end()) return Because("the region is contiguous along no dimension");
    std::rotate(dimensions_.begin(), inner, inner + 1);
    return absl::OkStatus();
  }

  absl::Status CheckTensor() {
    const Kernel& kernel = site_.kernel;
    const Buffer buffer = tensor_.buffer();
    const auto [owner, bytes] = kernel.storage.StartOf(buffer);
    const Expr offset = buffer.offset() ? Convert(kIndexType, buffer.offset()) : site_.Int(0);
    const auto is_known = [&](const Dimension& d) {
      return kernel.IsKnownAtLaunch(d.extent) && kernel.IsKnownAtLaunch(d.stride) &&
             ConstantInt(d.extent).value_or(1) <= INT32_MAX &&
             ConstantInt(d.stride).value_or(1) > 0;
    };
    if (bytes) start_bytes_ = simplifier_.SimplifyIndex(bytes + offset * size_);
    if (!bytes || !kernel.IsKnownAtLaunch(start_bytes_) ||
        !std::ranges::all_of(dimensions_, is_known)) {
      return Because("the host cannot describe '", buffer.name(), "' before the launch");
    }
    const auto is_aligned = [&](const Dimension& d) { return IsAligned(d.stride); };
    if (!IsCertain(kernel.WhenMultiple(simplifier_.Index(start_bytes_), kMaxAccessBytes)) ||
        !std::ranges::all_of(std::span(dimensions_).subspan(1), is_aligned)) {
      return Because("the rows of '", buffer.name(), "' are not known to start at multiples of 16 ",
                     "bytes; for a symbolic length, assert that n % ", kMaxAccessBytes / size_,
                     " == 0");
    }
    if (!IsAligned(Substitute(dimensions_[0].index, dimensions_[0].axis, site_.Int(0)))) {
      return Because("the region is not known to start at a multiple of 16 bytes");
    }
    if (!site_.steps[0].guard) return absl::OkStatus();
    // The engine would write up to the next such multiple.
    if (!IsAligned(dimensions_[0].extent)) {
      return Because("the rows of '", buffer.name(), "' are not known to end at 16 bytes");
    }
    // It would trap, where a load gives zeros.
    const auto may_be_negative = [&](const Dimension& d) {
      return simplifier_.Bounds(d.index).low < 0;
    };
    if (std::ranges::any_of(dimensions_, may_be_negative)) {
      return Because(
          "a store by TMA cannot start at a negative index; T.max(start, 0) shows that it does "
          "not");
    }
    return absl::OkStatus();
  }

  // Gives the dimension boxes of that side, if shared memory has `stride` elements for each step.
  bool Fit(Dimension& dimension, int64_t side, int64_t stride) {
    if (dimension.length % side != 0) return false;
    const Var box = simplifier_.NewCounter("box", site_.Int(dimension.length / side));
    const Var within = simplifier_.NewCounter("within", site_.Int(side));
    const Load element = Substitute(tile_, dimension.axis, box * side + within);
    if (side > 1 && StrideAlong(placement_.OffsetOf(element.indices()), within) != stride) {
      return false;
    }
    dimension.side = side;
    dimension.box = box;
    corner_[dimension.axis] = box * side;
    return true;
  }

  bool FitLongest(Dimension& dimension, int64_t unit, int64_t stride) {
    const int64_t most = std::min(dimension.length, kMaxBoxSide) / unit * unit;
    for (int64_t side = most; side >= std::max<int64_t>(unit, 2); side -= unit) {
      if (Fit(dimension, side, stride)) return true;
    }
    return false;
  }

  // A box is dense in shared memory, so its dimensions go in the order of their strides there.
  absl::Status CutIntoBoxes() {
    const bool fits = swizzle_bytes_ != 0 ? Fit(dimensions_[0], swizzle_bytes_ / size_, 1)
                                          : FitLongest(dimensions_[0], kMaxAccessBytes / size_, 1);
    if (!fits || placement_.HasCopies()) {
      return Because("the tile has no rows of ", swizzle_bytes_ != 0 ? "" : "a multiple of ",
                     std::max(swizzle_bytes_, kMaxAccessBytes), " bytes along the tensor's");
    }
    int64_t volume = dimensions_[0].side, boxes = 1;
    for (auto next = dimensions_.begin() + 1; next != dimensions_.end(); ++next) {
      const auto found = std::find_if(next, dimensions_.end(), [&](Dimension& dimension) {
        return dimension.axis && FitLongest(dimension, 1, volume);
      });
      if (found != dimensions_.end()) {
        std::rotate(next, found, found + 1);
      } else if (next->axis) {
        Fit(*next, 1, 0);
      }
      volume *= next->side;
    }
    for (const Dimension& dimension : dimensions_) boxes *= dimension.length / dimension.side;
    if (boxes > kMaxBoxes) return Because("the tile's layout would take ", boxes, " boxes");
    if (site_.kernel.storage.AlignmentOf(tile_.buffer()) < kBoxAlignment ||
        !IsAligned(CornerOffset().ToExpr(site_.store()), kBoxAlignment)) {
      return Because("each box must start at a multiple of 128 bytes in shared memory");
    }
    return absl::OkStatus();
  }

  Expr Map() const {
    const Expr storage = MakeStorage(site_.kernel.storage.StartOf(tensor_.buffer()).owner);
    const Expr start =
        ConstantInt(start_bytes_) == 0 ? storage : Apply(Op::kAddBytes, {storage, start_bytes_});
    Nodes args = {Convert(tensor_.type().Pointer(), start),
                  MakeInt(site_.store(), swizzle_bytes_, Type::kInt32)};
    for (const Dimension& dimension : dimensions_) args.push_back(Max(dimension.extent, 1));
    for (const Dimension& dimension : std::span(dimensions_).subspan(1)) {
      args.push_back(dimension.stride);
    }
    for (const Dimension& dimension : dimensions_) args.push_back(site_.Int(dimension.side));
    return Apply(Op::kTensorMap, args);
  }

  Site& site_;
  Simplifier& simplifier_;
  const Load tensor_, tile_;
  const Placement placement_;
  const int64_t size_;
  int64_t swizzle_bytes_ = 0;
  // From its owner's storage to the tensor's first element.
  Expr start_bytes_;
  std::vector<Dimension> dimensions_;
  // For the step's axes, the first point of a box.
  NodeMap<Node> corner_;
};

}  // namespace

Lowered CopyByTma(Site& site) {
  const GpuTarget& target = site.kernel.options.gpu;
  if (target.capability < kFirstWithTma) return Because(target.architecture, " has no TMA");
  const CopyEnds ends(site.steps[0]);
  const bool loads = site.SpaceOf(ends.to.buffer()) == Space::kShared;
  const Load tensor = loads ? ends.from : ends.to, tile = loads ? ends.to : ends.from;
  if (site.SpaceOf(tensor.buffer()) != Space::kGlobal ||
      site.SpaceOf(tile.buffer()) != Space::kShared ||
      (loads ? site.steps[0].guard : ends.is_inside)) {
    return Because("it copies only between global and shared memory");
  }
  if (loads && !site.mbarrier) {
    return Because("it needs an mbarrier: mbar=, or a pipeline with a depth");
  }
  if (!loads &&
      ((site.mbarrier && !site.announces_bytes) || site.team.scope == TileScope::kCluster)) {
    return Because("a store by TMA signals no mbarrier, and is one block's");
  }
  if (!loads && TextHint(site.call, kDispatchHint).empty()) {
    return Because("a store by TMA needs cp.async.bulk's commit and wait, so it must be asked for");
  }
  BoxCopier copier(site, tensor, tile);
  KILN_RETURN_IF_ERROR(copier.Plan());
  site.kernel.used_by_proxy.push_back(tile.buffer());
  if (loads) site.kernel.used_by_proxy.push_back(tensor.buffer());
  return copier.Emit(loads);
}

}  // namespace kiln::tiles
