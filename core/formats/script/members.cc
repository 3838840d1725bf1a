#include "core/formats/script/members.h"

#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"
#include "core/formats/script/builders.h"
#include "core/formats/script/coercions.h"

namespace kiln::script {
namespace {

using enum Namespace;

struct Member {
  Namespace space;
  // Between spaces.
  std::string_view names;
  Meaning meaning;
};

constexpr Unsupported kNative = {"native GPU kernels"};
constexpr Unsupported kTiles = {"tile primitives"};
constexpr Unsupported kLayouts = {"layouts"};

constexpr Member kMembers[] = {
    {kPackages, "tvm tvm_tirx", kTvm},
    {kPackages, "typing", kTyping},
    {kPackages, "__future__", Unsupported{"this import"}},
    {kTvm, "script", kScript},
    {kTvm, "tir tirx", kT},
    {kTvm, "relax", kR},
    {kScript, "parser", kScript},
    {kScript, "tir tirx", kT},
    {kScript, "ir", kI},
    {kScript, "relax", kR},
    {kScript, "ir_module", Decorator{Decorator::kModule}},
    {kPython, "tvm", kTvm},
    {kPython, "T", kT},
    {kPython, "I", kI},
    {kPython, "R", kR},
    {kPython, "__name__", std::string_view("script")},
    {kI, "ir_module", Decorator{Decorator::kModule}},
    {kT, "script", kT},
    {kT, "ir_module", Decorator{Decorator::kModule}},
    {kT, "prim_func function", Decorator{Decorator::kFunction}},
    {kT, "macro inline", Decorator{Decorator::kMacro}},
    {kT, "axis", kAxis},
    {kT, "handle Ptr ptr", kHandleType},
    {kT, "boolean", Type(Type::kBool)},
    {kT, "let", LetType{}},

    {kI, "module_global_infos", Unsupported{"Relax"}},
    {kR, "function", Unsupported{"R.function, or any graph function of Relax"}},
    {kT, "jit constexpr",
     Unsupported{"T.jit: use T.prim_func, and give constants with the request"}},
    {kT,
     "device_entry cluster_id cta_id cta_id_in_cluster warpgroup_id warp_id warp_id_in_wg "
     "thread_id "
     "thread_id_in_wg lane_id cuda ptx SMEMPool iter_var comm_reducer thread_return "
     "tvm_storage_sync tvm_warp_shuffle tvm_warp_shuffle_up tvm_warp_shuffle_down "
     "tvm_warp_shuffle_xor tvm_warp_activemask tvm_thread_allreduce tvm_load_matrix_sync "
     "tvm_fill_fragment tvm_mma_sync tvm_store_matrix_sync gpu_storage_sync gpu_warp_shuffle "
     "gpu_warp_shuffle_up gpu_warp_shuffle_down gpu_warp_shuffle_xor gpu_warp_activemask "
     "gpu_thread_allreduce gpu_thread_return",
     kNative},
    {kT, "tile cluster cta warpgroup wg warp thread", kTiles},
    {kPython, "Tx", kTiles},
    {kT, "ComposeLayout SwizzleLayout R", kLayouts},
    {kPython, "Axis TileLayout ComposeLayout SwizzleLayout", kLayouts},
    {kMethod, "local rearrange sub tile chunk layout", kLayouts},
};

using MemberMap = absl::flat_hash_map<std::pair<Namespace, std::string_view>, Meaning>;

// Where two have one name, the earlier stands.
MemberMap AllMembers() {
  MemberMap all;
  const auto add = [&](Namespace space, std::string_view names, Meaning meaning) {
    for (const std::string_view name : absl::StrSplit(names, ' ', absl::SkipEmpty())) {
      all.try_emplace({space, name}, meaning);
    }
  };
  for (const std::span<const Builder> builders :
       {PythonBuilders(), ValueBuilders(), BufferBuilders(), MethodBuilders(),
        StatementBuilders()}) {
    for (const Builder& builder : builders) {
      add(builder.space, builder.name, &builder);
      add(builder.space, builder.aliases, &builder);
    }
  }
  for (const Member& member : kMembers) add(member.space, member.names, member.meaning);
  for (const TypeInfo& info : std::span(kTypes).subspan(1)) add(kT, info.name, info.type);
  for (const OperatorInfo& info : Operators()) {
    if (info.presence == Presence::kInternal) continue;
    add(kT, info.name, *FindOperator(info.name));
    add(kT, info.aliases, all.at({kT, info.name}));
  }
  return all;
}

const MemberMap& Members() {
  static const absl::NoDestructor<MemberMap> kAll(AllMembers());
  return *kAll;
}

}  // namespace

std::optional<Meaning> FindMember(Namespace space, std::string_view name) {
  const auto found = Members().find(std::pair(space, name));
  if (found != Members().end()) return found->second;
  if (space != kT) return std::nullopt;
  return FindType(name);
}

void ForEachMember(Namespace space, absl::FunctionRef<void(std::string_view)> visit) {
  for (const auto& [key, meaning] : Members()) {
    if (key.first == space && !std::holds_alternative<Unsupported>(meaning)) visit(key.second);
  }
}

}  // namespace kiln::script
