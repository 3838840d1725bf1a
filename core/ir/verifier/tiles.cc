// The verifier's checks of tile calls and pipelines. They rely on every child having passed.
#include <algorithm>
#include <cstdlib>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/layout.h"
#include "core/ir/tile.h"
#include "core/ir/verifier/verdict.h"

namespace kiln {
namespace {

using enum ErrorCode;

bool IsScalarValue(Node node) { return node.Is<AnyExpr>() && IsScalar(node.type()); }
bool IsNone(Node node) { return node.Is<Tuple>() && node.children().empty(); }

bool IsWorkspace(Node entry) {
  return entry.Is<Annotation>() && Annotation(entry).value().Is<Storage>();
}

// TVM's hints that change what a copy does, and so cannot be ignored as the others are.
bool ChangesMeaning(Annotation hint) {
  constexpr std::string_view kKeys[] = {"use_tma_reduce", "gather4", "src_selector",
                                        "remote_cta_id"};
  if (hint.key() == "predicate") return ConstantInt(hint.value()).value_or(0) == 0;
  if (hint.key() == "cta_mask") return ConstantInt(hint.value()) != 0;
  return std::ranges::count(kKeys, hint.key()) != 0;
}

// Keywords of other primitives, or of NumPy and PyTorch, whose author expects another result.
bool IsMeantAsOperand(std::string_view key) {
  constexpr std::string_view kKeys[] = {"axis",   "axes",   "reduce_axes", "dim",         "accum",
                                        "transA", "transB", "transpose_A", "transpose_B", "scale",
                                        "bias",   "alpha",  "beta"};
  return std::ranges::count(kKeys, key) != 0;
}

bool HasForm(Node operand, const Parameter& parameter) {
  if (IsNone(operand) && parameter.omitted == "None" && parameter.name != "src") return true;
  switch (parameter.takes) {
    case Takes::kWrittenTile:
    case Takes::kTile:
      return operand.Is<Region>();
    case Takes::kTileOrScalar:
      return operand.Is<Region>() || IsScalarValue(operand);
    case Takes::kText:
      return operand.Is<String>();
    case Takes::kAxes:
      return operand.Is<Tuple>() && std::ranges::all_of(operand.children(), [](Node axis) {
               return axis.Is<Constant>() && axis.type() == Type::kInt32;
             });
    case Takes::kLiteral:
      return operand.Is<Constant>() && operand.type() == Type::kBool;
    case Takes::kCondition:
    case Takes::kFormula:
      return IsScalarValue(operand) && operand.type() == Type::kBool;
    case Takes::kPipeline:
      return operand.Is<Var>() && operand.type() == kPipelineType;
    case Takes::kIndex:
      return IsScalarValue(operand) && IsInteger(operand.type());
    case Takes::kNumber:
      return IsScalarValue(operand) && operand.type() != Type::kBool;
    case Takes::kValue:
      return IsScalarValue(operand);
    // No tile primitive has such a parameter.
    case Takes::kValueOrPointer:
    case Takes::kFloat:
    case Takes::kInteger:
    case Takes::kIntegerOrBool:
    case Takes::kBool:
    case Takes::kVector:
    case Takes::kPointer:
    case Takes::kDestination:
    case Takes::kExact:
    case Takes::kSharedAddress:
    case Takes::kElement:
    case Takes::kBuffer:
    case Takes::kType:
    case Takes::kAnything:
      return false;
  }
}

// How many positions on an axis of layouts the threads of one scope have. 0 for any number.
int64_t PositionsIn(TileScope scope, LayoutAxis axis) {
  if (axis == LayoutAxis::kMemory || scope >= TileScope::kCta) return 0;
  const int64_t warps = scope == TileScope::kWarpgroup ? 4 : 1;
  if (scope == TileScope::kThread || axis == LayoutAxis::kWarpgroup) return 1;
  if (axis == LayoutAxis::kLane) return 0;
  return axis == LayoutAxis::kWarp || axis == LayoutAxis::kWarpInWarpgroup ? warps : 32 * warps;
}

// Where a region of a spread buffer lies. One that starts at a variable is taken to start at 0.
std::optional<tiles::Layout> LayoutOfPart(Region region) {
  Nodes extents;
  std::vector<int64_t> begins;
  for (const Range range : region.ranges()) {
    extents.push_back(range.extent());
    begins.push_back(ConstantInt(range.begin()).value_or(0));
  }
  const auto shape = tiles::ShapeOf(region.buffer().shape()), part = tiles::ShapeOf(extents);
  if (!shape || !part) return std::nullopt;
  return tiles::Slice(tiles::FromNode(region.buffer().layout()), *shape, begins, *part);
}

class TileCallVerifier {
 public:
  TileCallVerifier(TileCall call, Verdict& verdict) : call_(call), verdict_(verdict) {}

