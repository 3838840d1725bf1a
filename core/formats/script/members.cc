#include "core/formats/script/members.h"

#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"
#include "core/formats/script/builders/builders.h"
#include "core/formats/script/builders/tiles.h"
#include "core/formats/script/coercions.h"
#include "core/ir/ptx.h"
#include "core/ir/tile.h"

namespace kiln::script {
namespace {

using enum Namespace;

struct Member {
  Namespace space;
  // Between spaces.
  std::string_view names;
  Meaning meaning;
};

constexpr Member kMembers[] = {
    {kPackages, "tvm tvm_tirx", kTvm},
    {kPackages, "typing", kTyping},
    {kPackages, "__future__", Unsupported{"this import"}},
    {kTvm, "script", kScript},
    {kTvm, "tir tirx", kT},
    {kTvm, "relax", kR},
    {kTvm, "ir", kI},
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
    {kR, "op", kR},
    {kR, "dist distributed", kDist},
    {kR, "function", Decorator{Decorator::kProgram}},
    {kR, "macro", Decorator{Decorator::kMacro}},
    {kT, "axis", kAxis},
    {kT, "handle Ptr ptr", kHandleType},
    {kT, "boolean", Type(Type::kBool)},
    {kT, "let", LetType{}},
    {kT, "layout Axis", kLayout},
    {kLayout, "Axis", kLayout},
    {kPython, "Axis", kLayout},
    {kT, "ptx.SINK", ptx::kSink},
    {kT, "tile", kTiles},
    {kPython, "Tx", kTiles},
    {kT, "wg", kWarpgroupTiles},
    {kTiles, "wg", kWarpgroupTiles},

    {kT, "jit constexpr",
     Unsupported{"T.jit: use T.prim_func, and give constants with the request"}},
    {kT, "iter_var", Unsupported{"T.iter_var: use T.launch_thread"}},
    {kMethod, "rearrange sub tile chunk", Unsupported{"this view of a buffer"}},
    {kMethod, "elem_offset_of byte_offset_of", Unsupported{"this method: use A.layout.apply"}},
    {kLayout, "bx by bz cbx cby cbz P F Bank TCol TLane", Unsupported{"this axis of a layout"}},
};

using MemberMap = absl::flat_hash_map<std::pair<Namespace, std::string_view>, Meaning>;

void AddTiles(MemberMap& all) {
  const Meaning compose = all.at({kTiles, "compose_op"});
  for (size_t i = 0; i < kTileScopeNames.size(); ++i) {
    const auto scope = static_cast<TileScope>(i);
    for (const Namespace space : {kT, kTiles}) all[{space, NameOf(scope)}] = NamespaceOf(scope);
    all[{NamespaceOf(scope), "compose_op"}] = compose;
    for (const OperatorInfo& info : Operators()) {
      if (info.presence != Presence::kTile) continue;
      const Op op = *FindOperator(info.name);
      const bool is_step = info.signature.parameters()[0].takes == Takes::kPipeline;
      all[{is_step ? kPipelineMethod : kTiles, PrimitiveName(op)}] = Primitive{op};
      if (!is_step) all[{NamespaceOf(scope), PrimitiveName(op)}] = Primitive{op, scope};
    }
  }
}

// Where two have one name, the earlier stands.
MemberMap AllMembers() {
  MemberMap all;
  const auto add = [&](Namespace space, std::string_view names, Meaning meaning) {
    for (const std::string_view name : absl::StrSplit(names, ' ', absl::SkipEmpty())) {
      all.try_emplace({space, name}, meaning);
    }
  };
  for (const std::span<const Builder> builders :
       {PythonBuilders(), ValueBuilders(), BufferBuilders(), MethodBuilders(), StatementBuilders(),
        GpuBuilders(), LayoutBuilders(), TileBuilders(), GraphBuilders(), GraphTypeBuilders(),
        MeshBuilders()}) {
    for (const Builder& builder : builders) {
      add(builder.space, builder.name, &builder);
      add(builder.space, builder.aliases, &builder);
      if (builder.space == kLayout) add(kT, builder.name, &builder);
      if (builder.name.ends_with("Layout")) add(kPython, builder.name, &builder);
    }
  }
  for (const Member& member : kMembers) add(member.space, member.names, member.meaning);
  for (const TypeInfo& info : std::span(kTypes).subspan(1)) add(kT, info.name, info.type);
  for (const OperatorInfo& info : Operators()) {
    if (info.presence == Presence::kInternal || info.presence == Presence::kTile) continue;
    add(kT, info.name, *FindOperator(info.name));
    add(kT, info.aliases, all.at({kT, info.name}));
  }
  AddTiles(all);
  for (const std::string_view name : tiles::kAxisNames)
    add(kLayout, name, tiles::Term{1, 1, *tiles::FindAxis(name)});
  for (const auto& [key, meaning] : MemberMap(all)) {
    for (size_t dot = 0; (dot = key.second.find('.', dot + 1)) != std::string_view::npos;) {
      add(kT, key.second.substr(0, dot), Prefix{key.second.substr(0, dot)});
    }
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

std::optional<Namespace> MethodsOf(const Operand& object) {
  if (object.Is<Node>()) return kMethod;
  if (object.Is<Layout>()) return kLayoutMethod;
  if (object.Is<Pool*>()) return kPoolMethod;
  if (object.Is<PipelineName>()) return kPipelineMethod;
  return std::nullopt;
}

void ForEachMember(Namespace space, absl::FunctionRef<void(std::string_view)> visit) {
  for (const auto& [key, meaning] : Members()) {
    if (key.first == space && !std::holds_alternative<Unsupported>(meaning)) visit(key.second);
  }
}

}  // namespace kiln::script
