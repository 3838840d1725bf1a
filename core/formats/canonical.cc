#include "core/formats/canonical.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/formats/graph/weights.h"
#include "core/formats/protobuf/wire.h"
#include "core/ir/program.h"
#include "core/ir/traversal.h"
#include "core/ir/verifier.h"

namespace kiln {
namespace {

void GatherWeights(Function function, v1::CanonicalModule& canonical) {
  for (const Stmt statement : StatementsOf(function.body())) {
    const Weight weight = statement.As<Weight>();
    if (!weight || !HoldsBytes(weight) || canonical.weights().contains(weight.hash())) continue;
    (*canonical.mutable_weights())[weight.hash()] = weight.data();
  }
}

}  // namespace

v1::CanonicalModule Canonicalize(Module module) {
  std::vector<Function> entries;
  for (const Function function : module.functions()) {
    if (!function.is_private()) entries.push_back(function);
  }
  std::ranges::sort(entries, {}, &Function::name);

  v1::CanonicalModule canonical;
  std::string listing;
  for (const Function entry : entries) {
    v1::CanonicalFunction& function = *canonical.add_functions();
    function.mutable_names()->set_function(entry.name());
    function.set_ir(WriteWire(entry, function.mutable_names()));
    function.set_digest(Sha256(function.ir()));
    GatherWeights(entry, canonical);
    absl::StrAppend(&listing, entry.name().size(), ":", entry.name(), function.digest());
  }
  canonical.set_digest(Sha256(listing));
  return canonical;
}

absl::StatusOr<Function> LoadCanonical(Store& store, std::string_view ir,
                                       const v1::NameTable* names) {
  const absl::StatusOr<Node> root =
      ReadWire(store, ir, names != nullptr ? names : &v1::NameTable::default_instance());
  if (!root.ok()) return root.status();
  if (!root->Is<Function>()) return absl::InvalidArgumentError("canonical IR must be one function");
  if (const std::optional<Violation> violation = Verify(*root, Provenance::kInput)) {
    return absl::InvalidArgumentError(absl::StrCat("bad canonical IR: ", violation->message));
  }
  return Function(*root);
}

absl::StatusOr<Module> LoadCanonicalModule(
    Store& store, const google::protobuf::RepeatedPtrField<v1::CanonicalFunction>& functions) {
  Nodes entries;
  for (const v1::CanonicalFunction& function : functions) {
    const absl::StatusOr<Function> loaded = LoadCanonical(store, function.ir(), &function.names());
    if (!loaded.ok()) return loaded.status();
    entries.push_back(*loaded);
  }
  absl::flat_hash_map<std::pair<std::string_view, std::string>, Function> kernels;
  const auto first_like = [&](Function kernel) {
    v1::NameTable unused;
    return kernels.try_emplace({kernel.name(), WriteWire(kernel, &unused)}, kernel).first->second;
  };
  for (const Function entry : entries) {
    if (!IsProgram(entry)) first_like(entry);
  }
  for (Node& entry : entries) {
    if (!IsProgram(entry)) continue;
    const auto share = [&](Node node) {
      return node.Is<Function>() && node != entry ? first_like(node) : Function();
    };
    entry = Rewrite(entry, share, [](Node node) { return node; });
  }
  return Module::Make(store, {.functions = std::move(entries)});
}

}  // namespace kiln
