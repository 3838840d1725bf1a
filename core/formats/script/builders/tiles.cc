#include "core/formats/script/builders/tiles.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/formats/common/tile_draft.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/macros.h"
#include "core/formats/script/suite.h"
#include "core/ir/builder.h"

namespace kiln::script {
namespace {

// ---- Hints

// As in an annotation, but a buffer stands for its storage. Null for None.
Node ToHintValue(Context& context, const Operand& value);

Nodes ToHints(Context& context, const Operand& dict) {
  if (!dict.IsDict()) return ToAnnotations(context, dict);
  const std::span<const Operand> items = dict.As<List>()->items();
  Nodes hints;
  for (size_t i = 0; i < items.size() && context.Spend(*dict.at, 1); i += 2) {
    const std::string_view key = ToString(context, items[i]);
    if (const Node value = ToHintValue(context, items[i + 1])) {
      hints.push_back(Annotation::Make(context.store, {key, value}));
    }
  }
  return hints;
}

Node ToHintValue(Context& context, const Operand& value) {
  if (value.NodeOf<Buffer>()) return ToPointer(context, value);
  if (value.IsDict()) return Tuple::Make(context.store, {.items = ToHints(context, value)});
  const Annotation hint = ToAnnotation(context, {std::string_view(), value.at}, value);
  return hint ? hint.value() : Node();
}

// Of keyword arguments. `hints=` takes a dict of them, whose keys may be any text.
Nodes ToHints(Context& context, std::span<const Operand> named) {
  Nodes hints;
  for (const Operand& operand : named) {
    const std::string_view key = operand.at->text;
    if (key == "scope") {
      context.Fail(*operand.at, kBadTile, "the scope is part of the name, as in Tx.cta.copy");
    } else if (key == "hints") {
      std::ranges::copy(ToHints(context, operand), std::back_inserter(hints));
    } else if (const Node value = ToHintValue(context, operand)) {
      hints.push_back(Annotation::Make(context.store, {key, value}));
    }
  }
  return hints;
}

// ---- Operands

// A mutable local is the load of an element, but its name is a value.
bool NamesVariable(const Operand& operand) {
  const Syntax& written = operand.at->form == Form::kKeyword ? (*operand.at)[0] : *operand.at;
  const Load load = operand.NodeOf<Load>();
  return load && written.form == Form::kName && written.text == load.buffer().name();
}

Expr ToFormula(Context& context, const Operand& operand, Region dst) {
  if (!operand.Is<const Macro*>()) return ToCondition(context, operand);
  const Macro& lambda = **operand.As<const Macro*>();
  // A parameter with a default only carries a value in.
  const size_t count = lambda.rest != nullptr
                           ? dst.ranges().size()
                           : std::ranges::count(lambda.defaults, nullptr, &Operand::at);
  const std::optional<Nodes> indices = FormulaIndices(dst, count);
  if (!indices) {
    context.Fail(*operand.at, kBadTile, "select: pred takes ", Counted(count, "index", "indices"),
                 ", but dst has ", Counted(dst.ranges().size(), "dimension"));
    return MakeBool(context.store, false);
  }
  const size_t statements = context.place.suite->size();
  const Expr holds = ToCondition(context, CallLambda(context, operand, *indices));
  if (context.place.suite->size() != statements) {
    context.Fail(*operand.at, kMisplacedEffect, "pred must be one expression");
  }
  return holds;
}

// Names each call and atomic in an operand, so that it happens once, before the tile call.
Node WithoutEffects(Context& context, Node node) {
  if (!node || !node.has_effect()) return node;
  if (node.Is<AnyExpr>() && !node.Is<Load>()) {
    return IsScalar(node.type()) ? context.place.suite->Bind("operand", node) : node;
  }
  return MapChildren(node, [&](Node child) { return WithoutEffects(context, child); });
}

// Null for its default. DraftTileCall and the verifier do the rest.
Term ToOperand(Context& context, Op op, const Parameter& parameter, const Operand& operand,
               std::span<const Term> earlier) {
  if (operand.Is<None>() && !parameter.omitted.empty()) return {};
  if (const ShortSubscript* few = operand.As<ShortSubscript>()) {
    return ToOperand(context, op, parameter, {few->region, operand.at}, earlier);
  }
  const Node node = operand.Is<Node>() ? *operand.As<Node>() : Node();
  const bool is_value = node || operand.IsBareNumber();
  switch (parameter.takes) {
    case Takes::kWrittenTile:
    case Takes::kTile:
      if (node && AsRegion(node) && !NamesVariable(operand)) return {ToRegion(context, operand)};
      break;
    case Takes::kPipeline:
      return {PipelineFields(operand.As<PipelineName>()->declaration).var};
    case Takes::kText:
      if (const auto* named = operand.As<Primitive>()) {
        return {String::Make(context.store, {PrimitiveName(named->op)})};
      }
      if (!operand.Is<std::string_view>()) break;
      return {String::Make(context.store, {ToString(context, operand)})};
    case Takes::kAxes: {
      if (node.Is<Buffer>() || node.Is<Region>()) {
        context.Fail(*operand.at, kBadTile, PrimitiveName(op), " reduces one tile along ",
                     parameter.name, "; use add, maximum or minimum to join two");
        return {};
      }
      Nodes axes;
      for (const Operand& axis :
           ItemsOf(operand).first(std::min(ItemsOf(operand).size(), kMaxRank + 1))) {
        axes.push_back(MakeInt(context.store, ToCount(context, axis)));
      }
      return {Tuple::Make(context.store, {.items = std::move(axes)})};
    }
    case Takes::kFormula:
      if (!is_value && !operand.Is<const Macro*>()) break;
      return {ToFormula(context, operand, earlier[0].node)};
    case Takes::kTileOrScalar:
      if (node.Is<Load>() && node.has_vector()) return {ToRegion(context, operand)};
      [[fallthrough]];
    default:
      if (node.Is<Buffer>() || node.Is<Region>()) return {node};
      if (is_value) return ToTerm(context, operand);
  }
  context.Fail(*operand.at, kBadTile, WhyNotAnOperand(op, parameter, Describe(operand)));
  return {};
}

// As in TVM, these may follow the operands by position.
constexpr std::string_view kPositionalHints[] = {"workspace", kDispatchHint};

// Whether they are in the order in which TVM prints them, which it cannot itself read.
bool AreAsSaved(Op op, std::span<const Operand> positional) {
  if (positional.size() < 5) return false;
  return op == Op::kTileGemmAsync ? positional[3].IsBareNumber() : positional[2].IsSequence();
}

// One for each parameter, and then for each of kPositionalHints. Other keywords go to `hints`.
Operands BindOperands(Context& context, Op op, const Arguments& arguments, Operands& hints) {
  const std::span<const Parameter> parameters = Info(op).signature.parameters();
  std::vector<std::string_view> names;
  for (const Parameter& parameter : parameters) names.push_back(parameter.name);
  names.insert(names.end(), std::begin(kPositionalHints), std::end(kPositionalHints));
  Operands given(arguments.positional().begin(), arguments.positional().end());
  if (AreAsSaved(op, given)) UndoSavedOrder(op, given, {None(), &arguments.call()});
  const size_t positional = given.size();
  // A call that was meant for T.op hears of that, and not of how many operands it lacks.
  if (positional > 0) ToOperand(context, op, parameters[0], given[0], {});
  for (const Operand& named : arguments.named()) {
    const std::string_view keyword = named.at->text;
    const auto aliased = std::ranges::find(parameters, keyword, &Parameter::alias);
    if (aliased != parameters.end()) names[aliased - parameters.begin()] = keyword;
    (std::ranges::count(names, keyword) != 0 ? given : hints).push_back(named);
  }
  Operands bound(names.size());
  Arguments(context, arguments.call(), given, positional)
      .Bind(names, std::ranges::count(parameters, "", &Parameter::omitted), absl::MakeSpan(bound));
  return bound;
}

void EmitVerified(Context& context, const Syntax& at, Stmt statement) {
  if (context.Verified(at, statement)) context.place.suite->Append(statement);
}

// ---- Builders

Meaning BuildCompose(Context& context, const Arguments& arguments) {
  Arguments(context, arguments.call(), arguments.positional(), arguments.positional().size())
      .Bind({}, 0, {});
  return NewCompose{Compose::Make(context.store, {.hints = ToHints(context, arguments.named())})};
}

TileScope ToScope(Context& context, const Operand& operand) {
  for (size_t i = 0; operand.Is<Namespace>() && i < kTileScopeNames.size(); ++i) {
    const auto scope = static_cast<TileScope>(i);
    if (*operand.As<Namespace>() == NamespaceOf(scope)) return scope;
  }
  const std::string_view name = ToString(context, operand);
  const std::optional<TileScope> scope = FindTileScope(name);
  if (!scope) {
    context.Fail(*operand.at, kBadTile, "thread_scope must be one of ",
                 absl::StrJoin(kTileScopeNames, ", "), "; not '", name, "'");
  }
  return scope.value_or(TileScope::kThread);
}

template <typename Declaration>
Meaning BuildPipeline(Context& context, const Arguments& arguments) {
  const auto [scope, depth, separate, name, workspace, config] = arguments.Bind(
      {"thread_scope", "depth", "separate_pc", "name_hint", "workspace", "schedule_config"}, 1);
  const int64_t stages = depth.Is<None>() ? 0 : ToCount(context, depth);
  const Declaration declaration = Declaration::Make(
      context.store,
      {.thread_scope = ToScope(context, scope),
       .depth = stages < 0 || stages > UINT32_MAX ? UINT32_MAX : static_cast<uint32_t>(stages),
       .separate_pc = !separate.Is<None>() && ToBool(context, Folded(context, separate)),
       .name_hint = name.Is<None>() ? "" : ToString(context, name),
       .workspace = ToHints(context, workspace),
       .schedule_config = ToHints(context, config),
       .var = MakeVar(context.store, context.NameFor(arguments.call(), "pipeline"), kPipelineType)},
      context.place.suite->line);
  EmitVerified(context, arguments.call(), declaration);
  return PipelineName{declaration};
}

// I.Op("tirx.tile.add") is as good as its name.
Meaning BuildOperatorName(Context& context, const Arguments& arguments) {
  return ToString(context, arguments.Bind({"name"}, 1)[0]);
}

constexpr Builder kBuilders[] = {
    {Namespace::kTiles, "compose_op", BuildCompose, Builder::kSuite},
    {Namespace::kTiles, "alloc_pipeline", BuildPipeline<Pipeline>, Builder::kSuite},
    {Namespace::kTiles, "alloc_copy_pipeline", BuildPipeline<CopyPipeline>, Builder::kSuite},
    {Namespace::kI, "Op", BuildOperatorName},
};

}  // namespace

std::span<const Builder> TileBuilders() { return kBuilders; }

Meaning CallPrimitive(Context& context, Primitive primitive, const Arguments& arguments) {
  const Syntax& call = arguments.call();
  if (context.place.suite == nullptr) {
    return context.Fail(call, kMisplacedStatement, "a tile call must be in the body of a function");
  }
  const std::span<const Parameter> parameters = Info(primitive.op).signature.parameters();
  Operands named;
  const Operands bound = BindOperands(context, primitive.op, arguments, named);
  std::vector<Term> operands;
  for (size_t i = 0; i < parameters.size() && !context.failed(); ++i) {
    operands.push_back(ToOperand(context, primitive.op, parameters[i], bound[i], operands));
    Term& operand = operands.back();
    if (operand.node) context.Spend(call, operand.node.tree_size());
    if (parameters[i].takes != Takes::kFormula && !context.failed()) {
      operand.node = WithoutEffects(context, operand.node);
    }
  }
  if (context.failed()) return Poison();
  Nodes hints = ToHints(context, named);
  for (size_t i = 0; i < std::size(kPositionalHints); ++i) {
    const Operand& given = bound[parameters.size() + i];
    if (const Node value = ToHintValue(context, given)) {
      hints.push_back(Annotation::Make(context.store, {kPositionalHints[i], value}));
    }
  }
  EmitVerified(context, call,
               DraftTileCall(context.store, primitive.op, primitive.scope, operands,
                             std::move(hints), context.place.suite->line));
  return TileStatement{primitive.op};
}

}  // namespace kiln::script
