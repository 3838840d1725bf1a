#include "core/formats/normal/normal_form.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/formats/common/python.h"
#include "core/formats/graph/meshes.h"
#include "core/formats/normal/regions.h"
#include "core/ir/builder.h"
#include "core/ir/layout.h"
#include "core/ir/program.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

Node WithoutWidth(Node position) {
  if (!position.Is<Constant>()) return position;
  return Convert(python::LiteralType(ValueOf(position).AsInt()), position);
}

Expr WithPlainNan(Expr expr) {
  const bool is_nan =
      expr.Is<Constant>() && IsFloat(expr.type()) && std::isnan(ValueOf(expr).AsDouble());
  return is_nan ? Like(expr, NAN) : expr;
}

bool IsEmpty(Stmt statement) { return statement.Is<Seq>() && statement.children().empty(); }

std::string_view KeyOf(Node annotation) { return Annotation(annotation).key(); }

// Of two with one key, the later is kept, as in a Python dict.
Nodes Sorted(Nodes annotations) {
  std::ranges::reverse(annotations);
  std::ranges::stable_sort(annotations, {}, KeyOf);
  annotations.erase(std::ranges::unique(annotations, {}, KeyOf).begin(), annotations.end());
  return annotations;
}

// The operands from `first` on are literals, such as a number of lanes.
Node WithPlainLiterals(Call call, size_t first) {
  Nodes args = call.fields().args;
  for (Expr& arg : std::span(args).subspan(first)) arg = WithoutWidth(arg);
  return call.WithChildren(args);
}

Node WithPlainLiteralParameters(Call call) {
  Nodes args = call.fields().args;
  for (size_t i = 0; i < args.size(); ++i) {
    const Takes takes = Info(call.op()).signature.ParameterOf(i, args.size()).takes;
    if (takes == Takes::kLiteral) args[i] = WithoutWidth(args[i]);
  }
  return call.WithChildren(args);
}

// A script would convert the value to what the pointer says.
Node NormalAtomic(Call call) {
  const Expr pointer = call.args()[0];
  if (pointer.type() == kHandleType) return call;
  return call.WithChildren({{Reinterpret(call.type().Pointer(), pointer), call.args()[1]}});
}

Node NormalCall(Call call) {
  switch (call.op()) {
    case Op::kCast:
      return WithPlainNan(Convert(call.type(), call.args()[0]));
    case Op::kReinterpret:
      return Reinterpret(call.type(), call.args()[0]);
    case Op::kRamp:
      return WithPlainLiterals(call, 2);
    case Op::kBroadcast:
    case Op::kShuffle:
    case Op::kPrefetchAt:
      return WithPlainLiterals(call, 1);
    case Op::kWarpReduce:
    case Op::kCtaReduce:
    case Op::kSpecialRegister:
    case Op::kPartialResult:
    case Op::kReduceThreads:
    case Op::kTileIndex:
      return WithPlainLiteralParameters(call);
    case Op::kAtomicAdd:
      return NormalAtomic(call);
    default:
      return call;
  }
}

Node NormalBuffer(Buffer buffer) {
  Buffer::Fields fields = buffer.fields();
  if (ConstantInt(fields.offset) == 0) fields.offset = {};
  if (fields.scope.empty()) fields.scope = "global";
  // Kiln assumes no alignment of a tensor.
  if (fields.scope == "global" || fields.align == kDefaultAlignment) fields.align = 0;
  if (fields.layout)
    ABSL_CHECK_OK(tiles::SetLayout(buffer.store(), fields, tiles::FromNode(fields.layout)));
  return MapChildren(buffer.With(fields), WithoutWidth);
}

// A script says `begin:begin + extent`, in which the two have met in one type.
Node NormalRange(Range range) {
  const Type type =
      Promote(WithoutWidth(range.begin()).type(), WithoutWidth(range.extent()).type());
  return MapChildren(range, [&](Expr bound) {
    return bound.Is<Constant>() ? WithoutWidth(bound) : Convert(type, bound);
  });
}

// A dict is a tuple of annotations, and a script has no other way to write one as a value.
Node AsValue(Node datum) {
  return datum.Is<Annotation>() ? Tuple::Make(datum.store(), {.items = {datum}}) : datum;
}

Node NormalAnnotation(Annotation annotation) {
  std::string_view rest = annotation.key();
  const std::string_view prefix = absl::ConsumePrefix(&rest, "tir.") ? "tirx." : "";
  return annotation.With({.key = absl::StrCat(prefix, rest), .value = AsValue(annotation.value())});
}

Node NormalTuple(Tuple tuple) {
  if (!std::ranges::all_of(tuple.items(), &Node::Is<Annotation>)) {
    return MapChildren(tuple, AsValue);
  }
  return tuple.With({.items = Sorted(tuple.fields().items)});
}

// Whether it is `undef`, however a store has converted it.
bool IsUndefined(Expr value) {
  while (AsCall(value, Op::kCast) || AsCall(value, Op::kBroadcast)) value = value.children()[0];
  return static_cast<bool>(AsCall(value, Op::kUndef));
}