  void Run() {
    const OperatorInfo& info = Info(call_.op());
    const std::span<const Parameter> parameters = info.signature.parameters();
    verdict_.Require(info.presence == Presence::kTile, kMalformed, info.name,
                     " cannot be the operator of a TileCall");
    if (!Require(call_.operands().size() == parameters.size(), "there must be ", parameters.size(),
                 " operands, not ", call_.operands().size())) {
      return;
    }
    for (size_t i = 0; i < parameters.size(); ++i) CheckForm(call_.operands()[i], parameters[i]);
    if (!verdict_.ok()) return;
    Require(!OperandOf(call_, "pipeline") || call_.scope() == TileScope::kThread,
            "a step has no scope but its pipeline's");
    CheckHints();
    // A pass may find the values of variables, and so a mismatch that was none of its making.
    if (!verdict_.is_input()) return;
    for (size_t i = 0; i < parameters.size() && verdict_.ok(); ++i) {
      if (call_.operands()[i].Is<Region>()) CheckRegion(call_.operands()[i], parameters[i].name);
    }
    if (verdict_.ok()) verdict_.Require(StepsOf(call_).status(), kBadTile);
  }

 private:
  bool Require(bool condition, const auto&... words) {
    return verdict_.Require(condition, kBadTile, PrimitiveName(call_.op()), ": ", words...);
  }

  void CheckForm(Node operand, const Parameter& parameter) {
    if (!HasForm(operand, parameter)) {
      verdict_.Require(false, kBadTile,
                       WhyNotAnOperand(call_.op(), parameter,
                                       IsNone(operand) ? "None" : DescribeOperand(operand)));
    }
    verdict_.Require(
        !operand.has_effect(), kMisplacedEffect,
        "a call or an atomic cannot stand in a tile call; give its result a name first");
    if (!verdict_.ok()) return;
    if (operand.Is<Region>()) {
      const Buffer buffer = Region(operand).buffer();
      Require(!buffer.type().is_vector(), "'", buffer.name(), "' has elements of ",
              Name(buffer.type()), "; view it as ", Name(buffer.type().element()));
    } else if (parameter.takes == Takes::kText) {
      Require(
          absl::c_linear_search(absl::StrSplit(parameter.choices, ' '), String(operand).value()),
          parameter.name, " must be one of ", absl::StrReplaceAll(parameter.choices, {{" ", ", "}}),
          "; not '", String(operand).value(), "'");
    } else if (parameter.takes == Takes::kAxes) {
      CheckAxes(operand.children());
    } else if (parameter.takes == Takes::kIndex) {
      Require(!verdict_.is_input() || ConstantInt(operand).value_or(0) >= 0, parameter.name,
              " cannot be negative");
    }
  }

  void CheckAxes(std::span<const Node> axes) {
    const Region source = call_.operands()[ReducedOperand(call_.op())];
    const auto rank = static_cast<int64_t>(source.ranges().size());
    int64_t previous = -1;
    for (const Expr constant : axes) {
      const int64_t axis = *ConstantInt(constant);
      Require(axis >= 0 && axis < rank, "axis ", axis, " is out of range: '",
              source.buffer().name(), "' has ", rank, rank == 1 ? " dimension" : " dimensions");
      Require(axis != previous, "axis ", axis, " is given twice");
      Require(axis > std::exchange(previous, axis), "the axes must ascend");
    }
  }

