#include "core/formats/source.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/formats/diagnostics.h"
#include "core/formats/json/reader.h"
#include "core/formats/normal_form.h"
#include "core/formats/script/reader.h"
#include "core/formats/wire.h"
#include "core/ir/verifier.h"

namespace kiln {
namespace {

// Locations and protobuf count in 32 bits. The daemon has a lower limit of its own.
constexpr size_t kMaxSourceBytes = INT32_MAX;

ReadResult Refuse(Diagnostic diagnostic) { return {.diagnostics = {std::move(diagnostic)}}; }

// What every form must satisfy once it is read.
std::optional<Violation> CheckModule(Module module) {
  if (std::optional<Violation> violation = Verify(module, Provenance::kInput)) return violation;
  bool has_entry = false;
  for (const Function function : module.functions()) {
    if (function.name().empty()) return Violation{function.origin(), "a function has no name"};
    has_entry |= !function.is_private();
  }
  if (has_entry) return std::nullopt;
  if (module.functions().empty()) return Violation{0, "the source has no @T.prim_func function"};
  return Violation{module.functions()[0].origin(),
                   "the source has no public function: each is private, or has no global_symbol"};
}

ReadResult FromScript(Store& store, std::string_view text) {
  ReadResult result = script::ReadModule(store, text);
  if (!result.module) return result;
  if (const std::optional<Violation> violation = CheckModule(result.module)) {
    return Refuse(Diagnose(text, LocateLine(text, violation->origin), violation->message));
  }
  return {.module = ToNormalForm(result.module)};
}

// With no line to point at, the next best thing is the function's name.
std::string NameCulprit(Module module, const Violation& violation) {
  if (module.tree_size() > kMaxNodes) return violation.message;
  for (const Node function : module.functions()) {
    if (!function.Is<Function>()) break;
    if (const std::optional<Violation> own = Verify(function, Provenance::kInput)) {
      return absl::StrCat("in function '", Function(function).name(), "': ", own->message);
    }
  }
  return violation.message;
}

ReadResult FromTable(const absl::StatusOr<Node>& root) {
  if (!root.ok()) return Refuse(Diagnose(root.status().message()));
  const Module module =
      root->Is<Module>() ? Module(*root) : Module::Make(root->store(), {.functions = {*root}});
  if (const std::optional<Violation> violation = CheckModule(module)) {
    return Refuse(Diagnose(NameCulprit(module, *violation)));
  }
  return {.module = ToNormalForm(module)};
}

}  // namespace

ReadResult ReadSource(Store& store, std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    return Refuse(Diagnose("the source exceeds the limit of 2 GiB"));
  }
  if (IsWire(source)) return FromTable(ReadWire(store, source));
  const std::string_view text = absl::StripPrefix(source, "\uFEFF");
  if (absl::StripLeadingAsciiWhitespace(text).starts_with('{')) {
    return FromTable(json::ReadModule(store, text));
  }
  return FromScript(store, text);
}

}  // namespace kiln
