// The builders of meshes, and those of R.dist that place a tensor on one.
#include "core/formats/graph/meshes.h"

#include <algorithm>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/formats/graph/refusals.h"
#include "core/formats/script/builders/builders.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/constants.h"
#include "core/formats/script/graph_values.h"

namespace kiln::script {
namespace {

std::vector<int64_t> ToCounts(Context& context, const Operand& iterable) {
  std::vector<int64_t> counts;
  for (const Operand& item : Iterate(context, iterable)) counts.push_back(ToCount(context, item));
  return counts;
}

Meaning BuildMesh(Context& context, const Arguments& arguments) {
  const auto [shape, device_ids] = arguments.Bind({"shape", "device_ids"}, 2);
  const std::vector<int64_t> extents = ToCounts(context, shape);
  const std::vector<int64_t> devices = ToCounts(context, device_ids);
  const Node mesh = context.Verified(arguments.call(), MakeMesh(context.store, extents, devices));
  return mesh ? Meaning(Mesh{mesh}) : Poison();
}

Meaning BuildRange(Context& context, const Arguments& arguments) {
  const auto [begin, end] = arguments.Bind({"begin", "end"}, 1);
  const Range range = end.Is<None>() ? ToRange(context, {}, begin) : ToRange(context, begin, end);
  return NewLoop{For::Make(context.store, {.begin = range.begin(), .extent = range.extent()})};
}

Meaning BuildGlobalInfos(Context& context, const Arguments& arguments) {
  const Operand infos = arguments.Bind({"global_infos"}, 1)[0];
  auto& declared = context.global_infos;
  const Syntax* const owner = context.scopes.owner();
  if (!infos.IsDict()) return context.FailExpecting("a dict", infos);
  const std::span<const Operand> entries = infos.As<List>()->items();
  if (!context.Spend(*infos.at, entries.size())) return Poison();
  for (size_t i = 0; i < entries.size(); i += 2) {
    declared[{owner, ToString(context, entries[i])}] = ItemsOf(entries[i + 1]);
  }
  return None();
}

// Takes a mesh, or a string such as "mesh[0]". Null after a mistake.
DeviceMesh ToMesh(Context& context, const Operand& operand) {
  if (const Mesh* mesh = operand.As<Mesh>()) return mesh->node;
  if (!operand.Is<std::string_view>()) {
    context.FailExpecting("R.device_mesh(shape, devices), or a name such as \"mesh[0]\"", operand);
    return {};
  }
  const std::string_view cited = ToString(context, operand);
  const std::string_view list = cited.substr(0, cited.find('['));
  std::string_view subscript = cited.substr(list.size());
  size_t index = 0;
  if (!absl::ConsumePrefix(&subscript, "[") || !absl::ConsumeSuffix(&subscript, "]") ||
      !absl::SimpleAtoi(subscript, &index)) {
    context.Fail(*operand.at, kBadMesh, "a mesh is cited as in \"mesh[0]\", not as '", cited, "'");
    return {};
  }
  const auto found = context.global_infos.find({context.scopes.owner(), list});
  const std::span<const Operand> infos =
      found != context.global_infos.end() ? found->second : std::span<const Operand>();
  if (index < infos.size() && infos[index].Is<Mesh>()) return infos[index].As<Mesh>()->node;
  if (index < infos.size()) {
    context.FailExpecting("a mesh", {infos[index].meaning, operand.at}, kBadMesh);
  } else if (infos.empty() && !context.reporter.empty()) {
    // An earlier mistake may have been in its declaration.
    context.FailSilently();
  } else {
    context.Fail(*operand.at, kBadMesh, "'", cited, "' is not declared: I.module_global_infos has ",
                 Counted(infos.size(), "item"), " under '", list, "'");
  }
  return {};
}

template <bool kIsHint>
Node PlaceTensor(Context& context, const Arguments& arguments) {
  // The builder of scripts says `value`, and the operator says `input`.
  const bool says_input = std::ranges::any_of(
      arguments.named(), [](const Operand& named) { return named.at->text == "input"; });
  const auto [tensor, device_mesh, placement] =
      arguments.Bind({says_input ? "input" : "value", "device_mesh", "placement"}, 3);
  const Node value = ToGraphValue(context, tensor);
  return context.place.program->Place(ResultName(context, arguments), value,
                                      ToDistribution(context, device_mesh, placement), kIsHint);
}

Node SplitReplica(Context& context, const Arguments& arguments) {
  const auto [tensor, members, axis] = arguments.Bind({"input", "num_workers", "axis"}, 3);
  const Node value = ToGraphValue(context, tensor);
  const int64_t count = ToCount(context, members), dimension = ToCount(context, axis);
  if (context.failed()) return {};
  return context.place.program->SplitReplica(ResultName(context, arguments), value, count,
                                             dimension);
}

Meaning RefuseLocalView(Context& context, const Arguments& arguments) {
  return context.Fail(arguments.call(), kUnsupported,
                      WhyNotGraphOperator("dist.call_tir_local_view"));
}

using enum Namespace;
using enum Builder::Needs;

// TVM prints R.Range for a function outside its module.
constexpr Builder kBuilders[] = {
    {kI, "Range", BuildRange},
    {kR, "Range", BuildRange},
    {kI, "module_global_infos", BuildGlobalInfos},
    {kR, "device_mesh", BuildMesh},
    {kDist, "device_mesh", BuildMesh, kNothing, "DeviceMesh"},
    {kDist, "annotate_sharding", InProgram<PlaceTensor<true>>},
    {kDist, "redistribute", InProgram<PlaceTensor<false>>},
    {kDist, "redistribute_replica_to_shard", InProgram<SplitReplica>},
    {kDist, "call_tir_local_view", RefuseLocalView},
};

}  // namespace

DistributionAttrs ToDistribution(Context& context, const Operand& device_mesh,
                                 const Operand& placement) {
  const DeviceMesh mesh = ToMesh(context, device_mesh);
  const std::string_view text = ToString(context, placement);
  return mesh ? context.Verified(*placement.at, MakeDistribution(mesh, text)) : Node();
}

std::span<const Builder> MeshBuilders() { return kBuilders; }

}  // namespace kiln::script