Node NormalAssign(Assign assign) {
  Store& store = assign.store();
  if (IsUndefined(assign.value())) {
    Nodes effects;
    for (const Expr index : assign.indices()) {
      if (!index.has_effect()) continue;
      effects.push_back(Evaluate::Make(store, {.value = index}, assign.origin()));
    }
    return MakeSeq(store, effects);
  }
  Assign::Fields fields = assign.fields();
  for (Expr& index : fields.indices) index = WithoutWidth(index);
  return assign.With(fields);
}

Node NormalMatch(Match match) {
  Match::Fields fields = match.fields();
  const std::span<const Node> sizes = match.buffer().children();
  std::ranges::sort(fields.symbols, {},
                    [&](Node symbol) { return std::ranges::find(sizes, symbol); });
  return match.With(fields);
}

Node NormalLoop(For loop) {
  For::Fields fields = loop.fields();
  if (ConstantInt(fields.step) == 1) fields.step = {};
  if (fields.loop_kind != LoopKind::kThreadBound) fields.thread = {};
  fields.annotations = Sorted(std::move(fields.annotations));
  return loop.With(fields);
}

Node NormalIf(If branch) {
  if (!IsEmpty(branch.else_body())) return branch;
  return branch.With({.condition = branch.condition(), .then_body = branch.then_body()});
}

bool Infers(Block block) { return block && (block.infer_reads() || block.infer_writes()); }

Node NormalBlock(Block block) {
  Block::Fields fields = block.fields();
  if (ConstantInt(fields.predicate) == 1) fields.predicate = {};
  fields.annotations = Sorted(std::move(fields.annotations));
  if (fields.predicate || fields.init || !fields.axes.empty() || !fields.reads.empty() ||
      !fields.writes.empty() || !fields.annotations.empty() || Infers(block)) {
    return block.With(fields);
  }
  Nodes statements;
  for (const Buffer buffer : fields.allocations) statements.push_back(MakeAllocate(buffer));
  statements.insert(statements.end(), fields.matches.begin(), fields.matches.end());
  statements.push_back(fields.body);
  return MakeSeq(block.store(), statements);
}

Node NormalAnnotated(Annotated outer) {
  const Nodes own = Sorted(outer.fields().annotations);
  if (own.empty()) return outer.body();
  if (const Annotated inner = outer.body().As<Annotated>()) {
    Nodes both = inner.fields().annotations;
    both.insert(both.end(), own.begin(), own.end());
    both = Sorted(std::move(both));
    if (both.size() == own.size() + inner.annotations().size()) {
      return outer.With({.annotations = both, .body = inner.body()});
    }
  }
  return outer.With({.annotations = own, .body = outer.body()});
}

Stmt WithoutLastReturn(Stmt body) {
  Nodes statements = StatementsOf(body);
  const auto is_bare_return = [](Stmt last) { return last.Is<Return>() && !Return(last).value(); };
  while (!statements.empty() && is_bare_return(statements.back())) statements.pop_back();
  return MakeSeq(body.store(), statements);
}

// A script's arena is as large as the greatest of its declarations, in 64 bits.
Node NormalLaunch(Launch launch) {
  Launch::Fields fields = Launch(MapChildren(launch, WithoutWidth)).fields();
  if (fields.shared_bytes) fields.shared_bytes = Convert(kIndexType, fields.shared_bytes);
  return launch.With(fields);
}

// An empty dict or list hints at nothing.
Nodes NormalHints(std::span<const Node> written) {
  Nodes hints = Sorted({written.begin(), written.end()});
  std::erase_if(hints, [](Annotation hint) {
    return hint.value().Is<Tuple>() && hint.value().children().empty();
  });
  return hints;
}

// A script has one spelling for an element and for the region of it alone.
Node AsElementIfOne(Node operand) {
  const Region region = operand.As<Region>();
  if (!region || tiles::IsSpread(region.buffer())) return operand;
  Nodes indices;
  for (const Range range : region.ranges()) {
    if (ConstantInt(range.extent()) != 1) return operand;
    indices.push_back(range.begin());
  }
  return MakeLoad(region.buffer(), std::move(indices));
}

Node NormalTileCall(TileCall call) {
  TileCall::Fields fields = call.fields();
  const std::span<const Parameter> parameters = Info(call.op()).signature.parameters();
  for (size_t i = 0; i < parameters.size(); ++i) {
    Node& operand = fields.operands[i];
    if (parameters[i].takes == Takes::kTileOrScalar) operand = AsElementIfOne(operand);
    if (parameters[i].takes == Takes::kIndex) operand = WithoutWidth(operand);
  }
  fields.hints = NormalHints(call.hints());
  return call.With(fields);
}

template <typename Declaration>
Node NormalPipeline(Declaration pipeline) {
  typename Declaration::Fields fields = pipeline.fields();
  fields.workspace = Sorted(std::move(fields.workspace));
  fields.schedule_config = Sorted(std::move(fields.schedule_config));
  return pipeline.With(fields);
}

