#include "core/formats/common/tile_draft.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/layout.h"

namespace kiln {
namespace {

bool IsNone(Node node) { return node.Is<Tuple>() && node.children().empty(); }

// A vector of elements is none, since its index would start no range.
Node AsTile(Node operand) {
  const Region region = operand.Is<Load>() && operand.has_vector() ? Region() : AsRegion(operand);
  return region ? Node(region) : operand;
}

// Any other buffer becomes a region, which the verifier can speak of.
Node AsScalar(Node operand) {
  operand = ElementIfLone(operand);
  return operand.Is<Buffer>() ? Node(MakeRegion(operand)) : operand;
}

// An axis that is out of range stays as it was written, for the verifier to cite.
Node AsAxes(Node operand, Region source) {
  const auto rank = static_cast<int64_t>(source ? source.ranges().size() : 0);
  std::vector<int64_t> axes;
  for (const Node item : operand.Is<Tuple>() ? operand.children() : std::span(&operand, 1)) {
    const std::optional<int64_t> axis = ConstantInt(FoldedIfConstant(item));
    if (!axis || item.type() == Type::kBool) return operand;
    const int64_t bounded = std::clamp<int64_t>(*axis, INT32_MIN, INT32_MAX);
    axes.push_back(bounded < 0 && bounded >= -rank ? bounded + rank : bounded);
  }
  std::ranges::sort(axes);
  Nodes items;
  for (const int64_t axis : axes) items.push_back(MakeInt(operand.store(), axis, Type::kInt32));
  return Tuple::Make(operand.store(), {.items = std::move(items)});
}

Node AsOperatorName(Node operand) {
  if (!operand.Is<String>()) return operand;
  return String::Make(operand.store(), {absl::StripPrefix(String(operand).value(), "tirx.tile.")});
}

Node InForm(Node operand, Takes takes) {
  switch (takes) {
    case Takes::kWrittenTile:
    case Takes::kTile:
      return AsTile(operand);
    case Takes::kTileOrScalar:
      return operand.Is<Load>() && !tiles::IsSpread(Load(operand).buffer()) ? operand
                                                                            : AsTile(operand);
    case Takes::kText:
      return AsOperatorName(operand);
    case Takes::kLiteral:
      return FoldedIfConstant(AsCondition(AsScalar(operand)));
    case Takes::kCondition:
    case Takes::kFormula:
      return AsCondition(AsScalar(operand));
    default:
      return AsScalar(operand);
  }
}

}  // namespace

std::optional<TileScope> FindTileScope(std::string_view name) {
  if (name == "wg") return TileScope::kWarpgroup;
  const auto* const found = std::ranges::find(kTileScopeNames, name);
  if (found == kTileScopeNames.end()) return std::nullopt;
  return static_cast<TileScope>(found - kTileScopeNames.begin());
}

Term DefaultOf(Store& store, const Parameter& parameter) {
  const std::string_view text = parameter.omitted;
  if (text == "None") return {Tuple::Make(store, {})};
  if (text == "False") return {MakeBool(store, false)};
  if (int integer = 0; absl::SimpleAtoi(text, &integer)) return Term::BareInteger(store, integer);
  if (double number = 0; absl::SimpleAtod(text, &number)) return Term::BareFloat(store, number);
  return {};
}

bool HoldsDoubles(Node operand) {
  if (operand.Is<Region>()) operand = Region(operand).buffer();
  return operand && operand.type() == Type::kFloat64;
}

std::optional<Nodes> FormulaIndices(Region dst, size_t count) {
  Nodes indices;
  for (size_t d = 0; d < dst.ranges().size(); ++d) {
    if (count != dst.ranges().size() && ConstantInt(Range(dst.ranges()[d]).extent()) == 1) continue;
    const Expr dimension = MakeInt(dst.store(), static_cast<int64_t>(d), Type::kInt32);
    indices.push_back(Apply(Op::kTileIndex, {dimension}));
  }
  return indices.size() == count ? std::optional(indices) : std::nullopt;
}

TileCall DraftTileCall(Store& store, Op op, TileScope scope, std::span<const Term> operands,
                       Nodes hints, uint32_t origin) {
  const std::span<const Parameter> parameters = Info(op).signature.parameters();
  const bool keeps_digits = std::ranges::any_of(
      operands, [](const Term& term) { return !term.is_bare && HoldsDoubles(term.node); });
  TileCall::Fields fields = {.op = op, .scope = scope, .hints = std::move(hints)};
  for (size_t i = 0; i < parameters.size(); ++i) {
    Term term =
        i < operands.size() && operands[i].node ? operands[i] : DefaultOf(store, parameters[i]);
    if (!term.node) term = {Tuple::Make(store, {})};
    if (IsNone(term.node) && parameters[i].name == "src" && !parameters[i].omitted.empty()) {
      term = {fields.operands[0]};
    }
    Node operand = InForm(keeps_digits ? term.node : term.Alone(), parameters[i].takes);
    if (parameters[i].takes == Takes::kAxes) {
      operand = AsAxes(operand, fields.operands[ReducedOperand(op)].As<Region>());
    }
    fields.operands.push_back(operand);
  }
  for (size_t i = parameters.size(); i < operands.size(); ++i) {
    fields.operands.push_back(operands[i].node);
  }
  return TileCall::Make(store, fields, origin);
}

}  // namespace kiln
