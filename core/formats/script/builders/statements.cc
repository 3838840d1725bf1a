// The builders of loops, blocks, attributes and other statements.
#include "core/formats/script/statements.h"

#include <algorithm>
#include <ranges>

#include "core/formats/common/spellings.h"
#include "core/formats/script/builders/builders.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/suite.h"
#include "core/ir/builder.h"

namespace kiln::script {
namespace {

// ---- Loops

struct LoopArguments {
  Operand start, stop, step, annotations, dtype, thread;
};

For::Fields LoopOver(Context& context, Range range, const Operand& dtype, LoopKind kind) {
  Type type = range.begin().type();
  if (!dtype.Is<None>()) {
    type = ToInteger(context, {MakeVar(context.store, "", ToType(context, dtype)), dtype.at},
                     "a loop's variable")
               .type();
  }
  return {.loop_kind = kind,
          .begin = Convert(type, range.begin()),
          .extent = Convert(type, range.extent())};
}

// Only a `for` statement needs the step to be positive.
For::Fields DescribeLoop(Context& context, const LoopArguments& given, LoopKind kind) {
  Range range = given.stop.Is<None>() ? ToRange(context, {}, given.start)
                                      : ToRange(context, given.start, given.stop);
  // The extent is `stop - start`, and a call in the start must not happen twice.
  const Call length = AsCall(range.extent(), Op::kSub);
  if (length && length.args()[1] == range.begin() && range.begin().has_effect() &&
      context.place.suite != nullptr) {
    const Var start = context.place.suite->Bind("start", range.begin());
    range = range.With({.begin = start, .extent = length.args()[0] - start});
  }
  For::Fields fields = LoopOver(context, range, given.dtype, kind);
  if (!given.step.Is<None>()) {
    fields.step = Convert(fields.begin.type(), ToInteger(context, given.step, "a step"));
  }
  if (kind == LoopKind::kThreadBound) fields.thread = ToString(context, given.thread);
  fields.annotations = ToAnnotations(context, given.annotations);
  return fields;
}

template <LoopKind kKind>
Meaning BuildLoop(Context& context, const Arguments& arguments) {
  const auto [start, stop, step, annotations, dtype, unroll] =
      arguments.Bind({"start", "stop", "step", "annotations", "dtype", "unroll"}, 1);
  For::Fields fields = DescribeLoop(context, {start, stop, step, annotations, dtype}, kKind);
  if (!unroll.Is<None>()) {
    const bool disables = unroll.Is<bool>() && !*unroll.As<bool>();
    fields.annotations.push_back(Annotation::Make(
        context.store,
        {.key = disables ? "disable_unroll" : "pragma_unroll",
         .value = disables ? MakeBool(context.store, true) : ToExpr(context, unroll)}));
  }
  return NewLoop{For::Make(context.store, fields)};
}

Meaning BuildThreadBinding(Context& context, const Arguments& arguments) {
  auto [start, stop, thread, step, annotations, dtype] =
      arguments.Bind({"start", "stop", "thread", "step", "annotations", "dtype"}, 1);
  if (stop.Is<std::string_view>() && thread.Is<None>()) std::swap(stop, thread);
  return NewLoop{For::Make(context.store,
                           DescribeLoop(context, {start, stop, step, annotations, dtype, thread},
                                        LoopKind::kThreadBound))};
}

// Each is an extent, or (start, extent).
Meaning BuildGrid(Context& context, const Arguments& arguments) {
  const Operand dtype = arguments.BindNamed({"dtype"})[0];
  Operands loops;
  for (const Operand& domain : arguments.positional()) {
    const std::span<const Operand> parts = ItemsOf(domain);
    Range range = ToRange(context, {}, parts.size() == 2 ? parts[1] : domain);
    if (parts.size() == 2) {
      const Expr start = ToInteger(context, parts[0], "a bound of a range");
      const Type type = Promote(start.type(), range.extent().type());
      range = range.With({.begin = Convert(type, start), .extent = range.extent()});
    }
    loops.push_back(
        {NewLoop{For::Make(context.store, LoopOver(context, range, dtype, LoopKind::kSerial))},
         domain.at});
  }
  return context.MakeList(arguments.call(), loops);
}

Meaning BuildThreadTag(Context& context, const Arguments& arguments) {
  return ThreadTag{ToString(context, arguments.Bind({"thread_tag", "dtype"}, 1)[0])};
}

// A loop over the rest of the suite.
Meaning BuildLaunch(Context& context, const Arguments& arguments) {
  auto [thread, extent] = arguments.Bind({"thread", "extent"}, 2);
  const bool is_declared = thread.Is<ThreadTag>() && thread.at->form == Form::kName;
  if (is_declared) thread.meaning = std::string_view(thread.As<ThreadTag>()->tag);
  For::Fields fields =
      DescribeLoop(context, {.start = extent, .thread = thread}, LoopKind::kThreadBound);
  fields.var = MakeVar(context.store,
                       is_declared ? thread.at->text : context.NameFor(arguments.call(), "thread"),
                       fields.begin.type());
  if (is_declared) context.scopes.Define(*thread.at, fields.var);
  context.place.function->loop_ranges[fields.var] = ToRange(context, {}, extent);
  context.place.suite->Open(For::Make(context.store, fields, context.place.suite->line));
  return context.MakeAlias({fields.var, &arguments.call()});
}

// ---- Blocks

Meaning BuildBlock(Context& context, const Arguments& arguments) {
  const Operand name = arguments.Bind({"name", "no_realize"}, 0)[0];
  return NewBlock{name.Is<None>() ? "" : ToString(context, name)};
}

// The header is decided before any statement of the block, wherever its lines stand.
template <typename Part>
Part InHeader(Context& context, const Syntax& at, Part part) {
  const Suite& suite = *context.place.suite;
  if (!part || !suite.declares() || !context.Spend(at, part.tree_size())) return part;
  if (const Node name = suite.FindDeclared(part)) {
    context.Fail(at, kOutOfScope, "a block's header cannot use '", NameOf(name),
                 "', which its body declares: declare it before the block, or with T.meta_var");
  }
  return part;
}

Meaning BuildInit(Context& /*context*/, const Arguments& arguments) {
  arguments.Bind({}, 0, {});
  return NewInit();
}

NewAxis DescribeAxis(Context& context, AxisKind kind, Range domain, Expr value) {
  return {BlockAxis::Make(context.store, {.axis_kind = kind, .domain = domain, .value = value}),
          domain.extent().type()};
}

template <AxisKind kKind>
Meaning BuildAxis(Context& context, const Arguments& arguments) {
  const auto [domain, binding, dtype] = arguments.Bind({"dom", "binding", "dtype"}, 2);
  const Range range = ToRange(context, domain);
  NewAxis axis = DescribeAxis(context, kKind, range, ToInteger(context, binding, "an axis"));
  InHeader(context, arguments.call(), axis.unbound);
  if (!dtype.Is<None>()) axis.type = LoopOver(context, range, dtype, {}).begin.type();
  return axis;
}

Meaning BuildRemap(Context& context, const Arguments& arguments) {
  const auto [letters, bindings, dtype] = arguments.Bind({"kinds", "bindings", "dtype"}, 2);
  const std::string_view kinds = ToString(context, letters);
  const std::span<const Operand> values = ItemsOf(bindings);
  if (kinds.size() != values.size()) {
    return context.Fail(arguments.call(), kUnpackCount, "T.axis.remap has ",
                        Counted(kinds.size(), "kind"), " ('", kinds, "') for ",
                        Counted(values.size(), "loop variable"));
  }
  if (kinds.find_first_not_of("SR") != std::string_view::npos) {
    return context.Fail(*letters.at, kBadArgument, "the kinds of T.axis.remap are S and R, not '",
                        kinds, "'");
  }
  const NodeMap<Range>& ranges = context.place.function->loop_ranges;
  Operands axes;
  for (const Operand& value : values) {
    const auto loop = ranges.find(value.NodeOf<Var>());
    if (loop == ranges.end()) {
      return context.FailExpecting("a loop's variable for T.axis.remap", value, kBadArgument);
    }
    const AxisKind kind = kinds[axes.size()] == 'S' ? AxisKind::kSpatial : AxisKind::kReduce;
    axes.push_back({DescribeAxis(context, kind, loop->second, loop->first), value.at});
  }
  return context.MakeList(arguments.call(), axes);
}

Meaning BuildWhere(Context& context, const Arguments& arguments) {
  Block::Fields& block = *context.place.suite->block;
  Expr condition = ToCondition(context, arguments.Bind({"predicate"}, 1)[0]);
  if (block.predicate)
    return context.Fail(arguments.call(), kRedefinition, "a block has one T.where");
  // The predicate is decided before the axes are bound.
  for (const BlockAxis axis : std::views::reverse(block.axes)) {
    if (!condition.MayMention(axis.var()) ||
        !context.Spend(arguments.call(), condition.tree_size()))
      continue;
    condition =
        SubstituteInExpression(condition, {{axis.var(), Convert(axis.var().type(), axis.value())}});
  }
  block.predicate = InHeader(context, arguments.call(), condition);
  return None();
}

template <Nodes Block::Fields::* kRegions, bool Block::Fields::* kInfers>
Meaning BuildRegions(Context& context, const Arguments& arguments) {
  Block::Fields& block = *context.place.suite->block;
  block.*kInfers = false;
  for (const Operand& argument : arguments.Variadic()) {
    if (argument.IsSequence() && !context.Spend(*argument.at, ItemsOf(argument).size())) break;
    for (const Operand& region : ItemsOf(argument))
      (block.*kRegions).push_back(InHeader(context, *region.at, ToRegion(context, region)));
  }
  return None();
}

// ---- Attributes

None AddAnnotations(Context& context, const Arguments& arguments, Nodes& annotations) {
  const Nodes added = ToAnnotations(context, arguments.Bind({"attrs"}, 1)[0]);
  annotations.insert(annotations.end(), added.begin(), added.end());
  return {};
}

Meaning BuildBlockAttributes(Context& context, const Arguments& arguments) {
  return AddAnnotations(context, arguments, context.place.suite->block->annotations);
}

Meaning BuildFunctionAttributes(Context& context, const Arguments& arguments) {
  return AddAnnotations(context, arguments, context.place.function->annotations);
}

// T.attr({key: value}), or T.attr(subject, key, value), whose subject is not kept.
Meaning BuildAttribute(Context& context, const Arguments& arguments) {
  const auto [subject, key, value] = arguments.Bind({"node", "attr_key", "value"}, 1);
  Suite& suite = *context.place.suite;
  if (subject.Is<Reducer>()) {
    suite.reducer = subject.As<Reducer>()->parts;
    return None();
  }
  Nodes given, annotations;
  if (key.Is<None>()) {
    given = ToAnnotations(context, subject);
  } else if (const Annotation annotation = ToAnnotation(context, key, value)) {
    given = {annotation};
  }
  if (FindAnnotation(given, kDeviceEntryKey)) suite.OpenLaunch(arguments.call());
  for (const Annotation annotation : given) {
    if (LaunchesThreads(annotation.key())) {
      return context.Fail(arguments.call(), kUnsupported, "Kiln does not support the attribute '",
                          annotation.key(), "': use T.launch_thread");
    }
    if (annotation.key() == kSharedBytesKey && suite.launch != nullptr) {
      suite.launch->ReserveShared(ToSize(context, {annotation.value(), &arguments.call()}));
    } else if (annotation.key() != kDeviceEntryKey) {
      annotations.push_back(annotation);
    }
  }
  if (annotations.empty() && !given.empty()) return None();
  suite.Open(Annotated::Make(context.store, {.annotations = std::move(annotations)}, suite.line));
  return None();
}

// ---- Statements that are written as calls

// A statement that is an expression is evaluated anyway.
Meaning BuildEvaluate(Context& context, const Arguments& arguments) {
  const Operand value = arguments.Bind({"value"}, 1)[0];
  if (value.Is<None>() || value.Is<std::string_view>()) return None();
  return value.NodeOf<AnyExpr>() ? value.meaning : ToExpr(context, value);
}

Meaning BuildBinding(Context& context, const Arguments& arguments) {
  const auto [value, annotation, symbol] = arguments.Bind({"value", "type_annotation", "var"}, 1);
  Suite& suite = *context.place.suite;
  if (!symbol.Is<None>()) {
    if (!context.IsFreeSymbol(symbol.NodeOf<Var>())) {
      return context.FailExpecting("a symbol that has no value yet", symbol);
    }
    const Var var = context.Claim(symbol.NodeOf<Var>(), suite.line);
    suite.Emit<Let>({.value = ToExpr(context, value, var.type()), .var = var});
    return context.MakeAlias({var, symbol.at});
  }
  const Expr expr = annotation.Is<None>() ? ToExpr(context, value)
                                          : ToExpr(context, value, ToType(context, annotation));
  return context.MakeAlias(
      {suite.Bind(context.NameFor(arguments.call(), "value"), expr), value.at});
}

Meaning BuildAssert(Context& context, const Arguments& arguments) {
  const auto [condition, message, kind] = arguments.Bind({"condition", "message", "error_kind"}, 1);
  EmitAssert(context, condition, message);
  return None();
}

template <JumpKind kKind>
Meaning BuildJump(Context& context, const Arguments& arguments) {
  arguments.Bind({"dtype"}, 0);
  EmitJump(context, arguments.call(), kKind);
  return None();
}

Meaning BuildReturn(Context& context, const Arguments& arguments) {
  EmitReturn(context, arguments.Bind({"value", "dtype"}, 0)[0]);
  return None();
}

using enum Namespace;
using enum Builder::Needs;

constexpr Builder kBuilders[] = {
    {kPython, "range", BuildLoop<LoopKind::kSerial>},
    {kT, "serial", BuildLoop<LoopKind::kSerial>},
    {kT, "parallel", BuildLoop<LoopKind::kParallel>},
    {kT, "vectorized", BuildLoop<LoopKind::kVectorized>},
    {kT, "unroll", BuildLoop<LoopKind::kUnrolled>},
    {kT, "thread_binding", BuildThreadBinding},
    {kT, "grid", BuildGrid},
    {kT, "env_thread", BuildThreadTag},
    {kT, "launch_thread", BuildLaunch, kSuite},

    {kT, "sblock", BuildBlock, kSuite, "block"},
    {kT, "init", BuildInit, kBlock},
    {kT, "where", BuildWhere, kBlock},
    {kT, "reads", BuildRegions<&Block::Fields::reads, &Block::Fields::infer_reads>, kBlock},
    {kT, "writes", BuildRegions<&Block::Fields::writes, &Block::Fields::infer_writes>, kBlock},
    {kT, "sblock_attr", BuildBlockAttributes, kBlock, "block_attr"},
    {kAxis, "spatial", BuildAxis<AxisKind::kSpatial>, kBlock, "S"},
    {kAxis, "reduce", BuildAxis<AxisKind::kReduce>, kBlock, "R"},
    {kAxis, "scan", BuildAxis<AxisKind::kScan>, kBlock},
    {kAxis, "opaque", BuildAxis<AxisKind::kOpaque>, kBlock},
    {kAxis, "remap", BuildRemap, kBlock},

    {kT, "func_attr", BuildFunctionAttributes, kSuite},
    {kT, "attr", BuildAttribute, kSuite},
    // Under `with`, these only run their bodies.
    {kT, "compute_scope", BuildNothing, kSuite, "parallel_launch device_scope device_context"},

    {kT, "evaluate", BuildEvaluate, kSuite},
    {kT, "LetStmt", BuildBinding, kSuite, "Bind bind"},
    {kT, "Assert", BuildAssert, kNothing, "static_assert"},
    {kT, "break_loop", BuildJump<JumpKind::kBreak>, kSuite, "Break"},
    {kT, "continue_loop", BuildJump<JumpKind::kContinue>, kSuite, "Continue"},
    {kT, "ret", BuildReturn, kSuite, "Return"},
};

}  // namespace

std::span<const Builder> StatementBuilders() { return kBuilders; }

Meaning CallLet(Context& context, const Arguments& arguments) {
  const auto [symbol, value] = arguments.Bind({"v", "value"}, 2);
  const Operand reordered[] = {value, {None(), value.at}, symbol};
  return BuildBinding(context, Arguments(context, arguments.call(), reordered, 3));
}

}  // namespace kiln::script