// So that it is the same whether a source names a weight, or writes it where it is used.
Stmt WithWeightsAtFirstUse(Stmt body) {
  NodeMap<Stmt> unused;
  Nodes statements;
  for (const Stmt statement : StatementsOf(body)) {
    if (const Weight weight = statement.As<Weight>()) {
      unused[weight.buffer()] = weight;
      continue;
    }
    Walk(statement, [&](Node node) {
      if (auto found = unused.extract(node)) statements.push_back(found.mapped());
      return !node.Is<Buffer>() && !node.Is<Function>();
    });
    statements.push_back(statement);
  }
  return MakeSeq(body.store(), statements);
}

Node NormalFunction(Function function) {
  Function::Fields fields = function.fields();
  if (IsProgram(function)) {
    fields.annotations.clear();
    fields.body = WithWeightsAtFirstUse(fields.body);
  }
  // TVM keeps as attributes what a script says in its `def` line and decorator.
  std::erase_if(fields.annotations, [](Annotation annotation) {
    return annotation.key() == "global_symbol" || annotation.key() == "s_tir";
  });
  fields.annotations = Sorted(std::move(fields.annotations));
  fields.body = WithoutLastReturn(fields.body);
  return function.With(fields);
}

Node NormalNode(Node node) {
  switch (node.kind()) {
    case Kind::kConstant:
      return WithPlainNan(node);
    case Kind::kCall:
      return NormalCall(node);
    case Kind::kBuffer:
      return NormalBuffer(node);
    case Kind::kLoad:
    case Kind::kAddress:
    case Kind::kBlockAxis:
      return MapChildren(node, WithoutWidth);
    case Kind::kRange:
      return NormalRange(node);
    case Kind::kAnnotation:
      return NormalAnnotation(node);
    case Kind::kTuple:
      return NormalTuple(node);
    case Kind::kSeq:
      return MakeSeq(node.store(), node.children());
    case Kind::kAssign:
      return NormalAssign(node);
    case Kind::kMatch:
      return NormalMatch(node);
    case Kind::kFor:
      return NormalLoop(node);
    case Kind::kIf:
      return NormalIf(node);
    case Kind::kBlock:
      return NormalBlock(node);
    case Kind::kAnnotated:
      return NormalAnnotated(node);
    case Kind::kEvaluate:
      return Evaluate(node).value().Is<Constant>() ? MakeSeq(node.store(), {}) : node;
    case Kind::kFunction:
      return NormalFunction(node);
    case Kind::kLaunch:
      return NormalLaunch(node);
    case Kind::kTileCall:
      return NormalTileCall(node);
    case Kind::kCompose:
      return Compose(node).With({NormalHints(Compose(node).hints()), Compose(node).body()});
    case Kind::kPipeline:
      return NormalPipeline(Pipeline(node));
    case Kind::kCopyPipeline:
      return NormalPipeline(CopyPipeline(node));
    case Kind::kDeviceMesh:
      return MapChildren(node, [](Expr integer) { return Convert(Type::kInt64, integer); });
    case Kind::kPlacement:
      return MakePlacement(node.store(), Placement(node).spreads());
    case Kind::kVar:
    case Kind::kWord:
    case Kind::kTileLayout:
    case Kind::kLayoutTerm:
    case Kind::kString:
    case Kind::kRegion:
    case Kind::kLet:
    case Kind::kAllocate:
    case Kind::kWhile:
    case Kind::kStorage:
    case Kind::kInvoke:
    case Kind::kView:
    case Kind::kJump:
    case Kind::kReturn:
    case Kind::kAssert:
    case Kind::kWeight:
    case Kind::kKernelCall:
    case Kind::kReshaped:
    case Kind::kDistributionAttrs:
    case Kind::kPlaced:
    case Kind::kExchange:
    case Kind::kShipment:
    case Kind::kYield:
    case Kind::kModule:
      return node;
  }
}

// A parameter keeps its layout, since strides would be asked of the tensor.
Module NormalModule(Module module) {
  NodeMap<Node> ordered;
  for (const Function function : Collect<Function>(module)) {
    for (const Node parameter : function.parameters()) {
      if (!parameter.Is<Buffer>() || !Buffer(parameter).layout()) continue;
      ordered.try_emplace(parameter, tiles::AsParameter(NormalBuffer(parameter)));
    }
  }
  return Rewrite(
      module, [&](Node node) { return ordered.contains(node) ? ordered.at(node) : Node(); },
      NormalNode);
}

}  // namespace

absl::StatusOr<Module> ToNormalForm(Module module) {
  const bool infers = std::ranges::any_of(Collect<Block>(module), Infers);
  module = NormalModule(module);
  if (infers) {
    const absl::StatusOr<Module> inferred = InferRegions(module);
    if (!inferred.ok()) return inferred.status();
    module = NormalModule(*inferred);
  }
  if (!module.Contains(Kind::kInvoke) && !module.Contains(Kind::kKernelCall)) return module;
  return Module(
      Rewrite(module, [](Node node) { return node.Is<Function>() ? Instantiate(node) : node; }));
}

}  // namespace kiln