  void CheckHints() {
    for (const Annotation hint : call_.hints()) {
      const Node value = hint.value();
      verdict_.Require(!IsCopy(call_) || !ChangesMeaning(hint), kUnsupported,
                       "Kiln does not support ", hint.key(),
                       "=, which would change what is copied");
      if (verdict_.is_input() && IsMeantAsOperand(hint.key())) {
        const auto name = [](std::string* out, const Parameter& one) { out->append(one.name); };
        Require(false, "'", hint.key(), "' would be ignored as a hint; the parameters are ",
                absl::StrJoin(Info(call_.op()).signature.parameters(), ", ", name));
      } else if (hint.key() == kDispatchHint) {
        Require(value.Is<String>(), "dispatch must be a string, not ", DescribeOperand(value));
      } else if (hint.key() == kMbarrierHint) {
        Require(value.type().is_pointer() || value.type() == Type::kUInt32,
                "mbar must be a pointer to an mbarrier, such as barriers.ptr_to([0]), not ",
                DescribeOperand(value));
      } else if (hint.key() == "workspace") {
        Require(value.Is<Tuple>() && std::ranges::all_of(value.children(), IsWorkspace),
                "workspace must be a dict of buffers");
      } else if (hint.key() == kOutOfBoundsHint) {
        Require(IsCopy(call_), "only a copy takes oob");
        Require(value.Is<String>() && String(value).value() == "zero",
                "oob can only be \"zero\", not ", DescribeOperand(value));
      }
    }
  }

  void CheckRegion(Region region, std::string_view parameter) {
    const Buffer buffer = region.buffer();
    const bool is_spread = tiles::IsSpread(buffer);
    const bool may_overhang = FindAnnotation(call_.hints(), kOutOfBoundsHint) && !is_spread;
    for (size_t d = 0; d < region.ranges().size(); ++d) {
      const Range range = region.ranges()[d];
      const std::optional<int64_t> extent = ConstantInt(range.extent());
      const std::optional<int64_t> size = ConstantInt(buffer.shape()[d]);
      Require(extent.value_or(1) > 0, parameter, " is empty along dimension ", d);
      if (may_overhang) continue;
      const std::optional<int64_t> begin = ConstantInt(range.begin());
      const WideInt end = WideInt{begin.value_or(0)} + extent.value_or(0);
      if (begin.value_or(0) >= 0 && (!size || end <= *size)) continue;
      Require(false, parameter, " reaches outside '", buffer.name(), "' along dimension ", d,
              size ? absl::StrCat(", whose extent is ", *size) : "",
              IsCopy(call_) && !is_spread ? "; with oob=\"zero\" a copy may" : "");
    }
    // A step goes by the scope of its pipeline, which only the lowering has at hand.
    if (is_spread && verdict_.ok() && !OperandOf(call_, "pipeline")) CheckOwners(region, parameter);
  }

  void CheckOwners(Region region, std::string_view parameter) {
    const std::optional<tiles::Layout> layout = LayoutOfPart(region);
    if (!layout) return;
    tiles::Point reach;
    for (const tiles::Term& term : layout->shard) {
      reach[term.axis] += (term.extent - 1) * std::abs(term.stride);
      const int64_t positions = PositionsIn(call_.scope(), term.axis);
      Require(positions == 0 || reach[term.axis] < positions, parameter, " is spread along ",
              tiles::kAxisNames[static_cast<size_t>(term.axis)], " over more than one ",
              NameOf(call_.scope()), "; use a wider scope, or '", region.buffer().name(),
              ".local()' for this thread's share");
    }
  }

  const TileCall call_;
  Verdict& verdict_;
};

void VerifyPipeline(const Pipeline::Fields& pipeline, Verdict& verdict) {
  verdict.Require(pipeline.var.type() == kPipelineType, kTypeMismatch,
                  "the variable of a pipeline must be ", Name(kPipelineType));
  verdict.Require(pipeline.depth <= kMaxPipelineDepth, kBadTile,
                  "a pipeline's depth must be from 0 to ", kMaxPipelineDepth);
  for (const Annotation entry : pipeline.workspace) {
    verdict.Require(IsWorkspace(entry), kBadTile, "the workspace '", entry.key(),
                    "' must be a buffer, not ", DescribeOperand(entry.value()));
  }
}

}  // namespace

void VerifyTileNode(Node node, Verdict& verdict) {
  verdict.Locate(node);
  if (node.Is<TileCall>()) TileCallVerifier(node, verdict).Run();
  if (node.Is<AnyPipeline>()) VerifyPipeline(PipelineFields(node), verdict);
}

}  // namespace kiln
