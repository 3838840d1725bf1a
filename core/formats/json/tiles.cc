// tirx.TilePrimitiveCall.
#include "core/formats/common/tile_draft.h"
#include "core/formats/json/expressions.h"
#include "core/ir/builder.h"

namespace kiln::json {
namespace {

// TVM counts from the widest, and starts with two that no call has.
TileScope ReadScope(Object call) {
  constexpr int64_t kCluster = 2, kThread = 6;
  if (!call.Has("scope")) return TileScope::kThread;
  const int64_t kind = call["scope"].Integer("kind");
  if (kind >= kCluster && kind <= kThread) return static_cast<TileScope>(kThread - kind);
  call.Fail("'scope' is none that a tile call has");
  return TileScope::kThread;
}

}  // namespace

Nodes ExpressionReader::ReadHints(Object call) {
  Nodes hints = ReadAnnotations(call["config"]);
  if (const Node variant = ReadDatum(call["dispatch"])) {
    hints.push_back(Annotation::Make(store_, {kDispatchHint, variant}));
  }
  Nodes buffers;
  for (const auto& [key, value] : call["workspace"].Entries()) {
    const Node name = Lookup(value);
    buffers.push_back(
        Annotation::Make(store_, {key.AsText(), name.Is<Buffer>() ? MakeStorage(name) : name}));
  }
  hints.push_back(Annotation::Make(store_, {"workspace", Tuple::Make(store_, {buffers})}));
  return hints;
}

Expr ExpressionReader::ReadFormula(Object lambda, Region dst) {
  const Scope scope(*this, lambda);
  const std::vector<Object> names = lambda["vars"].Items();
  const std::optional<Nodes> indices = dst ? FormulaIndices(dst, names.size()) : std::nullopt;
  if (!indices) {
    lambda.Fail("the predicate must take an index for each dimension of dst");
    return StandIn();
  }
  for (size_t i = 0; i < names.size(); ++i) {
    const Type type = TypeOf(names[i]);
    Define(names[i], IsInteger(type) ? Convert(type, (*indices)[i]) : (*indices)[i]);
  }
  return ReadExpr(lambda["pred"]);
}

Stmt ExpressionReader::ReadTileCall(Object call) {
  const std::string_view name = call.Get("op", "ir.Op").AsText();
  const std::optional<Op> op = FindOperator(Unqualified(name));
  if (!op || Info(*op).presence != Presence::kTile) {
    call.FailUnsupported("Kiln does not support the tile primitive '", name, "'");
    return {};
  }
  std::vector<Term> operands;
  for (const Object arg : call["args"].Items()) {
    if (arg.kind() == "Op") {
      operands.push_back({String::Make(store_, {arg.AsText()})});
    } else if (arg.Has("pred")) {
      const Region dst = operands.empty() ? Region() : operands[0].node.As<Region>();
      operands.push_back({ReadFormula(arg, dst)});
    } else if (arg.Has("region") || arg.kind() == "Var" || arg.kind() == "Buffer") {
      operands.push_back({ReadArgument(arg)});
    } else {
      operands.push_back({ReadDatum(arg), /*is_bare=*/arg.type() == "float"});
    }
  }
  UndoSavedOrder(*op, operands, {});
  return DraftTileCall(store_, *op, ReadScope(call), operands, ReadHints(call), 0);
}

}  // namespace kiln::json
