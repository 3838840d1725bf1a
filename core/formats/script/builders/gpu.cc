// The builders of native GPU kernels: launches, ids, pools of shared memory, and instructions.
#include <algorithm>
#include <numeric>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "core/formats/common/launch_draft.h"
#include "core/formats/script/builders/builders.h"
#include "core/formats/script/calls.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/macros.h"
#include "core/formats/script/suite.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/launch.h"
#include "core/ir/ptx.h"

namespace kiln::script {
namespace {

// ---- Launches

// None if the dict lacks it, or is none.
Operand Entry(const Operand& dict, std::string_view key) {
  const std::span<const Operand> items =
      dict.IsDict() ? dict.As<List>()->items() : std::span<const Operand>();
  for (size_t i = 0; i < items.size(); i += 2) {
    if (items[i].Is<std::string_view>() && *items[i].As<std::string_view>() == key)
      return items[i + 1];
  }
  return {None(), dict.at};
}

// A configuration is the dict of its arguments.
Meaning BuildConfiguration(Context& context, const Arguments& arguments) {
  if (!arguments.positional().empty()) {
    return context.Fail(arguments.call(), kArgumentCount, arguments.name(),
                        " takes its arguments by name");
  }
  Operands items;
  for (const Operand& named : arguments.named())
    items.insert(items.end(), {{named.at->text, named.at}, named});
  return context.MakeList(arguments.call(), items, /*is_dict=*/true);
}

Meaning BuildLaunchConfig(Context& context, const Arguments& arguments) {
  arguments.Bind({"grid", "block", "cluster", "dynamic_smem_bytes", "cooperative"}, 2);
  return BuildConfiguration(context, arguments);
}

// All but the first are hints that Kiln does without.
Meaning BuildKernelAttributes(Context& context, const Arguments& arguments) {
  arguments.Bind({"min_blocks_per_sm", "max_blocks_per_cluster", "max_registers_per_thread",
                  "required_block_size"},
                 0);
  return BuildConfiguration(context, arguments);
}

// Null after a mistake.
LaunchDraft* LaunchAround(Context& context, const Arguments& arguments) {
  LaunchDraft* const launch = context.place.suite->launch;
  if (launch == nullptr) {
    context.Fail(arguments.call(), kMisplacedStatement, "T.", arguments.name(),
                 " must follow T.device_entry()");
  }
  return launch;
}

Nodes Declare(Context& context, LaunchDraft& launch, IdScope scope, const Operand& extents) {
  const absl::StatusOr<Nodes> ids =
      launch.Declare(scope, extents.Is<None>() ? Nodes() : ToSizes(context, extents));
  if (!ids.ok()) context.Fail(*extents.at, kBadLaunch, ids.status().message());
  return ids.value_or(Nodes());
}

// The fork prints a configuration as values, and a list of their names: "grid.x", "grid.y"...
Operand PrintedField(Context& context, const Arguments& arguments, const Operand& names,
                     std::string_view field) {
  Operands values;
  for (size_t i = 0; i < arguments.positional().size(); ++i) {
    const std::string_view name = ToString(context, ItemsOf(names)[i]);
    if (name == field) return arguments.positional()[i];
    if (name.substr(0, name.find('.')) == field) values.push_back(arguments.positional()[i]);
  }
  return {values.empty() ? None() : context.MakeList(arguments.call(), values), &arguments.call()};
}

Meaning BuildDeviceEntry(Context& context, const Arguments& arguments) {
  auto [config, kernel, attributes, backend] =
      arguments.BindNamed({"launch", "kernel_attrs", "attrs", "backend_config"});
  const Operand names = Entry(attributes, "cuda.launch_fields");
  if (arguments.positional().size() != (names.Is<None>() ? 0 : ItemsOf(names).size())) {
    return context.Fail(arguments.call(), kArgumentCount,
                        "device_entry takes launch=T.cuda.LaunchConfig(grid=, block=)");
  }
  if (!config.Is<None>() && !config.IsDict())
    return context.FailExpecting("a T.cuda.LaunchConfig", config);
  const auto field = [&](std::string_view name) {
    return names.Is<None>() ? Entry(config, name) : PrintedField(context, arguments, names, name);
  };
  Suite& suite = *context.place.suite;
  LaunchDraft& launch = suite.OpenLaunch(arguments.call());
  for (const auto& [name, scope] :
       {std::pair("grid", IdScope::kCta), std::pair("block", IdScope::kThread),
        std::pair("cluster", IdScope::kCtaInCluster)}) {
    if (const Operand extents = field(name); !extents.Is<None>())
      Declare(context, launch, scope, extents);
  }
  if (const Operand bytes = field("dynamic_smem_bytes"); !bytes.Is<None>())
    launch.ReserveShared(ToSize(context, bytes));
  if (kernel.Is<None>()) kernel = Entry(attributes, "cuda.kernel_attrs");
  if (const Operand least = Entry(kernel, "min_blocks_per_sm"); !least.Is<None>()) {
    const Annotation bound = ToAnnotation(context, {kMinBlocksAttribute, least.at},
                                          {WideInt{ToCount(context, least)}, least.at});
    suite.Open(Annotated::Make(context.store, {.annotations = {bound}}, suite.line));
  }
  return None();
}

template <IdScope kScope>
Meaning BuildIds(Context& context, const Arguments& arguments) {
  const auto [extents, dtype, preferred] = arguments.Bind({"extents", "dtype", "preferred"}, 0);
  LaunchDraft* const launch = LaunchAround(context, arguments);
  if (launch == nullptr) return Poison();
  const Type type = dtype.Is<None>() ? Type::kInt32 : ToType(context, dtype);
  Operands ids;
  for (const Expr id : Declare(context, *launch, kScope, extents)) {
    const Expr value =
        ToInteger(context, {ToExpr(context, {id, dtype.at}, type), dtype.at}, "an id");
    const Var var = context.place.suite->Bind(context.NameFor(arguments.call(), "id"), value);
    ids.push_back({var, &arguments.call(), /*is_alias=*/true});
  }
  return context.MakeAlias(OneOrTuple(context, arguments.call(), ids));
}

// ---- T.SMEMPool

Meaning BuildPool(Context& context, const Arguments& arguments) {
  const Operand pointer = arguments.Bind({"ptr"}, 0)[0];
  Pool pool = {.is_arena = pointer.Is<None>()};
  if (!pool.is_arena) {
    pool.start = ToPointer(context, pointer);
  } else if (LaunchAround(context, arguments) != nullptr) {
    const Buffer bytes = MakeBuffer(context.store, context.NameFor(arguments.call(), "pool"),
                                    Type::kUInt8, {MakeInt(context.store, 0)}, "shared.dyn");
    context.place.suite->Emit<Allocate>({.buffer = bytes});
    pool.start = MakeStorage(bytes);
  }
  return context.Keep<Pool>({&pool, 1});
}

Pool& PoolOf(const Arguments& arguments) { return **arguments.positional()[0].As<Pool*>(); }

void MovePool(Context& context, const Arguments& arguments, int64_t position) {
  Pool& pool = PoolOf(arguments);
  if (position < 0 || position > INT32_MAX) {
    context.Fail(arguments.call(), kBadShape, "a pool cannot reach byte ", position);
    return;
  }
  pool.position = position;
  pool.end = std::max(pool.end, position);
  if (LaunchDraft* const launch = context.place.suite->launch; pool.is_arena && launch != nullptr) {
    launch->ReserveShared(MakeInt(context.store, pool.end));
  }
}

Meaning BuildPoolAllocation(Context& context, const Arguments& arguments) {
  const auto [self, shape, dtype, strides, scope, align, layout] =
      arguments.Bind({"self", "shape", "dtype", "strides", "scope", "align", "layout"}, 2);
  const Operand in_arena = {std::string_view("shared.dyn"), self.at};
  const Buffer unplaced = DescribeBuffer(context, {.shape = shape,
                                                   .dtype = dtype,
                                                   .strides = strides,
                                                   .scope = scope.Is<None>() ? in_arena : scope,
                                                   .align = align,
                                                   .layout = layout})
                              .unnamed;
  const std::optional<int64_t> bytes = ConstantBytes(unplaced);
  if (!bytes)
    return context.Fail(*shape.at, kNotConstant, "a pool holds only buffers of constant size");
  Buffer::Fields fields = unplaced.fields();
  const int64_t size = Bytes(fields.type),
                unit = std::lcm<int64_t>(size, std::max<uint32_t>(fields.align, 1));
  const int64_t start = (PoolOf(arguments).position + unit - 1) / unit * unit;
  fields.offset = MakeInt(context.store, start / size);
  fields.name = context.NameFor(arguments.call(), "buffer");
  const Buffer buffer = Buffer::Make(context.store, fields, arguments.call().location.line);
  context.place.suite->Emit<View>({.pointer = PoolOf(arguments).start, .buffer = buffer});
  MovePool(context, arguments, start + *bytes);
  return buffer;
}

Meaning BuildPoolMove(Context& context, const Arguments& arguments) {
  MovePool(context, arguments, ToCount(context, arguments.Bind({"self", "offset"}, 2)[1]));
  return None();
}

// The arena has grown with each allocation, so only a larger size is news.
Meaning BuildPoolCommit(Context& context, const Arguments& arguments) {
  const Operand size = arguments.Bind({"self", "size"}, 1)[1];
  if (size.Is<None>()) return None();
  if (ToCount(context, size) < PoolOf(arguments).end) {
    return context.Fail(*size.at, kBadShape, "the pool already takes ", PoolOf(arguments).end,
                        " bytes");
  }
  MovePool(context, arguments, ToCount(context, size));
  return None();
}

// ---- Operators that take a lambda

Nodes ToExprs(Context& context, std::span<const Operand> operands) {
  Nodes exprs;
  for (const Operand& operand : operands) exprs.push_back(ToExpr(context, operand));
  return exprs;
}

// The types are those of the values anyway.
Meaning BuildLambda(Context& /*context*/, const Arguments& arguments) {
  return arguments.Bind({"types", "body"}, 2)[1].meaning;
}

Meaning BuildReducer(Context& context, const Arguments& arguments) {
  return Reducer{context.Keep<Operand>(arguments.Bind({"combiner", "identity"}, 2))};
}

Meaning BuildAllReduce(Context& context, const Arguments& arguments) {
  std::array<Operand, 6> given;
  auto& [combine, identity, values, predicate, destinations, ids] = given;
  const std::span<const Operand> flat = arguments.positional();
  if (flat.empty() || flat[0].Is<const Macro*>()) {
    given = arguments.Bind(
        {"combine", "identity", "values", "predicate", "destinations", "thread_axes"}, 6);
  } else {
    // TVM's order: a count, the values, the predicate, the destinations and the ids.
    const Operand* const reducer = context.place.suite->reducer;
    const auto count = static_cast<size_t>(ToCount(context, flat[0]));
    if (reducer == nullptr || count >= flat.size() / 2) {
      return context.Fail(
          arguments.call(), kBadArgument, arguments.name(),
          " needs a T.comm_reducer in a T.attr around it, and a destination for each value");
    }
    const auto list = [&](std::span<const Operand> items) {
      return Operand{context.MakeList(arguments.call(), items), &arguments.call()};
    };
    given = {reducer[0],
             reducer[1],
             list(flat.subspan(1, count)),
             flat[1 + count],
             list(flat.subspan(2 + count, count)),
             list(flat.subspan(2 + 2 * count))};
  }
  AllReduceDraft draft = {.identities = ToExprs(context, ItemsOf(identity)),
                          .values = ToExprs(context, ItemsOf(values)),
                          .predicate = ToCondition(context, predicate),
                          .destinations = ToExprs(context, ItemsOf(destinations)),
                          .ids = ToExprs(context, ItemsOf(ids))};
  for (size_t i = 0; i < 2 * draft.values.size(); ++i) {
    draft.partials.push_back(
        MakeVar(context.store, "", draft.values[i % draft.values.size()].type()));
  }
  const Operand formulas = CallLambda(context, combine, draft.partials);
  draft.formulas = ToExprs(context, ItemsOf(formulas));
  return context.failed()
             ? Poison()
             : context.Checked(arguments.call(), kBadArgument, draft.Build(context.store));
}

Meaning BuildWait(Context& context, const Arguments& arguments) {
  auto [dst, pointer, predicate, scope, space, type, backoff] =
      arguments.Bind({"dst", "ptr", "predicate", "scope", "space", "ptx_type", "backoff_ns"}, 3);
  if (const Buffer cell = dst.NodeOf<Buffer>(); cell && cell.shape().size() == 1) {
    dst.meaning = MakeLoad(cell, {MakeInt(context.store, 0, Type::kInt32)});
  }
  const size_t statements = context.place.suite->size();
  if (predicate.Is<const Macro*>())
    predicate = CallLambda(context, predicate, {{ToExpr(context, dst)}});
  if (context.place.suite->size() != statements) {
    return context.Fail(*predicate.at, kMisplacedEffect, "the predicate must be one expression");
  }
  if (scope.Is<None>()) scope.meaning = std::string_view("gpu");
  if (backoff.Is<None>()) backoff.meaning = WideInt{0};
  return ApplyOperator(context, arguments.call(), Op::kWaitUntil,
                       {{dst, pointer, predicate, scope, backoff}});
}

using enum Namespace;
using enum Builder::Needs;

constexpr Builder kBuilders[] = {
    {kT, "device_entry", BuildDeviceEntry, kSuite},
    {kT, "cuda.LaunchConfig", BuildLaunchConfig},
    {kT, "cuda.KernelAttributes", BuildKernelAttributes},
    {kT, "cluster_id", BuildIds<IdScope::kCluster>, kSuite},
    {kT, "cta_id", BuildIds<IdScope::kCta>, kSuite},
    {kT, "cta_id_in_cluster", BuildIds<IdScope::kCtaInCluster>, kSuite},
    {kT, "cta_id_in_pair", BuildIds<IdScope::kCtaInPair>, kSuite},
    {kT, "warpgroup_id", BuildIds<IdScope::kWarpgroup>, kSuite},
    {kT, "warp_id", BuildIds<IdScope::kWarp>, kSuite},
    {kT, "warp_id_in_wg", BuildIds<IdScope::kWarpInWarpgroup>, kSuite},
    {kT, "lane_id", BuildIds<IdScope::kLane>, kSuite},
    {kT, "thread_id", BuildIds<IdScope::kThread>, kSuite},
    {kT, "thread_id_in_wg", BuildIds<IdScope::kThreadInWarpgroup>, kSuite},

    {kT, "SMEMPool", BuildPool, kSuite},
    {kPoolMethod, "alloc", BuildPoolAllocation, kSuite},
    {kPoolMethod, "move_base_to", BuildPoolMove, kSuite},
    {kPoolMethod, "commit", BuildPoolCommit, kSuite},

    {kT, "Lambda", BuildLambda},
    {kT, "comm_reducer", BuildReducer},
    {kT, "gpu_thread_allreduce", BuildAllReduce, kSuite},
    {kT, "cuda.wait_until", BuildWait, kSuite},
};

}  // namespace

std::span<const Builder> GpuBuilders() { return kBuilders; }

Meaning ExtendInstruction(Context& context, const Syntax& attribute, std::string_view so_far) {
  const std::string word =
      absl::StrReplaceAll(absl::StripSuffix(attribute.text, "_"), {{"__", "::"}});
  return Instruction{
      context.MakeText(attribute, so_far.empty() ? word : absl::StrCat(so_far, ".", word))};
}

Meaning CallInstruction(Context& context, std::string_view name, const Arguments& arguments) {
  const Operand guard = arguments.BindNamed({"pred", "preserve_dst"})[0];
  Nodes operands;
  for (const Operand& operand : arguments.positional()) {
    if (operand.Is<std::string_view>()) {
      operands.push_back(String::Make(context.store, {.value = ToString(context, operand)}));
    } else {
      // A bare float keeps its digits until its register is known.
      operands.push_back(operand.NodeOf<Buffer>() ? *operand.As<Node>()
                                                  : ToTerm(context, operand).node);
    }
  }
  if (context.failed() || !context.Spend(arguments.call(), 64)) return Poison();
  const absl::StatusOr<Node> built = ptx::BuildPrinted(context.store, name, std::move(operands));
  if (!built.ok()) return context.Fail(arguments.call(), kBadArgument, built.status().message());
  if (built->Is<Call>() && guard.Is<None>()) return *built;
  Suite* const suite = context.place.suite;
  if (suite == nullptr)
    return context.Fail(arguments.call(), kMisplacedStatement, name,
                        " must be in the body of a function");
  const If printed = built->As<If>();
  const Expr call = printed ? Evaluate(printed.then_body()).value() : *built;
  suite->Emit<If>({.condition = printed ? printed.condition() : ToCondition(context, guard),
                   .then_body = MakeEvaluate(call, suite->line)});
  return None();
}

}  // namespace kiln::script
