#include "core/formats/json/reader.h"

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/formats/json/function.h"
#include "core/formats/json/meshes.h"
#include "core/formats/json/program.h"
#include "core/formats/json/tensors.h"

namespace kiln::json {
namespace {

// Reads each function when it is first needed, since a callee is a child of its call.
class ModuleReader {
 public:
  explicit ModuleReader(Store& store)
      : context_{store, [this](Object global) { return KernelNamed(global); },
                 [this](Object global) { return SourceOf(global); }} {}

  Nodes Read(Object root) {
    if (IsGraphFunction(root)) return {ReadProgram(context_, root, std::nullopt)};
    if (root.kind() != "IRModule") return {ReadFunction(context_, root, std::nullopt)};
    const std::vector<std::pair<Object, Object>> entries = root["functions"].Entries();
    for (const auto& [global, source] : entries) {
      members_.emplace(global["name_hint"].AsText(), Member{source});
    }
    Nodes functions;
    for (const auto& [global, source] : entries) {
      // It is refused where it is called.
      if (IsExternal(source)) continue;
      const Function function = IsGraphFunction(source)
                                    ? ReadProgram(context_, source, global["name_hint"].AsText())
                                    : KernelNamed(global);
      if (function) functions.push_back(function);
    }
    return functions;
  }

 private:
  // R.call_dps_packed names a member by an ExternFunc.
  static bool IsExternal(Object global) { return global.type() == "relax.expr.ExternFunc"; }
  static std::string_view MemberName(Object global) {
    return global[IsExternal(global) ? "global_symbol" : "name_hint"].AsText();
  }

  // `global` itself if it names no member.
  Object SourceOf(Object global) {
    const std::string_view name = MemberName(global);
    const auto found = members_.find(name);
    if (found != members_.end()) return found->second.source;
    if (!IsExternal(global)) {
      global.Fail("the function '", name, "' is called, but is not in the module");
    }
    return global;
  }

  Function KernelNamed(Object global) {
    const std::string_view name = MemberName(global);
    if (IsGraphFunction(SourceOf(global))) {
      global.Fail("'", name, "' is a graph function, but is called as a kernel");
    }
    if (!global.ok()) return {};
    Member& member = members_.at(name);
    if (!std::exchange(member.is_begun, true)) {
      member.function = ReadFunction(context_, member.source, name);
    } else if (!member.function) {
      global.FailUnsupported("'", name, "' calls itself, and Kiln does not support recursion");
    }
    return member.function;
  }

  struct Member {
    Object source;
    bool is_begun = false;
    Function function;
  };

  ModuleContext context_;
  absl::flat_hash_map<std::string_view, Member> members_;
};

}  // namespace

std::variant<Node, Violation> ReadModule(Store& store, std::string_view text) {
  Graph graph(text);
  Nodes functions = ModuleReader(store).Read(graph.Root());
  if (graph.mistake()) return *graph.mistake();
  return Node(Module::Make(store, {.functions = std::move(functions)}));
}

absl::StatusOr<Metadata> ReadMetadata(Store& store, std::string_view text) {
  Graph graph(text);
  Metadata metadata;
  for (const auto& [name, list] : graph.Root().Entries()) {
    auto& [key, items] = metadata.emplace_back();
    key = name.AsText();
    for (const Object item : list.Items()) {
      items.emplace_back();
      if (IsTensor(item)) items.back() = {ReadTensor(store, item), DistributionOf(store, item)};
    }
  }
  if (graph.mistake()) return absl::InvalidArgumentError(graph.mistake()->message);
  return metadata;
}

}  // namespace kiln::json
