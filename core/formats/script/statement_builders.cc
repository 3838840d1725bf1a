// The builders of buffers, loops, blocks and attributes.
#include <algorithm>
#include <ranges>
#include <tuple>
#include <vector>

#include "core/formats/script/builders.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/expressions.h"
#include "core/ir/builder.h"
#include "core/ir/verifier.h"

namespace kiln::script {
namespace {

// ---- Buffers

struct BufferArguments {
  Operand shape, dtype, data, strides, elem_offset, scope, align, offset_factor, layout;
};

Nodes ToSizes(Context& context, const Operand& sizes) {
  if (ItemsOf(sizes).size() > kMaxRank) {
    context.Fail(*sizes.at, "the buffer exceeds the limit of ", kMaxRank, " dimensions");
    return {};
  }
  Nodes exprs;
  for (const Operand& size : ItemsOf(sizes)) exprs.push_back(ToSize(context, size));
  return exprs;
}

// Kiln assumes no alignment, so `align` is ignored, as is the factor of `offset_factor`.
NewBuffer DescribeBuffer(Context& context, const BufferArguments& given,
                         NewBuffer::Storage storage) {
  Buffer::Fields fields = {
      .shape = ToSizes(context, given.shape),
      .scope = given.scope.Is<None>() ? "global" : ToString(context, given.scope),
      .type = given.dtype.Is<None>() ? Type::kFloat32 : ToType(context, given.dtype)};
  if (!given.strides.Is<None>()) fields.strides = ToSizes(context, given.strides);
  // The verifier would refuse these too, but could not point at them.
  if (std::ranges::any_of(fields.shape, [](Expr e) { return ConstantInt(e).value_or(0) < 0; })) {
    context.Fail(*given.shape.at, "an extent cannot be negative");
  }
  if (!fields.strides.empty() && fields.strides.size() != fields.shape.size()) {
    context.Fail(*given.strides.at, "there must be one stride for each dimension");
  }
  if (!given.elem_offset.Is<None>()) {
    fields.offset = ToSize(context, given.elem_offset);
  } else if (storage <= NewBuffer::kMatch && !given.offset_factor.Is<None>() &&
             ConstantInt(ToInteger(context, given.offset_factor, "offset_factor")) != 0) {
    const Type type = fields.shape.empty() ? Type::kInt32 : fields.shape[0].type();
    fields.offset = MakeVar(context.store, "elem_offset", type);
  }
  if (!given.data.Is<None>()) context.Fail(*given.data.at, "Kiln does not support views ('data')");
  if (!given.layout.Is<None>() && ToString(context, given.layout) != "default") {
    context.Fail(*given.layout.at, "Kiln does not support layouts");
  }
  return {Buffer::Make(context.store, fields), storage};
}

BufferArguments BindBuffer(const Arguments& arguments) {
  return std::make_from_tuple<BufferArguments>(
      arguments.Bind({"shape", "dtype", "data", "strides", "elem_offset", "scope", "align",
                      "offset_factor", "layout"},
                     1));
}

template <NewBuffer::Storage kStorage>
Meaning BuildBuffer(Context& context, const Arguments& arguments) {
  return DescribeBuffer(context, BindBuffer(arguments), kStorage);
}

Meaning BuildAllocation(Context& context, const Arguments& arguments) {
  return DescribeBuffer(
      context, BindBuffer(arguments),
      context.dialect == Dialect::kClassic ? NewBuffer::kBlock : NewBuffer::kSuite);
}

// T.alloc_local and T.alloc_shared.
Meaning BuildAllocationInScope(Context& context, const Arguments& arguments) {
  BufferArguments given = BindBuffer(arguments);
  given.scope.meaning = arguments.name().substr(arguments.name().find('_') + 1);
  return DescribeBuffer(context, given, NewBuffer::kSuite);
}

Meaning BuildMatch(Context& context, const Arguments& arguments) {
  const auto [source, shape, dtype, data, strides, offset, scope, align, factor, layout] =
      arguments.Bind({"param", "shape", "dtype", "data", "strides", "elem_offset", "scope", "align",
                      "offset_factor", "layout"},
                     2);
  if (source.Is<Node>()) {
    return context.Fail(*source.at, "Kiln does not support T.match_buffer on a sub-region");
  }
  if (!source.Is<Handle>()) return context.FailExpecting("a parameter of type T.handle", source);
  NewBuffer buffer =
      DescribeBuffer(context, {shape, dtype, data, strides, offset, scope, align, factor, layout},
                     NewBuffer::kMatch);
  buffer.parameter = source.As<Handle>()->parameter;
  if (context.function->parameters[buffer.parameter]) {
    return context.Fail(*source.at, "the handle '", source.at->text, "' is matched twice");
  }
  return buffer;
}

// ---- Loops

For::Fields LoopOver(Range range, LoopKind kind) {
  return {.loop_kind = kind, .begin = range.begin(), .extent = range.extent()};
}

struct LoopArguments {
  Operand start, stop, step, annotations, thread;
};

NewLoop DescribeLoop(Context& context, const LoopArguments& given, LoopKind kind) {
  For::Fields fields = LoopOver(given.stop.Is<None>() ? ToRange(context, {}, given.start)
                                                      : ToRange(context, given.start, given.stop),
                                kind);
  if (!given.step.Is<None>()) {
    fields.step = Convert(fields.begin.type(), ToInteger(context, given.step, "a step"));
    if (ConstantInt(fields.step).value_or(1) <= 0) {
      context.Fail(*given.step.at, "a step must be positive");
    }
  }
  if (kind == LoopKind::kThreadBound) fields.thread = ToString(context, given.thread);
  fields.annotations = ToAnnotations(context, given.annotations);
  return {For::Make(context.store, fields)};
}

template <LoopKind kKind>
Meaning BuildLoop(Context& context, const Arguments& arguments) {
  const auto [start, stop, step, annotations] =
      arguments.Bind({"start", "stop", "step", "annotations"}, 1);
  return DescribeLoop(context, {start, stop, step, annotations}, kKind);
}

Meaning BuildThreadBinding(Context& context, const Arguments& arguments) {
  auto [start, stop, thread, step, annotations] =
      arguments.Bind({"start", "stop", "thread", "step", "annotations"}, 1);
  if (stop.Is<std::string_view>() && thread.Is<None>()) std::swap(stop, thread);
  return DescribeLoop(context, {start, stop, step, annotations, thread}, LoopKind::kThreadBound);
}

Meaning BuildGrid(Context& context, const Arguments& arguments) {
  std::vector<Operand> loops;
  for (const Operand& domain : arguments.Variadic()) {
    const For header =
        For::Make(context.store, LoopOver(ToRange(context, domain), LoopKind::kSerial));
    loops.push_back({NewLoop{header}, domain.at});
  }
  return context.MakeList(arguments.call(), loops);
}

// ---- Blocks

Meaning BuildBlock(Context& context, const Arguments& arguments) {
  const Operand name = arguments.Bind({"name"}, 0)[0];
  return NewBlock{name.Is<None>() ? "" : ToString(context, name)};
}

Meaning BuildInit(Context& context, const Arguments& arguments) {
  if (!arguments.Variadic().empty()) context.Fail(arguments.call(), "T.init takes no arguments");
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
  if (!dtype.Is<None>()) axis.type = ToType(context, dtype);
  return axis;
}

Meaning BuildRemap(Context& context, const Arguments& arguments) {
  const auto [letters, bindings, dtype] = arguments.Bind({"kinds", "bindings", "dtype"}, 2);
  const std::string_view kinds = ToString(context, letters);
  const std::span<const Operand> values = ItemsOf(bindings);
  if (kinds.size() != values.size()) {
    return context.Fail(arguments.call(), "T.axis.remap has ", kinds.size(), " kinds ('", kinds,
                        "') for ", values.size(), " loop variables");
  }
  if (kinds.find_first_not_of("SR") != std::string_view::npos) {
    return context.Fail(*letters.at, "the kinds of T.axis.remap are S and R, not '", kinds, "'");
  }
  std::vector<Operand> axes;
  for (const Operand& value : values) {
    const auto loop = context.function->loop_ranges.find(value.NodeOf<Var>());
    if (loop == context.function->loop_ranges.end()) {
      return context.FailExpecting("a loop's variable for T.axis.remap", value);
    }
    const AxisKind kind = kinds[axes.size()] == 'S' ? AxisKind::kSpatial : AxisKind::kReduce;
    axes.push_back({DescribeAxis(context, kind, loop->second, loop->first), value.at});
  }
  return context.MakeList(arguments.call(), axes);
}

Meaning BuildWhere(Context& context, const Arguments& arguments) {
  Expr condition = ToCondition(context, arguments.Bind({"predicate"}, 1)[0]);
  if (context.block->predicate) return context.Fail(arguments.call(), "a block has one T.where");
  // The predicate is decided before the axes are bound.
  for (const BlockAxis axis : std::views::reverse(context.block->axes)) {
    condition = Substitute(condition, axis.var(), Convert(axis.var().type(), axis.value()));
  }
  context.block->predicate = condition;
  return None();
}

template <Nodes Block::Fields::* kRegions>
Meaning BuildRegions(Context& context, const Arguments& arguments) {
  for (const Operand& argument : arguments.Variadic()) {
    for (const Operand& region : ItemsOf(argument)) {
      (context.block->*kRegions).push_back(ToRegion(context, region));
    }
    context.Spend(*argument.at, ItemsOf(argument).size());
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
  return AddAnnotations(context, arguments, context.block->annotations);
}

Meaning BuildFunctionAttributes(Context& context, const Arguments& arguments) {
  return AddAnnotations(context, arguments, context.function->annotations);
}

// T.attr({key: value}), or T.attr(subject, key, value), whose subject is not kept.
Meaning BuildAttribute(Context& context, const Arguments& arguments) {
  const auto [subject, key, value] = arguments.Bind({"node", "attr_key", "value"}, 1);
  Nodes annotations;
  if (key.Is<None>()) {
    annotations = ToAnnotations(context, subject);
  } else if (const Annotation annotation = ToAnnotation(context, key, value)) {
    annotations = {annotation};
  }
  for (const Annotation annotation : annotations) {
    if (!LaunchesThreads(annotation.key())) continue;
    context.Fail(arguments.call(), "Kiln does not support native GPU kernels ('", annotation.key(),
                 "')");
  }
  return NewAnnotated{Annotated::Make(context.store, {.annotations = std::move(annotations)})};
}

// A statement that is an expression is evaluated anyway.
Meaning BuildEvaluate(Context& context, const Arguments& arguments) {
  return ToExpr(context, arguments.Bind({"value"}, 1)[0]);
}

using enum Namespace;
using enum Builder::Place;

constexpr Builder kBuilders[] = {
    {kT, "Buffer", BuildBuffer<NewBuffer::kArgument>, kInFunction},
    {kT, "match_buffer", BuildMatch, kInFunction},
    {kT, "sblock_alloc_buffer", BuildBuffer<NewBuffer::kBlock>, kInFunction},
    {kT, "alloc_buffer", BuildAllocation, kInFunction},
    {kT, "alloc_local", BuildAllocationInScope, kInFunction},
    {kT, "alloc_shared", BuildAllocationInScope, kInFunction},

    {kPython, "range", BuildLoop<LoopKind::kSerial>},
    {kT, "serial", BuildLoop<LoopKind::kSerial>},
    {kT, "parallel", BuildLoop<LoopKind::kParallel>},
    {kT, "vectorized", BuildLoop<LoopKind::kVectorized>},
    {kT, "unroll", BuildLoop<LoopKind::kUnrolled>},
    {kT, "thread_binding", BuildThreadBinding},
    {kT, "grid", BuildGrid},

    {kT, "sblock", BuildBlock},
    {kT, "block", BuildBlock},
    {kT, "init", BuildInit, kInBlock},
    {kT, "where", BuildWhere, kInBlock},
    {kT, "reads", BuildRegions<&Block::Fields::reads>, kInBlock},
    {kT, "writes", BuildRegions<&Block::Fields::writes>, kInBlock},
    {kT, "sblock_attr", BuildBlockAttributes, kInBlock},
    {kT, "block_attr", BuildBlockAttributes, kInBlock},
    {kAxis, "spatial", BuildAxis<AxisKind::kSpatial>, kInBlock},
    {kAxis, "S", BuildAxis<AxisKind::kSpatial>, kInBlock},
    {kAxis, "reduce", BuildAxis<AxisKind::kReduce>, kInBlock},
    {kAxis, "R", BuildAxis<AxisKind::kReduce>, kInBlock},
    {kAxis, "scan", BuildAxis<AxisKind::kScan>, kInBlock},
    {kAxis, "opaque", BuildAxis<AxisKind::kOpaque>, kInBlock},
    {kAxis, "remap", BuildRemap, kInBlock},

    {kT, "func_attr", BuildFunctionAttributes, kInFunction},
    {kT, "attr", BuildAttribute, kInFunction},
    {kT, "evaluate", BuildEvaluate, kInFunction},
};

}  // namespace

std::span<const Builder> StatementBuilders() { return kBuilders; }

}  // namespace kiln::script
