#include "core/formats/json/reader.h"

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/formats/json/function.h"

namespace kiln::json {
namespace {

// Reads each function when it is first needed, since a callee is a child of its call.
class ModuleReader {
 public:
  explicit ModuleReader(Store& store)
      : context_{store, [this](Object global) { return FunctionNamed(global); }} {}

  Nodes Read(Object root) {
    if (root.kind() != "IRModule") return {ReadFunction(context_, root, std::nullopt)};
    const std::vector<Object> entries = root["functions"].Entries();
    for (size_t i = 0; i < entries.size(); i += 2) {
      members_.emplace(entries[i]["name_hint"].AsText(), Member{entries[i + 1]});
    }
    Nodes functions;
    for (size_t i = 0; i < entries.size(); i += 2) functions.push_back(FunctionNamed(entries[i]));
    return functions;
  }

 private:
  Function FunctionNamed(Object global) {
    const std::string_view name = global["name_hint"].AsText();
    const auto found = members_.find(name);
    if (found == members_.end()) {
      global.Fail("the function '", name, "' is called, but is not in the module");
      return {};
    }
    Member& member = found->second;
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

absl::StatusOr<Node> ReadModule(Store& store, std::string_view text) {
  Graph graph(text);
  Nodes functions = ModuleReader(store).Read(graph.Root());
  if (!graph.status().ok()) return graph.status();
  return Node(Module::Make(store, {.functions = std::move(functions)}));
}

}  // namespace kiln::json
